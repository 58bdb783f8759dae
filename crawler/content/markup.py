"""The elements and attributes by which HTML refers to other files, as they are written."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import msgspec

from crawler.content import css
from crawler.content.documents import REPEATS_TOO_MUCH, ParseError, parse_html, reading_allowance
from crawler.content.parsed_page import ParsedPage

if TYPE_CHECKING:
    from turbohtml import Document, Element

# A crawl follows neither the `source` of a quotation nor the action of a `form`.
ReferenceKind = Literal["page", "nofollow", "canonical", "asset", "source", "form"]
# Its kind, its text, its element, its attribute, and where it stands in the attribute's value.
# No attribute means the text of a `<style>`, and no span means the whole value.
Reference = tuple[ReferenceKind, str, "Element", str | None, css.Span | None]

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
_QUOTATIONS = frozenset({"blockquote", "q", "ins", "del"})
_CLOSING = frozenset({"nofollow", "none"})
_NAME_A_HOST = frozenset({"dns-prefetch", "preconnect"})
_OTHERS = (
    r"[xlink\:href],[src],[background],[style],"
    "link,meta,img,style,base,template,source,video,audio,iframe,object"
)
# A third of the links in a manual only scroll the page. Hash routes do more.
_LEAVING = '[href]:not([href^="#"]:not([href^="#/"],[href^="#!"]))'
_INERT = "template:not([shadowrootmode])"

_BLANKS = " \t\n\f\r"
_WORD = re.compile(r"[^\s,:]+(?::\s*[^\s,]*)?")  # `max-image-preview: none` is not `none`
_CANDIDATE = re.compile(r"[\s,]*+(\S++)(?:(?<=,)|(?:[^,(]++|\([^)]*+\)?)*+)", re.ASCII)
_REFRESH = re.compile(
    r"""\s*+[\d.]++(?=[\s;,])\s*+[;,]?+\s*+(?:url\s*+=\s*+)?+(?:"([^"]*)|'([^']*)|(.*))""",
    re.ASCII | re.IGNORECASE | re.DOTALL,
)


class Markup(msgspec.Struct):
    document: "Document"
    references: list[Reference] = []
    frames: list["Element"] = []  # those with a `srcdoc`
    directives: list["Element"] = []  # each `base` and `meta`
    base: str | None = None
    closed_to: set[str] = set()  # the names of the meta tags that say nofollow
    has_template: bool = False


def read(page: ParsedPage | str, *, in_full: bool = False, within_page: bool = False) -> Markup:
    """`in_full` adds quotations and forms, and `within_page` adds `#x`.

    Text gets a tree of its own, which `in_full` has the place of each element.
    """
    text = page if isinstance(page, str) else page.text
    document = parse_html(text, None, locations=in_full) if isinstance(page, str) else page.tree
    others, allowance = f"{_OTHERS},[cite],form" if in_full else _OTHERS, reading_allowance(text)
    found = _references(document, f"{'[href]' if within_page else _LEAVING},{others}", allowance)
    if found.has_template:  # what it holds is no part of the page
        document = (document if isinstance(page, str) else page.own_tree()).remove(_INERT)
    if found.has_template or (found.base and not within_page):  # `#x` leads to the base
        found = _references(document, f"[href],{others}", allowance)
    return found


def style_text(element: "Element") -> str:
    from turbohtml import Text

    # In SVG it can hold elements, whose text is no part of the sheet.
    return "".join(child.text for child in element.children if isinstance(child, Text))


def words(element: "Element", name: str) -> list[str]:
    value = element.attr(name)
    if not value:
        return []
    return [value.lower()] if value.isalpha() else _WORD.findall(value.lower())


def _references(document: "Document", selector: str, allowance: int) -> Markup:
    found = Markup(document)
    add = found.references.append
    for element in document.select(selector):
        read = element.attr
        if element.tag == "a" and (href := read("href")) and not read("rel"):
            add(("page", href, element, "href", None))  # nearly every link, so it goes first
            allowance -= len(href)
        else:
            _add(element, found)
            if element.tag == "a":
                allowance -= sum(len(read(name) or "") for name in ("rel", *_SVG_HREF))
        if style := read("style"):
            allowance -= len(style)
            if "(" in style:
                found.references += _in_css(style, element, "style")
        if allowance < 0:
            raise ParseError(REPEATS_TOO_MUCH)
    return found


def _add(element: "Element", found: Markup) -> None:
    tag, references = element.tag, found.references
    if tag in _PAGE_ATTRIBUTES:
        kind: ReferenceKind = "nofollow" if "nofollow" in words(element, "rel") else "page"
        references += _values(kind, element, _PAGE_ATTRIBUTES[tag])
        if tag == "iframe" and element.attr("srcdoc"):
            found.frames.append(element)
    elif tag in _ASSET_ATTRIBUTES:
        references += _values("asset", element, _ASSET_ATTRIBUTES[tag])
    elif tag == "link":
        if relation := _relation(words(element, "rel")):
            references += _values(relation, element, ("href",))
    elif tag == "meta":
        found.directives.append(element)
        _add_meta(element, found)
    elif tag == "style":
        references += _in_css(style_text(element), element, None)
    elif tag == "input" and words(element, "type") == ["image"]:
        references += _values("asset", element, ("src",))
    elif tag == "base":
        found.directives.append(element)
        found.base = element.attr("href") if found.base is None else found.base
    elif tag == "template":
        found.has_template = True
    elif tag == "form":
        references += _values("form", element, ("action",))
    elif tag in _QUOTATIONS:
        references += _values("source", element, ("cite",))
    for name in _SRCSET_ATTRIBUTES.get(tag, ()):
        if (srcset := element.attr(name)) and not _leads_nowhere("asset", name, srcset):
            references += (("asset", url, element, name, span) for url, span in _srcset(srcset))


def _relation(relations: list[str]) -> ReferenceKind | None:
    if not _ASSET_RELATIONS.isdisjoint(relations):
        return "asset"
    if not _NAME_A_HOST.isdisjoint(relations):
        return None
    if "nofollow" in relations:
        return "nofollow"
    return "canonical" if "canonical" in relations else "page"


def _add_meta(element: "Element", found: Markup) -> None:
    content = element.attr("content") or ""
    said = content.lower()
    if ("nofollow" in said or "none" in said) and not _CLOSING.isdisjoint(_WORD.findall(said)):
        found.closed_to.update(words(element, "name"))
    refresh = _REFRESH.match(content) if words(element, "http-equiv") == ["refresh"] else None
    if refresh and (group := refresh.lastindex) and refresh[group]:
        found.references.append(("page", refresh[group], element, "content", refresh.span(group)))


def _in_css(text: str, element: "Element", attribute: str | None) -> list[Reference]:
    return [("asset", url, element, attribute, span) for url, span in css.references(text)]


def _leads_nowhere(kind: ReferenceKind, name: str, value: str) -> bool:
    """A script may still have to fill in a `data-` attribute, as in `a-{width}.jpg`."""
    return (value[0] == "#" and kind == "asset") or ("{" in value and name.startswith("data-"))


def _values(kind: ReferenceKind, element: "Element", names: tuple[str, ...]) -> list[Reference]:
    found: list[Reference] = []
    for name in names:
        value = element.attr(name)
        if value and (value := value.strip(_BLANKS)) and not _leads_nowhere(kind, name, value):
            found.append((kind, value, element, name, None))
    return found


def _srcset(value: str) -> Iterator[tuple[str, css.Span]]:
    position = 0
    while candidate := _CANDIDATE.match(value, position):
        position, url = candidate.end(), candidate[1].rstrip(",")
        yield url, (candidate.start(1), candidate.start(1) + len(url))
