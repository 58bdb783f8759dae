"""The links and anchors of a Markdown file, as GitHub shows it.

The file becomes HTML in which each link stands on its line of the source, and that is read as a page.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from html import escape

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from crawler.content import css, links, markup
from crawler.content.documents import decode

_Rule = Callable[[StateInline, bool], bool]

_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n[\w-]+ *[:=].*?\n\1 *\n", re.DOTALL)
# GitHub shows these as text. Left open, each would swallow the rest of the file.
_FILTERED_TAG = re.compile(
    r"</?(?:title|textarea|style|xmp|iframe|noembed|noframes|script|plaintext|template)\b", re.I
)
_LINK_OR_CODE = re.compile(r"<(/?)(?:a|code|pre)[\s>]", re.IGNORECASE)
_SCHEME = re.compile(r"(?<![a-z])https?\Z", re.IGNORECASE)
_BARE_REST = re.compile(r"""\w(?:[^\s<>"`\[\]]|\[\w*\])*""")
_WWW = re.compile(r"""(?<![^\s(])(www\.[\w-]+\.[^\s<>"]+)""")
_CUSTOM_ID = re.compile(r"\{:? *#([^\s}]+)[^{}]*\}\s*\Z")


def outline(body: bytes, url: str) -> links.Outline:
    source = css.with_plain_newlines(decode(body, "text/markdown; charset=utf-8")[1])
    if found := _FRONT_MATTER.match(source):
        source = "\n" * found[0].count("\n") + source[found.end() :]
    # CommonMark has no footnotes, and would take the first word of one for a link's target.
    tokens = _parser().parse(source.replace("[^", "&#91;^"))
    pieces, reached = [], 0
    for line, piece in _as_html(tokens):
        pieces += ["\n" * (line - reached), piece]
        reached = max(line, reached) + piece.count("\n")
    page = markup.read("".join(pieces), "text/html", in_full=True, within_page=True)
    result = links.outline_of(page, url)
    headings = [heading.text for heading in page.document.select("h1,h2,h3,h4,h5,h6")]
    result.anchors.update(heading_anchors(headings))
    result.anchors.update(own[1] for text in headings if (own := _CUSTOM_ID.search(text)))
    return result


def heading_anchors(headings: list[str]) -> list[str]:
    """In lower case, without punctuation, with `-` for each space. A repeat gets `-1`, `-2`, …"""
    anchors: dict[str, None] = {}
    repeats = Counter[str]()
    for heading in headings:
        anchor = plain = "".join(filter(_stays, heading.lower())).replace(" ", "-")
        while anchor in anchors:
            repeats[plain] += 1
            anchor = f"{plain}-{repeats[plain]}"
        anchors[anchor] = None
    return list(anchors)


def _stays(char: str) -> bool:
    category = unicodedata.category(char)
    return char in " -" or category[0] in "LM" or category in ("Nd", "Nl", "Pc")


class _Parser(MarkdownIt):
    """Leaves each target as it is written."""

    def normalizeLink(self, url: str) -> str:  # noqa: N802
        return url

    def validateLink(self, url: str) -> bool:  # noqa: N802
        return True


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("commonmark").enable(["table", "strikethrough"])
    for name in ("link", "image", "autolink", "html_inline", "newline"):
        parser.inline.ruler.at(name, _noting_lines(getattr(rules_inline, name)))
    parser.inline.ruler.after("text", "bare_url", _noting_lines(_bare_url))
    return parser


def _bare_url(state: StateInline, silent: bool) -> bool:
    """It is taken at its colon, before a `_` or a `*` in it can be read as emphasis."""
    if silent or state.linkLevel or not state.src.startswith("://", state.pos):
        return False
    scheme = _SCHEME.search(state.pending[-6:])
    found = scheme and _BARE_REST.match(state.src, state.pos + 3, state.posMax)
    if not scheme or not found or not (rest := _without_punctuation(found[0])):
        return False
    state.pending = state.pending[: -len(scheme[0])]
    state.push("bare_url", "", 0).content = f"{scheme[0]}://{rest}"
    state.pos += 3 + len(rest)
    return True


def _without_punctuation(url: str) -> str:
    """By the GitHub Flavored Markdown spec, 6.9: a sentence's marks and brackets are no part of it."""
    end, unopened = len(url), url.count(")") - url.count("(")
    while end and (url[end - 1] in "?!.,:;*_~'" or (url[end - 1] == ")" and unopened > 0)):
        unopened -= url[end - 1] == ")"
        end -= 1
    return url[:end]


def _noting_lines(rule: _Rule) -> _Rule:
    """The library gives lines only for blocks. This notes where a rule's first token begins."""

    def noting(state: StateInline, silent: bool) -> bool:
        start, known = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if token := next((each for each in state.tokens[known:] if each.type != "text"), None):
            token.meta["offset"] = state.pos if token.type.endswith("break") else start
        return True

    return noting


def _as_html(blocks: list[Token]) -> Iterator[tuple[int, str]]:
    """Pieces of HTML, each with the line that it can't stand before."""
    line = 0
    for block in blocks:
        line = block.map[0] if block.map else line
        if block.type == "html_block":
            yield line, block.content.rstrip("\n")
        elif block.type == "inline":
            yield from _inline(block, links.Lines(block.content, line), line)
        elif block.type in ("heading_open", "paragraph_open"):
            yield line, f"<{block.tag}>"
        elif block.type in ("heading_close", "paragraph_close"):
            yield line, f"</{block.tag}>"


def _inline(block: Token, lines: links.Lines, line: int) -> Iterator[tuple[int, str]]:
    is_plain = True  # and neither in a link nor in code
    for token in block.children or []:
        line = lines.at(token.meta["offset"]) if "offset" in token.meta else line
        if token.type == "html_inline" and (tag := _LINK_OR_CODE.match(token.content)):
            is_plain = bool(tag[1])
        if token.type == "link_open":
            is_plain = False
            yield line, f'<a href="{_text(token.attrs["href"])}">'
        elif token.type == "link_close":
            is_plain = True
            yield line, "</a>"
        elif token.type == "bare_url" and is_plain:
            yield line, _link(token.content, token.content)
        elif token.type == "text" and is_plain:
            for number, part in enumerate(_WWW.split(token.content)):
                name = _without_punctuation(part) if number % 2 else ""
                yield line, (name and _link(f"http://{name}", name)) + _text(part[len(name) :])
        elif token.type == "image":
            yield line, f'<img src="{_text(token.attrs["src"])}" alt="{_text(token.content)}">'
        elif token.type == "html_inline" and not _FILTERED_TAG.match(token.content):
            yield line, token.content
        else:
            yield line, _text(token.content)


def _link(url: str, text: str) -> str:
    return f'<a href="{_text(url)}">{_text(text)}</a>'


def _text(value: object) -> str:
    return escape(str(value)).replace("\n", " ")
