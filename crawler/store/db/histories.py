"""From a URL's position and history to its columns of `urls`, and back.

What most URLs have is in columns. The column `history` is a JSON object of the other fields that
differ from what those imply, so it is NULL for a URL that simply works.
"""

from collections.abc import Iterable
from operator import attrgetter, itemgetter
from typing import Any

from msgspec.structs import replace

from crawler.model.events import SUCCESSES
from crawler.model.history import GoodBody, History
from crawler.model.losses import DOUBTED_FOR
from crawler.schedule import plan
from crawler.schedule.plan import Position, Queue
from crawler.store.db import dates, hashes
from crawler.store.db.connection import Connection
from crawler.store.db.json_text import from_json, to_json
from crawler.store.db.schema import HAS_DOUBT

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
# The fields of a history that no column gives or implies.
_RARE = [n for n in History.__struct_fields__ if n not in (*_COLUMNS, "seq", "good_at", "present")]
_get_rare = attrgetter(*_RARE)
_USUAL = _get_rare(History())
_NO_BODY: Any = GoodBody(None, None)  # type: ignore[arg-type]
_PARKED = Queue.PARKED  # looking a member up is slow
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
IS_IN_ROUND = """urls.history LIKE '%"attempt":%'"""
GOOD_AT = f"iif({_IS_GOOD}, urls.seen, urls.history ->> 'good_at')"


# SQL for whether the row `urls` is a dead link. The rule is `plan.is_dead`.
IS_DEAD = """iif(urls.history LIKE '%"first_bad"%', is_dead(urls.history, urls.state, urls.queue,
    (SELECT probed_at FROM hosts WHERE hosts.id = urls.host)), false)"""


# SQL for whether its answer is stored but doubted.
IS_DOUBTED = f"""urls.id IN (SELECT id FROM urls INDEXED BY urls_doubted WHERE {HAS_DOUBT} AND NOT delisted
    AND history -> 'spell' IS NULL
    AND history ->> '$.doubt.is_believed' AND history ->> '$.doubt.since' > :now - {DOUBTED_FOR})"""


def is_dead(*columns: Any) -> bool:
    fields, state, queue, probed_at = columns
    return plan.is_dead(replace(from_json(fields, History), state=state), queue, probed_at)


def field(name: str) -> str:
    """SQL for a field of `History` that has no column. It is NULL while it has its default."""
    return f"(urls.history ->> '$.{name}')"


def due_column(position: Position) -> float | None:
    return position.time if position.queue <= _PARKED else None


def columns(
    history: History, want: int, position: Position, last_event: int, body_id: int | None
) -> tuple[Any, ...]:
    body = history.body or _NO_BODY
    is_good = history.state in SUCCESSES
    is_implied = (
        _get_rare(history) == _USUAL
        and history.seq == last_event != 0
        and (is_good or not (history.present or history.good_at))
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
        None if is_implied else _as_object(history, last_event),
    )


def _as_object(history: History, last_event: int) -> str:
    fields = zip(_RARE, _get_rare(history), _USUAL, strict=True)
    differing = {name: value for name, value, usual in fields if value != usual}
    if history.state not in SUCCESSES:
        implied = {"good_at": history.good_at, "present": history.present}
        differing |= {name: value for name, value in implied.items() if value}
    if history.seq != last_event or not history.seq:
        differing["seq"] = history.seq
    return to_json(differing)


def save(db: Connection, rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row is a URL's id, and then its `columns`."""
    values = ", ".join(f"column{number}" for number in range(2, len(_COLUMNS) + 2))
    sql = f"UPDATE OR FAIL urls SET ({', '.join(_COLUMNS)}) = ({values}) FROM ({{rows}}) WHERE id = column1"
    db.write_rows(sql, sorted(rows, key=itemgetter(0)))
