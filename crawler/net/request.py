"""The bytes of a request. URLs are normalised and header values checked before they get here."""

import re
import time
from urllib.parse import unquote

from crawler.model import urls
from crawler.model.cookies import Cookie, Jar
from crawler.model.links import Role
from crawler.model.secrets import MASK
from crawler.model.settings import PRODUCT_TOKEN, Settings, is_secret_header
from crawler.model.visit import Session, Task
from crawler.net.http_connection import HttpConnection
from crawler.net.proxies import basic_authorization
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
_SHORTEST_SECRET = 10  # a shorter value, such as `en` or `true`, is also part of ordinary headers
# These say what the body is, where more is to be had, or what may be done with it. They are read
# again from the store, so they stay as they came, as URLs do.
_MEANINGFUL = re.compile(
    r"link|location|refresh|content-.*|etag|last-modified|date|x-robots-tag|referrer-policy",
    re.IGNORECASE,
)
_PUBLIC = ("accept", "content-type", "origin")  # of a handler's headers
# The cookies that an app's scripts repeat in a header: Angular's and axios', and Django's.
_TOKEN_HEADERS = {"XSRF-TOKEN": "X-XSRF-TOKEN", "csrftoken": "X-CSRFToken"}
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
        and task.is_get
        and (body.final_url or task.url) == task.target
        and bool(body.etag or body.last_modified)
    )


def _referer(task: Task) -> str | None:
    """By a browser's default policy, strict-origin-when-cross-origin. No hop regains what one lost."""
    page = task.referer
    if page is None or task.role not in _LINKED_ROLES:
        return None
    page, home = urls.without_route(page), urls.origin_of(page) + "/"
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
        values = [_as_sent(value) for rule in self._rules for value in rule.secret_headers]
        self._secrets = _with_parts(values)
        self.has_secrets = bool(values)

    def build(
        self,
        connection: HttpConnection,
        task: Task,
        resume: tuple[int, str] | None = None,
        session: Session | None = None,
    ) -> bytes:
        origin = connection.origin
        target = task.target if connection.proxy else task.target[len(origin) :]
        if "#" in target:
            target = urls.without_route(target)
        is_personal = (
            task.request
            or task.payload
            or ((self._rules or task.login or task.cookies or session) and not task.anonymous)
        )
        accept = _PAGE_TYPES if task.role in _PAGE_ROLES and not task.is_for_handler else _ALL_TYPES
        page = task.referer and _referer(task)
        referer = f"Referer: {page}\r\n" if page else ""
        if is_personal:
            lines = {"user-agent": self._agent, "accept": accept, "referer": referer}
            headers = self._personal(task, origin, lines, session)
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
        if (own := task.request or (task.payload if task.has_own_method else None)) is None:
            return f"GET {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode("latin-1")
        method, body = own.method, own.body
        headers += f"Content-Length: {len(body)}\r\n" if body or method != "GET" else ""
        return (
            f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode("latin-1") + body
        )

    def without_secrets(self, text: str, task: Task, session: Session | None) -> str:
        """A response's header text for the store. It may repeat a key or a cookie."""
        cookies = (*session.cookies, *session.renewed) if session else ()
        given = task.payload.headers if task.payload else ()
        values = [_as_sent(value) for name, value in given if name.lower() not in _PUBLIC]
        if not (cookies or values or task.login or self._secrets):
            return text
        basic = [basic_authorization(task.login).partition(" ")[2]] if task.login else []
        # What the URL holds is stored with it anyway.
        found = [
            secret
            for secret in (
                *self._secrets,
                *basic,
                *_with_parts(values),
                *(cookie.value for cookie in cookies),
            )
            if len(secret) >= _SHORTEST_SECRET and secret in text and secret not in task.target
        ]
        if not found:
            return text
        lines = []
        for line in text.split("\r\n"):
            name, colon, value = line.partition(":")
            for secret in () if _MEANINGFUL.fullmatch(name) else sorted(found, key=len)[::-1]:
                value = value.replace(secret, MASK)
            lines.append(name + colon + value)
        return "\r\n".join(lines)

    def _personal(
        self, task: Task, origin: str, lines: dict[str, str], session: Session | None
    ) -> str:
        first = urls.origin_of(task.url)
        at_home = urls.is_at_home(origin, first)
        for name, value in task.request.headers if task.request else ():
            if at_home or name.lower() == "content-type":  # which goes wherever the body does
                lines[name.lower()] = _line(name.title(), value)
        for name, value in task.payload.headers if task.payload and at_home else ():
            if task.has_own_method or not name.lower().startswith("content-"):
                lines[name.lower()] = _line(name, value)
        if task.anonymous:
            return "".join(lines.values())
        if task.login and at_home:
            lines["authorization"] = _line("Authorization", basic_authorization(task.login))
        cookies = [lines["cookie"].partition(": ")[2].rstrip()] if "cookie" in lines else []
        granted_to, matches = task.grant
        for rule in self._rules:
            # What was meant for the first origin never follows a redirect away from it.
            if rule.matches(origin) and (at_home or not rule.matches(first)):
                is_granted = urls.is_at_home(origin, granted_to) and rule.match in matches
                for name, value in rule.headers:
                    if not is_granted and is_secret_header(name):
                        continue
                    if name.lower() == "cookie":
                        cookies.append(_as_sent(value))
                    else:
                        lines[name.lower()] = _line(name.title(), value)
        kept: tuple[Cookie, ...] = task.cookies
        if session is not None and session.origin == origin:
            kept = (*session.cookies, *kept, *session.renewed)
        for cookie in Jar(kept).for_url(task.target, time.time()) if kept else ():
            cookies.append(f"{cookie.name}={cookie.value}")
            header = _TOKEN_HEADERS.get(cookie.name) if task.payload and at_home else None
            if header and (token := unquote(cookie.value, "latin-1")).isprintable():
                lines.setdefault(header.lower(), f"{header}: {token}\r\n")
        if cookies:
            lines["cookie"] = f"Cookie: {'; '.join(cookies)}\r\n"
        return "".join(lines.values())


def _with_parts(values: list[str]) -> set[str]:
    return {*values, *(part for value in values for part in re.split("[ ;]|=(?!=|$)", value))}


def _line(name: str, value: str) -> str:
    return f"{name}: {_as_sent(value)}\r\n"


def _as_sent(value: str) -> str:
    return value.encode(errors="surrogateescape").decode("latin-1")
