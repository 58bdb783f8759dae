"""A document's text as hashed statements, which is all that comparing it with others takes.

A statement is a sentence, a line, a cell or a picture. It is one number: its hash, its kind, and how
many of its words lie outside links to the site's pages.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse, pairwise
from zlib import crc32

from msgspec import Struct

from crawler.content.digest import Digest, length, main_heading, words
from crawler.content.text.document import Block, Document, own_address
from crawler.content.volatile import without_dates
from crawler.model import shapes, urls

SENTENCE, FACT = 64, 128  # a fact is a picture, code, a field, or a line with a number

_SHORTEST_SENTENCE, _SENTENCE_WITHOUT_STOP = 6, 12  # words
_SHORTEST_TITLE = 3  # fewer words in a lone link name an author or a tag, and open no entry
_LONGEST_INTRODUCTION = 40
_FEWEST_LOOSE_LINKS = 3
_TOP_HEADINGS = 2
_LONGEST_COUNT, _LONGEST_LABELS = 80, 400  # characters in a line
_MOST_TARGETS = 200

_MARKERS = re.compile(r"^(?:[ >]++|[-#]++ |\d++\. )*+")
_PICTURE = re.compile(r"!\[(?:[^\]\\]|\\.)*+\]\(([^()\s]*+)\)")
_LINK = re.compile(r"\[(?<!\\\[)((?:[^\[\]\\]++|\\.)*+)\]\(([^()\s]*+)\)")
_LINKED = re.compile("\x01([^\x02]*+)\x02?")  # as `_Reader.line` marks a link's text
_UNCOMPARED = b"*_`\\ \t\n\x01\x02"
_GAP = r" ++(?![^\x01\x02]{0,200}+\x02)"  # outside a link
# Up to the end of a sentence or a line. A split by look-behinds is slower.
_PIECE = re.compile(
    rf"((?:[^.!?。！？\n<]++|[.!?](?!{_GAP})|<(?!br>))*[.!?。！？]?)(?:(?<=[.!?]) ++|\n|<br>)?"
)
_CELL_BREAK = re.compile(r" \| |</?pre>")
_STOP = re.compile(r"[.!?:。！？][\W]*\Z")
_CUT_SHORT = re.compile(r"(?:…|\.\.\.)[\\\])]*+\s*(?:\x01[^\x02]*\x02)?\Z")
_DIGITS = re.compile(r"\d\d*")  # which is searched for faster than `\d+`
_FIELD = re.compile(r"[^:：]{1,24}(?::[* ]|：)\W*\w[^.:]{0,24}")  # "Colour: dark red"
_NO_RESULTS = re.compile(
    r"\W*(?:0\W+|no )(?:matching )?(?:data|results|items|entries|products|posts|records)\b",
    re.IGNORECASE,
)
_COUNTS = re.compile(
    r"\W*\d+\W*(?:results?|items|entries|products|posts|topics|\d+ ?(?:/|of) ?\d)", re.IGNORECASE
)
_PRICE = re.compile(r"[$€£¥₽₹] ?\d|\d ?(?:[$€£¥₽₹円元]|(?:USD|EUR|GBP|CHF)\b)")


class Listing(Struct, array_like=True, gc=False):
    introduction: list[int]
    quotes: list[int]  # the statements that have to be found on the pages that it lists
    targets: list[str]
    link_words: int


class Outline(Struct, array_like=True, gc=False):
    name: int  # of its title and its main heading together
    heading: int
    own: list[int]
    entries: list[int]  # the statements that stand beside or under a link to another page
    labels: list[int]  # the texts of those links, hashed as a heading is
    listing: Listing | None  # if it looks like one
    above: str | None  # the page that it lies under and is headed by, as in "Pears » History"
    is_form: bool
    says_noindex: bool
    canonical: str | None


def size(statements: Iterable[int]) -> int:
    return sum(each % SENTENCE for each in statements)


def without(statements: Iterable[int], others: Iterable[int]) -> set[int]:
    """By their texts alone, as a quote may have lost its links."""
    texts = {each >> 8 for each in others}
    return {each for each in statements if each >> 8 not in texts}


def names_of(document: Document) -> Outline:
    """Of a page that is never compared with others by what it says."""
    main = _headings(document)[1]
    heading = _hash(main.text) if main else 0
    # The title counts as it is written, since `exit` is not `_Exit`.
    name = crc32(" ".join(f"{document.title} {heading}".split()).encode(errors="replace"))
    return Outline(name, heading, [], [], [], None, None, False, False, document.canonical)


def _headings(document: Document) -> tuple[list[Block], Block | None]:
    """All of them, and the main one."""
    headings = [block for block in document.blocks if block.level]
    place = main_heading(document.title or "", [(each.level, each.text) for each in headings])
    return headings, None if place is None else headings[place]


def outline_of(document: Document, url: str, page: Digest) -> Outline:
    headings, main = _headings(document)
    reader = _Reader(url, main.text if main else "", page, document.blocks)
    for block in document.blocks:
        if block is not main or reader.leads_away(block):
            reader.add(block)
    own, entries, labels = reader.own, reader.entries, reader.form_labels
    if own and 2 * size(labels) >= size(own):  # then what else stands in the form is its help
        own = list(without(own, [n for n in reader.lines_made_of(page.in_forms) if not n & FACT]))
    is_form = not any(each & (SENTENCE | FACT) for each in own + entries) and (
        2 * size(labels) >= size(own + entries) + 1 or (not own and page.has_login_in_content)
    )
    names = names_of(document)
    return Outline(
        names.name,
        names.heading,
        list(set(own)),
        list(reader.files.union(entries)),
        list(reader.labels),
        reader.listing(),
        next(filter(None, map(reader.link_upwards, headings[:_TOP_HEADINGS])), None),
        is_form,
        page.says_noindex,
        document.canonical,
    )


def _hash(text: str) -> int:
    """Without the marks of emphasis and links, and whatever its blanks."""
    return crc32(text.casefold().encode("utf-8", "replace").translate(None, _UNCOMPARED))


def _statement(text: str) -> int:
    unlinked = _LINKED.sub("", text) if "\x01" in text else text
    has_number = bool(_DIGITS.search(unlinked))
    count = length(unlinked)
    if has_number and count < _SENTENCE_WITHOUT_STOP:
        count = length(without_dates(unlinked))
    is_sentence = count >= _SENTENCE_WITHOUT_STOP or (
        count >= _SHORTEST_SENTENCE and bool(_STOP.search(text[-4:]))
    )
    is_fact = has_number or (not is_sentence and bool(_FIELD.fullmatch(unlinked)))
    return _hash(text) << 8 | SENTENCE * is_sentence | FACT * is_fact | min(count, 63)


class _Reader:
    """Sorts a document's blocks into its own text and its entries for other pages."""

    def __init__(self, url: str, heading: str, page: Digest, blocks: Iterable[Block]) -> None:
        self.own: list[int] = []
        self.entries: list[int] = []
        self.form_labels: list[int] = []
        self._label_words = set(words(" ".join(page.labels)))
        self._cut: list[int] = []  # the sentences that end in an ellipsis
        self.files: set[int] = set()
        self._link_words = 0
        self.labels: set[int] = set()
        self.targets: dict[str, None] = {}
        self._address, self._site = own_address(url), f"{urls.origin_of(url)}/"
        self._heading = heading.casefold()
        self._links: list[tuple[str, str]] = []  # of the line in hand: each text and target
        self._introduction: list[str] = []  # its first own lines, without the headings
        self._fields = 0
        self._blocks = blocks
        self._excerpts = self._teasers = 0  # the entries with prose, and those that are cut short
        self._has_list = False
        self._is_under_link = self._is_in_item = self._shows_something = False

    @cached_property
    def _lone_links(self) -> Counter[str]:
        """By their shapes. One that is like no other, such as "Back to the shop", opens no entry."""
        lone = (_LINK.fullmatch(each.markdown.strip("*")) for each in self._blocks)
        targets = {found[2].partition("#")[0] for found in lone if found}
        return Counter(shapes.pattern_of(n) for n in targets if n.startswith(self._site))

    def _link(self, found: re.Match[str]) -> str:
        label, target = found[1], found[2].partition("#")[0]
        if not target.startswith(self._site):
            return label
        if shapes.is_at(target, self._address):
            return f"\x01{label}\x02"
        if shapes.is_file(target):
            self.files.add(_hash(target.partition("?")[0]) << 8 | FACT)
            return label
        self._links.append((label, target))
        return f"\x01{label}\x02" if label else ""

    def line(self, markdown: str) -> str:
        self._links = []
        if "![" in markdown:
            markdown = _PICTURE.sub("", markdown)
        if "](" in markdown:
            markdown = _LINK.sub(self._link, markdown)
        return markdown.strip()

    def leads_away(self, block: Block) -> bool:
        """Of a heading. That of a page's first entry is not the page's own."""
        text = self.line(_MARKERS.sub("", block.markdown))
        return block.level > 1 and bool(self._links) and text.startswith("\x01")

    def link_upwards(self, heading: Block) -> str | None:
        text = self.line(_MARKERS.sub("", heading.markdown))
        target = self._links[0][1] if self._links and text.startswith("\x01") else None
        return target if target and shapes.extends(self._address, target) else None

    def add(self, block: Block) -> None:
        markers = _MARKERS.match(block.markdown)
        prefix = markers[0] if markers else ""
        self._is_in_item &= prefix.startswith(" ") and not prefix.strip(" #")
        if block.kind == "code":
            self._show(block.text)
        elif block.kind == "table":
            header, _, *rows = block.markdown.split("\n")
            count = len(self.targets)
            for row in [*rows, header]:
                text = self.line(_CELL_BREAK.sub("\n", row.strip("| ")))
                is_entry = bool(self._links) or (row is header and len(self.targets) > count)
                before = len(self.own)
                self._keep(text, is_entry or self._is_under_link)
                self._fields += len(self.own) > before
                if len(self.own) > before + 1:  # another table may have these cells in other rows
                    self.own.append(_hash(text) << 8)
        else:
            text = self.line(block.markdown[len(prefix) :])
            is_bare = bool(self._links) and not length(_LINKED.sub("", text))
            if is_bare or (self._links and text.startswith(f"\x01{self._links[0][0]}")):
                self._is_in_item |= bool(prefix.strip(" >#"))
                self._is_under_link |= self._opens_entry(block, is_bare)
                self._has_list |= self._is_in_item or bool(block.level)
            if is_bare:  # as most lines of an index are, which states nothing
                self._keep_links()
            else:
                is_entry = self._is_in_item or self._is_under_link
                self._keep(text, is_entry, is_heading=bool(block.level))
            if "![" in block.markdown and not self._links:
                for source in _PICTURE.findall(block.markdown):
                    self._show(source)

    def _opens_entry(self, block: Block, is_bare: bool) -> bool:
        label = self._links[0][0].casefold()
        if block.level:  # a forum heads each post with a link, and the topic's title in it
            return not (self._heading and label.endswith(f": {self._heading}"))
        is_title = is_bare and len(self._links) == 1 and length(label) >= _SHORTEST_TITLE
        return is_title and self._lone_links[shapes.pattern_of(self._links[0][1])] > 1

    def _show(self, shown: str) -> None:
        is_entry = self._is_in_item or self._is_under_link
        self._shows_something |= not is_entry
        (self.entries if is_entry else self.own).append(
            _hash(shown) << 8 | FACT | min(length(shown), 63)
        )

    def _keep(self, text: str, is_entry: bool, *, is_heading: bool = False) -> None:
        texts = list(filter(str.strip, _PIECE.findall(text)))
        if self._label_words and not is_entry and len(self.own) < _LONGEST_INTRODUCTION:
            self.form_labels += map(_statement, filter(self._is_label, texts))
            texts = list(filterfalse(self._is_label, texts))
        statements = [each for each in map(_statement, texts) if each % 256]
        if not is_entry:
            self.own += statements
            if len(self._introduction) <= _LONGEST_INTRODUCTION and not is_heading:
                self._introduction += texts
                self._fields += sum(":" in each and length(each) <= 3 for each in texts)
                self._shows_something |= bool(_PRICE.search(text))
            return
        self.entries += statements
        if any(each & SENTENCE for each in statements):
            self._excerpts += 1
            if _CUT_SHORT.search(text[-80:]):
                self._teasers += 1 + text.endswith("]")  # only a program writes "[…]"
                self._cut.append(statements[-1])
        self._keep_links()

    def _keep_links(self) -> None:
        for label, target in self._links:
            self._link_words += length(label)
            self.labels.add(_hash(label))
            if ": " in label[:5]:  # "Re: Pears" names the topic too
                self.labels.add(_hash(label.partition(": ")[2]))
            self.targets[target] = None

    def _is_label(self, line: str) -> bool:
        """One with a number may be an option, with its price."""
        is_short = len(line) < _LONGEST_LABELS and not _DIGITS.search(line)
        return is_short and self._label_words.issuperset(words(line))

    def lines_made_of(self, labels: list[str]) -> set[int]:
        known = set(words(" ".join(labels)))
        lines = (line for line in self._introduction if known and known.issuperset(words(line)))
        return set(map(_statement, lines))

    def listing(self) -> Listing | None:
        """A page with a picture, a price or fields of its own is about something, whatever it lists."""
        own, count = size(self.own), len(self.targets)
        if self._shows_something or self._fields > 2 or own > _LONGEST_INTRODUCTION:
            return None
        if not count:
            has_found_nothing = any(_NO_RESULTS.match(line) for line in self._introduction)
            is_empty = has_found_nothing and own < _SENTENCE_WITHOUT_STOP
            return Listing([], [], [], 0) if is_empty else None
        is_list = self._has_list or count >= _FEWEST_LOOSE_LINKS
        if not is_list or own > 2 * (size(self.entries) + self._link_words):
            return None
        # Where most entries are cut short, all are excerpts.
        cut = self.entries if 2 * self._teasers > self._excerpts else self._cut
        quotes = list(set(self.entries).difference(cut if self._teasers > 1 else ()))
        introduction = [_statement(_uncounted(line, count)) for line in self._introduction]
        return Listing(introduction, quotes, list(self.targets)[:_MOST_TARGETS], self._link_words)


def _uncounted(line: str, entries: int) -> str:
    """Without what counts the entries, as "9 results" and "showing 21 to 29" do."""
    if len(line) < _LONGEST_COUNT and _COUNTS.match(line):
        return ""
    numbers = [int(each[:9]) for each in _DIGITS.findall(line)]
    if entries not in numbers and all(b - a + 1 != entries for a, b in pairwise(numbers)):
        return line
    is_only_a_count = len(numbers) > 1 or line.lstrip("*")[0].isdigit()
    return "" if is_only_a_count else _DIGITS.sub("0", line)
