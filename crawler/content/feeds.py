"""The pages and the files that an RSS or Atom feed announces."""

from collections.abc import Iterator

from crawler.content import xml_tree
from crawler.content.documents import DatedUrl, ParseError, distinct
from crawler.content.references import LinkResolver
from crawler.content.xml_tree import Element
from crawler.model import urls

ROOTS = ("rss", "rdf", "feed")

_DATES = ("updated", "modified", "pubdate", "date", "published", "issued")  # the best first
_RELATIONS = ("alternate", "enclosure")


def parse(body: bytes, url: str) -> list[DatedUrl]:
    """The links and enclosures of the items, in order. Raises ParseError."""
    root, fault = xml_tree.parse(xml_tree.read_text(body))
    if root.name not in ROOTS:
        raise ParseError("it is XML, but not an RSS or Atom feed")
    if fault:
        raise ParseError(fault)
    return items(root, url)


def items(root: Element, url: str) -> list[DatedUrl]:
    return distinct(_items(root, url, LinkResolver(url)))


def _items(parent: Element, base: str, resolver: LinkResolver) -> Iterator[DatedUrl]:
    base = _base(parent, base, resolver)
    for element in parent.children:
        if element.name == "channel":
            yield from _items(element, base, resolver)
        elif element.name in ("item", "entry"):
            modified = _modified(element)
            for url in _urls(element, base, resolver):
                yield DatedUrl(url, modified)


def _modified(item: Element) -> float | None:
    dates = (xml_tree.moment(date.text) for name in _DATES for date in item.named(name))
    return next((date for date in dates if date is not None), None)


def _urls(parent: Element, base: str, resolver: LinkResolver) -> Iterator[str]:
    base = _base(parent, base, resolver)
    has_link = any(link.text for link in parent.named("link"))
    for element in parent.children:
        if element.name == "group":
            yield from _urls(element, base, resolver)
        elif (reference := _reference(element, has_link).strip()) and (
            url := resolver.resolve(reference, _base(element, base, resolver))
        ):
            yield url


def _reference(element: Element, has_link: bool) -> str:
    attributes = element.attributes
    if element.name == "link":
        relation = attributes.get("rel", "alternate").rpartition("/")[2]  # it may be an IANA IRI
        return attributes.get("href", element.text) if relation in _RELATIONS else ""
    if element.name in ("enclosure", "content"):
        return attributes.get("url") or attributes.get("src") or attributes.get("rdf:resource", "")
    if element.name == "guid" and urls.looks_like_url(element.text):
        is_permalink = attributes.get("isPermaLink", "true").lower() != "false"
        # For an item without a link, even a mere identifier is the best address there is.
        return element.text if is_permalink or not has_link else ""
    return ""


def _base(element: Element, base: str, resolver: LinkResolver) -> str:
    declared = element.attributes.get("xml:base")
    return (declared and resolver.resolve(declared, base)) or base
