"""The crawl's sessions. Visits take their cookies to any fetcher, and reports bring new ones back.

A 401, a 403 or the login page may be the end of the session, or one URL's own answer. A URL that
worked before tells which. Without one, a new login does, and the URL is the first to be asked.
So may a teaser be, which offers to log in. A page that offered to log out tells which.

Invariants:
- An answer that a session's end has caused leaves no event: its URL goes back to the queue.
- At most two logins in a row are sent without a sign that either has worked.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from crawler.engine.form_login import Landing, LoginError, NoAnswerError, Requester, refusal_in
from crawler.engine.grants import Grants
from crawler.fetch import logged_out
from crawler.model import urls
from crawler.model.cookies import Cookie, Jar
from crawler.model.events import Disallowed, Rejected
from crawler.model.links import Role
from crawler.model.settings import HostRule, Login
from crawler.model.visit import (
    LOGGED_OUT,
    LoginPage,
    MaybeLoggedOut,
    Report,
    Session,
    Task,
    UnblamedFailure,
    Visit,
)
from crawler.observe.logs import Log

_MOST_ATTEMPTS = 2
_MOST_RESTARTS = 3
_MOST_FALSE_TEASERS = 20  # each costs two more requests
_NEW_COOKIES = "Log in with the browser, export the cookies again, and sync again"
_COOKIES_ENDED = f"the session of the cookies has ended. {_NEW_COOKIES}"


@dataclass
class _SessionState:
    jar: Jar
    rule: HostRule | None  # the one with the login
    page: LoginPage = field(default_factory=LoginPage)
    logins: int = 0  # begun so far; cookies from before the latest are stale
    unproven: int = 0  # logins in a row that nothing has shown to work
    got_cookie: bool = False  # by the latest login
    good_urls: deque[str] = field(default_factory=lambda: deque(maxlen=3))  # since that login
    private_url: str | None = None  # one that is good only within a session
    member_url: str | None = None  # one that offered to log out
    member_login: int = 0  # after which login it did
    false_teasers: int = 0
    error: str | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Sessions:
    def __init__(self, grants: Grants, requester: Requester, log: Log) -> None:
        self.errors: dict[str, str] = {}  # why each stopped origin has no session
        self.grants, self._requester, self._log = grants, requester, log
        self._by_origin: dict[str, _SessionState] = {}
        self._by_login: dict[Login, _SessionState] = {}
        self._jars: dict[tuple[str, ...], Jar] = {}  # by their files

    def notes(self) -> list[str]:
        stopped = [f"Stopped {origin}: {why}." for origin, why in self.errors.items()]
        return stopped + self.grants.notes()

    def cookies_of(self, origin: str) -> list[Cookie]:
        state = self._by_origin.get(origin)
        return state.jar.for_origin(origin) if state else []

    def _state_of(self, origin: str, rules: list[HostRule]) -> _SessionState | None:
        if origin in self._by_origin:
            return self._by_origin[origin]
        files = tuple(rule.cookies for rule in rules if rule.cookies)
        if (rule := next((each for each in reversed(rules) if each.login), None)) and rule.login:
            place, fields = urls.place_of(urls.parse(rule.login.url)[0]), dict(rule.login.fields)
            new = _SessionState(Jar(), rule, LoginPage(place, tuple(fields)))
            state = self._by_login.setdefault(rule.login, new)
        elif files:
            state = _SessionState(self._jars.setdefault(files, Jar()), None)
        else:
            return None
        # A jar holds no other site's cookies, since a redirect could take them there.
        state.jar.update(c for file in files for c in self.grants.files[file] if c.is_for(origin))
        self._by_origin[origin] = state
        return state

    async def visit(self, visit: Visit) -> Report:
        rules = await self.grants.rules_for(visit)
        if not rules or (state := self._state_of(visit.origin, rules)) is None:
            return await self.grants.visit(visit)
        # Cookies are no sign of a session: a load balancer gives them to everyone.
        is_first = state.rule is not None and not state.logins
        if visit.purpose == "pages" and (is_first or state.error or state.lock.locked()):
            report = Report(unreached=visit.tasks[1:])
            async with state.lock:  # the frontier hands these out again, at the host's pace
                must_log_in = is_first and not state.logins
                return await self._guarded(
                    state, visit, report, visit.tasks[0], self._start if must_log_in else None
                )
        logins, report = state.logins, await self._send(state, visit)
        if report.doubted is None:
            return report
        async with state.lock:
            step = self._judge if logins == state.logins else None
            return await self._guarded(state, visit, report, report.doubted.task, step)

    async def _send(self, state: _SessionState, visit: Visit) -> Report:
        logins, origin = state.logins, visit.origin
        cookies, request = state.jar.for_origin(origin), visit.tasks[0].request
        if request is not None and request.page is not None:
            cookies = [cookie for cookie in cookies if cookie.is_for(request.page)]
        visit.session = Session(
            origin,
            cookies,
            state.page,
            doubts_teasers=state.false_teasers < _MOST_FALSE_TEASERS,
            has_member_url=state.member_url is not None,
        )
        report = await self.grants.visit(visit)
        if logins == state.logins:
            state.jar.update(report.cookies)
            if report.member_url:
                state.member_url, state.member_login = report.member_url, logins
            if report.good_url and report.good_url not in state.good_urls:
                state.good_urls.append(report.good_url)
        return report

    async def _guarded(
        self,
        state: _SessionState,
        visit: Visit,
        report: Report,
        task: Task,
        step: Callable[[_SessionState, Visit, Report], Awaitable[bool]] | None,
    ) -> Report:
        """`step` returns whether it has put `task` in the report. If not, that is asked for again."""
        try:
            if state.error is None and step is not None and await step(state, visit, report):
                return report
        except LoginError as error:
            state.error = str(error)
        except NoAnswerError as error:
            outcome = error.trouble.outcome
            if not isinstance(outcome, Disallowed):
                blame = "us" if outcome.blame == "us" else "host"
                fault = replace(outcome, blame=blame, final_url=None, redirects=())
                report.trouble = UnblamedFailure(task, fault, error.trouble.no_route)
                return report
            state.error = "the login leads to a private address; add it to network.allow_private"
        if state.error is not None:
            if visit.origin not in self.errors:
                self.errors[visit.origin] = state.error
                self._log.error("session.failed", host=visit.origin, error=state.error)
            report.trouble = UnblamedFailure(task, Disallowed(at=visit.started, reason=LOGGED_OUT))
        elif task.hops and report.doubted is not None:  # the session's end may have steered it
            report.redirected.append(task.restarted())
        else:
            report.unreached.insert(0, task)
        return report

    async def _start(self, state: _SessionState, visit: Visit, report: Report) -> bool:
        await self._log_in(state)
        return False

    async def _log_in(self, state: _SessionState) -> None:
        assert state.rule is not None
        refusal = "it did not open the pages"
        while state.unproven < _MOST_ATTEMPTS:
            form = await self._requester.fill_in_form(state.rule)
            before = {(cookie.name, cookie.value) for cookie in form.jar.all()}
            state.unproven += 1
            landing = await self._requester.ask(replace(form.task), form.jar, state.rule)
            if (refusal := refusal_in(landing, form) or "") == "":
                state.got_cookie = any((c.name, c.value) not in before for c in form.jar.all())
                state.logins, state.page = state.logins + 1, form.page
                state.jar = Jar(
                    [*(replace(c, set_at=0.0) for c in state.jar.all()), *form.jar.all()]
                )
                state.good_urls.clear()
                if landing.outcome.final_url and logged_out.offers_logout(
                    landing.outcome, landing.body
                ):
                    state.member_url, state.member_login = landing.url, state.logins
                self._log.info("session.started", match=state.rule.match)
                return
        raise LoginError(
            f"the login was refused twice ({refusal}), and is not tried again, so that the account "
            "is not locked. Check login.fields, and sync again"
        )

    async def _judge(self, state: _SessionState, visit: Visit, report: Report) -> bool:
        doubted = report.doubted
        assert doubted is not None
        if _is_teaser(doubted):
            return await self._judge_teaser(state, doubted.task)
        verdict = await self._check(state)
        is_forbidden = doubted.outcome is not None and doubted.outcome.reason == "forbidden"
        if state.rule is None:
            if verdict == "ended":
                raise LoginError(_COOKIES_ENDED)
            if verdict == "unknown" and doubted.task.role == Role.START and not is_forbidden:
                raise LoginError(f"the cookies do not log in. {_NEW_COOKIES}")
        elif verdict != "alive":
            may_be_own = (
                state.got_cookie
                and verdict == "unknown"
                and (
                    is_forbidden
                    or (
                        doubted.hop is not None
                        and urls.place_of(doubted.hop.target) != state.page.place
                    )
                )
            )
            if state.unproven >= _MOST_ATTEMPTS and may_be_own:
                return _accept(report, state.page)
            await self._log_in(state)
            if state.unproven == _MOST_ATTEMPTS and state.private_url:
                await self._check(state)  # this URL may be one that ends the session itself
            return await self._ask_again(state, visit, report, is_proof=True)
        sent = visit.session.cookies if visit.session else []
        if {c.value for c in sent} != {c.value for c in state.jar.for_origin(visit.origin)}:
            return await self._ask_again(state, visit, report, is_proof=False)  # they were stale
        return _accept(report, state.page)

    async def _judge_teaser(self, state: _SessionState, task: Task) -> bool:
        """Either way the URL is asked for again, since its body was not kept."""
        assert state.member_url is not None
        landing = await self._requester.get(state.member_url, state.jar)
        is_teaser = logged_out.is_teaser(landing.outcome, landing.body)
        if _is_open(state.page, state.member_url, landing) and not is_teaser:
            task.may_be_teaser, state.false_teasers = True, state.false_teasers + 1
            return False
        if state.rule is None:
            raise LoginError(_COOKIES_ENDED)
        if state.member_login == state.logins:
            state.unproven = 0
        await self._log_in(state)
        task.restarts += 1  # this URL may be one that ends the session itself
        task.may_be_teaser = task.restarts > _MOST_RESTARTS
        return False

    async def _check(self, state: _SessionState) -> Literal["alive", "ended", "unknown"]:
        if state.private_url is not None:
            if await self._opens(state, state.private_url, state.jar):
                state.unproven = 0
                return "alive"
            if not state.good_urls:
                return "ended"
        while state.good_urls:
            url = state.good_urls[-1]
            is_open = await self._opens(state, url, state.jar)
            if not is_open or not await self._opens(state, url, Jar()):
                state.private_url, state.unproven = url, 0
                return "alive" if is_open else "ended"
            state.good_urls.pop()  # it is public, and tells nothing
        return "unknown" if state.private_url is None else "ended"

    async def _opens(self, state: _SessionState, url: str, jar: Jar) -> bool:
        return _is_open(state.page, url, await self._requester.get(url, jar))

    async def _ask_again(
        self, state: _SessionState, visit: Visit, report: Report, *, is_proof: bool
    ) -> bool:
        assert report.doubted is not None
        task = first = report.doubted.task
        if task.hops and urls.origin_of(task.url) == visit.origin:
            task = task.restarted()
        await self._requester.wait_for_turn(visit.origin)
        again = await self._send(state, Visit(visit.origin, "pages", [task], visit.started))
        if is_proof and again.good_url:
            state.private_url, state.unproven = again.good_url, 0
        elif is_proof and any(each.outcome.kind == "fetched" for each in again.witness_answers):
            state.unproven = 0
        report.witness_answers += again.witness_answers
        report.answered += again.answered
        report.good_url = again.good_url or report.good_url
        report.unreached[:0] = again.unreached
        report.redirected += again.redirected
        report.trouble, report.doubted = again.trouble, again.doubted
        if report.doubted is None:
            return True
        if _is_teaser(report.doubted):
            return await self._judge_teaser(state, first)
        # The session may have ended once more. But this URL may be one that ends it.
        if first.restarts < _MOST_RESTARTS and await self._check(state) != "alive":
            first.restarts += 1
            return False
        return _accept(report, state.page)


def _is_open(page: LoginPage, url: str, landing: Landing) -> bool:
    return not (
        landing.outcome.reason in ("unauthorized", "forbidden")
        or logged_out.leads_to_login(page, url, landing.url)
        or logged_out.is_form(page, url, landing.outcome, landing.body)
    )


def _is_teaser(doubted: MaybeLoggedOut) -> bool:
    return doubted.outcome is not None and doubted.outcome.detail == logged_out.TEASER


def _accept(report: Report, page: LoginPage) -> bool:
    """The answer is the URL's own, so it goes the way that it would without a session."""
    assert report.doubted is not None
    task, outcome, hop = report.doubted.task, report.doubted.outcome, report.doubted.hop
    if outcome is not None and outcome.reason == "forbidden":
        report.trouble = UnblamedFailure(task, outcome)
        return True
    if hop is not None and urls.place_of(hop.target) == page.place:
        detail = "a redirect to the login page"
        outcome, hop = Rejected(at=time.time(), reason="login_page", detail=detail), None
    report.answered += 1
    report.redirected += [hop] if hop else []
    report.settled += [(task, outcome)] if outcome else []
    return True
