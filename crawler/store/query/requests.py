"""What handlers' requests give to their URLs, and the pages that they come from."""

from typing import Any

from msgspec import Struct

from crawler.model.links import Work
from crawler.model.requests import Standing
from crawler.schedule.plan import Position
from crawler.store.db.database import Database, to_json

HANDLER_VERSIONS = "handler_versions"  # in `meta`: by name, those that pages were last read by
ANY = "EXISTS (SELECT 1 FROM requests)"
HAS_MARK = "urls.url GLOB '*#[A-Z]*'"
_OWN = "requests.url = urls.url"
# SQL for the row `urls`: the JSON of its `Carried`, one for each source.
CARRIED = f"""iif({ANY}, (SELECT json_group_array(json_array(options ->> 'handler', function,
        json(coalesce(data, '{{}}')), has_payload))
    FROM requests CROSS JOIN sources ON sources.id = source WHERE {_OWN} AND standing), '[]')"""
# The page that gives its payload, or 0. Only a URL with a mark can't do without one.
PARENT = f"""coalesce(iif({ANY}, (SELECT page FROM requests WHERE {_OWN} AND has_payload
    AND (standing OR {HAS_MARK}) ORDER BY standing DESC LIMIT 1)), 0)"""
# SQL for the row `parent`: it is to be fetched by the cutoff `:queue` and `:time`, or to be read.
_IS_PENDING = f"""(parent.due NOT NULL AND (parent.queue, parent.due) <= (:queue, :time)
    OR EXISTS (SELECT 1 FROM todo WHERE task IN ({Work.READ:d}, {Work.RENDER:d}) AND todo.page = parent.id
        AND is_due AND failed_in IS NULL))"""
# One that its parent has withdrawn waits for the sweep, which delists it or finds another.
WAITS = f"""iif({ANY}, EXISTS (SELECT 1 FROM requests CROSS JOIN urls AS parent ON parent.id = page
    WHERE {_OWN} AND standing AND has_payload
        AND (standing = {Standing.WITHDRAWN:d} OR {_IS_PENDING})), false)"""


class Carried(Struct, array_like=True, gc=False):
    handler: str | None
    function: str | None
    data: dict[str, Any]
    has_payload: int


def laid_over(rows: list[dict[str, Any]] | None, carried: list[Carried]) -> list[dict[str, Any]]:
    """A URL's list rows, with its carried data."""
    data = {name: value for each in reversed(carried) for name, value in each.data.items()}
    return [row | data for row in rows or [{}]] if data else rows or []


def functions(carried: list[Carried]) -> dict[str, str]:
    """By the handler's name."""
    return {c.handler: c.function for c in reversed(carried) if c.handler and c.function}


def yielded_by(db: Database, page: str) -> set[tuple[str | None, str | None]]:
    """The functions and the data that the page's requests had when it was last read."""
    sql = f"""SELECT function, data FROM urls CROSS JOIN requests ON page = id
        WHERE urls.url = ? AND standing != {Standing.WITHDRAWN:d} AND coalesce(function, data) NOT NULL"""
    return set(db.execute(sql, (page,)))


def pages_giving_data(db: Database, url: str) -> list[str]:
    """Also those further up, as a handler may pass on what it was given."""
    sql = """WITH RECURSIVE above(name) AS (SELECT ?1 UNION SELECT urls.url FROM above
            CROSS JOIN requests ON requests.url = name CROSS JOIN urls ON id = page
            WHERE standing AND data NOT NULL)
        SELECT json_quote(name) AS item FROM above WHERE name != ?1"""
    return db.decoded(str, sql, (url,))


def parent_of(db: Database, url: str) -> int:
    return int(db.value(f"SELECT {PARENT} FROM urls WHERE url = ?", (url,)) or 0)


def chain(db: Database, page: int) -> list[int]:
    """The page, and those above it up to the first that needs no payload."""
    sql = f"""WITH RECURSIVE above(item) AS (
        SELECT ? UNION SELECT {PARENT} FROM above CROSS JOIN urls ON id = item)
        SELECT item FROM above WHERE item"""
    return db.decoded(int, sql, (page,))


def parents_among(db: Database, pages: list[int]) -> list[int]:
    sql = "SELECT value AS item FROM json_each(?) WHERE EXISTS (SELECT 1 FROM requests WHERE page = value)"
    return db.decoded(int, sql, (to_json(pages),))


def renamed(db: Database, function: str) -> str | None:
    """What a URL that once had this function has today."""
    sql = """SELECT function FROM carried_before CROSS JOIN urls ON id = carried_before.url
        CROSS JOIN requests ON requests.url = urls.url
        WHERE standing AND carried ->> '$[0][1]' = ?1 AND function != ?1 ORDER BY seq DESC LIMIT 1"""
    found: str | None = db.value(sql, (function,))
    return found


def is_pending(db: Database, page: int, cutoff: Position) -> bool:
    sql = f"SELECT 1 FROM urls AS parent WHERE id = :page AND {_IS_PENDING}"
    return bool(db.value(sql, {"page": page, "queue": cutoff.queue, "time": cutoff.time}))
