"""Choosing URLs or events. Each value is bound, never pasted into SQL."""

import re
import shlex
import string
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import force_setattr

from crawler.errors import UsageError
from crawler.model import text, urls
from crawler.model.addresses import host_pattern
from crawler.model.events import REASONS, STATES
from crawler.model.losses import LONG_AGO
from crawler.model.requests import mark_of
from crawler.store.db import codec, hashes, histories
from crawler.store.db.database import to_json

ALL_REASONS = tuple(reason for reasons in REASONS.values() for reason in reasons)


_AUTHORITY = "substr(origin, instr(origin, '://') + 3)"
_HOSTNAME = f"""iif({_AUTHORITY} GLOB '*:*[0-9]', rtrim(rtrim({_AUTHORITY}, '0123456789'), ':'),
    {_AUTHORITY})"""
_PATH = "substr(urls.url, instr(substr(urls.url, 9), '/') + 8)"  # with the query


class Selector(Struct, frozen=True, omit_defaults=True):
    """Several values for one field are alternatives. Different fields must all match."""

    state: tuple[str, ...] = ()
    reason: tuple[str, ...] = ()
    status: tuple[int, ...] = ()
    host: tuple[str, ...] = ()
    url: tuple[str, ...] = ()
    since: float | None = None
    sha256: tuple[str, ...] = ()
    dead: bool = False
    opted_out: bool | None = None
    doubted: bool = False

    def __post_init__(self) -> None:
        """A lone string would be read letter by letter, and its `*` would select everything."""
        for name in ("state", "reason", "status", "host", "url", "sha256"):
            if isinstance(value := getattr(self, name), str | int):
                force_setattr(self, name, (value,))
        force_setattr(self, "sha256", tuple(map(str.lower, self.sha256)))
        self._check()

    def _check(self) -> None:
        """A value that can match nothing would read as "there are none"."""
        for name, known in (("state", STATES), ("reason", ALL_REASONS)):
            for value in getattr(self, name):
                if value not in known:
                    raise UsageError(f"the {name} {value!r} is not one of {', '.join(known)}")
        for value in self.sha256:
            if not re.fullmatch("[0-9a-f]{64}", value):
                raise UsageError(f"{value!r} is not a whole SHA-256 of 64 hexadecimal digits")
        if "" in self.url:
            raise UsageError("a pattern for URLs is empty; for all of them, write *")
        if not all(isinstance(status, int) for status in self.status):
            raise UsageError("a status is a number, such as 404")
        if not isinstance(self.since, int | float | None):
            raise UsageError("since is a Unix time, such as time.time() - 3600")

    def described(self) -> str:
        """As options of the command line. It is empty if everything is selected."""
        words = []
        for name in ("state", "reason", "status"):
            if values := getattr(self, name):
                words += [f"--{name}", ",".join(map(str, values))]
        for name in ("host", "url", "sha256"):
            words += [word for value in getattr(self, name) for word in (f"--{name}", value)]
        words += ["--since", text.timestamp(self.since)] if self.since is not None else []
        words += ["--dead"] if self.dead else []
        words += ["--doubted"] if self.doubted else []
        words += {True: ["--opted-out"], False: ["--no-opted-out"], None: []}[self.opted_out]
        return shlex.join(words)

    def for_urls(self) -> tuple[str, dict[str, Any]]:
        return self._where("urls", state="urls.state", states=self.state, at="urls.seen")

    def for_events(self) -> tuple[str, dict[str, Any]]:
        """For `events` joined to `urls`. State, reason, status, time and hash are the event's."""
        kinds = tuple(codec.CODES.get(state) for state in self.state)
        return self._where("events", state="events.kind", states=kinds, at="events.at")

    def _where(
        self, table: str, *, state: str, states: tuple[object, ...], at: str
    ) -> tuple[str, dict[str, Any]]:
        terms, values = ["true"], dict[str, Any]()
        for name, column, wanted in (
            ("state", state, states),
            ("reason", f"{table}.reason", self.reason),
            ("status", f"{table}.status", self.status),
        ):
            if wanted:
                terms.append(f"{column} IN (SELECT value FROM json_each(:{name}))")
                values[name] = to_json(wanted)
        if self.sha256:
            terms.append(f"{table}.body IN {hashes.ids_in(':sha256')}")
            values["sha256"] = to_json(self.sha256)
        if self.since is not None:
            terms.append(f"{at} >= :since")
            values["since"] = self.since
        if self.host:
            terms.append(
                f"""urls.host IN (SELECT hosts.id FROM hosts, json_each(:host) WHERE {_AUTHORITY}
                GLOB value OR trim({_HOSTNAME}, '[]') GLOB value OR origin GLOB value)"""
            )
            values["host"] = to_json([_glob(host_pattern(host)) for host in self.host])
        if self.url:
            terms.append(
                f"""EXISTS (SELECT 1 FROM json_each(:url)
                WHERE iif(value GLOB '/*', {_PATH}, urls.url) GLOB value)"""
            )
            values["url"] = to_json([glob for url in self.url for glob in _url_globs(url)])
        if self.dead:
            terms.append(histories.IS_DEAD)
        if self.doubted:
            keeps_links = f"urls.id IN (SELECT page FROM page_links WHERE lost_at > {LONG_AGO})"
            terms.append(f"({histories.IS_DOUBTED} OR {keeps_links})")
            values["now"] = time.time()
        if self.opted_out is not None:
            has_any = f"{histories.field('opt_outs')} IS NOT NULL"
            terms.append(has_any if self.opted_out else f"NOT ({has_any})")
        return " AND ".join(terms), values


def _url_globs(pattern: str) -> set[str]:
    """As a crawl's `include` reads a pattern, except that a whole URL is no prefix of others."""
    # With its spaces and letters escaped, and as a list's line would be stored.
    spellings = {quote(pattern, safe=string.punctuation, errors="surrogateescape")}
    is_whole = "://" in pattern and not pattern.startswith("/")
    if is_whole:
        with suppress(urls.InvalidUrlError):  # such as one with a wildcard for its scheme
            spellings.add(urls.parse(pattern)[0] + (urls.route_of(pattern) or mark_of(pattern)))
    start = "" if is_whole or pattern.startswith("/") else "*"
    end = "" if is_whole or "*" in pattern else "*"
    return {start + _glob(each).replace("?", "[?]") + end for each in spellings}


def _glob(pattern: str) -> str:
    """Brackets are far more often part of a URL than a class of characters."""
    return pattern.replace("[", "[[]")
