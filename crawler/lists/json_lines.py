"""JSON Lines: an object, or just the URL as a string, on each line."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import msgspec

from crawler.errors import SourceError
from crawler.lists.columns import find_url_column
from crawler.lists.items import (
    BadRowError,
    Item,
    bad_line,
    excerpt,
    parse_checksum,
    parse_url,
    to_json,
    trim,
)
from crawler.lists.lines import Block, Lines
from crawler.lists.rows import Row
from crawler.lists.table import checksum_columns

_decode = msgspec.json.Decoder().decode
_checksum_keys = lru_cache(maxsize=16)(checksum_columns)


def read_json_lines(
    blocks: Iterator[Block], sample: Sequence[str], file: str, column: str | None
) -> Iterator[Item]:
    key = find_url_key(_values(sample), column)
    for block in blocks:
        if not isinstance(block, Lines):
            yield block
            continue
        for number, line in enumerate(block.texts, block.first):
            try:
                yield row_of(_load(line), key)
            except (BadRowError, RecursionError) as why:
                if trim(line)[:1] not in ("", "#"):
                    yield bad_line(file, number, why, line)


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


def row_of(value: object, key: str) -> Row:
    if isinstance(value, str):
        return Row(*parse_url(value))
    if not isinstance(value, dict):
        raise BadRowError("it is not a JSON object")
    if key not in value:
        raise BadRowError(f'it has no key "{excerpt(key)}"')
    url, origin, login = parse_url(value.pop(key))
    names = tuple(value)
    checksum = None
    if found := _checksum_keys(names):
        checksum = parse_checksum((algorithm, value[names[at]]) for algorithm, at in found)
    return Row(url, origin, login, to_json(value), checksum)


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


def find_url_key(sample: Sequence[object], column: str | None) -> str:
    objects = [value for value in sample if isinstance(value, dict)]
    if not objects:
        return column or "url"
    names: list[str] = list(dict.fromkeys(name for fields in objects for name in fields))
    rows = [[fields.get(name) for name in names] for fields in objects]
    return names[find_url_column(names, rows, column)]
