"""The cookies that hosts set without a login. They go back for the rest of the run, and are not stored."""

from collections.abc import Awaitable, Callable

from crawler.model.cookies import Jar
from crawler.model.domains import site_of
from crawler.model.visit import Report, Session, Task, Visit
from crawler.schedule.frontier import Frontier

MakeVisit = Callable[[Visit], Awaitable[Report]]

_MOST_SITES = 8192


class KeptCookies:
    def __init__(self, frontier: Frontier, make_visit: MakeVisit) -> None:
        self._frontier, self._make_visit = frontier, make_visit
        self._settings = frontier.context.settings
        self._jars: dict[str, Jar] = {}  # by site, the one that was used last at the end

    async def visit(self, visit: Visit) -> Report:
        origin, first = visit.origin, visit.tasks[0]
        jar = self._jars.get(site := site_of(origin))
        # A witness has to be asked as the page was.
        has_handler = any(task.has_handler or (jar and task.id is None) for task in visit.tasks)
        is_kept = self._settings.keeps_cookies(origin, has_handler=has_handler)
        if not is_kept or first.anonymous or first.request:
            return await self._make_visit(visit)
        visit.session = own = Session(origin, jar.for_origin(origin) if jar else [], is_login=False)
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
            self._jars[site] = self._jars.pop(site, Jar())
            self._jars[site].update(report.cookies)
            if len(self._jars) > _MOST_SITES:
                del self._jars[next(iter(self._jars))]
        return report


def _is_kept_in_session(hop: Task) -> bool:
    """Whether a POST has led to an address that may show whatever its session asked for last."""
    is_posted = hop.payload is not None and hop.payload.method != "GET" and hop.is_get
    return is_posted and len(hop.hops) == 1 and "?" not in hop.target
