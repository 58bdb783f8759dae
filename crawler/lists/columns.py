"""Find the header and the URL column in the first rows of a table."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from crawler.errors import SourceError
from crawler.lists.entries import CHECKSUM_DIGITS, excerpt, is_url, trim

Cells: TypeAlias = Sequence[object]

_URL_NAME = re.compile(r"(?:[a-z0-9]+[ _])?(?:url|uri|link|href)s?")
_ADDRESS = re.compile(r"://|^www\.|^[\w.-]+\.[a-z]{2,}/")
_HOW_TO_NAME = 'Name it with --column, or with column = "..." in its [[source]].'


def text_of(cell: object) -> str:
    return "" if cell is None else trim(str(cell))


def name_key(cell: object) -> str:
    return text_of(cell).casefold().lstrip("# ")


def is_url_name(cell: object, column: str | None) -> bool:
    """Whether this is what a header might call the URL column."""
    key = name_key(cell)
    return bool(_URL_NAME.fullmatch(key) or (column and key == name_key(column)))


def checksum_columns(names: Sequence[object]) -> list[tuple[str, int]]:
    keys = (name_key(name).replace("-", "") for name in names)
    return [(key, index) for index, key in enumerate(keys) if key in CHECKSUM_DIGITS]


def has_url(cells: Cells) -> bool:
    return any(map(is_url, cells))


def usual_width(rows: Sequence[Cells]) -> int:
    """How many cells most rows with a URL have."""
    widths = Counter(len(cells) for cells in rows if has_url(cells))
    return widths.most_common(1)[0][0] if widths else 0


def find_header(rows: Sequence[Cells], column: str | None) -> int | None:
    """The index of the header, which may have a title above it and units below it."""
    width = usual_width(rows)
    best, best_score = None, (False, 0)
    for index, cells in enumerate(rows):
        if has_url(cells):
            if len(cells) >= width:
                break
            continue
        texts = [text for text in map(text_of, cells) if text]
        if not texts or any(_ADDRESS.search(text) for text in texts):
            continue
        wide = 2 * len(texts) > width or len(cells) == width
        named = any(is_url_name(text, column) for text in texts)
        if len(cells) == 1 < width and " " in texts[0]:
            continue  # a title, such as "Image links"
        is_comment = texts[0].startswith("#") and texts[0] != "#"
        score = (named and wide, len(texts))
        if (named or (wide and not is_comment)) and score > best_score:
            best, best_score = index, score
    return best


def unique_names(header: Cells, width: int) -> list[str]:
    """A name for each column: its number if it has none, and `name_2` for a second `name`."""
    given = [text_of(cell) for cell in header] + [""] * (width - len(header))
    reserved = set(given)
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for number, text in enumerate(given, 1):
        name = base = text or str(number)
        while name in names or (name != text and name in reserved):
            copies[base] += 1
            name = f"{base}_{copies[base] + 1}"
        names[name] = None
    return list(names)


class NoUrlColumnError(SourceError):
    """The table has no column of URLs, or not the one that was asked for."""


def find_url_column(names: Sequence[str], rows: Sequence[Cells], column: str | None) -> int:
    keys = [name_key(name) for name in names]
    if column is not None:
        if column in names:
            return names.index(column)
        if name_key(column) in keys:
            return keys.index(name_key(column))
        if column.isdecimal() and 1 <= int(column) <= len(names):
            return int(column) - 1
        raise NoUrlColumnError(
            f'it has no column "{column}". Its columns are {_listed(names)}. {_HOW_TO_NAME}'
        )
    urls = Counter(index for cells in rows for index, cell in enumerate(cells) if is_url(cell))
    filled = Counter(index for cells in rows for index, cell in enumerate(cells) if text_of(cell))
    found = [index for index in sorted(urls) if index < len(names)]
    if keys.count("url") == 1 and (keys.index("url") in found or not filled[keys.index("url")]):
        return keys.index("url")
    found = (
        [index for index in found if 2 * urls[index] > filled[index]]
        or found
        or [index for index, name in enumerate(names) if is_url_name(name, None)]
    )
    if len(found) == 1:
        return found[0]
    if found:
        raise SourceError(
            f"more than one column could be the URL: {_listed([names[i] for i in found])}. "
            + _HOW_TO_NAME
        )
    raise NoUrlColumnError(
        "no column of its first rows holds URLs that start with http:// or https://. "
        f"Its columns are {_listed(names)}. If one is the URL column after all: {_HOW_TO_NAME}"
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{excerpt(name)}"' for name in names[:20])
    return shown + (f" and {len(names) - 20} more" if len(names) > 20 else "")
