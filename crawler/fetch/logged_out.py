"""The answers that may show that a session has ended."""

import re

from crawler.content import login_forms
from crawler.content.digest import Digest
from crawler.content.documents import decode
from crawler.model import classify, urls
from crawler.model.events import Outcome
from crawler.model.losses import COMPARED_BYTES
from crawler.model.visit import LoginPage, Session, Task

TEASER = "a link to log in"

_PASSWORD = re.compile(rb"""type\s*=\s*["']?password""", re.IGNORECASE)
_LOGOUT_WORDS = [
    verb + gap + b"out" for verb in (b"log", b"sign") for gap in (b"", b" ", b"-", b"_")
]
_LOGIN_LINK = re.compile(rb"""href\s*=\s*["']?[^"'\s>]{0,300}(?:log|sign)[_-]?in(?![a-z])""")


def _is_login_url(page: LoginPage, url: str) -> bool:
    return urls.place_of(url) == page.place or classify.names_login(urls.path_of(url))


def leads_to_login(page: LoginPage, url: str, target: str) -> bool:
    """Private pages have such words in their paths too, as in `/admin/auth/user/`."""
    place = urls.place_of(url)
    has_moved = place.rstrip("/") != urls.place_of(target).rstrip("/")
    return has_moved and place != page.place and _is_login_url(page, target)


def is_sign(page: LoginPage, task: Task, result: Outcome | Task) -> bool:
    if task.hops and leads_to_login(page, task.url, task.target):
        return False  # the redirect that led here was judged
    if isinstance(result, Task):
        return leads_to_login(page, task.url, result.target)
    return result.reason in ("unauthorized", "forbidden", "login_page")


def sign_in_body(session: Session, task: Task, outcome: Outcome, body: bytes) -> str | None:
    """What in this body may show that the session has ended. Notes a page that shows it has not."""
    if is_form(session.login_page, task.url, outcome, body):
        return "the login form"
    if offers_logout(outcome, body):
        session.member_url = task.target if task.payload is None else session.member_url
        return None
    can_be_judged = session.doubts_teasers and (session.has_member_url or session.member_url)
    was_judged = task.may_be_teaser or leads_to_login(session.login_page, task.url, task.target)
    return TEASER if can_be_judged and not was_judged and is_teaser(outcome, body) else None


def offers_logout(outcome: Outcome, body: bytes) -> bool:
    text = body.lower() if classify.is_html(outcome.content_type) else b""
    return any(word in text for word in _LOGOUT_WORDS)


def is_teaser(outcome: Outcome, body: bytes) -> bool:
    """Whether it looks like a page for visitors: it offers to log in, and not to log out."""
    is_page = classify.is_html(outcome.content_type)
    return is_page and not offers_logout(outcome, body) and bool(_LOGIN_LINK.search(body.lower()))


def _may_ask(page: LoginPage, start: bytes) -> bool:
    """A quick test, which spares most pages a parse."""
    if (b"assword" in start or b"ASSWORD" in start) and _PASSWORD.search(start):
        return True
    return any(
        re.search(rb"""=\s*["']?%s["'\s/>]""" % re.escape(name.encode()), start)
        for name in page.name_form[1:2]
    )


def is_form(page: LoginPage, url: str, outcome: Outcome, body: bytes) -> bool:
    """Whether the login form has come in place of another page. A box beside its content has not."""
    start = body[:COMPARED_BYTES]
    if not classify.is_html(outcome.content_type) or urls.place_of(url) == page.place:
        return False
    if not _may_ask(page, start):
        return False
    if page.fields:
        title = login_forms.title_if_asking(page, start, outcome.content_type, url)
        if title is None or login_forms.is_login_itself(url):
            return False
        if title == page.title or urls.place_of(outcome.final_url or url) == page.place:
            return True
    digest = Digest(decode(start, outcome.content_type)[1])
    is_titled = digest.logins and classify.names_login(f"{digest.title} {digest.heading}")
    return login_forms.is_login_form(url, outcome.final_url, digest) or bool(
        is_titled and not login_forms.is_login_itself(url)
    )
