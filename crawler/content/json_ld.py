"""Read a page's JSON-LD, with the faults that templates give it."""

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turbohtml import Document

_STRING = r'("(?:[^"\\]|\\.)*+"?)'  # matched first, so that what it holds stays
_COMMENT = re.compile(rf"{_STRING}|/\*.*?(?:\*/|\Z)|//[^\n]*|<!--|-->|<!\[CDATA\[|\]\]>", re.DOTALL)
_TRAILING_MARK = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])|;\s*+\Z", re.DOTALL)


def blocks(tree: "Document", on_broken: Callable[[str], None]) -> list[Any]:
    """The value of each block. `on_broken` is told why one can't be read."""
    values = []
    for script in tree.select('script[type*="application/ld+json" i]'):
        if text := _TRAILING_MARK.sub(r"\1", _COMMENT.sub(r"\1", script.text)).strip():
            try:
                values.append(json.loads(text, strict=False))  # which allows raw newlines
            except (ValueError, RecursionError) as error:
                on_broken(str(error))
    return values
