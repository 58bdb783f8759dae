"""What every format's reader yields, and how one value becomes a part of it."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeAlias, TypeVar

import msgspec

from crawler.lists.rows import BadLine, Row
from crawler.model.secrets import mask_secrets
from crawler.model.urls import InvalidUrlError, looks_like_url, parse, route_of

# None says that the next read may block, so the rows so far should be handed on.
ListEntry: TypeAlias = Row | BadLine | None

CHECKSUM_DIGITS = {"sha256": 64, "md5": 32}

_T = TypeVar("_T")
_EXCERPT_LENGTH = 120
_INVISIBLE = "\ufeff\u200b"  # a BOM where files were joined; a zero-width space from a web page
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SECOND_URL = re.compile(r"\shttps?://", re.IGNORECASE)
_HEX = re.compile(r"[0-9a-f]+")
_encode = msgspec.json.Encoder(enc_hook=str).encode


class BadRowError(Exception):
    """One row can't be used. The message says why."""


def excerpt(text: str) -> str:
    """The start of `text`, safe to print and to store."""
    start = mask_secrets(text[: 4 * _EXCERPT_LENGTH])[:_EXCERPT_LENGTH]
    return start if start.isprintable() else "".join(map(_visible, start))


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def bad_line(file: str, number: int, why: object, text: str) -> BadLine:
    return BadLine(file, number, str(why), excerpt(text))


def trim(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip()


def is_url(value: object) -> bool:
    return isinstance(value, str) and looks_like_url(trim(value))


def parse_url(value: object) -> tuple[str, str, str | None]:
    """`urls.parse` with the hash route kept, and refusing what that would silently drop or join."""
    if not (isinstance(value, str) and value and value.isprintable() and " " not in value):
        value = "" if value is None else trim(str(value))
        if not value:
            raise BadRowError("its URL is empty")
        if _CONTROL.search(value):
            raise BadRowError("its URL holds a tab, a line break or another control character")
        if looks_like_url(value) and _SECOND_URL.search(value):
            raise BadRowError("it holds more than one URL")
    try:
        parsed = parse(value)
    except InvalidUrlError as error:
        raise BadRowError(error) from None
    return (parsed[0] + route_of(value), *parsed[1:]) if "#" in value else parsed


def parse_checksum(values: Iterable[tuple[str, object]]) -> str | None:
    """The strongest of a row's (algorithm, cell) pairs. Every one must be well formed."""
    best = ""
    for algorithm, value in values:
        digits = CHECKSUM_DIGITS[algorithm]
        if isinstance(value, bytes):
            value = value.hex() if len(value) * 2 == digits else value.decode(errors="replace")
        text = "" if value is None else str(value).strip().lower().removeprefix(f"{algorithm}:")
        if not text:
            continue
        if len(text) != digits or not _HEX.fullmatch(text):
            raise BadRowError(f"its {algorithm} is not {digits} hexadecimal digits")
        best = max(best, f"{algorithm}:{text}", key=len)
    return best or None


def as_data(columns: dict[str, object]) -> str | None:
    if not columns:
        return None
    try:
        return _encode(columns).decode()
    except UnicodeEncodeError:
        # Half a surrogate pair, from a JSON escape, has no UTF-8 form.
        text = json.dumps(columns, ensure_ascii=False, default=str)
        mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return _encode(json.loads(mended)).decode()


def peek(items: Iterator[_T | None], count: int) -> tuple[list[_T], Iterator[_T | None]]:
    """The first items that are not None, and an iterator over all of them.

    A failure to read waits in the iterator, behind the items that came before it.
    """
    head: list[_T] = []
    try:
        head.extend(islice(filter(None, items), count))
    except Exception as error:
        if not head:
            raise
        return head, _then_raise(head, error)
    return head, chain(head, items)


def _then_raise(head: list[_T], error: Exception) -> Iterator[_T]:
    yield from head
    raise error
