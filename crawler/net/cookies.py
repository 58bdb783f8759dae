"""The cookies that a chain of redirects has set, sent back as they came (RFC 6265, 5.2)."""

import re
from contextlib import suppress
from http.cookies import CookieError

import aiohttp
from yarl import URL

from crawler.model.visit import Task

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_ATTRIBUTE = re.compile(r"\s*(?:domain|path|expires|max-age|secure)\s*(?:=|$)", re.IGNORECASE)


def to_send(task: Task) -> list[str]:
    """Each as `name=value`. aiohttp's jar chooses them, but it would change their quoting.

    So the jar gets each name in hexadecimal, and a number in place of the value.
    """
    if not task.cookies:
        return []
    jar = aiohttp.CookieJar(unsafe=True)
    pairs: list[str] = []
    for url, header in task.cookies:
        pair, *attributes = header.split(";")
        name, equals, value = (part.strip(" \t") for part in pair.partition("="))
        if not (name and equals) or _CONTROL.search(pair):
            continue
        stand_in = f"c{name.encode().hex()}={len(pairs)}"
        pairs.append(f"{name}={value}".encode("latin-1").decode(errors="surrogateescape"))
        with suppress(CookieError, ValueError):  # browsers ignore a malformed cookie too
            line = ";".join([stand_in, *filter(_ATTRIBUTE.match, attributes)])
            jar.update_cookies_from_headers([line], URL(url, encoded=True))
    chosen = jar.filter_cookies(URL(task.target, encoded=True)).values()
    by_number = {str(number): pair for number, pair in enumerate(pairs)}
    return [by_number[cookie.value] for cookie in chosen if cookie.value in by_number]
