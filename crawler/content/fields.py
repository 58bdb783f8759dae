"""Items from HTML or XML, by CSS selectors: `--each`, `--field` and `[[items]]`."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import ada_url

from crawler.content.documents import BLOCK_TAGS, UNREAD_TAGS, check_selector
from crawler.content.links import base_in
from crawler.content.parsed_page import ParsedPage

if TYPE_CHECKING:
    from turbohtml import Document, Element

Value = str | list[str] | None

_ATTRIBUTE = re.compile(r"(?<!\\)@([\w:.-]+)\Z")
_URL_ATTRIBUTE = re.compile(
    r"(?:data-(?:[\w-]+-)?)?(?:href|src|url)|action|formaction|poster|cite|data|xlink:href"
)
_PSEUDO_ELEMENT = re.compile(r"::(?:text|attr)")
_BLOCKS = ",".join(sorted(BLOCK_TAGS))
_UNSEEN = ",".join(sorted(UNREAD_TAGS)) + (
    ", noscript, title, svg desc, datalist, rp, dialog:not([open]), [hidden]:not([hidden=until-found])"
    ', [style*="display:none" i], [style*="display: none" i]'
)
_KEEPS_BLANKS = "pre, textarea, script, style"
_NOT_IN_A_SENTENCE = ".//*[not(../text()[normalize-space()])]"


class Field(NamedTuple):
    name: str
    selector: str  # empty for the item's own element
    attribute: str | None
    takes_all: bool
    is_url: bool


class Fields(NamedTuple):
    each: str | None
    fields: tuple[Field, ...]

    @classmethod
    def parse(cls, each: str | None, written: Iterable[tuple[str, str]]) -> "Fields":
        """Raises a ValueError that names the bad selector."""
        if each is not None:
            _check(each)
        fields = tuple(_field(name.strip(), text.strip(), each) for name, text in written)
        names = [field.name for field in fields]
        if not names:
            raise ValueError("an item needs at least one field")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the field {twice[0]} is given twice")
        return cls(each, fields)

    def items(self, page: ParsedPage) -> Iterator[dict[str, Value]]:
        tree = page.for_selectors

        @cache
        def base() -> str:
            return base_in(tree, page.url)

        def value(field: Field, element: "Element") -> str | None:
            if field.attribute is None:
                return _xml_text(element) if page.is_xml else _visible_text(element)
            text = element.attr(field.attribute)
            if text is None:
                return None
            return absolute(base(), text) if field.is_url else text.strip()

        for root in [tree] if self.each is None else tree.select(self.each):
            item: dict[str, Value] = {}
            for field in self.fields:
                found = (value(field, element) for element in _matches(root, field))
                values = (each for each in found if each is not None)
                item[field.name] = (list(values) or None) if field.takes_all else next(values, None)
            yield item


def _visible_text(element: "Element") -> str:
    """What a selector names is read even if it is hidden, as a script's data is."""
    keeps_blanks = element.closest(_KEEPS_BLANKS) is not None
    if element.select_one("*") is not None:
        element = deepcopy(element)  # other fields read the same tree
        element.remove(_UNSEEN)
        if keeps_blanks:
            for line_break in element.select("br"):
                line_break.set_text("\n")
        else:
            _set_apart(element.select(_BLOCKS))
    return element.text.strip() if keeps_blanks else " ".join(element.text.split())


def _xml_text(element: "Element") -> str:
    if element.select_one("*") is not None:
        element = deepcopy(element)
        _set_apart(element.xpath(_NOT_IN_A_SENTENCE))
        _set_apart(element.select(_BLOCKS))
    return " ".join(element.text.split())


def _set_apart(blocks: Any) -> None:
    from turbohtml import Text

    for block in blocks:
        block.insert_before(Text(" "))
        block.insert_after(Text(" "))


def _matches(root: "Document | Element", field: Field) -> "list[Element]":
    if not field.selector:
        return [root]  # type: ignore[list-item]  # only with `each`, which gives elements
    if field.takes_all or field.attribute:
        return root.select(field.selector)
    first = root.select_one(field.selector)
    return [] if first is None else [first]


def absolute(base: str, reference: str) -> str:
    """Of any scheme, and with its fragment. What is no URL stays as it is."""
    reference = reference.strip()
    try:
        url: str = ada_url.join_url(base, reference)
    except ValueError:
        return reference
    return url


def _field(name: str, text: str, each: str | None) -> Field:
    bare_name = name.removesuffix("[]").rstrip()
    if not bare_name:
        raise ValueError(f"the field for {text!r} has no name")
    found = _ATTRIBUTE.search(text)
    selector, attribute = (text[: found.start()].strip(), found[1]) if found else (text, None)
    if selector or each is None:
        try:
            _check(selector)
        except ValueError as error:
            raise ValueError(f"the field {bare_name}: {error}") from None
    is_url = bool(_URL_ATTRIBUTE.fullmatch((attribute or "").lower()))
    return Field(bare_name, selector, attribute, name.endswith("[]"), is_url)


def _check(selector: str) -> None:
    if _PSEUDO_ELEMENT.search(selector):
        raise ValueError(f"{selector!r}: write `a` for an element's text, and `a@href` for a value")
    check_selector(selector)
