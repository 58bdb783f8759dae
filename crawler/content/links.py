"""The pages and the assets that an HTML page or a style sheet refers to."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from crawler.content import css
from crawler.content.documents import (
    REPEATS_TOO_MUCH,
    ParseError,
    decode,
    decode_css,
    parse_html,
    reading_allowance,
)
from crawler.content.references import LinkResolver
from crawler.model import urls
from crawler.model.classify import is_html, media_type
from crawler.model.settings import PRODUCT_TOKEN

if TYPE_CHECKING:
    from turbohtml import Element, Node

_UNLABELLED = ("", "application/octet-stream", "application/unknown", "unknown/unknown", "*/*")
_HTML_SUFFIXES = ("/", ".html", ".htm", ".xhtml", ".shtml")

_SVG_HREF = ("href", "xlink:href")
_LAZY_SRC = ("src", "data-src")  # a script loads the second when it scrolls into view
_PAGE_ATTRIBUTES = {"a": _SVG_HREF, "area": ("href",), "frame": ("src",), "iframe": _LAZY_SRC}
_ASSET_ATTRIBUTES = {
    **dict.fromkeys(("img", "source", "audio"), _LAZY_SRC),
    **dict.fromkeys(("track", "embed"), ("src",)),
    **dict.fromkeys(("image", "use", "feImage"), _SVG_HREF),
    **dict.fromkeys(("body", "table", "tr", "td", "th"), ("background",)),
    "script": ("src", *_SVG_HREF),
    "video": (*_LAZY_SRC, "poster"),
    "object": ("data",),
}
_SRCSET_ATTRIBUTES = {
    **dict.fromkeys(("img", "source"), ("srcset", "data-srcset")),
    "link": ("imagesrcset",),
}
_ASSET_RELATIONS = frozenset(
    {"stylesheet", "preload", "modulepreload", "prefetch", "manifest", "search", "image_src"}
    | {"icon", "mask-icon", "apple-touch-icon", "apple-touch-icon-precomposed"}
    | {"apple-touch-startup-image"}
)
_CLOSING = frozenset({"nofollow", "none"})
_NAME_A_HOST = frozenset({"dns-prefetch", "preconnect"})
# A third of the links in a manual lead within the page, so the selector leaves them out.
_MAY_REFER = (
    r'[href]:not([href^="#"]),[xlink\:href],[src],[background],[style],'
    "link,meta,img,style,base,template,source,video,audio,iframe,object"
)
_DEEPEST_FRAME = 3  # each level is parsed once more
_INERT = "template:not([shadowrootmode])"

_BLANKS = " \t\n\f\r"
_WORD = re.compile(r"[^\s,:]+(?::\s*[^\s,]*)?")  # `max-image-preview: none` is not `none`
_CANDIDATE = re.compile(r"[\s,]*+(\S++)(?:(?<=,)|(?:[^,(]++|\([^)]*+\)?)*+)", re.ASCII)
_REFRESH = re.compile(
    r"""\s*+[\d.]++(?=[\s;,])\s*+[;,]?+\s*+(?:url\s*+=\s*+)?+(?:"([^"]*)|'([^']*)|(.*))""",
    re.ASCII | re.IGNORECASE | re.DOTALL,
)


class Links(msgspec.Struct):
    """Normalised URLs in document order, each at most once in a list.

    A page is not among its own pages.
    """

    pages: list[str]
    assets: list[str]
    nofollow: list[str] = []  # the pages that only links with `rel=nofollow` name
    may_follow: bool = True  # by its robots meta tags


class _References(msgspec.Struct):
    pages: list[str] = []
    assets: list[str] = []
    nofollow: list[str] = []
    frames: list[str] = []  # the markup of each `srcdoc`
    base: str | None = None
    closed_to: set[str] = set()  # the names of the meta tags that say nofollow
    has_template: bool = False


def can_have_links(content_type: str | None, url: str) -> bool:
    return _language(content_type, url) is not None


def extract(body: bytes, content_type: str | None, url: str, agent: str = PRODUCT_TOKEN) -> Links:
    """The links of the document at the normalised `url`. Raises ParseError past a limit."""
    language = _language(content_type, url)
    if language is None:
        return Links([], [])
    if language == "css":
        codec, text = decode_css(body, content_type)
        return Links([], _resolved(css.references(text), LinkResolver(url, codec)))
    codec, text = decode(body, content_type)
    found = _parsed(text, content_type)
    base = _base(url, found.base)
    resolver = LinkResolver(base, codec)
    links = Links(_resolved(found.pages, resolver), _resolved(found.assets, resolver))
    links.nofollow = _resolved(found.nofollow, resolver) if found.nofollow else []
    links.may_follow = found.closed_to.isdisjoint(("robots", agent))
    if found.frames:
        _add_frames(links, found.frames, base, resolver, _DEEPEST_FRAME)
        links.pages, links.assets = [*dict.fromkeys(links.pages)], [*dict.fromkeys(links.assets)]
    links.pages = [page for page in links.pages if page != url]
    if links.nofollow:
        followed = {url, *links.pages}
        links.nofollow = [page for page in dict.fromkeys(links.nofollow) if page not in followed]
    return links


def _parsed(markup: str, content_type: str | None) -> _References:
    document, allowance = parse_html(markup, content_type), reading_allowance(markup)
    found = _references(document, _MAY_REFER, allowance)
    if found.has_template or found.base:
        # What a template holds is no part of the page, and `#x` leads to the base.
        found = _references(document.remove(_INERT), _MAY_REFER + ",a", allowance)
    return found


def _add_frames(
    links: Links, frames: list[str], base: str, resolver: LinkResolver, room: int
) -> None:
    """A `srcdoc` document has the base of the page around it, unless it names its own."""
    for markup in dict.fromkeys(frames) if room else ():
        found = _parsed(markup, None)
        inner = _base(base, found.base)
        links.pages += _resolved(found.pages, resolver, inner)
        links.assets += _resolved(found.assets, resolver, inner)
        links.nofollow += _resolved(found.nofollow, resolver, inner)
        _add_frames(links, found.frames, inner, resolver, room - 1)


def _language(content_type: str | None, url: str) -> str | None:
    label = media_type(content_type)
    if label in _UNLABELLED:
        path = urls.path_of(url).lower()
        if path.endswith(_HTML_SUFFIXES) or (not label and "." not in path.rpartition("/")[2]):
            return "html"
        return "css" if path.endswith(".css") else None
    return "html" if is_html(label) else "css" if label == "text/css" else None


def _resolved(
    references: Iterable[str], resolver: LinkResolver, base: str | None = None
) -> list[str]:
    # The `#` stays, because blanks before it are part of the URL and blanks at the end are not.
    distinct = dict.fromkeys([text[: text.find("#") + 1] or text for text in references])
    resolve = resolver.resolve if base is None else partial(resolver.resolve, base=base)
    return list(dict.fromkeys(filter(None, map(resolve, distinct))))


def _base(url: str, href: str | None) -> str:
    if not href or len(href) > urls.MAX_URL_LENGTH:
        return url
    try:
        return urls.resolve(url, href)
    except urls.UnsupportedSchemeError:
        is_ignored = href.strip().lower().startswith(("data:", "javascript:"))
        return url if is_ignored else "file:///"  # only absolute links are left
    except urls.InvalidUrlError:
        return url


def _references(document: "Node", selector: str, allowance: int) -> _References:
    found = _References()
    add_page = found.pages.append
    for element in document.select(selector):
        read = element.attr
        if element.tag == "a" and (href := read("href")) and not read("rel"):
            add_page(href)  # nearly every link, so it skips the general case
            allowance -= len(href)
        else:
            _add(element, found)
            if element.tag == "a":
                allowance -= sum(len(read(name) or "") for name in ("rel", *_SVG_HREF))
        if style := read("style"):
            allowance -= len(style)
            if "(" in style:
                found.assets += css.references(style)
        if allowance < 0:
            raise ParseError(REPEATS_TOO_MUCH)
    return found


def _add(element: "Element", found: _References) -> None:
    tag = element.tag
    if tag in _PAGE_ATTRIBUTES:
        group = found.nofollow if "nofollow" in _words(element, "rel") else found.pages
        group += _values(element, _PAGE_ATTRIBUTES[tag])
        if tag == "iframe" and (markup := element.attr("srcdoc")):
            found.frames.append(markup)
    elif tag in _ASSET_ATTRIBUTES:
        found.assets += _values(element, _ASSET_ATTRIBUTES[tag])
    elif tag == "link":
        relations = _words(element, "rel")
        if not _ASSET_RELATIONS.isdisjoint(relations):
            found.assets += _values(element, ("href",))
        elif _NAME_A_HOST.isdisjoint(relations):
            group = found.nofollow if "nofollow" in relations else found.pages
            group += _values(element, ("href",))
    elif tag == "meta":
        content = (element.attr("content") or "").lower()
        if ("nofollow" in content or "none" in content) and not _CLOSING.isdisjoint(
            _WORD.findall(content)
        ):
            found.closed_to.update(_words(element, "name"))
        if _words(element, "http-equiv") == ["refresh"]:
            found.pages += _refresh(element.attr("content") or "")
    elif tag == "style":
        from turbohtml import Text

        # In SVG it can hold elements, whose text is no part of the sheet.
        sheet = "".join(child.text for child in element.children if isinstance(child, Text))
        found.assets += css.references(sheet)
    elif tag == "input" and _words(element, "type") == ["image"]:
        found.assets += _values(element, ("src",))
    elif tag == "base" and found.base is None:
        found.base = element.attr("href")
    elif tag == "template":
        found.has_template = True
    for name in _SRCSET_ATTRIBUTES.get(tag, ()):
        if (srcset := element.attr(name)) and not _leads_nowhere(name, srcset):
            found.assets += _srcset(srcset)


def _leads_nowhere(name: str, value: str) -> bool:
    """A script may still have to fill in a `data-` attribute, as in `a-{width}.jpg`."""
    return value[0] == "#" or ("{" in value and name.startswith("data-"))


def _words(element: "Element", name: str) -> list[str]:
    value = element.attr(name)
    if not value:
        return []
    return [value.lower()] if value.isalpha() else _WORD.findall(value.lower())


def _values(element: "Element", names: tuple[str, ...]) -> list[str]:
    values = []
    for name in names:
        value = element.attr(name)
        if value and (value := value.strip(_BLANKS)) and not _leads_nowhere(name, value):
            values.append(value)
    return values


def _srcset(value: str) -> Iterator[str]:
    position = 0
    while candidate := _CANDIDATE.match(value, position):
        position = candidate.end()
        yield candidate[1].rstrip(",")


def _refresh(content: str) -> list[str]:
    found = _REFRESH.match(content)
    return [target for target in found.groups() if target] if found else []
