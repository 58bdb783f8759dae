"""JSON Lines and JSON arrays. Each item is an object, or just the URL as a string."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

from crawler.errors import SourceError
from crawler.lists import entries
from crawler.lists.columns import checksum_columns, find_url_column
from crawler.lists.entries import BadRowError, ListEntry, bad_line, excerpt, trim
from crawler.lists.open_list import MAX_LINE_LENGTH, NOT_TEXT, SAMPLE_ROWS, UNDECODED, OpenList
from crawler.lists.rows import Row

_START = re.compile(r'\{\s*(?:["}]|$)|\[\s*(?:["{[\]]|null|$)')
_AFTER_ITEM = re.compile(r"\s*(?:,\s*|(?=\]))")
_decode = msgspec.json.Decoder().decode
_decode_at = json.JSONDecoder().raw_decode
_checksum_keys = lru_cache(maxsize=16)(checksum_columns)


def is_json(file: OpenList) -> bool:
    texts = file.first_texts
    return bool(texts and (file.suffix in ("jsonl", "ndjson") or _START.match(texts[0])))


def is_array(file: OpenList) -> bool:
    return is_json(file) and file.first_texts[0].startswith("[")


def read_lines(file: OpenList) -> Iterator[ListEntry]:
    key = _url_key(_values(file.first_texts), file.column)
    for line in file.lines():
        if not isinstance(line, tuple):
            yield line
            continue
        number, text = line
        try:
            yield _row(_load(text), key)
        except (BadRowError, RecursionError) as why:
            if trim(text)[:1] not in ("", "#"):
                yield bad_line(file.name, number, why, text)


def read_array(file: OpenList) -> Iterator[ListEntry]:
    sample, elements = entries.peek(_elements(file.text()), SAMPLE_ROWS)
    key = _url_key([element.value for element in sample], file.column)
    number = 0
    for element in elements:
        if element is None:
            yield None
            continue
        number += 1
        try:
            if UNDECODED in element.text:
                raise BadRowError(NOT_TEXT)
            yield _row(element.value, key)
        except (BadRowError, RecursionError) as why:
            yield bad_line(file.name, element.line, f"item {number}: {why}", element.text)


class _Element(NamedTuple):
    line: int
    value: object
    text: str


def _elements(texts: Iterator[str]) -> Iterator[_Element | None]:
    """It holds one item and one chunk at most. Arrays may follow each other, as an API's pages do."""
    text, line, is_inside = "", 1, False

    def broken(why: str) -> SourceError:
        return SourceError(f"line {line}: {why}. Mend the file, or save it again.")

    for more in texts:
        text, at = text + more, 0
        while at < len(text):
            if text[at].isspace() or text[at] == "\ufeff":
                end = at + 1
            elif text[at] == ("]" if is_inside else "["):
                end, is_inside = at + 1, not is_inside
            elif not is_inside:
                raise broken("something that is no array stands outside the array")
            else:
                try:
                    value, value_end = _decode_at(text, at)
                except (ValueError, RecursionError):
                    break  # the rest of the item may be in the next chunk
                if not (after := _AFTER_ITEM.match(text, value_end)):
                    break
                yield _Element(line, value, text[at:value_end])
                end = after.end()
            line, at = line + text.count("\n", at, end), end
        if len(text := text[at:]) > MAX_LINE_LENGTH:
            raise broken(
                f"an item is not valid JSON, or is longer than {MAX_LINE_LENGTH:,} characters"
            )
        yield None
    if is_inside:
        raise broken("an item is not valid JSON, or the array is cut short")


def _load(line: str) -> object:
    try:
        return _decode(line)
    except (ValueError, msgspec.DecodeError):
        pass
    try:
        return json.loads(trim(line))  # takes the NaN and half surrogates that Python writes
    except json.JSONDecodeError as error:
        raise BadRowError(f"it is not JSON: {error.msg} (character {error.colno})") from None
    except ValueError:
        raise BadRowError("a number in it has too many digits") from None


def _row(value: object, key: str) -> Row:
    if isinstance(value, str):
        return Row(*entries.parse_url(value))
    if not isinstance(value, dict):
        raise BadRowError("it is not a JSON object")
    if key not in value:
        raise BadRowError(f'it has no key "{excerpt(key)}"')
    url, origin, login = entries.parse_url(value.pop(key))
    names = tuple(value)
    checksum = None
    if found := _checksum_keys(names):
        checksum = entries.parse_checksum((algorithm, value[names[at]]) for algorithm, at in found)
    return Row(url, origin, login, entries.as_data(value), checksum)


def _values(sample: Sequence[str]) -> list[object]:
    values = []
    for line in sample:
        with suppress(BadRowError, RecursionError):
            values.append(_load(line))
    # A document spread over lines has a few that are JSON by chance: the last of each array.
    if sample[0] == "{" and 2 * sum(isinstance(value, dict) for value in values) < len(sample):
        raise SourceError(
            "it is not JSON Lines, which has one object on each line, nor an array. "
            "Convert it, for example with jq .urls for an array inside it or jq -c . for objects."
        )
    return values


def _url_key(sample: Sequence[object], column: str | None) -> str:
    objects = [value for value in sample if isinstance(value, dict)]
    if not objects:
        return column or "url"
    names: list[str] = list(dict.fromkeys(name for fields in objects for name in fields))
    rows = [[fields.get(name) for name in names] for fields in objects]
    return names[find_url_column(names, rows, column)]
