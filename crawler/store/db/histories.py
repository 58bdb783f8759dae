"""From a URL's position and history to its columns of `urls`, and back.

What most URLs have is in columns. The column `history` is a JSON object of the other fields that
differ from what those imply, so it is NULL for a URL that simply works.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from crawler.model.events import SUCCESSES
from crawler.model.history import GoodBody, History
from crawler.schedule import plan
from crawler.schedule.plan import Position, Queue
from crawler.store.db import dates, hashes
from crawler.store.db.json_text import from_json, to_json

if TYPE_CHECKING:
    from crawler.store.db.database import Database

_COLUMNS = (
    *("want", "queue", "due", "last_event", "state", "reason", "delisted", "status", "seen", "run"),
    *("body", "body_seq", "etag", "last_modified", "final_url", "checks", "changes", "watched"),
    "history",
)
_DEFAULTS = {
    "want": "want",
    "queue": f"{Queue.NEW:d}",
    "due": "0",
    "state": "'new'",
    "delisted": "0",
}
_NO_BODY: Any = GoodBody(None, None)  # type: ignore[arg-type]
_IS_GOOD = f"urls.state IN {SUCCESSES}"

# Assignments that make a URL one that was never tried.
CLEARED = ", ".join(f"{name} = {_DEFAULTS.get(name, 'NULL')}" for name in _COLUMNS)
# SQL for the row `urls` as the JSON of a `Position`.
POSITION = "format('[%d,%s]', urls.queue, coalesce(urls.due, 0))"


def _history(validators: str) -> str:
    # Of two equal keys the later one counts, so `history` overrides what the columns imply.
    return f"""iif(urls.last_event IS NULL, '{{}}', format('{{"state":"%s","reason":%s,"status":%s,
        "seen":%s,"seq":%d,"run":%d,"delisted":%s,"checks":%de-3,"changes":%de-3,"watched":%de-3%s%s%s',
        urls.state, json_quote(urls.reason), json_quote(urls.status), urls.seen, urls.last_event,
        urls.run, iif(urls.delisted, 'true', 'false'), urls.checks, urls.changes, urls.watched,
        iif({_IS_GOOD}, ',"present":true,"good_at":' || urls.seen, ''),
        iif(urls.body IS NULL, '', ',"body":' || json_array(urls.body_seq,
            {hashes.hex_of("urls.body")}, {validators}, urls.final_url)),
        coalesce(',' || substr(urls.history, 2), '}}')))"""


# SQL for the row `urls` as the JSON of a `History`. The second is for showing, never for saving.
HISTORY = _history(f"urls.etag, {dates.unpacked('urls.last_modified')}")
WITHOUT_VALIDATORS = _history("NULL, NULL")
GOOD_AT = f"iif({_IS_GOOD}, urls.seen, urls.history ->> 'good_at')"


# SQL for whether the row `urls` is a dead link. The rule is `plan.is_dead`.
IS_DEAD = """iif(urls.history LIKE '%"first_bad"%', is_dead(urls.history, urls.state, urls.queue,
    (SELECT probed_at FROM hosts WHERE hosts.id = urls.host)), false)"""


def is_dead(*columns: Any) -> bool:
    fields, state, queue, probed_at = columns
    return plan.is_dead(replace(from_json(fields, History), state=state), queue, probed_at)


def field(name: str) -> str:
    """SQL for a field of `History` that has no column. It is NULL while it has its default."""
    return f"(urls.history ->> '$.{name}')"


def due_column(position: Position) -> float | None:
    return position.time if position.queue <= Queue.PARKED else None


def columns(
    history: History, want: int, position: Position, last_event: int, body_id: int | None
) -> tuple[Any, ...]:
    body, is_good = history.body or _NO_BODY, history.state in SUCCESSES
    rest = replace(
        history,
        state="new",
        reason=None,
        status=None,
        seen=0.0,
        seq=0 if history.seq == last_event else history.seq,
        run=0,
        good_at=None if is_good else history.good_at,
        body=None,
        present=history.present and not is_good,
        checks=0.0,
        changes=0.0,
        watched=0.0,
        delisted=False,
    )
    return (
        want,
        position.queue,
        due_column(position),
        last_event or None,
        history.state,
        history.reason,
        history.delisted,
        history.status,
        history.seen,
        history.run,
        body_id,
        body.seq,
        body.etag,
        dates.pack(body.last_modified),
        body.final_url,
        # A history rounds these to thousandths.
        round(history.checks * 1000),
        round(history.changes * 1000),
        round(history.watched * 1000),
        None if rest == _BLANK and history.seq else _as_object(rest, history.seq),
    )


_BLANK = History()


def _as_object(rest: History, seq: int) -> str:
    fields = {name: getattr(rest, name) for name in History.__struct_fields__}
    differing = {name: value for name, value in fields.items() if value != getattr(_BLANK, name)}
    return to_json(differing if seq else differing | {"seq": 0})


def save(db: "Database", rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row is a URL's id, and then its `columns`."""
    values = ", ".join(f"column{number}" for number in range(2, len(_COLUMNS) + 2))
    sql = f"UPDATE urls SET ({', '.join(_COLUMNS)}) = ({values}) FROM ({{rows}}) WHERE id = column1"
    db.write_rows(sql, sorted(rows))
