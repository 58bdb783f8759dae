"""One origin's robots.txt: what it allows, and when it is read again.

In a bad spell robots.txt is a 404 or a notice too, which would allow everything. So when a file has
lost all its rules, they stay in force until a second reading agrees. Or it closes the whole site
for a while: that is obeyed, but the file is kept only for as long as it has been so.
"""

from msgspec.structs import replace

from crawler.model.visit import RobotsFile
from crawler.schedule import robots

SHORTEST_LIFETIME = 600.0  # within one run


class RobotsCache:
    def __init__(self, origin: str, *, is_obeyed: bool) -> None:
        self._home = f"{origin}/"
        self.is_obeyed = is_obeyed
        self.file: RobotsFile | None = None
        self._rules: robots.RobotsRules | None = None

    @property
    def crawl_delay(self) -> float:
        return self._rules.crawl_delay if self._rules else 0.0

    @property
    def is_doubted(self) -> bool:
        return self.file is not None and self.file.is_doubted

    def allows(self, url: str) -> bool:
        return self._rules is None or self._rules.allows(url)

    @property
    def expiry(self) -> float:
        file = self.file
        return 0.0 if file is None else file.at + min(file.at - file.closed_at, robots.LIFETIME)

    def is_due(self, now: float) -> bool:
        if self.file is None or not self.is_obeyed:
            return self.is_obeyed
        return (
            not self.file.at - 60 <= now < max(self.expiry - 60, self.file.at + SHORTEST_LIFETIME)
        )

    def expire(self) -> None:
        if self.file is not None:
            self.file = replace(self.file, at=0.0)

    def keep_rules(self) -> None:
        """The file was read in a bad spell, so that reading counts for nothing."""
        if self.file is not None:
            self.file = replace(self.file, is_doubted=False)

    def load(self, file: RobotsFile) -> None:
        self.file, self._rules = file, robots.RobotsRules(file.rules)

    def renew(self, file: RobotsFile, *, in_spell: bool) -> None:
        old = self.file
        has_lost_rules = old is not None and bool(old.rules) and not file.rules
        if old is not None and has_lost_rules and (in_spell or not old.is_doubted):
            file = replace(old, at=file.at, is_doubted=not in_spell)
        was_open = old is not None and self.allows(self._home)
        self.load(file)
        if old is not None and not self.allows(self._home):
            self.file = replace(file, closed_at=file.at if was_open else old.closed_at)
