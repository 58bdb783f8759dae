"""Requests of our own that keep their cookies, and logging in by them."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from crawler.content import forms
from crawler.engine.clock import Clock
from crawler.fetch.remote.pool import Pool
from crawler.model import urls
from crawler.model.cookies import Jar
from crawler.model.events import Outcome
from crawler.model.links import Role
from crawler.model.settings import HostRule
from crawler.model.visit import LoginPage, Request, Session, Task, UnblamedFailure, Visit
from crawler.schedule.frontier import Frontier

_LARGEST_PAGE = 4 << 20


class NoAnswerError(Exception):
    """The host is down or throttles, which says nothing about the session or the password."""

    def __init__(self, trouble: UnblamedFailure) -> None:
        self.trouble = trouble


class LoginError(Exception):
    """No attempt can work. The message says why, and holds no secret."""


class Answer(NamedTuple):
    url: str  # after redirects
    outcome: Outcome
    body: bytes


class FilledForm(NamedTuple):
    page: LoginPage
    task: Task
    jar: Jar


class Requester:
    """It is used within a visit, whose place at its host it takes. It keeps to each host's pace."""

    def __init__(self, frontier: Frontier, fetchers: Pool, clock: Clock) -> None:
        self._frontier, self._fetchers, self._clock = frontier, fetchers, clock

    async def wait_for_turn(self, origin: str) -> None:
        now = self._clock.now()
        await asyncio.sleep(self._frontier.take_turn(origin, now) - now)

    async def ask(self, task: Task, jar: Jar, rule: HostRule | None = None) -> Answer:
        """Follows redirects. A request's body goes only where the login `rule` allows."""
        while True:
            origin = urls.origin_of(task.target)
            if task.request and task.request.body and not _may_receive(rule, origin):
                raise LoginError(
                    f"the form would send the password to {origin}, so it was not sent. If that is "
                    "the site's own login service, give its page as login.url"
                )
            await self.wait_for_turn(origin)
            session = Session(origin, jar.for_origin(origin))
            visit = Visit(origin, "request", [task], self._clock.now(), session=session)
            report = await self._fetchers.visit(visit)
            jar.update(report.cookies)
            if report.trouble is not None:
                raise NoAnswerError(report.trouble)
            if not report.redirected:
                (answer,) = report.witness_answers
                return Answer(task.target, answer.outcome, answer.start or b"")
            (task,) = report.redirected

    async def get(self, url: str, jar: Jar, role: Role | None = None) -> Answer:
        return await self.ask(Task(None, url, url, role=role, request=Request(_LARGEST_PAGE)), jar)

    async def fill_in_form(self, rule: HostRule) -> FilledForm:
        """It starts with no cookies, since a session that is half alive may get no form."""
        assert rule.login is not None
        jar, fields = Jar(), dict(rule.login.fields)
        url, outcome, body = await self.get(urls.parse(rule.login.url)[0], jar, Role.PAGE)
        if outcome.reason in ("forbidden", "blocked") and not body:
            raise NoAnswerError(UnblamedFailure(Task(None, url, url), outcome))
        try:
            action, data = forms.fill_in(body, outcome.content_type, url, fields)
        except forms.FormError as error:
            what = error if outcome.kind == "fetched" else f"answered {outcome.status}"
            raise LoginError(f"{url.partition('?')[0]} {what}") from None
        title = forms.asks_for(body, outcome.content_type, tuple(fields))
        headers = (
            ("Content-Type", "application/x-www-form-urlencoded"),
            ("Origin", urls.origin_of(url)),
        )
        request = Request(_LARGEST_PAGE, "POST", headers, data)
        task = Task(None, action, action, role=Role.PAGE, referer=url, request=request)
        return FilledForm(LoginPage(urls.place_of(url), tuple(fields), title), task, jar)

    async def send(self, form: FilledForm, rule: HostRule) -> str | None:
        """Returns how the login was refused, if that shows."""
        url, outcome, body = await self.ask(replace(form.task), form.jar, rule)
        is_redirected = outcome.final_url is not None
        if outcome.kind != "fetched" and (not is_redirected or outcome.status == 401):
            return f"it answered {outcome.status}"
        title = forms.asks_for(body, outcome.content_type, form.page.fields)
        is_same_page = urls.place_of(url) == form.page.place or title == form.page.title
        return (
            "the form came back"
            if title is not None and (is_same_page or not is_redirected)
            else None
        )


def _may_receive(rule: HostRule | None, origin: str) -> bool:
    if rule is None or rule.login is None:
        return False
    named = urls.parse(rule.login.url)[1]
    if named.startswith("https:") and not origin.startswith("https:"):
        return False
    return urls.is_at_home(origin, named) or rule.matches(origin)
