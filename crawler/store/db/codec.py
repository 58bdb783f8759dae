"""From events to rows of `events` and back, without loss.

What queries select by has a column. The rest is one MessagePack array, `details`: the elapsed time,
the size, the rare fields by name, and the values that complete the headers' template. A new field
of an event is stored by its name with no change here. A new kind is added at the end of `_KINDS`.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import Any, cast

import msgspec
from msgspec import Struct

from crawler.model import events as model
from crawler.model.events import Event, Hop, Observation
from crawler.store.db import dates, hashes
from crawler.store.db.database import Database
from crawler.store.db.header_templates import HeaderTemplate
from crawler.store.db.json_text import damaged, to_json
from crawler.store.db.writing import WritingDatabase

# A kind is stored as its index here.
_KINDS: tuple[type[Event], ...] = (
    model.Fetched,
    model.Unchanged,
    model.Unavailable,
    model.Deferred,
    model.Failed,
    model.Rejected,
    model.Disallowed,
    model.Quarantined,
    model.Delisted,
    model.Relisted,
    model.Discounted,
    model.Corrected,
    model.Rendered,
    model.Doubted,
    model.Carried,
)
KIND_NAMES = tuple(kind.kind for kind in _KINDS)
CODES = {name: code for code, name in enumerate(KIND_NAMES)}

_IN_COLUMNS = {"at", "reason", "status", "sha256"}
_COMMON = _IN_COLUMNS | {"elapsed_ms", "size", "content_type", "headers", "etag", "last_modified"}


def _usual(kind: type[Observation]) -> dict[str, Any]:
    defaults = msgspec.structs.asdict(kind(at=0))
    return {name: value for name, value in defaults.items() if name not in _COMMON}


_RARE: dict[type[Observation], dict[str, Any]] = {
    kind: _usual(kind) for kind in _KINDS if issubclass(kind, Observation)
}
# Most observations have no rare field, which one comparison shows.
_USUAL = {kind: (attrgetter(*rare), tuple(rare.values())) for kind, rare in _RARE.items()}
_NO_OWN_VALUES = (None, None, None)
_pack = msgspec.msgpack.Encoder(enc_hook=attrgetter("id")).encode  # a template goes by its id
_unpack = msgspec.msgpack.Decoder(list[Any]).decode

# SQL for the row `events` as the JSON of a `Packed`.
PACKED = f"""json_array(events.at, events.kind, events.reason, events.status,
    {hashes.hex_of("events.body")}, events.template, hex(events.details))"""


class Packed(Struct, array_like=True, gc=False):
    at: float
    kind: int
    reason: str | None
    status: int | None
    sha256: str | None
    template: int | None
    details: str  # in hexadecimal


class Logged(Struct, array_like=True, gc=False):
    """An event with its place in the log."""

    seq: int
    url: int
    previous: int | None
    run: int
    event: Event
    host: int


def names_field(name: str) -> str:
    """SQL for whether the row `events` has this rare field."""
    return f"instr(events.details, x'{_pack(name).hex()}') > 0"


def write(db: WritingDatabase, logged: Sequence[Logged]) -> None:
    _recall_hosts(db, logged)
    named = [getattr(item.event, "sha256", None) for item in logged]
    db.hashes.include(named)
    parts = [_split(db, item.event, item.host) for item in logged]
    db.templates.save()
    ids = db.hashes.ids
    rows = [
        (
            item.seq,
            item.url,
            item.previous,
            item.run,
            item.event.at,
            CODES[item.event.kind],
            getattr(item.event, "reason", None),
            getattr(item.event, "status", None),
            ids[sha256],
            template and template.id,
            _pack(details),
        )
        for item, sha256, (template, details) in zip(logged, named, parts, strict=True)
    ]
    db.write_rows("INSERT OR FAIL INTO events {rows}", rows)


def _recall_hosts(db: Database, logged: Sequence[Logged]) -> None:
    knows = db.templates.knows
    earlier = {item.host: item.previous for item in logged if item.previous}
    earlier = {host: seq for host, seq in earlier.items() if not knows(host)}
    found = at(db, earlier.values()) if earlier else {}
    for host, seq in earlier.items():
        if headers := getattr(found.get(seq), "headers", None):
            db.templates.recall(host, headers)


def _split(db: WritingDatabase, event: Event, host: int) -> tuple[HeaderTemplate | None, list[Any]]:
    if not isinstance(event, Observation):
        own_fields = msgspec.structs.asdict(event).items()
        return None, [None, None, {k: v for k, v in own_fields if k not in _IN_COLUMNS}, None, None]
    get_rare, usual = _USUAL[type(event)]
    rare = None if get_rare(event) == usual else _rare_fields(event)
    if rare and event.redirects:
        rare["redirects"] = [_split_hop(db, hop) for hop in event.redirects]
    size, etag, modified = own = event.size, event.etag, event.last_modified
    details = [event.elapsed_ms, size, rare, etag, dates.pack(modified)]
    if event.headers is None:
        if event.content_type is not None:
            details[2] = (rare or {}) | {"content_type": event.content_type}
        return None, details
    template, values = db.templates.split(host, event.headers, event.content_type, own)
    for value in values:  # for so few, `map` is slower
        details.append(dates.pack(value))
    return template, details


def _rare_fields(event: Observation) -> dict[str, Any]:
    rare = _RARE[type(event)]
    return {name: value for name in rare if (value := getattr(event, name)) != rare[name]}


def _split_hop(db: WritingDatabase, hop: Hop) -> list[Any]:
    host = "".join(hop.url.split("/", 3)[2:3])
    template, values = db.templates.split(host, hop.headers, None, _NO_OWN_VALUES)
    return [hop.url, hop.status, template, *map(dates.pack, values)]


def decode(db: Database, rows: Sequence[Packed]) -> list[Event]:
    templates = db.templates.load({row.template for row in rows if row.template})
    try:
        return [_join(db, row, templates[row.template] if row.template else None) for row in rows]
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise damaged(error) from error


def _join(db: Database, row: Packed, template: tuple[str | None, str] | None) -> Event:
    elapsed_ms, size, rare, etag, modified, *values = _unpack(bytes.fromhex(row.details))
    kind: Any = _KINDS[row.kind]
    if kind not in _USUAL:
        columns = {"reason": row.reason, "status": row.status, "sha256": row.sha256}
        named = {name: value for name, value in columns.items() if value is not None}
        return cast("Event", kind(at=row.at, **named, **rare))
    modified, content_type, headers = dates.unpack(modified), None, None
    if template is not None:
        content_type = template[0]
        headers = template[1].format(size, etag, modified, *map(dates.unpack, values))
    event: Event = kind(
        at=row.at,
        reason=row.reason,
        status=row.status,
        elapsed_ms=elapsed_ms,
        sha256=row.sha256,
        size=size,
        content_type=content_type,
        headers=headers,
        etag=etag,
        last_modified=modified,
    )
    if not rare:
        return event
    if "redirects" in rare:
        rare["redirects"] = tuple(_join_hop(db, *hop) for hop in rare["redirects"])
    if "opt_outs" in rare:
        rare["opt_outs"] = tuple(rare["opt_outs"])
    return msgspec.structs.replace(event, **rare)


def _join_hop(db: Database, url: str, status: int, template: int, *values: dates.PackedDate) -> Hop:
    text = db.templates.load({template})[template][1]
    return Hop(url, status, text.format(*_NO_OWN_VALUES, *map(dates.unpack, values)))


def sizes_and_types(
    db: Database, rows: Sequence[tuple[Any, ...]]
) -> list[tuple[int | None, str | None]]:
    """From events' `template` and `details`, or NULLs. It takes a fraction of what `decode` does."""
    templates = db.templates.load({template for template, _ in rows if template})
    result: list[tuple[int | None, str | None]] = []
    try:
        for template, details in rows:
            _, size, rare = _unpack(details)[:3] if details else _NO_OWN_VALUES
            kind = templates[template][0] if template else rare and rare.get("content_type")
            result.append((size, kind))
    except ValueError as error:
        raise damaged(error) from error
    return result


def read(
    db: Database, head: Any, columns: str, rest: str, values: Any = ()
) -> list[tuple[Any, Event]]:
    """Run `SELECT columns, the event rest`. The columns come as a JSON array of the type `head`."""
    sql = f"SELECT json_array(json_array({columns}), {PACKED}) AS item {rest}"
    rows = db.decoded(tuple[head, Packed], sql, values)
    events = decode(db, [packed for _, packed in rows])
    return list(zip(map(itemgetter(0), rows), events, strict=True))


def at(db: Database, seqs: Iterable[int]) -> dict[int, Event]:
    rest = "FROM json_each(?) CROSS JOIN events ON seq = value"
    return {seq: e for (seq,), e in read(db, tuple[int], "seq", rest, (to_json(list(seqs)),))}
