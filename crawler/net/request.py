"""The bytes of a request. URLs are normalised and header values checked before they get here."""

from http.cookies import CookieError, SimpleCookie

import aiohttp
from yarl import URL

from crawler.core import urls
from crawler.core.settings import PRODUCT_TOKEN, Settings
from crawler.core.visit import Task
from crawler.net.link import Link
from crawler.net.proxies import basic_authorization
from crawler.version import __version__

# Some servers label a stored .gz as an encoding. Asking for none tells the two cases apart.
_GZIP_FILES = (".gz", ".tgz")
_IDENTITY = "Accept-Encoding: identity\r\n"
_ENCODINGS = "Accept-Encoding: gzip, br, zstd\r\n"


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


class Requests:
    def __init__(self, settings: Settings) -> None:
        agent = settings.fetch.user_agent or f"{PRODUCT_TOKEN}/{__version__}"
        self._defaults = {"user-agent": _line("User-Agent", agent), "accept": "Accept: */*\r\n"}
        self._plain = "".join(self._defaults.values())
        self._rules = [rule for rule in settings.host if rule.headers]

    def build(self, link: Link, task: Task, resume: tuple[int, str] | None = None) -> bytes:
        origin = link.origin
        target = task.target if link.proxy else task.target[len(origin) :]
        is_personal = (self._rules or task.login or task.cookies) and not task.anonymous
        headers = self._personal(task, origin) if is_personal else self._plain
        if link.proxy and link.proxy.authorization:
            headers += _line("Proxy-Authorization", link.proxy.authorization)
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

    def _personal(self, task: Task, origin: str) -> str:
        first = urls.origin_of(task.url)
        at_home = origin in (first, first.replace("http:", "https:", 1))
        lines = dict(self._defaults)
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
        if cookies := cookies + _chain_cookies(task):
            lines["cookie"] = _line("Cookie", "; ".join(cookies))
        return "".join(lines.values())


def _line(name: str, value: str) -> str:
    return f"{name}: {value.encode(errors='surrogateescape').decode('latin-1')}\r\n"


def _chain_cookies(task: Task) -> list[str]:
    if not task.cookies:
        return []
    jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
    for url, header in task.cookies:
        try:
            jar.update_cookies_from_headers([header], URL(url, encoded=True))
        except (CookieError, ValueError):
            continue  # browsers ignore a malformed cookie too
    sendable: SimpleCookie = jar.filter_cookies(URL(task.target, encoded=True))  # type: ignore[assignment]
    pairs = (f"{name}={morsel.coded_value}" for name, morsel in sendable.items())
    return [pair for pair in pairs if pair.isprintable()]
