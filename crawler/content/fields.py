"""Items from HTML or XML, by CSS selectors or XPath: `--each`, `--field` and `[[items]]`."""

import re
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import cache
from itertools import pairwise
from math import isfinite
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import ada_url

from crawler.content import numbers, xml_tree
from crawler.content.documents import (
    BLOCK_TAGS,
    UNREAD_TAGS,
    ParseError,
    check_selector,
    parse_html,
)
from crawler.content.links import base_in
from crawler.content.parsed_page import ParsedPage

if TYPE_CHECKING:
    from turbohtml import Document, Element

Value = str | int | float | bool | None

_XPATH = "xpath:"
_XPATH_ERRORS = (ValueError, TypeError, RecursionError, re.error)
_NUMBER = re.compile(r"\|\s*number(?:\(([.,])\))?\Z")
_FILTER = re.compile(r"\s\|\s*[\w(.,)]*\Z")
_HTML_OF_PATH = re.compile(r"(?<=[\w\])*.])@(html)\Z")
_PATH_TO_ATTRIBUTE = re.compile(r"@([\w:.-]+)(?:\)\[[^][]*\])?\Z")
_STRUCK_OUT = "del, s, strike"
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
    kind: Literal["text", "real", "boolean"]
    decimal_mark: str | None


class Fields(NamedTuple):
    each: str | None
    fields: tuple[Field, ...]
    key: str | None = None

    @classmethod
    def parse(
        cls, each: str | None, written: Iterable[tuple[str, str]], key: str | None = None
    ) -> "Fields":
        """Raises a ValueError that names the bad selector."""
        if each is not None and _check(each) is not list:
            raise ValueError(f"{each!r} gives a value, and each item needs an element")
        fields = tuple(_field(name.strip(), text.strip(), each) for name, text in written)
        names = [field.name for field in fields]
        if not names:
            raise ValueError("an item needs at least one field")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the field {twice[0]} is given twice")
        return cls(each, fields, key)

    def items(
        self, page: ParsedPage, on_unclear: Callable[[str, str], None]
    ) -> Iterator[dict[str, Value | list[Value]]]:
        """`on_unclear` is told each field and text with digits that gives no number."""
        tree = page.for_selectors

        @cache
        def base() -> str:
            return base_in(tree, page.url)

        def value(field: Field, match: Any) -> Value:
            if isinstance(match, float):
                return None if not isfinite(match) else int(match) if match.is_integer() else match
            text = match if isinstance(match, bool) else _text(field, match, is_xml=page.is_xml)
            if not isinstance(text, str):
                return text
            if field.kind != "real":
                return absolute(base(), text) if field.is_url else text
            number = numbers.number_in(text, field.decimal_mark)
            if number is None and any(map(str.isdecimal, text)):
                on_unclear(field.name, text[:60].replace(numbers.RAISED, " "))
            return number

        for root in [tree] if self.each is None else _select(tree, self.each):
            if isinstance(root, str):
                raise ParseError(f"{self.each!r} gives text, and each item needs an element")
            item: dict[str, Value | list[Value]] = {}
            for field in self.fields:
                values = (value(field, match) for match in _matches(root, field))
                item[field.name] = (list(values) or None) if field.takes_all else next(values, None)
            yield item


def _text(field: Field, match: Any, *, is_xml: bool) -> str:
    if isinstance(match, str):
        return match.strip() if field.is_url else " ".join(match.split())
    if field.attribute == "html":
        return str(match.inner_xml if is_xml else match.inner_html).strip()
    if field.attribute is not None:
        return str(match.attr(field.attribute)).strip()
    if is_xml:
        return _xml_text(match)
    return _visible_text(_as_price(match) if field.kind == "real" else match)


def _as_price(element: "Element") -> "Element":
    """Without the price that it had before, and with a sign before cents that are set apart."""
    from turbohtml import Element, Text

    element = deepcopy(element).remove(f"{_STRUCK_OUT}, {_UNSEEN}")
    _set_apart(element.select(_BLOCKS))
    texts = [node for node in element.descendants if isinstance(node, Text) and node.data]
    for before, after in pairwise(texts):
        is_parted = before.parent != after.parent or isinstance(before.next_sibling, Element)
        if is_parted and (before.data[-1] + after.data[0]).isdecimal():
            before.data += numbers.RAISED
    return element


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


def _select(root: "Document | Element", selector: str) -> list[Any]:
    if not selector.startswith(_XPATH):
        return root.select(selector)
    try:
        found = xml_tree.xpath(root, selector.removeprefix(_XPATH))
    except _XPATH_ERRORS as error:  # in a predicate, which an empty page never reaches
        raise ParseError(f"{selector!r} fails: {error}") from None
    # A comment stands for its text, and a document for its root.
    nodes = found if isinstance(found, list) else [found]
    matches = [getattr(node, "data", getattr(node, "root", node)) for node in nodes]
    # The blanks between tags are text too, but never what is meant.
    return [match for match in matches if not isinstance(match, str) or match.strip()]


def _matches(root: "Document | Element", field: Field) -> list[Any]:
    has_attribute = field.attribute not in (None, "html")
    if not field.selector:
        matches: list[Any] = [root]
    elif field.takes_all or has_attribute or field.selector.startswith(_XPATH):
        matches = _select(root, field.selector)
    else:
        return [] if (first := root.select_one(field.selector)) is None else [first]
    if has_attribute:
        return [match for match in matches if match.attr(field.attribute) is not None]
    return matches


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
    if number := _NUMBER.search(text):
        text = text[: number.start()].rstrip()
    is_path = text.startswith(_XPATH)
    found = (_HTML_OF_PATH if is_path else _ATTRIBUTE).search(text)
    selector, attribute = (text[: found.start()].strip(), found[1]) if found else (text, None)
    try:
        gives = _check(selector) if selector or each is None else list
    except ValueError as error:
        raise ValueError(f"the field {bare_name}: {error}") from None
    named = _PATH_TO_ATTRIBUTE.search(selector) if is_path else found
    return Field(
        bare_name,
        selector,
        attribute,
        takes_all=name.endswith("[]"),
        is_url=bool(named and _URL_ATTRIBUTE.fullmatch(named[1].lower())),
        kind="boolean" if gives is bool else "real" if number or gives is float else "text",
        decimal_mark=number[1] if number else None,
    )


def _check(selector: str) -> type:
    """Returns the type of what it gives, which in XPath is the same on every page."""
    if selector.startswith(_XPATH):
        try:
            return type(xml_tree.xpath(parse_html("", None), selector.removeprefix(_XPATH)))
        except _XPATH_ERRORS as error:
            raise ValueError(f"{selector!r} is not an XPath: {error}") from None
    if _PSEUDO_ELEMENT.search(selector):
        raise ValueError(f"{selector!r}: write `a` for an element's text, and `a@href` for a value")
    if selector.startswith(("/", "./")):
        raise ValueError(f"{selector!r} is not a CSS selector; for XPath, write {_XPATH}{selector}")
    if _FILTER.search(selector):
        raise ValueError(f"{selector!r}: after | can come number, number(.) or number(,)")
    check_selector(selector)
    return list
