"""The work that pages wait for after their commit: to be read again, or to be rendered.

A page enters in the transaction that gives cause, and leaves in the one that commits the result.
"""

from collections.abc import Collection, Iterable

from crawler.model.events import SUCCESSES
from crawler.model.links import Role, Work
from crawler.store.db.database import Database, to_json
from crawler.store.db.writing import WritingDatabase
from crawler.store.query.requests import HAS_MARK

NAMED = "IN (SELECT value FROM json_each(?))"


_CAN_BE_DONE = {
    Work.READ: f"""last_event NOT NULL
        AND EXISTS (SELECT 1 FROM reach WHERE reach.url = urls.id AND role > {Role.CHECK:d})""",
    Work.RENDER: f"""state IN {SUCCESSES} AND body IS NOT NULL AND NOT delisted
        AND NOT {HAS_MARK}""",  # a browser can't open the answer to a POST
}


def any_is_untried(db: Database) -> bool:
    return bool(
        db.value(f"SELECT 1 FROM todo WHERE task = {Work.READ:d} AND failed_in IS NULL LIMIT 1")
    )


class Todo:
    def __init__(self, db: WritingDatabase, run: int) -> None:
        self._db, self._run = db, run
        # Either may be true when nothing is left, until `next_pages` has looked.
        self.has_pages = {work: bool(self.next_due(work, 1)) for work in _CAN_BE_DONE}
        self.is_rendering = False
        self.review_sources()

    def review_sources(self) -> None:
        sql = "SELECT 1 FROM sources WHERE options ->> 'render' IN ('auto', 'always')"
        self.is_rendering = bool(self._db.value(sql))

    def add(self, work: Work, ids: Collection[int], *, anew: bool = True) -> None:
        if ids:
            self.add_where(work, f"id {NAMED}", (to_json(list(ids)),), anew=anew)

    def add_where(
        self, work: Work, condition: str, values: tuple[object, ...] = (), *, anew: bool = False
    ) -> None:
        """The rows of `urls` that fit. `anew` also if they have failed or were passed over."""
        if work == Work.READ or self.is_rendering:
            sql = f"""INSERT OR {"REPLACE" if anew else "IGNORE"} INTO todo(task, page)
                SELECT {work:d}, id FROM urls WHERE {condition} AND {_CAN_BE_DONE[work]}"""
            self.has_pages[work] |= bool(self._db.changed(sql, values))

    def read_anew(self, ids: Collection[int]) -> None:
        """Although their bodies and the rules are the same."""
        self._db.execute(
            f"UPDATE page_links SET key = NULL WHERE page {NAMED}", (to_json(list(ids)),)
        )
        self.add(Work.READ, ids)

    def remove(self, work: Work, ids: Iterable[int]) -> None:
        self._db.execute(
            f"DELETE FROM todo WHERE task = {work:d} AND page {NAMED}", (to_json(list(ids)),)
        )

    def postpone(self, work: Work, ids: Iterable[int], most_runs: int = 1 << 30) -> None:
        """The next run tries again, up to `most_runs`, and so does a page's next event."""
        self._db.execute(
            f"""UPDATE todo SET failed_in = ?, runs = runs + 1, is_due = runs + 1 < ?
            WHERE task = {work:d} AND page {NAMED}""",
            (self._run, most_runs, to_json(list(ids))),
        )

    def next_due(self, work: Work, most: int, in_hand: Collection[int] = ()) -> list[int]:
        sql = f"""SELECT page AS item FROM todo INDEXED BY todo_due
            WHERE task = {work:d} AND is_due AND failed_in IS NOT ? AND page NOT {NAMED} LIMIT ?"""
        return self._db.decoded(int, sql, (self._run, to_json(list(in_hand)), most))

    def next_pages(self, work: Work, most: int, in_hand: Collection[int]) -> list[int]:
        ids = self.next_due(work, most, in_hand)
        self.has_pages[work] = len(ids) == most
        return ids

    def to_be_rendered(self, ids: list[int]) -> set[int]:
        """Their links wait for their DOMs, unless rendering has failed before."""
        sql = f"""SELECT page AS item FROM todo
            WHERE task = {Work.RENDER:d} AND page {NAMED} AND is_due AND failed_in IS NULL"""
        return set(self._db.decoded(int, sql, (to_json(ids),))) if self.is_rendering else set()
