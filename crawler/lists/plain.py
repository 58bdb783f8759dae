"""Text lists: a URL on each line."""

import re
from collections.abc import Iterator

from crawler.lists.columns import is_url_name
from crawler.lists.items import BadRowError, Item, bad_line, parse_url, trim
from crawler.lists.lines import Block, Lines
from crawler.lists.rows import Row
from crawler.model.urls import InvalidUrlError, looks_like_url, parse

_COMMENT = re.compile(r"(?:^|\s)#")
_FILE_END = re.compile(r"\.[A-Za-z]\w{1,4}(?:\?\S*)?$")


def read_plain(blocks: Iterator[Block], file: str, column: str | None) -> Iterator[Item]:
    for block in blocks:
        if not isinstance(block, Lines):
            yield block
            continue
        for number, line in enumerate(block.texts, block.first):
            if " " not in line and line.isprintable():
                try:
                    url, origin, login = parse(line)
                except InvalidUrlError:
                    pass
                else:
                    yield Row(url, origin, login)
                    continue
            try:
                if row := _untidy_row(line):
                    yield row
            except BadRowError as why:
                if not (number == 1 and is_url_name(line, column)):
                    yield bad_line(file, number, why, line)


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
