"""What `css` and `xpath` find: turbohtml's element, which can be searched as a page is."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from crawler.content import xml_tree

if TYPE_CHECKING:
    import turbohtml


class Element:
    """turbohtml's class can't be subclassed, so all that is not named here is passed on to it."""

    __slots__ = ("_node",)

    def __init__(self, node: "turbohtml.Element") -> None:
        self._node = node

    @property
    def text(self) -> str:
        return self._node.text

    @text.setter
    def text(self, value: str) -> None:
        self._node.text = value

    @property
    def tag(self) -> str:
        return self._node.tag

    @tag.setter
    def tag(self, value: str) -> None:
        self._node.tag = value

    def attr(self, name: str, default: str | None = None) -> str | None:
        return self._node.attr(name, default)

    def css(self, selector: str) -> "list[Element]":
        return list(map(Element, self._node.select(selector)))

    def xpath(self, path: str, **variables: Any) -> Any:
        return wrapped(xml_tree.xpath(self._node, path, **variables))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._node, name)
        if not callable(found):
            return wrapped(found)
        return lambda *values, **named: wrapped(found(*map(_bare, values), **named))

    def __reduce__(self) -> tuple[Any, ...]:
        return Element, (self._node,)

    def __getitem__(self, index: int) -> Any:
        return wrapped(self._node[index])

    def __len__(self) -> int:
        return len(self._node)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return bool(self._node == _bare(other))

    def __hash__(self) -> int:
        return hash(self._node)

    def __repr__(self) -> str:
        return repr(self._node)

    def __str__(self) -> str:
        return str(self._node)


def wrapped(found: Any) -> Any:
    import turbohtml

    if isinstance(found, list):
        return [wrapped(each) for each in found]
    if isinstance(found, Iterator):
        return map(wrapped, found)
    return Element(found) if isinstance(found, turbohtml.Element) else found


def _bare(value: Any) -> Any:
    return value._node if isinstance(value, Element) else value
