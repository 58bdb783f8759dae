"""A URL's text and its last change, cut to what a page can show. A worker makes these."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from crawler.content.documents import decode
from crawler.content.text import Document
from crawler.content.text.document import Block
from crawler.model.classify import is_text
from crawler.model.settings import HostRule, Settings
from crawler.model.text import timestamp
from crawler.store import opening
from crawler.store.db.layout import Layout
from crawler.store.query.versions import Version, at_event
from crawler.views.calls import Unreadable, no_reader, read_bodies
from crawler.views.diff import diff_lines, in_common
from crawler.views.extractor import Extractor

VERSIONS_COMPARED = 6  # many bodies differ only in a token
_MOST_CHARACTERS, _MOST_LINES = 100_000, 1000  # of the text, and of the diff
_WORD = re.compile(r"[A-Za-z0-9]+|.")


class DiffLine(NamedTuple):
    sign: str
    before: str
    changed: str = ""  # in which the old and the new line differ
    after: str = ""


class PageText(NamedTuple):
    title: str | None
    blocks: list[Block]
    is_cut: bool
    left_out: str | None
    changed_at: str | None = None
    diff: tuple[DiffLine, ...] = ()
    is_diff_cut: bool = False
    not_compared: str | None = None  # why


def page_text(
    store: str, rules: tuple[HostRule, ...], url: str, bodies: tuple[tuple[int, str], ...]
) -> PageText | str:
    """Of the first body, or why it has none. The others are earlier ones, the latest first."""
    with (
        closing(opening.read(Layout(Path(store)))) as db,
        closing(Extractor(db, Settings(host=rules), lambda *_: None, in_worker=True)) as extractor,
    ):
        versions = [at_event(db, url, seq, sha256) for seq, sha256 in bodies]
        documents = (_document(extractor, version) for version in versions)
        if isinstance(new := next(documents), Unreadable):
            return new.why
        texts, is_cut = _start_of([block.text for block in new.blocks])
        blocks = [Block("", text, b.kind) for text, b in zip(texts, new.blocks, strict=False)]
        shown, lines = PageText(new.title, blocks, is_cut, new.left_out), _lines(new)
        for later, old in zip(versions, documents, strict=False):
            if isinstance(old, Unreadable):
                return shown._replace(changed_at=timestamp(later.at), not_compared=old.why)
            if diff := list(diff_lines(_lines(old), lines)):
                diff, is_cut = _start_of(diff)
                return shown._replace(
                    changed_at=timestamp(later.at), diff=tuple(_marked(diff)), is_diff_cut=is_cut
                )
        return shown


def _document(extractor: Extractor, version: Version) -> Document | Unreadable:
    """Data, such as JSON or CSV, is no document, and is shown as it is."""
    (found,) = extractor.documents([version])
    if found != no_reader(version.content_type) or not is_text(version.content_type):
        return found
    (body,) = read_bodies(extractor.db, [version.sha256 or ""])
    if isinstance(body, Unreadable):
        return body
    return Document((Block("", decode(body, version.content_type)[1], "code"),))


def _lines(document: Document) -> list[str]:
    lines = list(filter(None, document.text.splitlines()))
    return [document.title, *lines] if document.title and document.title not in lines[:1] else lines


def _start_of(parts: list[str]) -> tuple[list[str], bool]:
    """And whether there is more."""
    kept, room = [], _MOST_CHARACTERS
    for part in parts[:_MOST_LINES]:
        if room > 0:
            kept.append(part[:room])
        room -= len(part)
    return kept, kept != parts


def _marked(diff: list[str]) -> Iterator[DiffLine]:
    """A line is a whole paragraph, in which one new word would be hard to find."""
    for is_change, group in groupby(diff, lambda line: line[0] in "-+"):
        lines = list(group)
        old, new = ([line[1:] for line in lines if line[0] == sign] for sign in "-+")
        if not is_change or len(old) != len(new):
            yield from (DiffLine(line[0], line[1:] * (line[0] != "@")) for line in lines)
            continue
        for sign, own, others in (("-", old, new), ("+", new, old)):
            for line, other in zip(own, others, strict=True):
                words, other_words = _WORD.findall(line), _WORD.findall(other)
                start = in_common(words, other_words)
                end = len(words) - in_common(words[start:][::-1], other_words[start:][::-1])
                yield DiffLine(sign, *map("".join, (words[:start], words[start:end], words[end:])))
