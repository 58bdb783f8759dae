"""Small questions about elements, which several steps ask."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turbohtml import Element, Node

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")

_NAME_WORDS = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]+").findall
_LONGEST_NAMES = 100  # What follows only styles the element.


@lru_cache(maxsize=4096)
def name_words(names: str | None) -> frozenset[str]:
    """The words in a `class` or an `id`."""
    return frozenset(map(str.lower, _NAME_WORDS(names or "", 0, _LONGEST_NAMES)))


def length(node: "Node") -> int:
    return sum(map(len, node.stripped_strings))


def outermost(nodes: list["Element"]) -> list["Element"]:
    chosen = set(nodes)
    return [node for node in nodes if chosen.isdisjoint(node.ancestors)]
