"""Text lists: a URL on each line."""

import re
from collections.abc import Iterator

from crawler.core.urls import InvalidUrlError, looks_like_url, parse
from crawler.sources.formats.columns import is_url_name
from crawler.sources.formats.items import BadRowError, Item, bad_line, parse_url, trim
from crawler.sources.formats.lines import Block, Lines
from crawler.sources.rows import Row

_COMMENT = re.compile(r"(?:^|\s)#")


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
    # Nothing says whether the words after a blank are a part of the URL or a note on it.
    if looks_like_url(text) and len(text.split(None, 1)) > 1:
        raise BadRowError("it holds a blank; write one URL on a line, with %20 for a space")
    return Row(*parse_url(text))
