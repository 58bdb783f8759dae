"""robots.txt by RFC 9309. We pick the groups that apply; Protego matches the paths.

Protego's own choice of group departs from the RFC: it matches names by prefix, and lets a
Crawl-delay line split a group. It also reads `Allow: /a/index.html` as allowing `/a/`.
"""

import math
import re

from crawler.core.settings import DAY, PRODUCT_TOKEN

MAX_SIZE = 512_000
LIFETIME = DAY

_LINE_END = re.compile(r"\r\n|\r|\n")
_TOKEN = re.compile(r"[a-z_-]+|\*(?!\S)")
_BROWSER_PREFIX = re.compile(r"\Amozilla/.*?compatible;\s*")
_DISALLOWS = re.compile(r"^Disallow: .", re.MULTILINE)
_INDEX_PAGE = re.compile(r"^Allow: .*/index\.html$", re.MULTILINE)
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
    lines = _LINE_END.split(content[:MAX_SIZE].decode("utf-8-sig", errors="replace"))
    if len(content) > MAX_SIZE:
        lines.pop()  # half a rule may say the opposite of the whole
    groups: dict[str, list[str]] = {}
    sitemaps: list[str] = []
    agents: set[str] = set()
    has_rules = False
    for line in lines:
        record = _RECORD.match(line.partition("#")[0].lstrip("\ufffd"))
        if record is None:
            continue
        value = record["value"].strip()
        if record["sitemap"]:
            sitemaps.append(f"Sitemap: {value}")
        elif record["agent"]:
            if has_rules:
                agents, has_rules = set(), False
            name = _TOKEN.match(value.lower())
            if name and name[0] in (token, "*"):
                agents.add(name[0])
                groups.setdefault(name[0], [])
        else:
            field = "Crawl-delay" if record["delay"] else "Allow" if record["allow"] else "Disallow"
            has_rules = has_rules or not record["delay"]
            for agent in agents:
                groups[agent].append(f"{field}: {value}")
    return "\n".join(groups.get(token, groups.get("*", [])) + sitemaps)


class Rules:
    """The result of `select_rules`, ready to be asked."""

    def __init__(self, rules: str) -> None:
        from protego import Protego  # not needed by commands that only read

        parsed = Protego.parse(f"User-agent: *\n{rules}") if rules else None
        self._matcher = self._folder_matcher = parsed if _DISALLOWS.search(rules) else None
        if self._matcher is not None and _INDEX_PAGE.search(rules):
            self._folder_matcher = Protego.parse(f"User-agent: *\n{_INDEX_PAGE.sub('', rules)}")
        delay = (parsed and parsed.crawl_delay("*")) or 0.0
        self.crawl_delay = min(delay, DAY) if math.isfinite(delay) and delay > 0 else 0.0

    def allows(self, url: str) -> bool:
        matcher = self._folder_matcher if url.endswith("/") else self._matcher
        return matcher is None or matcher.can_fetch(url, "*")
