"""The trap rules and page limits that keep links out, with what each has used and stopped."""

from collections import defaultdict
from collections.abc import Iterable

from crawler.links import traps
from crawler.model.links import Role, link_hash
from crawler.schedule.plan import Queue
from crawler.store.db.writing import WritingDatabase

_OLDEST_NEW = 32  # URLs are asked for in the order in which they were found

Family = tuple[str, str]  # a rule, and the name of the URLs that share a budget under it


class LinkLimits:
    def __init__(self, db: WritingDatabase, run: int) -> None:
        self.news: list[tuple[str, str]] = []  # (rule, URL), for the log
        self._db = db
        self._run = run
        self.pages: dict[int, int] = {}  # how many each source holds, once that is needed
        self.waiting: set[int] = set()  # the sources that take no more pages until their sweep
        self.is_sweeping = False

    def over_limit(
        self, source: int, most: int | None, page: int, depth: int, pages: list[str]
    ) -> list[str]:
        """Which of these links, all new to the source, it has no room for. `depth` is that of their page."""
        if most is None or not pages:
            return []
        if source not in self.pages:
            self.pages[source] = self._db.value(
                "SELECT count(*) FROM reach WHERE source = ? AND role IN (?, ?)",
                (source, Role.PAGE, Role.START),
            )
        room = min(max(most - self.pages[source], 0), len(pages))
        if room and source not in self.waiting and self._awaits_nearer(source, page, depth):
            self.wait_for_sweep(source)
        if room and source in self.waiting:
            return pages
        self.pages[source] += room
        self.stop_at_limit(source, pages[room:])
        return pages[room:]

    def wait_for_sweep(self, source: int) -> None:
        if not self.is_sweeping:
            self.waiting.add(source)

    def _awaits_nearer(self, source: int, page: int, depth: int) -> bool:
        """Whether a nearer page or a sitemap has yet to answer, whose links would get the places first."""
        sql = f"""SELECT 1 FROM (SELECT id FROM urls WHERE host = (SELECT host FROM urls WHERE id = ?)
                AND queue = {Queue.NEW:d} AND due = 0 LIMIT {_OLDEST_NEW})
            CROSS JOIN reach ON url = id AND source = ?
            WHERE role >= {Role.PAGE:d} AND iif(role = {Role.PAGE:d}, depth, 0) < ? LIMIT 1"""
        return bool(self._db.value(sql, (page, source, depth)))

    def stop_at_limit(self, source: int, pages: list[str]) -> None:
        self._stop(source, dict.fromkeys(pages, ("max_pages", "")))

    def trapped(
        self, source: int, page: str, depth: int, unlisted: list[str], new: set[str]
    ) -> set[str]:
        """Which of the unlisted links on `page` are stopped. Only the `new` ones use a budget."""
        stopped = {url: (rule, "") for url in unlisted if (rule := traps.rule_broken_by_shape(url))}
        rest = [url for url in unlisted if url in new and url not in stopped]
        members = defaultdict(list)
        for url, family in zip(rest, traps.families(page, rest) or [], strict=False):
            members[family].append(url)
        for family, found in members.items():
            room = max(traps.BUDGETS[family[0]] - self._use(source, family, 0), 0)
            self._use(source, family, min(room, len(found)))
            stopped |= dict.fromkeys(found[room:], family)
        if not members:
            for family, credit in traps.credits(page, depth, rest).items():
                self._use(source, family, -credit)
        self._stop(source, stopped)
        return set(stopped)

    def _use(self, source: int, family: Family, links: int) -> int:
        used: int = self._db.value(
            """INSERT INTO traps(source, rule, family, used) VALUES (?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET used = used + excluded.used RETURNING used""",
            (source, *family, links),
        )
        return used

    def _stop(self, source: int, links: dict[str, Family]) -> None:
        self._db.write_rows(
            "REPLACE INTO stopped {rows}",
            [(source, link_hash(url), rule) for url, (rule, _) in links.items()],
        )
        for family, url in {family: url for url, family in reversed(links.items())}.items():
            is_first_in_run = self._db.changed(
                """INSERT INTO traps(source, rule, family, example, run) VALUES (?, ?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET example = excluded.example, run = excluded.run
                WHERE run IS NOT excluded.run""",
                (source, *family, url, self._run),
            )
            if is_first_in_run:
                self.news.append((family[0], url))

    def let_in(self, links: Iterable[tuple[str, int]]) -> None:
        """A (URL, source) that was stopped on one page may have been taken from another."""
        if self._db.value("SELECT 1 FROM stopped LIMIT 1"):
            self._db.write_rows(
                """DELETE FROM stopped
                WHERE (source, link) IN (SELECT column1, column2 FROM ({rows}))""",
                [(source, link_hash(url)) for url, source in links],
            )
