"""The trap rules and page limits that keep links out, with what each has used and stopped."""

from collections import defaultdict

from crawler.core import traps
from crawler.core.scope import Role
from crawler.store.database import Database


class Gate:
    def __init__(self, db: Database, run: int) -> None:
        self.news: list[tuple[str, str]] = []  # (rule, URL), for the log
        self._db = db
        self._run = run
        self._pages: dict[int, int] = {}

    def recount(self) -> None:
        self._pages.clear()

    def admits_page(self, source: int, url: str, most: int) -> bool:
        if source not in self._pages:
            self._pages[source] = self._db.value(
                "SELECT count(*) FROM reach WHERE source = ? AND role IN (?, ?)",
                (source, Role.PAGE, Role.START),
            )
        if self._pages[source] >= most:
            self._stop(source, "max_pages", "", url)
            return False
        self._pages[source] += 1
        return True

    def trapped(self, source: int, page: str, new: list[str]) -> set[str]:
        """Which of the links that `page` is the first to bring are stopped."""
        rules = {url: (rule, "") for url in new if (rule := traps.give_away(url))}
        rest = [url for url in new if url not in rules]
        members = defaultdict(list)
        for url, family in zip(rest, traps.families(page, rest) or [], strict=False):
            members[family].append(url)
        for (rule, name), found in members.items():
            used = self._db.value(
                """INSERT INTO traps(source, rule, family, used) VALUES (?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET used = used + excluded.used RETURNING used""",
                (source, rule, name, len(found)),
            )
            room = max(traps.BUDGETS[rule] - (used - len(found)), 0)
            rules |= dict.fromkeys(found[room:], (rule, name))
        for (rule, name), url in {family: url for url, family in rules.items()}.items():
            self._stop(source, rule, name, url)
        return set(rules)

    def _stop(self, source: int, rule: str, family: str, url: str) -> None:
        is_first_in_run = self._db.changed(
            """INSERT INTO traps(source, rule, family, example, run) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET example = excluded.example, run = excluded.run
            WHERE run IS NOT excluded.run""",
            (source, rule, family, url, self._run),
        )
        if is_first_in_run:
            self.news.append((rule, url))


def stopped(db: Database, run: int | None, most: int) -> list[dict[str, str]]:
    """The rules and limits that have kept links out, in one run or in any."""
    rows = db.execute(
        "SELECT rule, example FROM traps WHERE run = coalesce(?, run) ORDER BY run DESC LIMIT ?",
        (run, most),
    )
    return [{"rule": rule, "example": example} for rule, example in rows]
