"""The bytes of a request. URLs are normalised and header values checked before they get here."""

import re

from crawler.model import urls
from crawler.model.settings import PRODUCT_TOKEN, Settings
from crawler.model.visit import Task
from crawler.net import cookies as chain_cookies
from crawler.net.connection import Connection
from crawler.net.proxies import basic_authorization
from crawler.schedule.scope import Role
from crawler.version import __version__

# Some servers label a stored .gz as an encoding. Asking for none tells the two cases apart.
_GZIP_FILES = (".gz", ".tgz")
_IDENTITY = "Accept-Encoding: identity\r\n"
_ENCODINGS = "Accept-Encoding: gzip, br, zstd\r\n"
# Only what a browser would open as a page prefers HTML. A listed URL gets its usual form.
_PAGE_ROLES = (Role.CHECK, Role.PAGE, Role.START)
_PAGE_TYPES = "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n"
_ALL_TYPES = "Accept: */*\r\n"
_LINKED_ROLES = (Role.CHECK, Role.ASSET, Role.PAGE)
_LONGEST_REFERER = 4096
_STRICTER_POLICY = re.compile(
    r"^referrer-policy:.*(?<![\w-])(?:no-referrer|same-origin)\r$", re.IGNORECASE | re.MULTILINE
)


def is_gzip_file(task: Task) -> bool:
    """A download's name may be in the listed URL only, as when that leads to a signed one."""
    return _has_gzip_name(task.target) or bool(task.hops and _has_gzip_name(task.url))


def _has_gzip_name(url: str) -> bool:
    return ("gz" in url or "GZ" in url) and urls.path_of(url).lower().endswith(_GZIP_FILES)


def has_validators(task: Task) -> bool:
    """Validators go only to the URL that issued them, and only while we hold their body."""
    body = task.body
    return (
        body is not None
        and task.conditional
        and (body.final_url or task.url) == task.target
        and bool(body.etag or body.last_modified)
    )


def _referer(task: Task) -> str | None:
    """By a browser's default policy, strict-origin-when-cross-origin. No hop regains what one lost."""
    page = task.referer
    if page is None or task.role not in _LINKED_ROLES:
        return None
    home = urls.origin_of(page) + "/"
    if len(page) > _LONGEST_REFERER:
        page = home
    for url in (*(hop.url for hop in task.hops), task.target) if task.hops else (task.target,):
        if not url.startswith(home):
            if task.hides_referer or (home.startswith("https:") and not url.startswith("https:")):
                return None
            page = home
    if task.hops and any(_STRICTER_POLICY.search(hop.headers) for hop in task.hops):
        return None
    return page


class Requests:
    def __init__(self, settings: Settings) -> None:
        agent = settings.fetch.user_agent or f"{PRODUCT_TOKEN}/{__version__}"
        self._agent = _line("User-Agent", agent)
        self._rules = [rule for rule in settings.host if rule.headers]

    def build(
        self, connection: Connection, task: Task, resume: tuple[int, str] | None = None
    ) -> bytes:
        origin = connection.origin
        target = task.target if connection.proxy else task.target[len(origin) :]
        is_personal = (self._rules or task.login or task.cookies) and not task.anonymous
        accept = _PAGE_TYPES if task.role in _PAGE_ROLES else _ALL_TYPES
        page = task.referer and _referer(task)
        referer = f"Referer: {page}\r\n" if page else ""
        if is_personal:
            lines = {"user-agent": self._agent, "accept": accept, "referer": referer}
            headers = self._personal(task, origin, lines)
        else:
            headers = f"{self._agent}{accept}{referer}"
        if connection.proxy and connection.proxy.authorization:
            headers += _line("Proxy-Authorization", connection.proxy.authorization)
        if "\nAccept-Encoding:" not in headers:
            headers += _IDENTITY if resume or is_gzip_file(task) else _ENCODINGS
        if resume is not None:
            headers += f"Range: bytes={resume[0]}-\r\nIf-Range: {resume[1]}\r\n"
        elif task.body is not None and has_validators(task):
            if task.body.etag:
                headers += f"If-None-Match: {task.body.etag}\r\n"
            if task.body.last_modified:
                headers += f"If-Modified-Since: {task.body.last_modified}\r\n"
        host = origin.partition("://")[2]
        return f"GET {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode("latin-1")

    def _personal(self, task: Task, origin: str, lines: dict[str, str]) -> str:
        first = urls.origin_of(task.url)
        at_home = origin in (first, first.replace("http:", "https:", 1))
        if task.login and at_home:
            lines["authorization"] = _line("Authorization", basic_authorization(task.login))
        cookies = []
        for rule in self._rules:
            # What was meant for the first origin never follows a redirect away from it.
            if rule.matches(origin) and (at_home or not rule.matches(first)):
                for name, value in rule.headers:
                    if name.lower() == "cookie":
                        cookies.append(value)
                    else:
                        lines[name.lower()] = _line(name.title(), value)
        if cookies := cookies + chain_cookies.to_send(task):
            lines["cookie"] = _line("Cookie", "; ".join(cookies))
        return "".join(lines.values())


def _line(name: str, value: str) -> str:
    return f"{name}: {value.encode(errors='surrogateescape').decode('latin-1')}\r\n"
