"""Read plain text as blocks."""

import re

from crawler.content.text import syntax
from crawler.content.text.document import Block

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\ufffe]")
_BLANK_LINES = re.compile(r"\n(?:[ \t]*\n)+")


def paragraphs(text: str, anchor: str = "") -> list[Block]:
    """Blank lines divide the blocks. One that is laid out by indentation is kept as code."""
    blocks = []
    for part in _BLANK_LINES.split(normalise(text)):
        if part := part.strip("\n").rstrip():
            lines = part.split("\n")
            if any(line.startswith(("  ", "\t")) for line in lines[1:] or lines):
                blocks.append(Block(syntax.code_block(part, ""), part, "code", anchor=anchor))
            else:
                markdown = "\n".join(syntax.escape_line(line.strip()) for line in lines)
                blocks.append(Block(markdown, part, anchor=anchor))
    return blocks


def normalise(text: str) -> str:
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n").replace("\f", "\n\n"))
