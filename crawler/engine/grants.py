"""Which credentials an origin gets. No visit carries any that were not granted here.

Any page can lead a crawl to any host. So a rule that does not say whose hosts it is for, such as
that of `--cookies` or `match = "*"`, holds only for the sites that the user has named.
"""

from functools import partial

from msgspec.structs import replace

from crawler.engine import requirements
from crawler.engine.reading.readers import Transact
from crawler.fetch.remote.fetchers import Fetchers
from crawler.model import urls
from crawler.model.domains import site_of
from crawler.model.links import Role
from crawler.model.settings import COOKIES_OPTION, HostRule
from crawler.model.visit import Report, Visit
from crawler.observe.logs import Log
from crawler.schedule.decisions import RunContext
from crawler.store.db.database import Database
from crawler.store.write import credentials

_MOST_SHOWN = 10


class Grants:
    def __init__(
        self,
        context: RunContext,
        files: requirements.CookieFiles,
        fetchers: Fetchers,
        db: Database,
        transact: Transact,
        log: Log,
    ) -> None:
        self.files = files
        self._settings, self._fetchers = context.settings, fetchers
        self._db, self._transact, self._log = db, transact, log
        logins = [urls.parse(rule.login.url)[1] for rule in self._settings.host if rule.login]
        self._named = {*context.named_origins, *logins}
        self._list_sites: set[str] | None = None  # of the lists that have one origin
        self._listed: set[str] = set()
        self._granted: dict[str, list[HostRule]] = {}  # to the origins that a rule matches
        self._withheld: dict[str, set[str]] = {}  # what each of these did not get
        self._has_visited = False

    async def visit(self, visit: Visit) -> Report:
        """Make it, with the headers that its origin gets."""
        matches = tuple(rule.match for rule in await self.rules_for(visit) if rule.headers)
        for task in visit.tasks:
            task.grant = visit.origin, matches
        return await self._fetchers.visit(visit)

    async def rules_for(self, visit: Visit) -> list[HostRule]:
        self._has_visited = True
        origin, task = visit.origin, visit.tasks[0]
        if task.anonymous:
            return []
        # A link may have led to this origin before a list did.
        is_from_list = task.id is not None and not task.hops and task.role in (None, Role.START)
        is_outdated = is_from_list and origin in self._withheld and origin not in self._listed
        if origin in self._granted and not is_outdated:
            return self._granted[origin]
        if not (wanted := requirements.credential_rules(self._settings, self.files, origin)):
            return []
        rules = [
            rule for rule in wanted if not rule.spans_sites or self._is_on_named_site(origin, rule)
        ]
        if self._is_downgrade(origin):
            rules = [replace(rule, headers=()) if rule.secret_headers else rule for rule in rules]
        self._granted[origin] = rules
        lost = {_described(rule) for rule in wanted if rule not in rules}
        for what in lost - self._withheld.pop(origin, set()):
            self._log.warning("credentials.withheld", host=origin, what=what)
        if lost:
            self._withheld[origin] = lost
        if kept := [rule for rule in rules if rule.has_credentials]:
            await self._transact(partial(credentials.remember, origin=origin, rules=kept))
        return rules

    def _is_on_named_site(self, origin: str, rule: HostRule) -> bool:
        if site_of(origin) in map(site_of, self._named):
            return True
        is_listed = self._is_listed(origin)
        # A browser's cookies are for many sites that a list may hold by chance. But one that has
        # had them goes on, or a new row in the list would log the crawl out.
        if is_listed and (rule.match != COOKIES_OPTION or credentials.were_given(self._db, origin)):
            return True
        if is_listed or self._list_sites is None:
            self._list_sites = set(map(site_of, credentials.sole_origins_of_lists(self._db)))
        return site_of(origin) in self._list_sites

    def _is_listed(self, origin: str) -> bool:
        if origin not in self._listed and credentials.is_listed(self._db, origin):
            self._listed.add(origin)
        return origin in self._listed

    def _is_downgrade(self, origin: str) -> bool:
        """Whether the user named this host with https, and only a link has led to its http twin."""
        twin = origin.replace("http:", "https:", 1)
        if twin == origin or origin in self._named:
            return False
        return (twin in self._named or self._is_listed(twin)) and not self._is_listed(origin)

    def withheld(self) -> list[str]:
        """A sentence for each credential that some origins did not get."""
        notes = []
        for what in sorted(set().union(*self._withheld.values())):
            origins = sorted(origin for origin, each in self._withheld.items() if what in each)
            more = f" and {len(origins) - _MOST_SHOWN} more" if len(origins) > _MOST_SHOWN else ""
            notes.append(
                f"Withheld {what} from {', '.join(origins[:_MOST_SHOWN])}{more}, which you did not "
                "name. To send them, name a URL there, or give them in a [[host]] for that host."
            )
        return notes

    def notes(self) -> list[str]:
        return self.withheld() + [
            f"No cookie in {file} was sent, as none is for a host that was asked and may have it."
            for file in self.files.keys() - {r.cookies for rs in self._granted.values() for r in rs}
            if self._has_visited
        ]


def _described(rule: HostRule) -> str:
    if rule.match == COOKIES_OPTION:
        return f"the cookies of {rule.cookies}"
    return f'the credentials of [[host]] "{rule.match}"'
