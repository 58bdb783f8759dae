"""The formats that a list may have. To add one, write its reader and give it a row in FORMATS."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crawler.errors import SourceError
from crawler.lists import delimited, json_lists, parquet, text_lists, xlsx
from crawler.lists.entries import ListEntry
from crawler.lists.open_list import URL_START, OpenList

_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an xls or password-protected workbook. Save it as plain xlsx or CSV.",
    rb"\xfd7zXZ\x00": "compressed with xz. Unpack it, or use gzip or zstd.",
    rb"BZh9": "compressed with bzip2. Unpack it, or use gzip or zstd.",
    rb"\{\\rtf": "rich text. Save it as plain text.",
    rb"(?s).{257}ustar": "a tar archive. Unpack it and name the folder.",
}
_NUL = re.compile(r"\x00|\\x00")  # as it is, and as a bad line shows it


class ListFormat(NamedTuple):
    matches: Callable[[OpenList], bool]
    read: Callable[[OpenList], Iterator[ListEntry]]
    binary_suffix: str | None = None  # of a format that is not text


# The first format that matches reads the file.
FORMATS = {
    "Parquet": ListFormat(parquet.is_parquet, parquet.read, "parquet"),
    "xlsx": ListFormat(xlsx.is_zip, xlsx.read, "xlsx"),
    "JSON": ListFormat(json_lists.is_array, json_lists.read_array),
    "JSON Lines": ListFormat(json_lists.is_json, json_lists.read_lines),
    "CSV, TSV": ListFormat(delimited.is_table, delimited.read),
    "Text": ListFormat(lambda file: True, text_lists.read),
}


def read_items(file: OpenList) -> Iterator[ListEntry]:
    found = next(format for format in FORMATS.values() if format.matches(file))
    if found.binary_suffix is None:
        _require_text(file)
    return found.read(file)


def _require_text(file: OpenList) -> None:
    for start, what in _UNSUPPORTED.items():
        if re.match(start, file.head):
            raise SourceError(f"it is {what}")
    if any(map(URL_START.search, file.first_texts)):
        return
    # Taken for an empty list, a file that is still being written would delist its URLs.
    if file.suffix and file.suffix in (format.binary_suffix for format in FORMATS.values()):
        raise SourceError(f"it is empty or not in the {file.suffix} format. Save or copy it again.")
    if any(map(_NUL.search, file.first_texts)):
        raise SourceError("it is not a list in a known format or encoding. Save it as UTF-8.")
