"""Learn what a site repeats around its content, and remove that from its pages.

A container is known by its path of tags and names from the body. It is part of the frame if,
across the pages that have it, it holds repeated text and links, and hardly any text of their own.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, islice, pairwise
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec

from crawler.content.documents import ParseError, decode, parse_html
from crawler.content.text.elements import length
from crawler.content.volatile import SAYS_WHEN
from crawler.model.classify import is_html

if TYPE_CHECKING:
    from turbohtml import Element

SAMPLE_SIZE = 30

Sample = Iterable[tuple[bytes, str | None]]  # bodies and their content types

_MAX_EARLIER = 3
_MAX_DEPTH = 10
_MAX_ALIKE = 8  # so many siblings of one name are a list of items, not parts of a template
_MOST_STATUS_TEXTS, _LONGEST_VALUE = 80, 60
_FIELD = re.compile(r"[^\W\d][^:.]{1,24}: \S")
_LABELS = "dt, th, [class*=label], [class*=key]"
_NO_LABELS = "a, h1, h2, h3, nav, footer, button, [role=navigation], [role=contentinfo]"
_MAX_WORDS = 20
_MAX_TITLES = 2000
_LEAVES = frozenset(["p", "ul", "ol", "a", "span", "address", "small", "nav", "h1"])
_LANDMARKS = ("header", "footer", "aside", "nav")
_TABLE_TAGS = ("table", "tbody", "tr", "td")
_CONTAINERS = _LEAVES.union(
    _LANDMARKS, _TABLE_TAGS, ("div", "section", "main", "article", "form", "center")
)
_WORDS = re.compile(r"[^\W\d_]+").findall
_DIGITS = re.compile(r"\d+")
_DATED = re.compile(r"\b(?:20\d\d|\d\d?:\d\d)\b")


class Part(msgspec.Struct, frozen=True):
    """A container of the frame."""

    words: tuple[str, ...]  # some that it has on nearly every page, if it is repeated text
    longest: int  # the most text outside links that it was seen with


class Frame(msgspec.Struct, frozen=True):
    """What a site repeats around its content. Unrelated pages give a frame with no parts."""

    parts: dict[str, Part] = {}
    earlier: tuple["Frame", ...] = ()  # for the bodies from before a redesign

    @classmethod
    def learn(cls, sample: Sample) -> Self:
        return cls(_learn(_read(sample)))

    def _is_as_good_as(self, fresh: "Frame", pages: list["_Page"]) -> bool:
        """Whether the one that was learned from these pages gains too little to be worth a change."""
        found = [fresh._find(page.body) for page in pages]
        lost = sum(
            bool(new) and not self._find(p.body) for p, new in zip(pages, found, strict=True)
        )
        if lost > len(pages) / 4:
            return False
        counts = Counter(path for parts in found for path in parts if fresh.parts[path].words)
        return all(
            any(
                f"{path}/".startswith(f"{old}/") or old.startswith(f"{path}/") for old in self.parts
            )
            for path, count in counts.items()
            if count >= 0.9 * len(pages)
        )

    def renewed(self, sample: Sample, *, has_grown: bool) -> "Frame":
        """This frame while it fits, unless the site has grown and so has more to learn from."""
        fresh = Frame(_learn(pages := _read(sample)))
        if self._is_as_good_as(fresh, pages):
            return Frame(fresh.parts, self.earlier) if has_grown else self
        return Frame(fresh.parts, (Frame(self.parts), *self.earlier)[:_MAX_EARLIER])

    def remove_from(self, body: "Element") -> bool:
        """Remove the frame, and say whether it fits this page. If not, nothing is removed."""
        found = self._find(body)
        for frame in self.earlier:
            found = max(found, frame._find(body), key=len)
        for node in found.values():
            node.extract()
        return bool(found)

    def _find(self, body: "Element") -> dict[str, "Element"]:
        above = {path[: end.start()] for path in self.parts for end in re.finditer("/", path)}
        found, waiting, recognised = {}, [("", body)], False
        while waiting:
            for path, node in _containers(*waiting.pop()):
                if (part := self.parts.get(path)) is None:
                    if path in above:
                        waiting.append((path, node))
                elif node.tag == "h1" and not set(_WORDS(node.text)).issuperset(part.words):
                    continue  # It names this page, however many others share one heading.
                elif _outside_links(node) <= 2 * part.longest + 100:
                    found[path] = node
                    if part.words and not recognised:
                        shared = set(_WORDS(" ".join(_pieces(node)))).intersection(part.words)
                        recognised = 2 * len(shared) >= len(part.words)
        return found if recognised else {}


class _Page(NamedTuple):
    body: "Element"
    titles: str  # of this page and its neighbours


def _read(sample: Sample) -> list[_Page]:
    from crawler.content.text import cleaning

    pages = {}
    for content, content_type in sample:
        if is_html(content_type):
            with suppress(ParseError):
                tree = parse_html(decode(content, content_type)[1], content_type)
                titles = [node.text for node in tree.select("head > title")]
                titles += [node.attr("title") or "" for node in tree.select("link[title]")]
                if (body := cleaning.visible_body(tree)) is not None:
                    # A page under two URLs must not make its content look repeated.
                    pages[body.text] = _Page(body, _piece(" ".join(titles)))
    return list(pages.values())


def _learn(pages: list[_Page]) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    everything = [_pieces(page.body) for page in pages]
    fewest = max(2, len(pages) // 6)
    counts = Counter(piece for pieces in everything for piece in pieces)
    unique = [{piece for piece in pieces if counts[piece] < fewest} for pieces in everything]
    fields = [_status_block(page, lambda piece: counts[piece] >= fewest) for page in pages]
    waiting = [("", {number: page.body for number, page in enumerate(pages)})]
    while waiting:
        parent, nodes = waiting.pop()
        children: dict[str, dict[int, Element]] = defaultdict(dict)
        for number, node in nodes.items():
            for path, child in _containers(parent, node):
                children[path][number] = child
        # Siblings of one name whose number differs from page to page are items of the content.
        numbers: dict[str, Counter[int]] = defaultdict(Counter)
        for path, found in children.items():
            numbers[path.rpartition("[")[0]].update(found.keys())
        for path, found in children.items():
            alike = set(numbers[path.rpartition("[")[0]].values())
            if len(found) < fewest or len(alike) > 2 or _MAX_ALIKE in alike:
                continue
            is_status = 2 * sum(node in fields[n] for n, node in found.items()) >= len(found)
            if not is_status and (part := _as_part(found, pages, unique)):
                parts[path] = part
            elif path.count("/") < _MAX_DEPTH and _may_hold_parts(next(iter(found.values()))):
                waiting.append((path, found))
    return dict(sorted(parts.items()))


def _status_block(page: _Page, repeats: Callable[[str], bool]) -> set["Element"]:
    """The elements that hold the labels and values between a page's title and its text."""
    from turbohtml import Element, Text

    def is_title(node: Element) -> bool:
        text = _piece(node.text)
        return bool(text) and not repeats(text) and (node.tag == "h1" or text in page.titles)

    title = next(filter(is_title, page.body.select("h1, h2, h3")), None)
    if title is None:
        return set()
    after = dropwhile(lambda node: node != title, page.body.descendants)
    texts = (node for node in after if type(node) is Text and not node.data.isspace())
    between = []
    for node in islice(texts, _MOST_STATUS_TEXTS):
        if len(piece := _piece(node.data)) > _LONGEST_VALUE and not repeats(piece):
            break
        between.append((node, piece))
    fields = []
    for (node, piece), (value, its_piece) in pairwise([*between, *between[-1:]]):
        if node.parent is None or node.parent.closest(_NO_LABELS):
            continue
        if _FIELD.match(piece):
            fields.append([node])
        elif repeats(piece) and (
            piece.endswith(":") or node.parent.closest(_LABELS) or not repeats(its_piece)
        ):
            fields.append([node, value])
    holders = (each for field in fields for node in field for each in node.ancestors)
    return {each for each in holders if type(each) is Element} if len(fields) > 1 else set()


def _as_part(
    nodes: dict[int, "Element"], pages: list[_Page], unique: list[set[str]]
) -> Part | None:
    first = next(iter(nodes.values()))
    if 2 * sum(bool(n.select_one("pre, main, [role=main]")) for n in nodes.values()) > len(nodes):
        return None
    inside = bool(first.closest("main, article, [role=main]"))
    named = first.attr("class") or first.attr("id") or first.tag in _LANDMARKS
    if first.tag in ("main", "article") or first.attr("role") == "main" or (inside and not named):
        return None
    contents = {number: _pieces(node) for number, node in nodes.items()}
    counts = Counter(piece for pieces in contents.values() for piece in pieces)
    repeated = {piece for piece, count in counts.items() if count >= max(2, 0.6 * len(nodes))}
    own, linked, central = [], [], []
    for number, node in nodes.items():
        pieces = contents[number]
        varying = pieces - repeated
        headings = _pieces(*node.select("h1, h2, h3, h4, h5, h6"))
        anchors = node.select("a[href]")
        links = _pieces(*anchors)
        if len(anchors) > 1:  # Bars that lead to other pages often name them outside the links.
            titles = " ".join([pages[number].titles, *(a.attr("title") or "" for a in anchors[:9])])
            titles = " ".join(titles[:_MAX_TITLES].split())
            links |= {piece for piece in varying - headings if piece in titles}
        size = _size(pieces) or 1
        own.append(_size(varying - links) / size)
        linked.append(_size(varying & links) / size)
        titled = bool(varying & _pieces(*node.select("h1"))) or (node.tag == "h1" and bool(varying))
        only_headings = bool(pieces) and pieces <= headings - links
        # A few listings of one catalogue share most entries, which the rest of the site lacks.
        rare = varying | (pieces & unique[number])
        central.append(titled or only_headings or _size(rare) > 0.6 * _size(unique[number]) > 0)
    landmark = first.tag in _LANDMARKS and not inside
    if fmean(central) >= 0.5 or fmean(own) > (0.5 if landmark else 0.15):
        return None
    # Lists of links and text without links are often content, unless most pages have them there.
    plain = not first.select_one("a[href]")
    if not landmark and (fmean(linked) > 0.5 or plain) and 2 * len(nodes) < len(pages):
        return None
    if not landmark and not _surrounds(first, plain, bool(named), bool(repeated)):
        return None
    if plain and _are_own_dates([node.text.strip() for node in nodes.values()], first):
        return None
    words = sorted({word for piece in repeated for word in _WORDS(piece)})
    sampled = words[:: len(words) // _MAX_WORDS + 1]
    return Part(tuple(sampled), max(map(_outside_links, nodes.values())))


def _are_own_dates(texts: list[str], first: "Element") -> bool:
    """As "Starts: 1.5.2025" is under an event's title, where "Updated: 1.5.2025" is the template's."""
    is_field = bool(_FIELD.match(texts[0])) and not SAYS_WHEN.search(texts[0])
    return is_field and 2 * len(set(texts)) > len(texts) and first.matches(":not(body) > h1 ~ *")


def _surrounds(node: "Element", plain: bool, named: bool, repeated: bool) -> bool:
    """Whether this looks like a part of a template, and not like one of the content's blocks."""
    if not node.text.strip():
        return not plain and named
    if plain and node.select_one("th, dt"):
        return False
    if plain and not _DATED.search(node.text) and node.matches(":not(body) > h1 ~ *"):
        return False  # It is a field, like "In stock", that only happens to be the same.
    at_edge = node.matches(":first-child, :last-child")
    return named or (repeated and (at_edge or not plain or node.matches("body > *")))


def _may_hold_parts(node: "Element") -> bool:
    if node.tag == "table":  # The repeated headers of a data table are content.
        return node.select_one("th") is None or node.select_one("table") is not None
    return node.tag not in _LEAVES


def _containers(parent: str, node: "Element") -> Iterator[tuple[str, "Element"]]:
    """The child containers and their paths."""
    from turbohtml import Element

    alike = defaultdict(list)
    for child in node.children:
        if type(child) is Element and (child.tag in _CONTAINERS or "-" in child.tag):
            # Later classes, and numbers, tend to differ from page to page.
            first_class = "".join((child.attr("class") or "").split(maxsplit=1)[:1])
            name = f"{child.tag}.{first_class}#{child.attr('id') or ''}"[:100]
            alike[_DIGITS.sub("", name).replace("/", "")].append(child)
    for name, children in alike.items():
        for number, child in enumerate(children[:_MAX_ALIKE]):
            yield f"{parent}/{name}[{number}]", child


def _piece(text: str) -> str:
    """A sentence with a date counts as repeated whatever the date is."""
    text = " ".join(text.split())
    return _DIGITS.sub("0", text) if " " in text and _DATED.search(text) else text


def _pieces(*nodes: "Element") -> set[str]:
    texts = {text for node in nodes for text in node.stripped_strings}
    labels = {image.attr("alt") or "" for node in nodes for image in node.find_all("img")}
    return set(map(_piece, texts | labels)) - {""}


def _size(pieces: set[str]) -> int:
    return sum(map(len, pieces))


def _outside_links(node: "Element") -> int:
    return length(node) - sum(map(length, node.select("a[href]")))
