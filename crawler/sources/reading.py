"""From a fetched body to the URLs that it names."""

from crawler.core import classify, robots, urls
from crawler.core.events import Observation
from crawler.core.scope import Role
from crawler.core.visit import Found
from crawler.sources import feeds, links, sitemaps
from crawler.sources.documents import Item, ParseError


def is_readable(role: int | None, content_type: str | None, url: str) -> bool:
    """Whether a URL in this role, with a body of this type, can lead anywhere."""
    if role is None or role == Role.CHECK:
        return False
    if role >= Role.SITEMAP:
        return True
    return links.can_have_links(content_type, url) and (
        role >= Role.PAGE or _is_style(content_type, url)
    )


def _is_style(content_type: str | None, url: str) -> bool:
    if classify.is_html(content_type):
        return False
    is_labelled = classify.media_type(content_type) == "text/css"
    return is_labelled or urls.path_of(url).lower().endswith(".css")


def read(role: int, url: str, outcome: Observation, body: bytes) -> Found:
    """Never fails: what can't be parsed gives nothing, and a note."""
    url, is_index = outcome.final_url or url, role >= Role.SITEMAP
    try:
        found = _read_index(role, url, body) if is_index else _read_links(url, outcome, body)
    except ParseError as error:
        found = Found("index" if is_index else "page", note=f"not parsed: {error}")
    found.final_url = outcome.final_url
    return found


def _read_links(url: str, outcome: Observation, body: bytes) -> Found:
    found = links.extract(body, outcome.content_type, url)
    if _is_style(outcome.content_type, url):
        return Found("style", assets=found.assets)
    may_follow = not {"nofollow", "none"}.intersection(outcome.opt_outs)
    return Found("page", found.pages if may_follow else [], found.assets)


def _read_index(role: int, url: str, body: bytes) -> Found:
    if role == Role.FEED:
        return _index(feeds.parse(body, url), [], None)
    if urls.path_of(url) == "/robots.txt":
        return Found("index", sitemaps=declared_sitemaps(robots.select_rules(body, "*"), url))
    sitemap = sitemaps.parse(body, url)
    return _index(sitemap.entries, sitemap.sitemaps, sitemap.note and f"incomplete: {sitemap.note}")


def _index(entries: list[Item], more: list[Item], note: str | None) -> Found:
    return Found(
        "index",
        pages=[item.url for item in entries],
        sitemaps=[item.url for item in more],
        modified={item.url: item.modified for item in entries + more if item.modified},
        note=note,
    )


def declared_sitemaps(rules: str, base: str) -> list[str]:
    found = []
    for line in rules.splitlines():
        if line.startswith("Sitemap: "):
            try:
                found.append(urls.resolve(base, line.removeprefix("Sitemap: ")))
            except urls.InvalidUrlError:
                continue
    return found
