"""What a document says once the parts that don't count as a change are left out."""

import hashlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from crawler.content.documents import (
    BLOCK_TAGS,
    REPEATS_TOO_MUCH,
    UNREAD_TAGS,
    ParseError,
    check_selector,
    decode,
    parse_html,
    reading_allowance,
)
from crawler.model.classify import is_html, is_text

if TYPE_CHECKING:
    from turbohtml import Node

_PREFORMATTED = frozenset({"pre", "textarea"})


class _Piece(NamedTuple):
    text: str
    is_readable: bool = False
    is_preformatted: bool = False


class Ignoring:
    """Leaves out the elements that `selectors` match, and the text that `patterns` match.

    A pattern sees one thing at a time, so that a greedy one can't hide the rest of a page: a line
    as `lines` shows it, an attribute as `name="value"`, a comment, or a line of a script.
    `digest` and `lines` raise ParseError for a document past a limit.
    """

    def __init__(self, selectors: tuple[str, ...], patterns: tuple[str, ...]) -> None:
        for selector in selectors:
            check_selector(selector)
        self._selector = ",".join(selectors)
        self._patterns = [_compile(pattern) for pattern in patterns]

    def digest(self, body: bytes, content_type: str | None) -> str:
        """Hex SHA-256. It is that of the bytes themselves if there is nothing to leave out."""
        if is_html(content_type) and (self._selector or self._patterns):
            kept = "".join(f"{line}\0{rest}\0" for line, rest in self._blocks(body, content_type))
        elif is_text(content_type) and self._patterns:
            kept = "\n".join(map(self._clean, decode(body, content_type)[1].split("\n")))
        else:
            return hashlib.sha256(body).hexdigest()
        return hashlib.sha256(kept.encode()).hexdigest()

    def lines(self, body: bytes, content_type: str | None) -> list[str]:
        """For HTML the readable text, a block a line; for other text its lines; else nothing."""
        if is_html(content_type):
            return [line for line, _ in self._blocks(body, content_type) if line]
        if is_text(content_type):
            return [self._clean(line) for line in decode(body, content_type)[1].splitlines()]
        return []

    def _clean(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub("", text)
        return text

    def _blocks(self, body: bytes, content_type: str | None) -> Iterator[tuple[str, str]]:
        """For each block its line, and whatever else of it counts."""
        markup = decode(body, content_type)[1]
        document = parse_html(markup, content_type)
        if self._selector:
            document.remove(self._selector)
        for pieces in _split(document, reading_allowance(markup)):
            line = "".join(piece.text for piece in pieces if piece.is_readable)
            if not any(piece.is_preformatted for piece in pieces):
                line = " ".join(line.split())
            kept = self._clean(line)
            # Where the tags stand in a line counts too, unless a pattern has cut into it.
            rest = "".join(
                piece.text if piece.is_readable else f"\0{self._clean(piece.text)}\0"
                for piece in pieces
                if kept == line or not piece.is_readable
            )
            yield kept.rstrip(), rest


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


def _split(document: "Node", allowance: int) -> Iterator[list[_Piece]]:
    """The text and markup of each block. Every line of preformatted text is a block."""
    from turbohtml import Element, Text

    block: list[_Piece] = []
    # Nodes to visit, and the names of elements to close, each with the state of its parent.
    waiting: list[tuple[Node | str, bool, bool]] = [(document, True, False)]
    while waiting:
        node, is_readable, is_preformatted = waiting.pop()
        if isinstance(node, Text):
            if not is_readable:
                block += map(_Piece, node.text.split("\n"))
                continue
            first, *others = node.text.split("\n") if is_preformatted else [node.text]
            block.append(_Piece(first, is_readable, is_preformatted))
            for line in others:
                yield block
                block = [_Piece(line, is_readable, is_preformatted)]
        elif isinstance(node, str):
            block.append(_Piece(f"</{node}>"))
            if node in BLOCK_TAGS:
                yield block
                block = []
        elif isinstance(node, Element):
            if node.tag in BLOCK_TAGS:
                yield block
                block = []
            block.append(_Piece(f"<{node.tag}"))
            attributes = [f'{name}="{node.attr(name) or ""}"' for name in node.attrs]
            allowance -= sum(map(len, attributes))
            if allowance < 0:
                raise ParseError(REPEATS_TOO_MUCH)
            block += map(_Piece, attributes)
            waiting.append((node.tag, is_readable, is_preformatted))
            is_readable &= node.tag not in UNREAD_TAGS
            is_preformatted |= node.tag in _PREFORMATTED
            waiting += [(child, is_readable, is_preformatted) for child in node.children[::-1]]
        elif node.children:
            waiting += [(child, is_readable, is_preformatted) for child in node.children[::-1]]
        else:
            block.append(_Piece(node.html))
    yield block
