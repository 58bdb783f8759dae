"""The links and anchors of a Markdown file, as GitHub shows it.

They are taken from the parser's events. Only the file's own HTML is read as a page.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from html import escape
from typing import Any

import pyromark

from crawler.content import commonmark, links, markup
from crawler.content.documents import decode
from crawler.content.links import Link
from crawler.content.references import LinkResolver

_LINK_OR_CODE = re.compile(r"<(/?)(?:a|code|pre)[\s>]", re.IGNORECASE)
_BARE_START = re.compile(rb"(?<![a-z])https?://|(?<![^\s(*_~])www\.(?=[\w-]+\.)", re.IGNORECASE)
_BARE_REST = re.compile(rb"""[\w\x80-\xff](?:[^\s<>"`\[\]]|\[\w*\])*""")
_CUSTOM_ID = re.compile(r"\{:? *#([^\s}]+)[^{}]*\}\s*\Z")
_LISTED_ID = re.compile(r"""\{(?:[^{}\n]{0,99}?[:\s])?(?:#|id=["']?)([^\s"'}]+)""")  # `{: .a #id }`
_FOOTNOTE = re.compile(r"\[\^([^\s\[\]]+)\]:")
_TEXT_BLOCKS = ("Paragraph", "Item", "TableCell")
_PUNCTUATION = re.compile(r"[^\w -]")
_JOINERS = "\u200c\u200d"
# HTML without any of these has no link and no anchor, and hides none.
_TELLING = re.compile(r"=(?<!class=)|<(?:h\d|style|script)|<!--(?!.*?-->)", re.IGNORECASE)
_HIDING = re.compile(r"<!--.*?-->|<(script|style)\b.*?</\1", re.DOTALL | re.IGNORECASE)
_UNDEFINED = re.compile(rb"(?<![\w\]])!?\[(?!\^)(.*?)\](?!\[\^)", re.DOTALL)

# With its blanks, a template's tag would make the link plain text, which is not counted.
_TEMPLATE_TAG = re.compile(r"\{[{%]")
_TEMPLATE_TARGET = re.compile(r"(\](?:\(|: *)[^\s(){]*+)(?:\{[{%][^\n]{0,500}?[%}]\}[^\s(){]*+)+")
# MDX has no indented code and no blocks of HTML, and its comments are JavaScript's.
_MDX_INDENT = re.compile(r"^[ \t]*+(<(?!pre|script|style|!))?", re.MULTILINE)
_MDX_COMMENT = re.compile(r"\{/\*(?:(?!/\*).)*?\*/\}", re.DOTALL)
# The admonitions and tabs of MkDocs, whose indented text is no code.
_ADMONITION = re.compile(r'\n(?:!!!|\?\?\?\+?|===[+!]*(?= ")) .*(?:\n(?:(?: {4}|\t).*| *(?=\n)))*')
_INDENT = re.compile(r"\n[ \t]+")


def text_of(body: bytes) -> str:
    text = decode(body, "text/markdown; charset=utf-8")[1]
    return re.sub("\r\n?", "\n", text) if "\r" in text else text


class LinksAndAnchors(links.LinksAndAnchors):
    undefined: list[Link]  # the references that have no definition
    headings: list[str]


def links_and_anchors(source: str, url: str, *, is_mdx: bool = False) -> LinksAndAnchors:
    reader = _Reader(commonmark.prepared(_as_commonmark(source, is_mdx=is_mdx)))
    reader.read()
    found, headings, anchors = reader.links, reader.headings, set[str]()
    if _TELLING.search(html := "".join(reader.html)):
        html = commonmark.contained(html)
        page = markup.read(html, in_full=True, within_page=True)
        own = links.of_markup(page, url)
        anchors, hidden = own.anchors, _hidden_lines(html)
        found = [link for link in found if link.line not in hidden] + own.links
        for element in page.document.select('a[href=""],img[src=""]'):
            found.append(Link("page", "", None, element))
        for element in page.document.select("h1,h2,h3,h4,h5,h6"):
            headings.append((element.source_line or 0, element.text))
    resolve = LinkResolver(url).resolve
    for link in found:
        if reference := link.reference:
            # GitHub encodes a backslash, so a browser does not take it for `/`.
            path = (reference[: reference.find("#") + 1] or reference).replace("\\", "%5C")
            link.url = url if path == "#" else resolve(path)
    titles = [title for _, title in sorted(headings)]
    anchors.update(_numbered(map(_github_slug, titles), "-"))
    anchors.update(
        named[1] for each in titles if "{" in each and (named := _CUSTOM_ID.search(each))
    )
    return LinksAndAnchors(found, anchors, reader.undefined_references(), titles)


def built_anchors(source: str, slug: Callable[[str], str], *, is_mdx: bool) -> set[str]:
    """Those that a site generator gives, whose rule for a heading is `slug`."""
    slugs = list(map(slug, links_and_anchors(source, "https://-/", is_mdx=is_mdx).headings))
    # Python-Markdown numbers repeats with `_`, and an empty anchor from its first time.
    anchors = _numbered(slugs, "-") | _numbered(["", *slugs], "_")
    return {*anchors, *_LISTED_ID.findall(source), *map("fn:{}".format, _FOOTNOTE.findall(source))}


def _as_commonmark(source: str, *, is_mdx: bool) -> str:
    """Every line stays in its place."""
    if found := commonmark.FRONT_MATTER.match(source):
        source = "\n" * found[0].count("\n") + source[found.end() :]
    if _TEMPLATE_TAG.search(source):
        source = _TEMPLATE_TARGET.sub(r"\1{{}}", source)
    if is_mdx:
        source = _MDX_COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), source)
        return _MDX_INDENT.sub(lambda start: "&#32;<" if start[1] else "", source)
    return _ADMONITION.sub(lambda block: _INDENT.sub("\n", block[0]), f"\n{source}")[1:]


def _hidden_lines(html: str) -> set[int]:
    """Those inside a comment or a script, which may hold blank lines and so Markdown."""
    lines, hidden = links.Lines(html, 1), set[int]()
    for found in _HIDING.finditer(html):
        hidden.update(range(lines.at(found.start()) + 1, lines.at(found.end())))
    return hidden


def _github_slug(heading: str) -> str:
    """In lower case, without punctuation, with `-` for each space."""
    if heading.isascii():
        return _PUNCTUATION.sub("", heading.lower()).replace(" ", "-")
    return "".join(filter(_stays, heading.lower())).replace(" ", "-")


def _stays(char: str) -> bool:
    category = unicodedata.category(char)
    return char in f" -{_JOINERS}" or category[0] in "LM" or category in ("Nd", "Nl", "Pc")


def _numbered(slugs: Iterable[str], separator: str) -> set[str]:
    """A repeat gets the separator and 1, 2, …"""
    anchors, repeats = set[str](), dict[str, int]()
    for plain in slugs:
        anchor = plain
        while anchor in anchors:
            repeats[plain] = repeats.get(plain, 0) + 1
            anchor = f"{plain}{separator}{repeats[plain]}"
        anchors.add(anchor)
    return anchors


class _Reader:
    """Positions count bytes."""

    def __init__(self, source: str) -> None:
        self.links: list[Link] = []
        self.headings: list[tuple[int, str]] = []  # each with its line
        self.html: list[str] = []  # each tag on its line of the source
        self._text, self._source = source, source.encode()
        self._unknown: list[Any] = []
        self._events: Iterator[tuple[Any, Any]] = pyromark.events_with_range(
            source,
            options=commonmark.OPTIONS,
            merge_text=True,
            broken_link_callback=self._unknown.append,
        )
        self._position = self._line = 0  # the prepared source has one more line
        self._html_line = 1
        self._is_plain = True  # and in no link or code of the file's own HTML
        self._block: Any = None
        self._bare_end = 0

    def read(self) -> None:
        """The loop is run for every piece of text, so the commonest events come first."""
        for event, place in self._events:
            if "Text" in event:
                text = event["Text"]
                if not self._is_plain:
                    self.html.append(_as_html(text))
                elif "://" in text or "www." in text:
                    self._bare_urls(place["start"], place["end"])
            elif "Start" in event:
                if type(tag := event["Start"]) is dict:
                    self._start(tag, place)
                elif tag in _TEXT_BLOCKS:
                    self._is_plain, self._block = True, place
            elif "End" in event:
                continue
            elif "Code" in event:
                if not self._is_plain:
                    self.html.append(_as_html(event["Code"]))
            elif "Html" in event:
                self._write(place["start"], event["Html"])
            elif "InlineHtml" in event:
                self._inline_html(place["start"], event["InlineHtml"])

    def _start(self, tag: dict[str, Any], place: Any) -> str:
        """Returns the text of what it has read to the end."""
        if target := tag.get("Link") or tag.get("Image"):
            scheme = "mailto:" if target["link_type"] == "Email" else ""
            link = self._add(place["start"], scheme + target["dest_url"].strip())
            text, alternative = self._content(is_link=True)
            link.known_text = text.strip() or alternative
            return text
        if "Heading" in tag:
            self._is_plain, self._block = True, place
            self.headings.append((self._line_at(place["start"]), self._content(is_link=False)[0]))
        elif "CodeBlock" in tag:
            while "End" not in next(self._events)[0]:
                pass
        return ""

    def _content(self, *, is_link: bool) -> tuple[str, str]:
        """The text up to the end of the element that has just begun, and that of its pictures."""
        depth, text, alternative = 1, "", ""
        while depth:
            event, place = next(self._events)
            if isinstance(event, str):  # a break, which gives a heading's anchor no `-`
                text += "\n"
            elif piece := event.get("Text") or event.get("Code"):
                text += piece
                if not self._is_plain:
                    self.html.append(_as_html(piece))
                elif not is_link and "Text" in event and ("://" in piece or "www." in piece):
                    self._bare_urls(place["start"], place["end"])
            elif "End" in event:
                depth -= 1
            elif "InlineHtml" in event:
                if self._inline_html(place["start"], event["InlineHtml"]).startswith("&lt;"):
                    text += event["InlineHtml"]
            elif isinstance(tag := event.get("Start"), dict) and "Link" in tag:
                text += self._start(tag, place)
            elif isinstance(tag, dict) and "Image" in tag:
                alternative += self._start(tag, place)
            else:
                depth += "Start" in event
        return commonmark.unmarked(text), alternative

    def _line_at(self, position: int) -> int:
        """Positions must rise."""
        self._line += self._source.count(b"\n", self._position, position)
        self._position = position
        return self._line

    def _add(self, position: int, reference: str, text: str = "") -> Link:
        link = Link("page", reference, None, None, None, self._line_at(position), text)
        self.links.append(link)
        return link

    def _write(self, position: int, html: str) -> None:
        line = max(self._line_at(position), self._html_line)
        self.html.append("\n" * (line - self._html_line) + html)
        self._html_line = line + html.count("\n")

    def _inline_html(self, position: int, html: str) -> str:
        if tag := _LINK_OR_CODE.match(html):
            self._is_plain = bool(tag[1])
        self._write(position, html := _contained_tag(html))
        return html

    def _bare_urls(self, start: int, end: int) -> None:
        """They are taken from the source, since a `_` or a `*` in one may have passed for emphasis."""
        for begun in _BARE_START.finditer(self._source[start:end]):
            position = start + begun.start()
            if position < self._bare_end:
                continue
            if found := _BARE_REST.match(self._source, start + begun.end(), self._block["end"]):
                self._bare_end = found.end()
                text = _without_punctuation(
                    self._source[position : found.end()].decode().split()[0]
                )
                self._add(position, text if begun[0].endswith(b"/") else f"http://{text}", text)

    def undefined_references(self) -> list[Link]:
        """In a file that defines none, `[a][b]` is most likely meant as text."""
        found = []
        self._position = self._line = 0
        full = (each for each in self._unknown if not each["link_type"].startswith("Shortcut"))
        for each in sorted(full, key=lambda each: each["span"]["start"]):
            start, end = each["span"]["start"], each["span"]["end"]
            if written := _UNDEFINED.match(self._source, start, end):
                label, line = f"[{each['reference']}]", self._line_at(start)
                found.append(Link("page", label, None, None, None, line, written[1].decode()))
        return found if found and commonmark.PARSER.reference_definitions(self._text) else []


def _without_punctuation(url: str) -> str:
    """By the GitHub Flavored Markdown spec, 6.9: a sentence's marks and brackets are no part of it."""
    end, unopened = len(url), url.count(")") - url.count("(")
    while end and (url[end - 1] in "?!.,:;*_~'" or (url[end - 1] == ")" and unopened > 0)):
        unopened -= url[end - 1] == ")"
        end -= 1
    return url[:end]


@lru_cache(maxsize=1024)
def _contained_tag(html: str) -> str:
    return commonmark.contained(html)


def _as_html(text: str) -> str:
    return escape(text).replace("\n", " ")
