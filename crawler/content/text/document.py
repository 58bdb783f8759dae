"""A body's main content, as a sequence of blocks."""

import json
import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from crawler.model.settings import TextView

BlockKind = Literal["paragraph", "heading", "code", "table"]

_INDEX = re.compile(r"^([^?#]*/)index\.(?:html?|php)(?=[?#]|$)")
# JSON strings are YAML, but for the characters that YAML forbids or takes for line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class Block(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A paragraph, heading, code block or table, with the markers of the lists around it."""

    markdown: str
    text: str
    kind: BlockKind = "paragraph"
    level: int = 0  # of a heading
    anchor: str = ""  # the nearest fragment at or before the block
    separator: str = "\n\n"  # what stands before it in Markdown


class Document(msgspec.Struct, frozen=True):
    blocks: tuple[Block, ...] = ()
    title: str | None = None
    language: str | None = None
    description: str | None = None
    published: str | None = None
    canonical: str | None = None
    left_out: str | None = None  # the part that could not be read, and why

    @property
    def markdown(self) -> str:
        return _with_line_end(join(self.blocks, "markdown"))

    @property
    def text(self) -> str:
        return _with_line_end(join(self.blocks, "text"))


def unpack(packed: bytes) -> Document:
    return msgspec.msgpack.decode(packed, type=Document)


def own_address(url: str) -> str:
    """Links to the page itself must be the same under `/a/` and `/a/index.html`."""
    return _INDEX.sub(r"\1", url)


def join(blocks: Iterable[Block], view: TextView) -> str:
    if view == "markdown":
        parts = [part for b in blocks if b.markdown for part in (b.separator, b.markdown)]
    else:
        parts = [part for b in blocks if b.text for part in (separator(b, view), b.text)]
    return "".join(parts[1:])


def separator(block: Block, view: TextView) -> str:
    return block.separator if view == "markdown" or block.separator == "\n" else "\n\n"


def front_matter(url: str, title: str | None, fetched_at: str, sha256: str) -> str:
    """The YAML that opens a Markdown file, and the blank line after it."""
    fields = {"url": url, "title": title, "fetched_at": fetched_at, "sha256": sha256}
    lines = "".join(f"{k}: {json.dumps(v, ensure_ascii=False)}\n" for k, v in fields.items())
    return "---\n" + _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", lines) + "---\n\n"


def _with_line_end(content: str) -> str:
    return content and content + "\n"
