"""Requests of our own that keep their cookies, and logging in by them."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from crawler.content import login_forms
from crawler.content.forms import FormError, Submission
from crawler.engine.clock import Clock
from crawler.engine.grants import Grants
from crawler.model import urls
from crawler.model.cookies import Jar
from crawler.model.domains import site_of
from crawler.model.events import Outcome
from crawler.model.links import Role
from crawler.model.settings import HostRule
from crawler.model.visit import LoginPage, OwnRequest, Session, Task, UnblamedFailure, Visit
from crawler.schedule.frontier import Frontier

_LARGEST_PAGE = 4 << 20


class NoAnswerError(Exception):
    """The host is down or throttles, which says nothing about the session or the password."""

    def __init__(self, trouble: UnblamedFailure) -> None:
        self.trouble = trouble


class LoginError(Exception):
    """No attempt can work. The message says why, and holds no secret."""


class Landing(NamedTuple):
    url: str  # after redirects
    outcome: Outcome
    body: bytes


class FilledForm(NamedTuple):
    page: LoginPage
    last_page: LoginPage  # another, if the password is asked for in a second step
    task: Task
    jar: Jar


class Requester:
    """It is used within a visit, whose place at its host it takes. It keeps to each host's pace."""

    def __init__(self, frontier: Frontier, grants: Grants, clock: Clock) -> None:
        self._frontier, self._grants, self._clock = frontier, grants, clock

    async def wait_for_turn(self, origin: str) -> None:
        now = self._clock.now()
        await asyncio.sleep(self._frontier.take_turn(origin, now) - now)

    async def ask(self, task: Task, jar: Jar, rule: HostRule | None = None) -> Landing:
        """Follows redirects. A filled-in form goes only where the login `rule` allows."""
        while True:
            origin = urls.origin_of(task.target)
            has_form = not task.hops or bool(task.request and task.request.body)
            if rule is not None and has_form and not _may_receive(rule, origin):
                raise LoginError(
                    f"the form would send login.fields to {origin}, so it was not sent. If that is "
                    "the site's own login service, give its page as login.url"
                )
            await self.wait_for_turn(origin)
            session = Session(origin, jar.for_origin(origin))
            visit = Visit(origin, "request", [task], self._clock.now(), session=session)
            report = await self._grants.visit(visit)
            jar.update(report.cookies)
            if report.trouble is not None:
                raise NoAnswerError(report.trouble)
            if not report.redirected:
                (answer,) = report.witness_answers
                return Landing(task.target, answer.outcome, answer.start or b"")
            (task,) = report.redirected

    async def get(self, url: str, jar: Jar, role: Role | None = None) -> Landing:
        return await self.ask(
            Task(None, url, url, role=role, request=OwnRequest(_LARGEST_PAGE)), jar
        )

    async def fill_in_form(self, rule: HostRule) -> FilledForm:
        """The form with the password. One that asks only for the name is sent on the way.

        It starts with no cookies, since a session that is half alive may get no form.
        """
        assert rule.login is not None
        jar, fields = Jar(), dict(rule.login.fields)
        first = last = await self.get(urls.parse(rule.login.url)[0], jar, Role.PAGE)
        if first.outcome.reason in ("forbidden", "blocked") and not first.body:
            raise NoAnswerError(UnblamedFailure(Task(None, first.url, first.url), first.outcome))
        step = _filled_in(first, fields)
        page = LoginPage(fields=tuple(fields), name_form=step.form if step.later else ())
        if step.later:
            last = await self.ask(_task(step.submission, first.url), jar, rule)
            step = _filled_in(last, fields, step)
        return FilledForm(_at(page, first), _at(page, last), _task(step.submission, last.url), jar)


def refusal_in(landing: Landing, form: FilledForm) -> str | None:
    """How the login was refused, if the answer to its form shows that."""
    outcome, found = landing.outcome, _at(form.page, landing)
    is_redirected = outcome.final_url is not None
    if outcome.kind != "fetched" and (not is_redirected or outcome.status == 401):
        return f"it answered {outcome.status}"
    is_same_page = any(
        found.place == page.place or found.title == page.title
        for page in (form.page, form.last_page)
    )
    is_back = found.title is not None and (is_same_page or not is_redirected)
    return "the form came back" if is_back else None


def _filled_in(
    landing: Landing, fields: dict[str, str], before: login_forms.Step | None = None
) -> login_forms.Step:
    url, outcome, body = landing
    try:
        return login_forms.fill_in(body, outcome.content_type, url, fields, before)
    except FormError as error:
        what = error if outcome.kind == "fetched" else f"answered {outcome.status}"
        raise LoginError(f"{url.partition('?')[0]} {what}") from None


def _at(page: LoginPage, landing: Landing) -> LoginPage:
    url, outcome, body = landing
    title = login_forms.title_if_asking(page, body, outcome.content_type, url)
    return replace(page, place=urls.place_of(url), title=title)


def _task(submission: Submission, page: str) -> Task:
    method, url, content_type, body = submission
    headers = (
        (("Content-Type", content_type), ("Origin", urls.origin_of(page))) if content_type else ()
    )
    request = OwnRequest(_LARGEST_PAGE, method, headers, body)
    return Task(None, url, url, role=Role.PAGE, referer=page, request=request)


def _may_receive(rule: HostRule, origin: str) -> bool:
    assert rule.login is not None
    named = urls.parse(rule.login.url)[1]
    if named.startswith("https:") and not origin.startswith("https:"):
        return False
    is_meant = not rule.spans_sites or site_of(origin) == site_of(named)
    return urls.is_at_home(origin, named) or (rule.matches(origin) and is_meant)
