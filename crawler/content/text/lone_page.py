"""Choose the content of a page that has no known frame.

trafilatura's own output loses code, tables and headings, so it only says which blocks to keep.
"""

import re
import warnings
from collections import Counter
from importlib import import_module

from crawler.content.text.document import Block

LATE_IMPORT = "trafilatura"

_WORDS = re.compile(r"[^\W_]+").findall
_LINK_TEXTS = re.compile(r"(?<!!)\[([^\[\]]*)\]\(").findall
_RUN = 24  # letters in a row that show where a text came from
_MAX_GAP = 3


def chosen_text(markup: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # about its own HTTP client, which we don't use
        trafilatura = import_module(LATE_IMPORT)
    return trafilatura.extract(markup, include_comments=False, favor_recall=True) or ""


def matching(blocks: list[Block], chosen: str, central: list[Block]) -> set[int]:
    """The positions of the blocks that hold the chosen text, and of those that belong with them.

    `central` are the blocks outside the page's sidebars, forms and comments.
    """
    lines = [_letters(line) for line in chosen.splitlines()]
    whole, short = "".join(lines), set(lines) - {""}
    repeats = Counter(lines)
    runs = {whole[i : i + _RUN] for i in range(len(whole))}
    texts = [_letters(block.text) for block in blocks]
    kept: set[int] = set()
    seen: set[str] = set()
    for position, text in enumerate(texts):
        starts = range(0, len(text) - _RUN + 1, _RUN // 2)
        found = sum(text[i : i + _RUN] in runs for i in starts)
        if 2 * found > len(starts) and (text not in seen or repeats[text] > 1):
            kept.add(position)
            seen.add(text)
    kept = kept or {position for position, text in enumerate(texts) if text in short}
    if not kept:
        return kept
    # A short line may stand in a menu too, so it counts only next to what is kept.
    for order in (range(len(blocks)), range(len(blocks) - 1, -1, -1)):
        distance = _MAX_GAP + 1
        for position in order:
            text = texts[position]
            if distance <= _MAX_GAP and text in short and text not in seen:
                kept.add(position)
            distance = 0 if position in kept else distance + bool(text)
    kept |= _structure(blocks, kept)
    prose = {block.text for block in central if not _is_mostly_links(block)}
    kept.update(i for i in range(min(kept), max(kept)) if blocks[i].text in prose)
    return kept


def _structure(blocks: list[Block], kept: set[int]) -> set[int]:
    """The code, tables and images among the kept blocks, and the headings over them."""
    first, last = min(kept), max(kept)
    added = set()
    for position in range(first, len(blocks)):
        block = blocks[position]
        follows = position - 1 in kept or position - 1 in added
        if block.kind in ("code", "table"):
            if position < last or follows or blocks[position - 1].kind == "heading":
                added.add(position)
        elif not block.text and follows and position < last:
            added.add(position)
    for position in reversed(range(len(blocks) - 1)):
        if blocks[position].kind == "heading" and (position + 1 in kept or position + 1 in added):
            added.add(position)
    titles = [position for position in range(first + 1) if blocks[position].level == 1]
    return added.union(titles[-1:])


def prose_length(blocks: list[Block]) -> int:
    return sum(len(block.text) for block in blocks if not _is_mostly_links(block))


def _is_mostly_links(block: Block) -> bool:
    return 2 * sum(map(len, _LINK_TEXTS(block.markdown))) >= len(block.text)


def _letters(text: str) -> str:
    return "".join(_WORDS(text))
