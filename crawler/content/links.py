"""What an HTML page or a style sheet links to: as lists for a crawl, or with each link's place."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import msgspec

from crawler.content import css, markup, routes
from crawler.content.documents import as_html, decode_css
from crawler.content.markup import Markup, ReferenceKind
from crawler.content.parsed_page import ParsedPage
from crawler.content.references import LinkResolver
from crawler.model import urls
from crawler.model.classify import is_html, media_type
from crawler.model.settings import PRODUCT_TOKEN

if TYPE_CHECKING:
    from turbohtml import Document, Element

DEEPEST_FRAME = 3  # each level is parsed once more

_UNLABELLED = ("", "application/octet-stream", "application/unknown", "unknown/unknown", "*/*")
_HTML_SUFFIXES = ("/", ".html", ".htm", ".xhtml", ".shtml")
_LONGEST_TEXT = 200
# The meta tags that name a file for other sites to show beside a link to the page.
_PREVIEW = re.compile(r"(?i)(og:(image|video|audio)|twitter:image)(:(url|secure_url|src))?")


class Links(msgspec.Struct):
    """Normalised URLs in document order, each at most once in a list.

    A page is not among its own pages.
    """

    pages: list[str]
    assets: list[str]
    nofollow: list[str] = []  # the pages that only links with `rel=nofollow` name
    may_follow: bool = True  # by its robots meta tags
    routes: list[str] = []  # the links to hash routes, each with its route


class Link(msgspec.Struct, gc=False):
    """One place where a document refers to something. Its line and text are worked out if asked."""

    kind: ReferenceKind
    reference: str  # as it is written
    url: str | None  # normalised; None for another scheme than http(s), or a malformed URL
    element: "Element | None" = None
    attribute: str | None = None
    known_line: int | None = None
    known_text: str = ""  # of one that has no element

    @property
    def fragment(self) -> str:
        """As it is written, without the `#`."""
        return self.reference.partition("#")[2].rstrip()

    @property
    def line(self) -> int:
        if self.known_line is not None or self.element is None:
            return self.known_line or 1
        return _line_of(self.element, self.attribute)

    @property
    def text(self) -> str:
        """What a reader sees of it, or is told in place of a picture."""
        element = self.element
        if element is None:
            return _shortened(self.known_text)
        text = element.text.strip() if element.tag == "a" else element.attr("alt")
        if not text and element.tag == "a" and (image := element.select_one("img[alt]")):
            text = image.attr("alt")
        return _shortened(text or element.attr("aria-label") or element.attr("title") or "")


def _shortened(text: str) -> str:
    return " ".join(text.split(maxsplit=_LONGEST_TEXT))[:_LONGEST_TEXT]


class LinksAndAnchors(msgspec.Struct):
    """Every link of a document, whatever `nofollow` says, and what a fragment can name in it."""

    links: list[Link]
    anchors: set[str]


def can_have_links(content_type: str | None, url: str) -> bool:
    return language_of(content_type, url) is not None


def language_of(content_type: str | None, url: str) -> Literal["html", "css"] | None:
    label = media_type(content_type)
    if label in _UNLABELLED:
        path = urls.path_of(url).lower()
        if path.endswith(_HTML_SUFFIXES) or (not label and "." not in path.rpartition("/")[2]):
            return "html"
        return "css" if path.endswith(".css") else None
    return "html" if is_html(label) else "css" if label == "text/css" else None


def extract(parsed: ParsedPage, agent: str = PRODUCT_TOKEN) -> Links:
    """Raises ParseError past a limit."""
    url = parsed.url
    language = language_of(parsed.content_type, url)
    if language is None:
        return Links([], [])
    if language == "css":
        codec, text = decode_css(parsed.content, parsed.content_type)
        references = [reference for reference, _ in css.references(text)]
        return Links([], LinkResolver(url, codec).resolve_all(references))
    page = markup.read(parsed)
    base = base_of(url, page.base)
    resolver = LinkResolver(base, parsed.codec)
    links = Links([], [], [], page.closed_to.isdisjoint(("robots", agent)))
    for found, inner, _ in ((page, None, None), *_frames(page, base, in_full=False)):
        pages: list[str] = []
        written = {"page": pages, "canonical": pages}
        written |= {"asset": [], "nofollow": [], "source": [], "form": []}
        for kind, reference, _, _, _ in found.references:
            written[kind].append(reference)
        links.pages += resolver.resolve_all(pages, inner)
        if found is page:
            links.routes = routes.among(pages, resolver, page.document, url)
        links.assets += resolver.resolve_all(written["asset"], inner)
        links.nofollow += resolver.resolve_all(written["nofollow"], inner)
    if page.frames:
        links.pages, links.assets = [*dict.fromkeys(links.pages)], [*dict.fromkeys(links.assets)]
    if url in links.pages:
        links.pages.remove(url)
    if links.nofollow:
        followed = {url, *links.pages}
        links.nofollow = [each for each in dict.fromkeys(links.nofollow) if each not in followed]
    return links


def links_and_anchors(parsed: ParsedPage, *, with_lines: bool = False) -> LinksAndAnchors:
    """Like `extract`, with a `Link` for each place. For true lines the page is parsed anew."""
    language = language_of(parsed.content_type, parsed.url)
    if language is None:
        return LinksAndAnchors([], set())
    if language == "css":
        codec, text = decode_css(parsed.content, parsed.content_type)
        return LinksAndAnchors(list(_in_sheet(text, LinkResolver(parsed.url, codec))), set())
    page = as_html(parsed.text, parsed.content_type) if with_lines else parsed
    return of_markup(markup.read(page, in_full=True, within_page=True), parsed.url, parsed.codec)


def of_markup(page: Markup, url: str, codec: str = "utf-8") -> LinksAndAnchors:
    base = base_of(url, page.base)
    resolver = LinkResolver(base, codec)
    links: list[Link] = []
    for found, inner, frame in ((page, None, None), *_frames(page, base, in_full=True)):
        resolved: dict[str, str | None] = {}
        frame_line = _line_of(frame, "srcdoc") if frame else None
        sheet, lines = None, Lines("", 1)
        for kind, reference, element, attribute, span in found.references:
            key = reference[: reference.find("#") + 1] or reference
            if key not in resolved:
                resolved[key] = resolver.resolve(key, inner)
            line = frame_line
            if attribute is None and span and line is None:
                if element is not sheet:
                    sheet, lines = element, Lines(markup.style_text(element), _line_of(element))
                line = lines.at(span[0])
            links.append(Link(kind, reference, resolved[key], element, attribute, line))
    for meta in page.directives:
        name = meta.attr("property") or meta.attr("name") or ""
        if _PREVIEW.fullmatch(name) and (file := (meta.attr("content") or "").strip()):
            links.append(Link("asset", file, resolver.resolve(file), meta, "content"))
    named = page.document.select("[id],a[name]")
    anchors = {element.attr("id") or "" for element in named}
    anchors.update(element.attr("name") or "" for element in named if element.tag == "a")
    return LinksAndAnchors(links, anchors - {""})


def base_in(tree: "Document", url: str) -> str:
    """As `base_of`, for a reader that has the page's tree and not its markup."""
    base = tree.select_one("base[href]")
    return base_of(url, None if base is None else base.attr("href"))


def base_of(url: str, href: str | None) -> str:
    """What the links of the page at `url` are relative to, given its `<base href>`."""
    if not href or len(href) > urls.MAX_URL_LENGTH:
        return url
    try:
        return urls.resolve(url, href)
    except urls.UnsupportedSchemeError:
        is_ignored = href.strip().lower().startswith(("data:", "javascript:"))
        return url if is_ignored else "file:///"  # only absolute links are left
    except urls.InvalidUrlError:
        return url


def _frames(
    page: Markup, base: str, *, in_full: bool, room: int = DEEPEST_FRAME
) -> Iterator[tuple[Markup, str, "Element"]]:
    """Each `srcdoc` document, its base, and the outermost frame that holds it."""
    frames = {frame.attr("srcdoc") or "": frame for frame in page.frames} if room else {}
    for text, frame in frames.items():
        found = markup.read(text, in_full=in_full)
        inner = base_of(base, found.base)
        yield found, inner, frame
        for nested, its_base, _ in _frames(found, inner, in_full=in_full, room=room - 1):
            yield nested, its_base, frame


class Lines:
    """The lines of rising positions in a text."""

    def __init__(self, text: str, first: int) -> None:
        self._text, self._line, self._position = text, first, 0

    def at(self, position: int) -> int:
        self._line += self._text.count("\n", self._position, position)
        self._position = position
        return self._line


def _in_sheet(text: str, resolver: LinkResolver) -> Iterator[Link]:
    lines = Lines(css.with_plain_newlines(text), 1)
    for reference, (start, _) in css.references(text):
        yield Link("asset", reference, resolver.resolve(reference), known_line=lines.at(start))


def _line_of(element: "Element", attribute: str | None = None) -> int:
    """A copy that the parser made of an unclosed element has only the original's line."""
    place = element.source_location
    if place is None:
        return element.source_line or 1
    span = place.attrs.get(attribute or "")
    return span.start_line if span else place.start_tag.end_line
