"""Reading a `cookies.txt`, as browsers' extensions and curl write it. No message quotes the file."""

import codecs
import re
from pathlib import Path

from msgspec.structs import replace

from crawler.errors import UsageError
from crawler.model.addresses import host_pattern
from crawler.model.cookies import Cookie
from crawler.model.settings import NEVER, NOT_IN_HEADER

_LARGEST = 16 << 20
_HTTP_ONLY = "#HttpOnly_"
_TOKEN = re.compile("[cx]srf", re.IGNORECASE)
# Tabs often become blanks when the text is pasted, and an editor strips the one before no value.
_LINE = re.compile(
    r"(\S+)\s+(TRUE|FALSE)\s+(.*?)\s*(TRUE|FALSE)(?:\s+(-?[0-9]+(?:\.[0-9]+)?)|\t(?=\t))"
    r"(?:\t\t(.*)|\s+([^\s]+)(?:\s+(.*))?)",
    re.IGNORECASE | re.ASCII,
)


def read(file: str, now: float) -> list[Cookie]:
    """Those that have not expired. Raises UsageError if there are none."""
    cookies, text = [], _text(file)
    has_marks = _HTTP_ONLY in text
    for number, written in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = written.strip(" \t").removeprefix(_HTTP_ONLY)
        if not line or line.startswith("#"):
            continue
        if (found := _LINE.fullmatch(line)) is None or NOT_IN_HEADER.search(line):
            what = "JSON" if line[0] in "[{" else "not a cookie"
            raise UsageError(
                f"{file}: line {number} is {what}. Export the cookies in the Netscape format, whose "
                "lines hold domain, subdomains, path, secure, expiry, name and value"
            )
        cookie = _cookie(*found.groups())
        # Some programs write no marks. Then only a token that is made for scripts is open to them.
        is_open = _HTTP_ONLY not in written and (has_marks or _TOKEN.search(cookie.name))
        cookies.append(replace(cookie, is_http_only=not is_open))
    usable = [cookie for cookie in cookies if cookie.is_sendable and cookie.expires > now]
    if not usable:
        state = "all its cookies have expired" if cookies else "it holds no cookie"
        raise UsageError(f"{file}: {state}. Log in with the browser, and export them again")
    return usable


def _text(file: str) -> str:
    try:
        with Path(file).open("rb") as stream:
            data = stream.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"can't read the cookies in {file}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise UsageError(f"{file}: it is larger than {_LARGEST >> 20} MiB, so it is no cookies.txt")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).decode("latin-1")


def _cookie(domain: str, below: str, path: str, secure: str, *rest: str | None) -> Cookie:
    expiry, _nameless, name, value = rest
    host = re.sub(r"^([^:]+):\d+$", r"\1", domain.removeprefix("."))
    host = host.replace("localhost.local", "localhost")  # Python writes that
    return Cookie(
        name or "",
        value or "",
        host_pattern(host).strip("[]"),
        below.upper() == "TRUE",
        path or "/",
        secure.upper() == "TRUE",
        float(expiry) if expiry and float(expiry) > 0 else NEVER,
    )
