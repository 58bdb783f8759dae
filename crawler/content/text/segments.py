"""Split a page into the runs of text that are kept or left out as a whole."""

from msgspec import Struct
from turbohtml import Comment, Element, Node, Text

from crawler.content.documents import BLOCK_TAGS
from crawler.content.text import html_tables

_BLOCKS = BLOCK_TAGS - {"br"} | {"iframe"}
_MAX_DEPTH = 150  # a deeper element is one segment, to stay within Python's stack
_PIECES = frozenset(["ul", "ol", "table", "pre"])
_PICTURES = ("img", "iframe")


class Box(Struct, gc=False, eq=False):
    """An element, and the range of the segments in it."""

    node: Element
    tag: str
    parent: "Box | None"
    depth: int
    start: int
    end: int = 0
    names: tuple[str | None, ...] = ()  # its class, id and role


class Piece(Struct, gc=False):
    """Nodes that stay or go together. With no text, they are a picture or a frame."""

    nodes: list[Node]
    box: Box
    position: int  # how many segments come before it


class Segment(Piece, gc=False):
    """A paragraph, a heading, a simple list, a table, or the text between two blocks."""

    text: str
    linked: int  # characters


class Layout:
    """A page's segments and pictures, and the boxes that hold text, in the order of their start."""

    def __init__(self, body: Element) -> None:
        self.segments: list[Segment] = []
        self.pictures: list[Piece] = []
        self.boxes: list[Box] = []
        self._holders: set[Node | None] = {None}  # of blocks
        for block in body.iter_elements(_BLOCKS):
            parent = block.parent
            while parent not in self._holders:
                self._holders.add(parent)
                parent = parent and parent.parent
        self._visit(body, None, 0, False)

    def _visit(self, node: Element, parent: Box | None, depth: int, in_link: bool) -> None:
        segments, holders, tag = self.segments, self._holders, node.tag
        box = Box(node, tag, parent, depth, len(segments))
        self.boxes.append(box)
        if node not in holders or depth > _MAX_DEPTH or (tag in _PIECES and _is_one_piece(node)):
            self._add([node], node.text, box, in_link)
        else:
            in_link = in_link or tag == "a"
            run: list[Node] = []
            for child in (*node.children, None):
                if type(child) is Text:
                    if run or not child.data.isspace():
                        run.append(child)
                elif type(child) is Element and child.tag not in _BLOCKS and child not in holders:
                    run.append(child)
                elif type(child) is not Comment:
                    if run:
                        self._add(run, "".join([each.text for each in run]), box, in_link)
                        run = []
                    if type(child) is Element and (len(child) or child.tag == "iframe"):
                        self._visit(child, box, depth + 1, in_link)
        box.end = len(segments)
        if box.end == box.start:
            self.boxes.pop()
        else:
            box.names = (
                node.attr("class"),
                node.attr("id"),
                node.attr("itemprop") or node.attr("role"),
            )

    def _add(self, nodes: list[Node], text: str, box: Box, in_link: bool) -> None:
        if not (text := " ".join(text.split()) if "\n" in text else text.strip()):
            for node in nodes:
                if type(node) is Element and (node.tag in _PICTURES or node.select_one("img")):
                    self.pictures.append(Piece(nodes, box, len(self.segments)))
                    break
            return
        linked = len(text) if in_link else 0
        for node in nodes:
            if type(node) is Element:
                for link in (node,) if node.tag == "a" else node.select("a"):
                    linked += len(link.text.strip()) + 1
        self.segments.append(Segment(nodes, box, len(self.segments), text, min(linked, len(text))))


def _is_one_piece(node: Element) -> bool:
    tag = node.tag
    if tag in ("ul", "ol"):
        return node.select_one("p, div, h2, h3, h4, article") is None
    if tag == "table":
        return node.select_one("div div, p + p") is None and bool(html_tables.data_rows(node))
    return tag == "pre"
