"""Choose the content of a page that has no known frame.

A model finds the text. Rules then add what belongs with it, as the model's training pages do not
agree on titles, callouts, prices and short replies, and say nothing of pictures.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, pairwise, starmap
from operator import itemgetter, mul

from turbohtml import Element

from crawler.content.text import model
from crawler.content.text.elements import HEADINGS, name_words
from crawler.content.text.page_parts import Parts
from crawler.content.text.segments import Box, Layout, Piece, Segment

_FLOW_SHARE = 0.3  # of the chosen text, in one element and its sections
_BODY_SHARE, _REGION_SHARE = 0.8, 0.9
_SURE = 0.9  # a chance
_AT_THE_EDGE = 0.2  # the least chance for what stands before or after an article's chosen text
_ON_A_SHORT_PAGE = 0.1
_SHORTEST_ARTICLE = 600
_NEAR_THE_TITLE = 6  # segments
_LONGEST_SECTION = 20  # segments
_LONGEST_FIELD = 60  # characters
_LONGEST_CAPTION = 4  # segments
_CALLOUTS = (
    "aside, blockquote, details, dl, figure, [role=note], [role=alert], .note, .tip, .warning, "
    "[class*=admonition], [class*=callout]"
)
_CAPTIONS = "figure, [class*=caption i], [class*=credit i]"
_SUBHEADINGS = frozenset(HEADINGS[1:])
_TITLES = _SUBHEADINGS | {"legend", "summary", "dt", "caption"}
_ITEMS = ("li", "dt", "dd")
_OFFER = frozenset(["price", "stock", "availability"])
_POSTS = frozenset(["comment", "reply", "answer", "post", "message", "note", "notes", "journal"])
_POST_TEXTS = frozenset(["body", "text", "commtext"])


def keep_content(parts: Parts) -> None:
    """Remove all else from the body."""
    layout = Layout(parts.body)
    has_links = any(segment.linked for segment in layout.segments)
    if not has_links and sum(len(s.text) for s in layout.segments) < _SHORTEST_ARTICLE:
        return  # A note with no link has nothing around it.
    kept = Choice(layout, parts, model.trained().chances(layout, parts)).kept
    kept_at = list(accumulate(kept, initial=0))
    pieces = [*layout.segments, *layout.pictures]
    kept += [_is_content(picture, layout, kept_at) for picture in layout.pictures]
    wanted: set[Box | None] = {None}
    for piece in compress(pieces, kept):
        outer: Box | None = piece.box
        while outer and outer not in wanted:
            wanted.add(outer)
            outer = outer.parent
    for piece, is_kept in zip(pieces, kept, strict=True):
        if not is_kept and (piece.box in wanted or piece.box.start == piece.box.end):
            for node in piece.nodes:
                node.extract()
    for box in layout.boxes:
        if box not in wanted and box.parent in wanted:
            box.node.clear()  # It still parts the text around it, or holds a place in a table.


class Choice:
    """`kept` says of each segment whether it is content."""

    def __init__(self, layout: Layout, parts: Parts, chances: Sequence[float]) -> None:
        self._layout, self._segments, self._parts = layout, layout.segments, parts
        self._chances, self._sizes = chances, [len(segment.text) for segment in layout.segments]
        least = _least_chance(self._sizes, chances)
        self.kept = [chance >= least for chance in chances]
        self._title = self._find_title()
        self._is_short = sum(compress(self._sizes, self.kept)) < _SHORTEST_ARTICLE
        if self._title and self._is_short:  # With so little text, even a menu stands out.
            self.kept[self._title.position] = True
            for segment in filter(_is_links, layout.segments[: self._title.position]):
                self.kept[segment.position] = False
        if parts.is_article:  # What stands apart from an article's text is seldom a part of it.
            body = self._holding(_BODY_SHARE)
            for position in (*range(body.start), *range(body.end, len(chances))):
                self.kept[position] &= chances[position] > _SURE
        rules = self._flows, self._region, self._fields, self._posts, self._announced
        for rule in (*rules, self._lists, self._sections, self._headings):
            for segment in rule():
                self.kept[segment.position] = True

    def _chosen(self) -> list[Segment]:
        return list(compress(self._segments, self.kept))

    def _left(self, start: int, end: int) -> list[Segment]:
        return [segment for segment in self._segments[start:end] if not self.kept[segment.position]]

    def _holding(self, share: float, position: int | None = None) -> Box:
        """The smallest box with this share of the chosen text, and with the segment at `position`."""
        size_at = list(accumulate(map(mul, self._sizes, self.kept), initial=0))
        least = share * size_at[-1]
        return next(
            box
            for box in reversed(self._layout.boxes)
            if size_at[box.end] - size_at[box.start] >= least
            and (position is None or box.start <= position < box.end)
        )

    def _find_title(self) -> Segment | None:
        """A chosen `h1`, or else the last before the text. A site's name links to its home."""
        titles = [segment for segment in self._segments if segment.box.tag == "h1"]
        if chosen := next((title for title in titles if self.kept[title.position]), None):
            return chosen
        start = max(self._chosen(), key=lambda segment: min(len(segment.text), 100)).position
        before = (
            title
            for title in reversed(titles)
            if title.position < start and not title.box.node.select_one('a[href="/"]')
        )
        return next(before, None)

    def _flows(self) -> Iterator[Segment]:
        """What stands in the element that holds an article's paragraphs."""
        sizes: dict[Box, int] = defaultdict(int)
        for segment in self._chosen():
            box = segment.box
            while box.parent and (box.end - box.start < 2 or self._is_section(box)):
                box = box.parent
            sizes[box] += len(segment.text)
        least = _FLOW_SHARE * sum(sizes.values())
        for box in (box for box, size in sizes.items() if size >= least):
            chosen = [i for i in range(box.start, box.end) if self.kept[i]]
            for segment in self._left(box.start, box.end):
                if self._parts.is_news and _is_aside_from_news(segment):
                    continue
                is_likely = self._chances[segment.position] > _AT_THE_EDGE
                if chosen[0] < segment.position < chosen[-1] or (
                    not _is_links(segment) and (is_likely or _is_callout(segment, box))
                ):
                    yield segment

    def _is_section(self, box: Box) -> bool:
        return box.tag == "section" or self._segments[box.start].box.tag in _SUBHEADINGS

    def _region(self) -> Iterator[Segment]:
        """From the title to the end of the element that holds it and nearly all the chosen text."""
        chosen = self._chosen()
        is_short = self._is_short and not self._parts.is_article
        start = (self._title or chosen[0]).position
        region = self._holding(_REGION_SHARE, start)
        is_whole_page = region.end - region.start == len(self._segments)
        for segment in self._left(start, region.end):
            box, position = segment.box, segment.position
            if segment is self._title or box.tag == "pre":
                yield segment
            elif is_short and self._chances[position] > _ON_A_SHORT_PAGE:
                yield segment  # It is no article, but a page of short items.
            elif _is_links(segment) or (is_whole_page and position > chosen[-1].position):
                continue
            elif box.tag == "table" or (position - start <= _NEAR_THE_TITLE and _has(box, _OFFER)):
                yield segment

    def _fields(self) -> Iterator[Segment]:
        """Such as "Status: New", between an issue's title and its text."""
        if not self._parts.is_discussion:
            return
        first = next((s.position for s in self._chosen() if len(s.text) > _LONGEST_FIELD), 0)
        start = self._title.position if self._title else 0
        for label, value in pairwise(self._segments[start : first + 1]):
            if ":" in label.text and not _is_links(label):
                yield from (label, value) if label.text.endswith(":") else (label,)

    def _posts(self) -> Iterator[Segment]:
        """A discussion's replies look like the comments that the model has learned to leave out."""
        sections, end = set(self._parts.comments), 0
        for box in self._layout.boxes if self._parts.is_discussion else ():
            is_part = 2 * (box.end - box.start) < len(self._segments) and _has(box, _POSTS)
            if box.start >= end and (is_part or box.node in sections):
                end = box.end
                for segment in self._left(box.start, end):
                    is_text = segment.box.tag in ("p", "pre") or _has(segment.box, _POST_TEXTS)
                    if is_text and not _is_links(segment):
                        yield segment

    def _announced(self) -> Iterator[Segment]:
        for segment in self._left(1, len(self._segments)):
            before, tag = self._segments[segment.position - 1], segment.box.tag
            announces = before.text.endswith((":", "：")) or before.box.tag in _TITLES
            is_announced = announces and tag in ("ul", "ol")
            if self.kept[before.position] and (is_announced or tag in ("pre", "table")):
                yield segment

    def _lists(self) -> Iterator[Segment]:
        """A list has no holes."""
        end = 0
        for box in self._layout.boxes:
            if box.tag in ("ul", "ol", "dl") and box.start >= end:
                end = box.end
                if sum(self.kept[box.start : end]) >= _FLOW_SHARE * (end - box.start):
                    yield from (s for s in self._left(box.start, end) if s.box.tag in _ITEMS)

    def _sections(self) -> Iterator[Segment]:
        """A heading is not kept without what it heads, such as a list of further reading."""
        for box in self._layout.boxes:
            is_short = 1 < box.end - box.start <= _LONGEST_SECTION
            if is_short and self.kept[box.start] and self._segments[box.start].box.tag in _TITLES:
                rest = self._left(box.start + 1, box.end)
                yield from rest if len(rest) == box.end - box.start - 1 else ()

    def _headings(self) -> Iterator[Segment]:
        for segment in reversed(self._left(0, -1)):
            below = self._segments[segment.position + 1]
            is_title = segment.box.tag in _TITLES and below.box.tag != "h1"
            if is_title and self.kept[below.position] and not _is_links(segment):
                yield segment


def _least_chance(sizes: list[int], chances: Sequence[float]) -> float:
    """The cut that promises the best F1. Something is always above it."""
    ranked = sorted(zip(chances, sizes, strict=True), reverse=True)
    right = list(accumulate(starmap(mul, ranked)))
    taken = accumulate(map(itemgetter(1), ranked))
    scores = [good / (size + right[-1]) for good, size in zip(right, taken, strict=True)]
    return ranked[scores.index(max(scores))][0]


def _is_aside_from_news(segment: Segment) -> bool:
    """A newspaper strews its reports with photographers' credits and links to other reports."""
    return _is_links(segment) or bool(segment.box.node.closest(_CAPTIONS))


def _is_callout(segment: Segment, flow: Box) -> bool:
    """Outside an `article`, the same elements are sidebars."""
    callout = segment.box.node.closest(_CALLOUTS)
    return callout is not None and callout.parent == flow.node and bool(callout.closest("article"))


def _is_content(picture: Piece, layout: Layout, kept_at: list[int]) -> bool:
    """A picture goes with the text around it, other than its own caption."""
    box = picture.box
    while box.parent and kept_at[box.end] == kept_at[box.start]:
        if box.end - box.start > _LONGEST_CAPTION or box.tag in ("header", "footer"):
            return False
        if not all(s.box.node.closest(_CAPTIONS) for s in layout.segments[box.start : box.end]):
            return False
        box = box.parent
    if 0 < kept_at[picture.position] < kept_at[-1]:
        return True
    # Before or after all the text, it must share an element with it that holds little else.
    first = picture.nodes[0]
    is_linked = type(first) is Element and bool(first.closest("a") or first.select_one("a"))
    return not is_linked and 2 * (kept_at[box.end] - kept_at[box.start]) >= box.end - box.start


def _is_links(segment: Segment) -> bool:
    return 2 * segment.linked > len(segment.text)


def _has(box: Box, words: frozenset[str]) -> bool:
    return any(words & name_words(names) for names in box.names if names)
