"""Write an HTML tree as blocks of Markdown and text."""

import re
from collections.abc import Callable, Sequence

from turbohtml import Element, Node, Text

from crawler.content.documents import BLOCK_TAGS, REPEATS_TOO_MUCH, ParseError
from crawler.content.text import html_tables, maths, syntax
from crawler.content.text.document import Block, BlockKind
from crawler.content.text.elements import HEADINGS
from crawler.content.text.inline import Line

_MAX_DEPTH = 150  # deeper elements give their bare text, to stay within Python's stack
_MAX_INDENT = 40
_LINK_ALLOWANCE = 200  # characters that each link may take, however short it is written
_BLOCKS = BLOCK_TAGS | {"thead", "tbody", "tfoot"}
_LANGUAGE = re.compile(
    r"(?:^| )(?:language-|lang-|highlight-(?:source-)?|brush: ?|sourceCode )([\w+#-]+)"
)
_NO_LANGUAGE = ("default", "none", "text", "plaintext")
_HEADINGS = ", ".join(HEADINGS)
_WORD = re.compile(r"\w")
_LAZY_SOURCES = ("data-src", "data-lazy-src", "data-original", "src", "data-srcset", "srcset")


class BlockWriter:
    """Writes one tree."""

    def __init__(self, resolve: Callable[[str], str | None], allowance: int) -> None:
        self._resolve = resolve
        self._allowance = allowance  # of characters in links, which the parser may have copied
        self._blocks: list[Block] = []
        self._line = Line()
        self._lines: list[tuple[str, str]] = []
        self._lines_ended = 0
        self._depth = 0
        self._anchor = ""
        self._indent = ""  # what starts each line, from the lists and quotes around it
        self._markers = ""  # what takes its place in the next line
        self._shared = 0  # how much of the indent the last block had too
        self._tight = False
        self._flat = False  # in a heading or a cell, where blocks become lines
        self._link: str | None = None
        self._link_start = 0
        self._open: set[str] = set()

    def write(self, roots: list[Element]) -> list[Block]:
        for root in roots:
            for span in root.select(f"span[id]:is(:is({_HEADINGS}) *)"):
                span.tag = "a"  # which keeps the heading's anchor
            root.strip_tags("span")  # They are most of the nodes.
            root.normalize()
            self._visit((root,))
            self._end_block()
        return self._blocks

    def _visit(self, nodes: Sequence[Node]) -> None:
        pieces, depth = self._line.pieces, self._depth
        self._depth = depth + 1
        for node in nodes:
            if type(node) is Text:
                if pieces:
                    pieces.append(node.data)
                elif not (text := node.data).isspace():
                    pieces.append(text)
            elif type(node) is Element:
                if depth >= _MAX_DEPTH:
                    pieces.append(" ".join(node.strings))
                elif handler := _HANDLERS.get(node.tag):
                    handler(self, node)
                else:
                    self._visit(node.children)
        self._depth = depth

    def _end_line(self, _: Element | None = None) -> None:
        self._lines_ended += 1
        if self._line.pieces:
            if self._link:
                self._close_link()
            if (line := self._line.take())[0]:
                self._lines.append(line)

    def _end_block(self) -> None:
        self._lines_ended += 1
        if self._line.pieces:
            self._end_line()
        if self._lines and not self._flat:
            is_one = len(self._lines) == 1
            markdown, text = self._lines.pop() if is_one else self._take_lines("  \n", "\n")
            self._add(markdown, text)

    def _take_lines(self, in_markdown: str, in_text: str) -> tuple[str, str]:
        lines, self._lines = self._lines, []
        return in_markdown.join(m for m, _ in lines), in_text.join(t for _, t in lines if t)

    def _flatten(self, node: Element, between: str) -> tuple[str, str]:
        self._flat = True
        self._visit(node.children)
        self._end_line()
        self._flat = False
        return self._take_lines(between, " ")

    def _add(self, markdown: str, text: str, kind: BlockKind = "paragraph", level: int = 0) -> None:
        separator = "\n\n"
        if indent := self._indent:
            markers = self._markers + indent[len(self._markers) :]
            markdown = markers + markdown.replace("\n", "\n" + indent)
            if self._tight and self._markers and self._blocks[-1].kind == "paragraph":
                separator = "\n"
            elif ">" in indent:  # A blank line stays in the quotes that hold both blocks.
                separator = f"\n{indent[: self._shared].rstrip()}\n"
            if kind == "paragraph" and text:
                text = markers.replace("> ", "") + text
        self._markers, self._tight, self._shared = "", False, len(indent)
        self._blocks.append(Block(markdown, text, kind, level, self._anchor, separator))

    def _block(self, node: Element) -> None:
        self._end_block()
        if anchor := node.attr("id"):
            self._anchor = anchor
        if children := node.children:
            self._visit(children)
            self._end_block()

    def _heading(self, node: Element) -> None:
        if self._flat:
            return self._block(node)
        self._end_block()
        named = node if node.attr("id") else node.select_one("[id], a[name]")
        if named is not None:
            self._anchor = named.attr("id") or named.attr("name") or ""
        markdown, text = self._flatten(node, " ")
        if markdown:
            level = int(node.tag[1])
            markdown = syntax.in_heading(markdown)
            if markdown.endswith((" #", "##")) and markdown != "\\#":
                markdown = markdown[:-1] + "\\#"
            self._add(f"{'#' * level} {markdown}", text, "heading", level)
        return None

    def _nest(self, nodes: Sequence[Node], marker: str, indent: str) -> None:
        outer, count = self._indent, len(self._blocks)
        waiting = self._markers
        if indent and len(outer) < _MAX_INDENT and not self._flat:
            self._markers = marker and waiting + outer[len(waiting) :] + marker
            self._indent += indent
        self._visit(nodes)
        self._end_block()
        self._indent = outer
        if self._shared > len(outer):
            self._shared = len(outer)
        self._markers = waiting if len(self._blocks) == count else ""

    def _quote(self, node: Element) -> None:
        self._end_block()
        self._tight = False
        self._nest(node.children, "> ", "> ")

    def _list(self, node: Element) -> None:
        self._end_block()
        start = node.attr("start") or ""
        number = int(start) if start.isdecimal() and len(start) < 8 else 1
        count, marker = len(self._blocks), ""
        # Only a list that starts at 1 may follow a line of its parent item directly.
        nested = number == 1 and self._indent.endswith("  ") and not self._markers
        is_numbered, pieces = node.tag == "ol", self._line.pieces
        for child in node.children:
            if type(child) is Text and not pieces and child.data.isspace():
                continue
            if type(child) is not Element or (tag := child.tag) not in ("li", "ul", "ol"):
                self._visit((child,))
                continue
            self._end_block()
            if tag == "li":
                marker = f"{number}. " if is_numbered else "- "
                number += 1
                self._tight = nested or len(self._blocks) > count
                self._nest(child.children, marker, " " * len(marker))
            else:  # A list directly in a list belongs to the item before it.
                indent = " " * len(marker) if len(self._blocks) > count else ""
                self._nest((child,), "", indent)
        self._end_block()
        self._tight = False

    def _pre(self, node: Element) -> None:
        self._end_block()
        for end in node.select("br, div + div"):
            if end.tag == "br":
                end.replace_with(Text("\n"))
            elif not _ends_line(end.previous_sibling):
                end.insert_before(Text("\n"))
        code = node.text.replace("\xa0", " ").replace("\r", "\n").strip("\n").rstrip()
        if code and self._flat:
            self._lines.append((syntax.code_in_cell(code), " ".join(code.split())))
        elif code:
            self._add(syntax.code_block(code, _language(node)), code, "code")

    def _table(self, node: Element) -> None:
        rows = None if self._flat else html_tables.data_rows(node)
        if rows is None:
            return self._block(node)
        self._end_block()
        anchor = self._anchor = node.attr("id") or self._anchor
        self._visit(html_tables.children(node, "caption"))
        markdown, text = html_tables.write_table(rows, lambda cell: self._flatten(cell, "<br>"))
        self._anchor = anchor
        if markdown:
            self._add(markdown, text, "table")
        return None

    def _a(self, node: Element) -> None:
        href = node.attr("href")
        if href is None and not self._flat:
            self._anchor = node.attr("id") or node.attr("name") or self._anchor
        if href and href[0] == "#":
            if not _WORD.search(node.text):
                return  # a permalink's sign, or an arrow to the top
            if self._flat and node.closest(_HEADINGS):
                href = None  # a heading's link to itself
        if href is None or self._link or not (url := self._resolve(href)):
            self._visit(node.children)
            return
        pieces = self._line.pieces
        pieces.append("")  # Code in the link must not join code before it.
        self._link, self._link_start = url, len(pieces)
        self._allowance += _LINK_ALLOWANCE
        self._visit(node.children)
        self._close_link()
        self._link = None
        if pieces and not pieces[-1]:
            pieces.pop()

    def _close_link(self) -> None:
        """A link around several lines or blocks becomes a link on each."""
        if self._link:
            self._allowance -= len(self._link)
            if self._allowance < 0:
                raise ParseError(REPEATS_TOO_MUCH)
            self._line.wrap(self._link_start, ("[", ""), (f"]({self._link})", ""))
            self._link_start = 0

    def _img(self, node: Element) -> None:
        if node.attr("width") in ("0", "1"):
            return
        alt = " ".join((node.attr("alt") or "").split())
        for name in _LAZY_SOURCES:
            source = (node.attr(name) or "").strip()
            if source and name.endswith("srcset"):
                source = source.split()[0].rstrip(",")
            if source and (url := self._resolve(source)):
                self._line.mark(f"![{syntax.escape(alt)}]({url})")
                return

    def _iframe(self, node: Element) -> None:
        if url := self._resolve(source := node.attr("src") or ""):
            self._end_block()
            title = " ".join((node.attr("title") or "").split())
            self._line.mark(f"[{syntax.escape(title or source)}]({url})", title)
            self._end_block()

    def _code(self, node: Element) -> None:
        children = node.children
        if (len(children) == 1 and type(children[0]) is Text) or not node.select_one(
            "a[href], br, pre, div, p, sup, sub"
        ):
            self._line.code(node.text)
        elif node.select_one("br, pre, div, p"):
            self._visit(children)
        else:
            for child in children:
                if type(child) is Text:
                    self._line.code(child.data)
                else:
                    self._visit((child,))

    def _enclose(self, node: Element, group: str) -> int | None:
        """Visit the children. Gives where they start in the line, if markup can go around them."""
        if group in self._open:
            self._visit(node.children)
            return None
        start, lines_ended = len(self._line.pieces), self._lines_ended
        self._open.add(group)
        self._visit(node.children)
        self._open.remove(group)
        return start if lines_ended == self._lines_ended else None

    def _emphasis(self, node: Element) -> None:
        if (start := self._enclose(node, "emphasis")) is not None:
            after, parent = node.next_sibling, node.parent
            if after is None and type(parent) is Element and parent.tag in _BLOCKS:
                following = " "
            else:
                following = after.data[:1] if type(after) is Text else ""
            self._line.emphasise(start, "**" if node.tag in ("b", "strong") else "*", following)

    def _shifted(self, node: Element) -> None:
        """Markdown has no syntax for these, and without them 10³ would read as 103."""
        tag = node.tag if node.tag in ("sup", "sub") else "del"
        if (start := self._enclose(node, tag)) is not None:
            opening, closing = {"sup": "^", "sub": "_", "del": ""}[tag], ""
            text = node.text.strip()
            if opening and not text.isalnum() and not text.startswith(("[", "(")):
                opening, closing = opening + "(", ")"
            self._line.wrap(start, (f"<{tag}>", opening), (f"</{tag}>", closing))

    def _formula(self, node: Element) -> None:
        if formula := maths.tex(node):
            sign = "$$" if node.matches('[display=block], [type*="mode=display"]') else "$"
            self._line.mark(sign + formula + sign, formula)


def _ends_line(node: Node | None) -> bool:
    while type(node) is Element and node.children:
        node = node.children[-1]
    return node is not None and node.text.endswith("\n")


def _language(pre: Element) -> str:
    parent = pre.parent
    for node in (pre.select_one("code"), pre, parent, parent and parent.parent):
        if type(node) is Element:
            named = node.attr("data-language") or node.attr("data-lang")
            found = _LANGUAGE.search(f"lang-{named}" if named else node.attr("class") or "")
            if found:
                return "" if found[1] in _NO_LANGUAGE else found[1]
    return ""


_HANDLERS: dict[str, Callable[[BlockWriter, Element], object]] = {
    **dict.fromkeys(_BLOCKS, BlockWriter._block),  # unless they are named below
    **dict.fromkeys(HEADINGS, BlockWriter._heading),
    **dict.fromkeys(("ul", "ol", "menu"), BlockWriter._list),
    **dict.fromkeys(("code", "kbd", "samp", "tt"), BlockWriter._code),
    **dict.fromkeys(("b", "strong", "i", "em"), BlockWriter._emphasis),
    **dict.fromkeys(("sup", "sub", "del", "s", "strike"), BlockWriter._shifted),
    **dict.fromkeys(("math", "script"), BlockWriter._formula),
    "a": BlockWriter._a,
    "blockquote": BlockWriter._quote,
    "br": BlockWriter._end_line,
    "iframe": BlockWriter._iframe,
    "img": BlockWriter._img,
    "pre": BlockWriter._pre,
    "table": BlockWriter._table,
}
