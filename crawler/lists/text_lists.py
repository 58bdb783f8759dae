"""Text lists: a URL on each line."""

import re
from collections.abc import Iterator

from crawler.lists.columns import is_url_name
from crawler.lists.entries import BadRowError, ListEntry, bad_line, parse_url, trim
from crawler.lists.open_list import OpenList
from crawler.lists.rows import Row
from crawler.model.urls import InvalidUrlError, looks_like_url, parse

_COMMENT = re.compile(r"(?:^|\s)#")
_FILE_END = re.compile(r"\.[A-Za-z]\w{1,4}(?:\?\S*)?$")


def read(file: OpenList) -> Iterator[ListEntry]:
    for line in file.lines():
        if not isinstance(line, tuple):
            yield line
            continue
        number, text = line
        try:
            if " " not in text and "#" not in text and text.isprintable() and text[:1] == "h":
                url, origin, login = parse(text)
                yield Row(url, origin, login)
            elif row := _untidy_row(text):
                yield row
        except (BadRowError, InvalidUrlError) as why:
            if not (number == 1 and is_url_name(text, file.column)):
                yield bad_line(file.name, number, why, text)


def _untidy_row(line: str) -> Row | None:
    text = trim(_COMMENT.split(trim(line), 1)[0])
    if not text:
        return None
    if looks_like_url(text) and _has_note(text):
        raise BadRowError("words follow its URL; put # before a note, or write a space as %20")
    return Row(*parse_url(text))


def _has_note(text: str) -> bool:
    """A blank is a part of the URL, unless the URL looks whole before it."""
    first, *rest = text.split(None, 1)
    if not rest:
        return False
    has_no_name = first.count("/") < 3 or first.endswith("/")
    ends_file = "?" not in first and _FILE_END.search(first) and not _FILE_END.search(text)
    return bool(has_no_name or (ends_file and "/" not in rest[0]))
