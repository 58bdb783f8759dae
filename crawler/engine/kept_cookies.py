"""The cookies that hosts set without a login. They go back for the rest of the run, and are not stored.

A handler, or a link with a token, may log in by itself. So an origin is marked as private before it
gets such a request, or the cookies that one may have earned.
"""

from collections.abc import Awaitable, Callable

from crawler.engine.reading.readers import Transact
from crawler.model.cookies import Jar
from crawler.model.domains import site_of
from crawler.model.secrets import mask_secrets
from crawler.model.visit import Report, Session, Task, Visit
from crawler.schedule.frontier import Frontier
from crawler.store.write import credentials

MakeVisit = Callable[[Visit], Awaitable[Report]]

_MOST_SITES = 8192


class KeptCookies:
    def __init__(self, frontier: Frontier, transact: Transact, make_visit: MakeVisit) -> None:
        self._frontier, self._transact, self._make_visit = frontier, transact, make_visit
        self._settings = frontier.context.settings
        self._jars: dict[str, Jar] = {}  # by site, the one that was used last at the end
        self._logged_in: set[str] = set()  # the sites whose jars may hold a session
        self._private: set[str] = set()  # origins

    async def visit(self, visit: Visit) -> Report:
        origin, first = visit.origin, visit.tasks[0]
        jar = self._jars.get(site := site_of(origin))
        # A witness has to be asked as the page was.
        has_handler = any(task.has_handler or (jar and task.id is None) for task in visit.tasks)
        is_kept = self._settings.keeps_cookies(origin, has_handler=has_handler)
        is_kept = is_kept and not first.anonymous and not first.request
        cookies = jar.for_origin(origin) if jar and is_kept else []
        logs_in = any(task.payload and task.payload.may_log_in for task in visit.tasks)
        if origin not in self._private and (logs_in or (cookies and site in self._logged_in)):
            await self._transact(lambda recorder: credentials.mark_private(recorder.db, origin))
            self._private.add(origin)
        if not is_kept:
            return await self._make_visit(visit)
        visit.session = own = Session(origin, cookies, is_login=False)
        host = self._frontier.host(origin)
        served, was_alone = host.served, host.in_flight == 1
        report = await self._make_visit(visit)
        if (
            report.redirected
            and visit.session.cookies
            and _is_kept_in_session(report.redirected[-1])
        ):
            host.pace.keep_to_one()
            if not was_alone or host.served != served:  # the result may be another's by now
                report.redirected.append(report.redirected.pop().restarted())
        if visit.session is own and (report.cookies or jar):  # a login keeps its own
            if report.cookies and (logs_in or self._has_credentials(visit)):
                self._logged_in.add(site)
            self._jars[site] = self._jars.pop(site, Jar())
            self._jars[site].update(report.cookies)
            if len(self._jars) > _MOST_SITES:
                del self._jars[next(iter(self._jars))]
        return report

    def _has_credentials(self, visit: Visit) -> bool:
        return any(
            task.login or mask_secrets(url) != url
            for task in visit.tasks
            for url in (task.url, task.target)
        ) or any(
            rule.has_credentials and rule.matches(visit.origin) for rule in self._settings.host
        )


def _is_kept_in_session(hop: Task) -> bool:
    """Whether a POST has led to an address that may show whatever its session asked for last."""
    is_posted = hop.payload is not None and hop.payload.method != "GET" and hop.is_get
    return is_posted and len(hop.hops) == 1 and "?" not in hop.target
