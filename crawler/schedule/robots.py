"""robots.txt by RFC 9309: the groups that apply to us, and what their rules allow."""

import math
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from crawler.model.settings import DAY, PRODUCT_TOKEN

MAX_SIZE = 512_000
LIFETIME = DAY

_LINE_END = re.compile(r"\r\n|\r|\n")
_TOKEN = re.compile(r"[a-z_-]+|\*(?!\S)")
_BROWSER_PREFIX = re.compile(r"\Amozilla/.*?compatible;\s*")
_NOT_UTF_8 = re.compile(r"[\udc80-\udcff]")
_BROKEN_BOM = re.compile(r"\A[\udc80-\udcff\ufffd]+")
_ESCAPED_SLASH = re.compile(r"%2F", re.IGNORECASE)
_PUNCTUATION = "!\"#$&'()*+,/:;<=>?@[\\]^`{|}"
# Beside the RFC's spelling, the slips that site owners make and large crawlers forgive.
_RECORD = re.compile(
    r"\s*(?:(?P<agent>user[-\s]?agent)|(?P<allow>allow)|(?P<disallow>d[is]{2,3}as?l+[ao]w)"
    r"|(?P<delay>crawl[-\s]?delay)|(?P<sitemap>site-?map))(?:\s*:|\s)\s*(?P<value>.*)",
    re.IGNORECASE,
)


def product_token(user_agent: str | None) -> str:
    """The name that robots.txt knows us by: the User-Agent's first word, or that after "compatible;"."""
    found = _TOKEN.match(_BROWSER_PREFIX.sub("", (user_agent or PRODUCT_TOKEN).lower()))
    return found[0] if found else PRODUCT_TOKEN


def select_rules(content: bytes, token: str) -> str:
    """The lines of the groups that name `token`, or else of those that name `*`."""
    lines = _LINE_END.split(content[:MAX_SIZE].decode("utf-8-sig", errors="surrogateescape"))
    if len(content) > MAX_SIZE:
        lines.pop()  # half a rule may say the opposite of the whole
    groups: dict[str, list[str]] = {}
    sitemaps: list[str] = []
    agents: set[str] = set()
    paced: set[str] = set()
    has_rules = has_delay = False
    for line in lines:
        record = _RECORD.match(_BROKEN_BOM.sub("", line.partition("#")[0]))
        if record is None:
            continue
        value = _NOT_UTF_8.sub(_escape, record["value"].strip())
        if record["sitemap"]:
            sitemaps.append(f"Sitemap: {value}")
        elif record["agent"]:
            if has_rules:
                agents = set()
            # Crawl-delay does not end a group (2.2.4), but is meant for the names just above it.
            if has_rules or has_delay:
                paced = set()
            has_rules = has_delay = False
            name = _TOKEN.match(value.lower())
            if name and name[0] in (token, "*"):
                agents.add(name[0])
                paced.add(name[0])
                groups.setdefault(name[0], [])
        elif record["delay"]:
            has_delay = True
            for agent in paced:
                groups[agent].append(f"Crawl-delay: {value}")
        else:
            has_rules = True
            for agent in agents:
                groups[agent].append(f"{'Allow' if record['allow'] else 'Disallow'}: {value}")
    return "\n".join(groups.get(token, groups.get("*", [])) + sitemaps)


def _escape(byte: re.Match[str]) -> str:
    return quote(byte[0], errors="surrogateescape")


def _canonical(text: str) -> str:
    """One spelling for each path: escapes only for what can't be written, for `%`, and for `%2F`."""
    if "%" not in text and " " not in text and text.isascii():
        return text
    parts = _ESCAPED_SLASH.split(text)
    return "%2F".join(quote(unquote_to_bytes(part), safe=_PUNCTUATION) for part in parts)


class _Rule(NamedTuple):
    """The greatest of the rules that match decides: the longest, and of equals the one that allows."""

    length: int
    allows: bool
    start: str
    after_stars: list[str]
    is_anchored: bool

    @classmethod
    def of(cls, pattern: str, *, allows: bool) -> "_Rule":
        is_anchored = pattern.endswith("$")
        parts = [_canonical(part) for part in pattern.removesuffix("$").split("*")]
        length = len("*".join(parts)) + is_anchored
        return cls(length, allows, parts[0], parts[1:], is_anchored)

    def matches_after_start(self, path: str) -> bool:
        """A regular expression could take exponential time on a rule with many stars."""
        at = len(self.start)
        for part in self.after_stars:
            if (at := path.find(part, at)) < 0:
                return False
            at += len(part)
        if not self.is_anchored:
            return True
        return path.endswith(self.after_stars[-1]) if self.after_stars else at == len(path)


class RobotsRules:
    """The result of `select_rules`, ready to be asked."""

    def __init__(self, rules: str) -> None:
        self.crawl_delay = 0.0
        found = []
        for line in rules.split("\n"):
            field, _, value = line.partition(": ")
            if field == "Crawl-delay":
                with suppress(ValueError):
                    if math.isfinite(delay := float(value)) and delay >= 0:
                        self.crawl_delay = min(delay, DAY)
            elif field in ("Allow", "Disallow") and value:
                found.append(_Rule.of(value, allows=field == "Allow"))
        self._rules = [] if all(rule.allows for rule in found) else sorted(found, reverse=True)

    def allows(self, url: str) -> bool:
        if not self._rules:
            return True
        path = _canonical("/" + url.partition("#")[0].partition("://")[2].partition("/")[2])
        for rule in self._rules:
            if path.startswith(rule.start) and rule.matches_after_start(path):
                return rule.allows or path == "/robots.txt"
        return True
