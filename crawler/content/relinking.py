"""A page or a style sheet with a gap for each link, to be filled once it is known what a copy holds.

Only the links change, and whether scripts run. The rest stays as it was written, but for its line endings.
"""

import re
import secrets
from codecs import BOM_UTF8
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote

from msgspec import Struct

from crawler.content import css, links, markup, routes, sprites
from crawler.content.documents import as_html, decode, decode_css
from crawler.content.references import LinkResolver

if TYPE_CHECKING:
    from turbohtml import Element

_MARK = f"\0{secrets.token_hex(6)}"  # around the number of a gap; no page can know it
_LINK = "\0"
_NOT_PLAIN = re.compile(r"[^\w.~:/?#@!$*+;=%\[\]-]+", re.ASCII)
_PLAIN = re.compile(r"[\w.:/-]*", re.ASCII)
_ENDS_A_URL = re.compile(r"""["'()\\]|,$""")  # in CSS, a `srcset` or a refresh
_NOT_ASCII = re.compile(r"[^\x00-\x7f\ud800-\udfff]")
# From a disk, a browser refuses a file that is asked for with one of these.
_ACROSS_ORIGINS = ("integrity", "crossorigin")
_NO_SCRIPTS = """<meta http-equiv="Content-Security-Policy" content="script-src 'none'">"""
_DOCTYPE = re.compile(
    r"(?:\s++|<!--.*?-->|<\?[^>]*+>)*+<!doctype[^>]*+>|", re.IGNORECASE | re.DOTALL
)
_SVG_SCRIPT = re.compile(rb"(</?(?:[\w.-]++:)?)script(?=[\s/>])")
_SVG_HANDLER = re.compile(rb"""(?<=\s)(?=on[a-z]++\s*+=\s*+["'])""")

_Edit = tuple[int, int, str]


class Gap(Struct, frozen=True, array_like=True, gc=False):
    url: str
    without_file: "str | Gap"  # what stands there if the copy has no file for the URL
    with_file: str = _LINK

    def filled(self, link_to: Callable[[str], str | None]) -> str:
        if (link := link_to(self.url)) is not None:
            return self.with_file.replace(_LINK, link)
        other = self.without_file
        return other if isinstance(other, str) else other.filled(link_to)


class Template(NamedTuple):
    pieces: list[bytes]  # every second one is the number of a gap
    gaps: list[Gap]
    codec: str
    drawn: dict[str, set[str]]  # the ids that it uses of each SVG file

    def filled(self, link_to: Callable[[str], str | None]) -> bytes:
        """`link_to` gives a relative URL in which all but letters, digits and `/._~-` is escaped."""
        texts = {
            b"%d" % number: gap.filled(link_to).encode(self.codec, "surrogateescape")
            for number, gap in enumerate(self.gaps)
        }
        pieces = self.pieces.copy()
        pieces[1::2] = map(texts.__getitem__, pieces[1::2])
        return b"".join(pieces)


def template(
    body: bytes, content_type: str | None, url: str, runs_scripts: bool = True
) -> Template:
    """Raises ParseError past a limit."""
    is_sheet = links.language_of(content_type, url) == "css"
    codec, text = (decode_css if is_sheet else decode)(body, content_type)
    own_text = _in_own_encoding(body, content_type, codec, text, is_sheet=is_sheet)
    text = text if own_text is None else own_text
    if "\r" in text:  # the parser's offsets count a line ending as one character
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    gaps = _Gaps(url, codec)
    if is_sheet:
        edits = [gaps.inside(found, span, None, 0) for found, span in css.references(text)]
        text = _edited(text, edits)
    else:
        text = gaps.page(as_html(text, content_type), url, 0, runs_scripts=runs_scripts)
    start, codec = (BOM_UTF8, "utf-8") if own_text is None else (b"", codec)
    content = start + text.encode(codec, "surrogateescape")
    return Template(content.split(_MARK.encode()), list(gaps.found), codec, gaps.drawn)


def _in_own_encoding(
    body: bytes, content_type: str | None, codec: str, text: str, *, is_sheet: bool
) -> str | None:
    """Text that gives these very bytes again. None if only a header or a mark told their encoding.

    A file has no header. It then becomes UTF-8 with a byte order mark, which overrules all else.
    """
    from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding

    if body.startswith(BOM_UTF8) or codec.startswith(("utf-16", "utf-32")):
        return None
    if http_content_type_encoding(content_type) and not (
        body.isascii() if is_sheet else html_body_declared_encoding(body[:1024]) == codec
    ):
        return None
    try:
        if "\ufffd" in text:
            text = body.decode(codec, "surrogateescape")
        return text if codec == "utf-8" or text.encode(codec, "surrogateescape") == body else None
    except UnicodeError:
        return None


class _Gaps:
    """`depth` is how often a piece of text will be escaped as HTML on its way into the file."""

    def __init__(self, url: str, codec: str) -> None:
        self.found: dict[Gap, str] = {}
        self.drawn: dict[str, set[str]] = {}
        self._resolver = LinkResolver(url, codec)
        self._url = url
        self._links: dict[tuple[str, str | None, int, bool], tuple[str, str] | None] = {}

    def _gap(self, url: str, text: str, depth: int, with_file: str = _LINK) -> str:
        for _ in range(0 if _PLAIN.fullmatch(text) else depth):
            text = _escaped(text)
        return self._mark(Gap(url, text, with_file))

    def _mark(self, gap: Gap) -> str:
        return self.found.setdefault(gap, f"{_MARK}{len(self.found)}{_MARK}")

    def _route(self, reference: str, base: str | None, *, runs_scripts: bool) -> str | None:
        """A hash route that was rendered has a file. Any other is left to the app, here or online."""
        places = routes.places(reference)
        if not places or not (url := self._resolver.resolve(reference, base)):
            return None
        whole = _fragment(reference.partition("#")[2])
        gap: Gap | str = _escaped(url) + whole
        if runs_scripts:
            gap = Gap(url, gap, _LINK + whole)
        for route, fragment in reversed(places):
            if route or not runs_scripts:
                gap = Gap(url + route, gap, _LINK + (fragment and _fragment(fragment)))
        return gap if isinstance(gap, str) else self._mark(gap)

    def _drawn(self, reference: str, base: str | None) -> str | None:
        """What a `<use>` takes from another file is put into the page."""
        if not (url := self._resolver.resolve(reference, base)) or url == self._url:
            return None
        name = reference.partition("#")[2]
        self.drawn.setdefault(url, set()).add(unquote(name))
        here = _fragment(sprites.prefix_of(url) + name)
        return self._gap(url, url + (name and _fragment(name)), 1, here)

    def _link(
        self, reference: str, base: str | None, depth: int, *, is_whole: bool
    ) -> tuple[str, str] | None:
        """Its URL, and its gap with the fragment. None for what is no http(s) URL."""
        if not reference.isascii():  # a crawl has read a stray byte in it as U+FFFD
            reference = re.sub("[\udc80-\udcff]", "\ufffd", reference)
        address, mark, fragment = reference.partition("#")
        key = address + mark, base, depth, is_whole
        if key not in self._links:
            self._links[key] = None
            if url := self._resolver.resolve(address + mark, base):
                text = url if is_whole else _ENDS_A_URL.sub(_quoted, url)
                self._links[key] = url, self._gap(url, text, depth)
        if (link := self._links[key]) is None or not mark:
            return link
        return link[0], link[1] + _fragment(fragment)

    def inside(self, reference: str, span: css.Span, base: str | None, depth: int) -> _Edit | None:
        link = self._link(reference, base, depth, is_whole=False)
        return link and (*span, link[1])

    def page(self, text: str, url: str, depth: int, *, runs_scripts: bool = True) -> str:
        page = markup.read(text, in_full=True)
        base = links.base_of(url, page.base)
        other_base = None if base == self._url else base
        edits: list[_Edit | None] = []
        parts: dict[tuple[Element, str | None], list[_Edit | None]] = {}
        for kind, reference, element, name, span in page.references:
            if span is not None:
                inner = depth + (name is not None or not _is_raw_text(element))
                part = self.inside(reference, span, other_base, inner)
                parts.setdefault((element, name), []).append(part)
            elif (
                name
                and not depth
                and (gap := self._special(element, reference, other_base, runs_scripts))
            ):
                edits.append(_with_value(element, name, gap))
            elif reference[0] != "#" or page.base:
                link = self._link(reference, other_base, depth + 1, is_whole=True)
                if link is not None and name is not None:
                    edits.append(_with_value(element, name, link[1]))
                    if kind == "asset" and name in ("src", "href"):
                        edits += self._unless_local(text, element, link[0], depth)
        for (element, name), inside in parts.items():
            edits.append(_with_parts(element, name, inside))
        for frame in page.frames if depth < links.DEEPEST_FRAME else ():
            source = css.with_plain_newlines(frame.attr("srcdoc") or "")
            edits.append(_with_value(frame, "srcdoc", _escaped(self.page(source, base, depth + 1))))
        for element in page.directives:
            # A policy names the origins that files may come from, and the disk is none of them.
            if element.tag == "base":
                edits.append(_without(element, "href"))
            elif markup.words(element, "http-equiv") == ["content-security-policy"]:
                edits.append(_without(element, "http-equiv"))
        return _edited(text, edits if runs_scripts else edits + _without_scripts(text, page))

    def _special(
        self, element: "Element", reference: str, base: str | None, runs_scripts: bool
    ) -> str | None:
        if element.tag == "use":
            return self._drawn(reference, base)
        if element.tag not in ("a", "area") or (runs_scripts and reference[0] == "#"):
            return None
        return self._route(reference, base, runs_scripts=runs_scripts)

    def _unless_local(self, text: str, element: "Element", url: str, depth: int) -> list[_Edit]:
        """They stay on a file that still comes from its server, which they guard."""
        present = (name for name in _ACROSS_ORIGINS if element.attr(name) is not None)
        spans = filter(None, (_span(element, name) for name in present))
        return [(a, b, self._gap(url, text[a:b], depth, "")) for a, b in spans]


def _without_scripts(text: str, page: markup.Markup) -> list[_Edit | None]:
    """A policy stops handlers and `javascript:` links too. But `<noscript>` takes no note of it."""
    head = page.document.select_one("head")
    doctype = _DOCTYPE.match(text)
    place = None if head is None else head.source_location
    start = place.start_tag.end_offset if place else doctype.end() if doctype else 0
    places = filter(None, (each.source_location for each in page.document.select("noscript")))
    tags = [tag for each in places for tag in (each.start_tag, each.end_tag) if tag]
    return [(start, start, _NO_SCRIPTS), *((t.start_offset, t.end_offset, "") for t in tags)]


def svg_without_scripts(body: bytes) -> bytes:
    """In a frame or a tab it is a document, which no page's policy covers and which can have none."""
    return _SVG_HANDLER.sub(b"data-", _SVG_SCRIPT.sub(rb"\1template", body))


def _fragment(text: str) -> str:
    return f"#{_NOT_PLAIN.sub(_quoted_fragment, text.rstrip())}"


def _quoted(found: re.Match[str]) -> str:
    return quote(found[0], safe="")


def _quoted_fragment(found: re.Match[str]) -> str:
    return _quoted(found).replace("%09", "").replace("%0A", "")


def _escaped(value: str) -> str:
    """For an attribute. The page's encoding may lack what a character reference stood for."""
    return _NOT_ASCII.sub(lambda found: f"&#{ord(found[0])};", escape(value))


def _is_raw_text(style: "Element") -> bool:
    return style.closest("svg") is None


def _span(element: "Element", name: str) -> css.Span | None:
    """None also for a copy that the parser made of an unclosed element."""
    place = element.source_location
    span = place and place.attrs.get(name)
    return (span.start_offset, span.end_offset) if span else None


def _without(element: "Element", name: str) -> _Edit | None:
    return (span := _span(element, name)) and (*span, "")


def _with_value(element: "Element", name: str, escaped: str) -> _Edit | None:
    span = _span(element, name)
    return span and (span[0] + len(name), span[1], f'="{escaped}"')


def _with_parts(element: "Element", name: str | None, parts: list[_Edit | None]) -> _Edit | None:
    """An attribute, or a `<style>`, that holds links among other text."""
    if name is not None:
        value = element.attr(name) or ""
        value = css.with_plain_newlines(value) if name == "style" else value
        return _with_value(element, name, _escaped(_edited(value, parts)))
    place, sheet = element.source_location, css.with_plain_newlines(markup.style_text(element))
    if place is None:
        return None
    start, edited = place.start_tag.end_offset, _edited(sheet, parts)
    if _is_raw_text(element):
        return start, start + len(sheet), edited
    return place.end_tag and (start, place.end_tag.start_offset, _escaped(edited))


def _edited(text: str, edits: list[_Edit | None]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, new in sorted(filter(None, edits)):
        if start >= done:
            pieces += (text[done:start], new)
            done = end
    return "".join([*pieces, text[done:]])
