"""Where several pages yield one request, the first in the sweep's order gives its data and function."""

from array import array
from collections.abc import Iterator
from itertools import groupby

from crawler.model.links import LinkGroups
from crawler.model.requests import Standing
from crawler.store.db.database import Database
from crawler.store.query.requests import ANY
from crawler.store.write import requests
from crawler.store.write.recorder import Recorder

_CONTESTED = f"""SELECT urls.url, id, page, standing FROM (
        SELECT DISTINCT url AS name FROM requests WHERE source = ?1 AND standing != {Standing.CHOSEN:d})
    CROSS JOIN urls ON urls.url = name CROSS JOIN reach ON reach.url = id AND reach.source = ?1
    CROSS JOIN requests ON requests.url = name AND requests.source = ?1"""
_CHOSEN = """SELECT page FROM urls CROSS JOIN requests USING (url)
    WHERE id = ? AND source = ? AND standing"""


class Parents:
    def __init__(self, db: Database, source: int) -> None:
        self._source, self._walked = source, 0
        self._chosen: dict[int, int] = {}  # by URL id, in place of what the store says
        size = db.last_id("urls") + 1 if db.value(f"SELECT {ANY}") else 0
        # By URL id: each page's place in the walk, and the nearest page whose handler led to it.
        self._place, self._yielded_by = array("q", bytes(8 * size)), array("q", bytes(8 * size))

    def note(self, page: int, links: LinkGroups) -> None:
        """For each page, as the sweep comes to it."""
        place, yielded_by, size = self._place, self._yielded_by, len(self._place)
        if page >= size or place[page]:
            return
        place[page] = self._walked = self._walked + 1
        for by, some in ((page, links.yielded), (yielded_by[page], links.pages)):
            for link in some if by else ():
                if type(link) is int and link < size and not (yielded_by[link] or place[link]):
                    yielded_by[link] = by

    def settle(self, recorder: Recorder, now: float) -> None:
        changes: dict[str, int] = {}
        # A change can free a page that lay below another. Each goes to an earlier page, so this ends.
        while more := dict(self._changes(recorder.db)):
            changes |= more
        if changes:
            requests.choose(recorder, self._source, changes, now)

    def _changes(self, db: Database) -> Iterator[tuple[str, int]]:
        """The URLs that should go by another page's request, or with 0 by none."""
        place = self._place
        rows = (row for some in db.pages(_CONTESTED, (self._source,)) for row in some)
        for (url, url_id), group in groupby(rows if place else (), key=lambda row: row[:2]):
            standings, below = {row[2]: row[3] for row in group}, {url_id}
            current = self._chosen.get(url_id, next(filter(standings.get, standings), 0))
            offering = [
                page
                for page, standing in standings.items()
                if standing != Standing.WITHDRAWN and page < len(place) and place[page]
            ]
            offering.sort(key=place.__getitem__)
            usable = (n for n in offering if n == current or not self._is_below(db, n, below))
            if (first := next(usable, 0)) != current:
                self._chosen[url_id] = first
                yield url, first

    def _is_below(self, db: Database, page: int, below: set[int]) -> bool:
        """Whether one of those has led to it. If so, the pages on the way join them."""
        way = set()
        while page and page not in below and page not in way:
            way.add(page)
            if (parent := self._chosen.get(page)) is None:
                parent = db.value(_CHOSEN, (page, self._source))
            page = parent or (self._yielded_by[page] if page < len(self._place) else 0)
        below |= way if page in below else set()
        return page in below
