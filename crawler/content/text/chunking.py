"""Cut a document into pieces that stay the same while their text does."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote
from zlib import crc32

import msgspec
from msgspec.structs import replace

from crawler.content.text.document import Block, Document, join, separator
from crawler.model.settings import TextView
from crawler.model.urls import route_of

_BREAKS = (re.compile(r"(?<=\n)"), re.compile(r"(?<=[.!?] )|(?<=。)"), re.compile(r"(?<= )"))


class Chunk(msgspec.Struct, frozen=True):
    id: str
    content: str
    headings: tuple[str, ...]  # those over it, from the outermost
    anchor_url: str


def chunks(
    document: Document, url: str, size: int, view: TextView = "markdown", *, by_anchor: bool = False
) -> list[Chunk]:
    """Pieces of at most `size` characters, which break at headings, and then between blocks.

    With `by_anchor` they also break at each anchor, such as that of a function in a reference.
    """
    if size < 1:
        raise ValueError(f"a chunk needs at least 1 character, not {size}")
    route, url = route_of(url), url.partition("#")[0]
    result = []
    seen: Counter[str] = Counter()
    for headings, section in _sections(document, view, by_anchor):
        blocks = [piece for block in section for piece in _split(block, size, view)]
        sizes = [(len(separator(block, view)), getattr(block, view)) for block in blocks]
        # A heading stays with what follows it.
        for start, end in _spans(sizes, size, {i + 1 for i, b in enumerate(blocks) if b.level}):
            group = blocks[start:end]
            content = join(_dedent(group) if view == "markdown" else group, view)
            seen[content] += 1
            key = f"{url}\n{seen[content]}\n{content}".encode(errors="replace")
            anchor = next((block for block in reversed(group) if block.level), group[0]).anchor
            fragment = "#" + quote(anchor, "/?:@!$&'()*+,;=%") if anchor else ""
            anchor_url = url + (route or fragment)  # an app shows the page only under its route
            result.append(
                Chunk(hashlib.sha256(key).hexdigest()[:32], content, headings, anchor_url)
            )
    return result


def _sections(
    document: Document, view: TextView, by_anchor: bool
) -> Iterator[tuple[tuple[str, ...], list[Block]]]:
    """A heading with nothing under it joins its first subsection. A PDF's pages are sections."""
    path: list[Block] = []
    section: list[Block] = []
    for block in document.blocks:
        if not getattr(block, view):
            continue
        if section and (
            (block.level and not 0 < section[-1].level < block.level)
            or (
                block.anchor != section[-1].anchor
                and (block.anchor.startswith("page=") or (by_anchor and not _ends_in_name(section)))
            )
        ):
            yield tuple(heading.text for heading in path), section
            section = []
        if block.level:
            path = [*(heading for heading in path if heading.level < block.level), block]
        section.append(block)
    if section:
        yield tuple(heading.text for heading in path), section


def _ends_in_name(section: list[Block]) -> bool:
    """A heading names what follows it. So does a line with an anchor that is no sentence, as a signature."""
    last = section[-1]
    has_anchor = len(section) == 1 or last.anchor != section[-2].anchor
    return bool(last.level) or (has_anchor and not last.text.endswith((".", "。")))


def _spans(
    items: list[tuple[int, str]], size: int, avoid: set[int] | None = None
) -> Iterator[tuple[int, int]]:
    """Group items, each the length of its separator and its text, into spans that fit.

    Filling each span in turn would let one edit move every later break. Instead each boundary has
    a rank that comes from the text after it, and neighbours merge across boundaries in that order.
    """
    offsets = [0]
    for gap, text in items:
        offsets.append(offsets[-1] + gap + len(text))

    def rank(i: int) -> tuple[bool, int]:
        return i not in (avoid or ()), crc32(items[i][1][:24].encode(errors="replace"))

    ends = {i: i + 1 for i in range(len(items))}
    starts = {i + 1: i for i in range(len(items))}
    for boundary in sorted(range(1, len(items)), key=rank):
        start, end = starts[boundary], ends[boundary]
        if offsets[end] - offsets[start] - items[start][0] <= size:
            del starts[boundary], ends[boundary]
            starts[end], ends[start] = start, end
    return iter(sorted(ends.items()))


def _split(block: Block, size: int, view: TextView) -> list[Block]:
    """Each piece of a long code block gets its fences, and each piece of a table its header."""
    content: str = getattr(block, view)
    if len(content) <= size:
        return [block]
    head = tail = ""
    if view == "markdown" and block.kind in ("code", "table"):
        lines = _dedent([block])[0].markdown.split("\n")
        if block.kind == "code":
            head, inner, tail = lines[0] + "\n", lines[1:-1], "\n" + lines[-1]
        else:
            head, inner = "\n".join(lines[:2]) + "\n", lines[2:]
        if inner and len(head + tail) <= size // 2:
            content = "\n".join(inner)
        else:
            head = tail = ""
    pieces = (piece.rstrip().lstrip("\n") for piece in _cut(content, size - len(head + tail)))
    return [
        replace(block, markdown=head + piece + tail, text=piece, separator="\n\n")
        for piece in pieces
        if piece
    ]


def _cut(text: str, size: int, level: int = 0) -> list[str]:
    """Cut between lines, or else sentences, or else words, or else anywhere."""
    if len(text) <= size:
        return [text]
    if level == len(_BREAKS):
        return [text[start : start + size] for start in range(0, len(text), size)]
    parts = [part for unit in _BREAKS[level].split(text) for part in _cut(unit, size, level + 1)]
    return ["".join(parts[start:end]) for start, end in _spans([(0, p) for p in parts], size)]


def _dedent(blocks: list[Block]) -> list[Block]:
    """Without the start of its list, an indented block would read as code."""
    result = []
    cut = len(blocks[0].markdown)
    for block in blocks:
        markdown = block.markdown
        if cut := min(cut, len(markdown) - len(markdown.lstrip(" "))):
            markdown = markdown[cut:].replace("\n" + " " * cut, "\n")
        result.append(replace(block, markdown=markdown))
    return result
