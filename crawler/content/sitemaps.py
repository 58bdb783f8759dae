"""The URLs in a sitemap: an XML URL set or index, a text file or a feed, gzipped or not."""

import re
from collections.abc import Iterator

import msgspec

from crawler.content import feeds, xml_tree
from crawler.content.documents import DatedUrl, ParseError, distinct
from crawler.content.references import LinkResolver
from crawler.content.xml_tree import Element
from crawler.model import urls

_LINE = re.compile(r"\S[^\r\n]*")


class Sitemap(msgspec.Struct):
    """`note` says why this may not be all that the file was meant to list."""

    entries: list[DatedUrl]
    sitemaps: list[DatedUrl]
    note: str | None = None


def parse(body: bytes, url: str) -> Sitemap:
    """Raises ParseError for anything that is not a sitemap, or is past a limit."""
    text = xml_tree.read_text(body)
    resolver = LinkResolver(url)
    if text and not text.startswith("<"):
        return _from_lines(text, resolver)
    root, fault = xml_tree.parse(text)
    if root.name in feeds.ROOTS:
        sitemap = Sitemap(feeds.items(root, url), [], fault)
    elif root.name in ("urlset", "sitemapindex"):
        entries = distinct(_items(root.named("url"), resolver))
        sitemaps = distinct(_items(root.named("sitemap"), resolver))
        if root.name == "sitemapindex":  # some write <url> for <sitemap>
            entries, sitemaps = [], distinct(sitemaps + entries)
        sitemap = Sitemap(entries, sitemaps, fault)
        if root.children and not entries and not sitemaps:
            raise ParseError(fault or "none of its entries has an http(s) URL")
    else:
        raise ParseError("it is XML, but not a sitemap or a feed")
    if fault and not sitemap.entries and not sitemap.sitemaps:
        raise ParseError(fault)
    return sitemap


def _items(records: list[Element], resolver: LinkResolver) -> Iterator[DatedUrl]:
    for record in records:
        location = _field(record, "loc") or record.text
        if location and (url := resolver.resolve(location)):
            changed = _field(record, "lastmod")
            yield DatedUrl(url, xml_tree.moment(changed) if changed else None)


def _field(record: Element, name: str) -> str:
    # An extension's field, such as <image:loc>, has another prefix.
    for child in record.children:
        if child.name == name and child.prefix in ("", record.prefix):
            return child.text
    return ""


def _from_lines(text: str, resolver: LinkResolver) -> Sitemap:
    entries = []
    note = None
    for found in _LINE.finditer(text):
        line = found[0]
        if urls.looks_like_url(line) and (url := resolver.resolve(line)):
            entries.append(DatedUrl(url))
        elif not line.startswith("#"):
            note = "some of its lines are not http(s) URLs"
    if not entries:
        raise ParseError("it is neither XML nor a list of http(s) URLs")
    return Sitemap(distinct(entries), [], note)


def declared_in_robots(rules: str, base: str) -> list[str]:
    lines = (line for line in rules.splitlines() if line.startswith("Sitemap: "))
    return LinkResolver(base).resolve_all([line.removeprefix("Sitemap: ") for line in lines])
