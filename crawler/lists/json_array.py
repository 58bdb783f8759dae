"""A JSON array of what JSON Lines has on its lines. It is read one item at a time."""

import json
import re
from collections.abc import Iterator
from itertools import count, dropwhile
from typing import NamedTuple

from crawler.errors import SourceError
from crawler.lists.columns import SAMPLE_ROWS
from crawler.lists.items import BadRowError, Item, bad_line, peek
from crawler.lists.json_lines import find_url_key, row_of
from crawler.lists.lines import MAX_LINE_LENGTH, NOT_TEXT, UNDECODED

_BLANKS = re.compile(r"[\s\ufeff]*")
_ITEM_END = re.compile(r"\s*[,\]]")
_decode = json.JSONDecoder().raw_decode


class _Element(NamedTuple):
    line: int
    value: object
    text: str


def read_json_array(texts: Iterator[str], file: str, column: str | None) -> Iterator[Item]:
    taken = count(1)
    head, elements = peek(
        dropwhile(lambda element: element is None, _Parser(texts).elements()),
        lambda element: element is not None and next(taken) == SAMPLE_ROWS,
    )
    key = find_url_key([element.value for element in head if element], column)
    numbers = count(1)
    for element in elements:
        if element is None:
            yield None
            continue
        number = next(numbers)
        try:
            if UNDECODED in element.text:
                raise BadRowError(NOT_TEXT)
            yield row_of(element.value, key)
        except (BadRowError, RecursionError) as why:
            yield bad_line(file, element.line, f"item {number}: {why}", element.text)


class _Parser:
    """It holds one item and one chunk at most."""

    def __init__(self, texts: Iterator[str]) -> None:
        self._texts = texts
        self._text = ""
        self._at = 0
        self._line = 1

    def elements(self) -> Iterator[_Element | None]:
        """Several arrays may follow each other, as the pages of an API's answer do."""
        while mark := self._next_mark():
            if mark != "[":
                raise self._broken("something that is no array stands outside the array")
            self._at += 1
            while self._next_mark() != "]":
                while (element := self._element()) is None:
                    yield None
                    if not self._read_more():
                        raise self._broken("an item is not valid JSON, or the array is cut short")
                yield element
                if self._next_mark() == ",":
                    self._at += 1
            self._at += 1

    def _element(self) -> _Element | None:
        """None if the text in hand does not hold a whole item, with the mark that ends it."""
        try:
            value, end = _decode(self._text, self._at)
        except (ValueError, RecursionError):
            value, end = None, None
        if end is not None and _ITEM_END.match(self._text, end):
            element = _Element(self._line, value, self._text[self._at : end])
            self._move_to(end)
            return element
        if len(self._text) - self._at > MAX_LINE_LENGTH:
            raise self._broken(
                f"an item is not valid JSON, or is longer than {MAX_LINE_LENGTH:,} characters"
            )
        return None

    def _next_mark(self) -> str:
        """The next character that is no blank, or nothing at the end of the file."""
        while True:
            blanks = _BLANKS.match(self._text, self._at)
            assert blanks
            self._move_to(blanks.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _move_to(self, place: int) -> None:
        self._line += self._text.count("\n", self._at, place)
        self._at = place

    def _read_more(self) -> bool:
        more = next(self._texts, None)
        self._text, self._at = self._text[self._at :] + (more or ""), 0
        return more is not None

    def _broken(self, why: str) -> SourceError:
        return SourceError(f"line {self._line}: {why}. Mend the file, or save it again.")
