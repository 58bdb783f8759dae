"""The links and anchors of a Markdown file, as GitHub shows it.

The file becomes HTML in which each link stands on its line of the source, and that is read as a page.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from html import escape
from typing import Any

from crawler.content import commonmark, links, markup
from crawler.content.documents import decode
from crawler.content.references import LinkResolver

_LINK_OR_CODE = re.compile(r"<(/?)(?:a|code|pre)[\s>]", re.IGNORECASE)
_BARE_START = re.compile(rb"(?<![a-z])https?://|(?<![^\s(*_~])www\.(?=[\w-]+\.)", re.IGNORECASE)
_BARE_REST = re.compile(rb"""[\w\x80-\xff](?:[^\s<>"`\[\]]|\[\w*\])*""")
_CUSTOM_ID = re.compile(r"\{:? *#([^\s}]+)[^{}]*\}\s*\Z")
_TEXT_BLOCKS = ("Paragraph", "Item", "TableCell")


def outline(body: bytes, url: str) -> links.Outline:
    source = re.sub("\r\n?", "\n", decode(body, "text/markdown; charset=utf-8")[1])
    if found := commonmark.FRONT_MATTER.match(source):
        source = "\n" * found[0].count("\n") + source[found.end() :]
    html = commonmark.contained(_Writer(commonmark.prepared(source)).html())
    page = markup.read(html, in_full=True, within_page=True)
    result = links.outline_of(page, url)
    resolver = LinkResolver(links.base_of(url, page.base))
    for link in result.links:
        if "\\" in link.reference:  # GitHub encodes it, so a browser does not take it for `/`
            link.url = resolver.resolve(link.reference.replace("\\", "%5C"))
    for element in page.document.select('a[href=""],img[src=""]'):
        result.links.append(links.Link("page", "", None, element))
    headings = [heading.text for heading in page.document.select("h1,h2,h3,h4,h5,h6")]
    result.anchors.update(heading_anchors(headings))
    result.anchors.update(own[1] for text in headings if (own := _CUSTOM_ID.search(text)))
    return result


def heading_anchors(headings: list[str]) -> list[str]:
    """In lower case, without punctuation, with `-` for each space. A repeat gets `-1`, `-2`, …"""
    anchors: dict[str, None] = {}
    repeats = Counter[str]()
    for heading in headings:
        anchor = plain = "".join(filter(_stays, heading.lower())).replace(" ", "-")
        while anchor in anchors:
            repeats[plain] += 1
            anchor = f"{plain}-{repeats[plain]}"
        anchors[anchor] = None
    return list(anchors)


def _stays(char: str) -> bool:
    category = unicodedata.category(char)
    return char in " -" or category[0] in "LM" or category in ("Nd", "Nl", "Pc")


class _Writer:
    """Writes only the elements that bear on links and anchors. Positions count bytes."""

    def __init__(self, source: str) -> None:
        self._source = source.encode()
        self._events: Iterator[tuple[Any, Any]] = commonmark.PARSER.events_with_range(
            source, merge_text=True
        )
        self._pieces: list[str] = []
        self._position = 0
        self._lines_behind = -1  # the prepared source has one more line
        self._is_plain = True  # and neither in a link nor in code
        self._block_end = self._bare_end = 0

    def html(self) -> str:
        for event, place in self._events:
            if isinstance(event, str):  # a break, which gives a heading's anchor no `-`
                self._pieces.append("&#10;")
            elif "Text" in event:
                text = event["Text"]
                if self._is_plain and ("://" in text or "www." in text):
                    self._bare_urls(place["start"], place["end"])
                self._pieces.append(_text(text))
            elif "Start" in event:
                self._start(event["Start"], place["start"], place["end"])
            elif "End" in event:
                self._end(event["End"])
            elif "Code" in event:
                self._pieces.append(_text(event["Code"]))
            elif "Html" in event:
                self._write(place["start"], event["Html"])
            elif "InlineHtml" in event:
                if tag := _LINK_OR_CODE.match(event["InlineHtml"]):
                    self._is_plain = bool(tag[1])
                self._write(place["start"], commonmark.contained(event["InlineHtml"]))
        return "".join(self._pieces)

    def _write(self, position: int, html: str) -> None:
        """On the line that this position has in the source."""
        behind = self._lines_behind + self._source.count(b"\n", self._position, position)
        self._pieces.append("\n" * behind + html)
        self._position, self._lines_behind = position, min(behind, 0) - html.count("\n")

    def _start(self, tag: Any, start: int, end: int) -> None:
        if isinstance(tag, str):
            if tag in _TEXT_BLOCKS:
                self._is_plain, self._block_end = True, end
                self._write(start, "<p>")
        elif "Heading" in tag:
            self._is_plain, self._block_end = True, end
            self._write(start, "<h1>")
        elif "Link" in tag:
            self._is_plain = False
            scheme = "mailto:" if tag["Link"]["link_type"] == "Email" else ""
            self._write(start, f'<a href="{scheme}{_text(tag["Link"]["dest_url"])}">')
        elif "Image" in tag:
            source, text = _text(tag["Image"]["dest_url"]), _text(self._content())
            self._write(start, f'<img src="{source}" alt="{text}">')
        elif "CodeBlock" in tag:
            self._content()

    def _end(self, tag: Any) -> None:
        if tag == "Link":
            self._is_plain = True
            self._pieces.append("</a>")
        elif isinstance(tag, dict) and "Heading" in tag:
            self._pieces.append("</h1>")

    def _content(self) -> str:
        """Takes the events up to the end of the element that has just begun, and gives their text."""
        depth, texts = 1, []
        while depth:
            event = next(self._events)[0]
            if isinstance(event, str):
                texts.append(" ")
            else:
                depth += ("Start" in event) - ("End" in event)
                texts.append(event.get("Text") or event.get("Code", ""))
        return "".join(texts)

    def _bare_urls(self, start: int, end: int) -> None:
        """They are taken from the source, since a `_` or a `*` in one may have passed for emphasis."""
        for begun in _BARE_START.finditer(self._source[start:end]):
            position = start + begun.start()
            if position < self._bare_end:
                continue
            if found := _BARE_REST.match(self._source, start + begun.end(), self._block_end):
                self._bare_end = found.end()
                written = self._source[position : found.end()].decode().split()[0]
                text = _text(_without_punctuation(written))
                scheme = "" if begun[0].endswith(b"/") else "http://"
                # The text itself follows, so the link shows it by its title.
                self._write(position, f'<a href="{scheme}{text}" title="{text}"></a>')


def _without_punctuation(url: str) -> str:
    """By the GitHub Flavored Markdown spec, 6.9: a sentence's marks and brackets are no part of it."""
    end, unopened = len(url), url.count(")") - url.count("(")
    while end and (url[end - 1] in "?!.,:;*_~'" or (url[end - 1] == ")" and unopened > 0)):
        unopened -= url[end - 1] == ")"
        end -= 1
    return url[:end]


def _text(text: str) -> str:
    return escape(text).replace("\n", " ")
