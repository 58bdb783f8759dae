"""A body that is decoded and parsed once for all that is read from it."""

from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING

from crawler.content import xml_tree
from crawler.content.documents import decode, parse_html

if TYPE_CHECKING:
    from turbohtml import Document


class ParsedPage:
    """Each step is taken when it is first needed, and raises ParseError past a limit."""

    def __init__(self, content: bytes, content_type: str | None, url: str) -> None:
        """`url` is the normalised one that answered, which links are relative to."""
        self.content, self.content_type, self.url = content, content_type, url

    @cached_property
    def _decoded(self) -> tuple[str, str]:
        return decode(self.content, self.content_type)

    @property
    def codec(self) -> str:
        return self._decoded[0]

    @property
    def text(self) -> str:
        """All of it, with its markup."""
        return self._decoded[1]

    @cached_property
    def tree(self) -> "Document":
        """As HTML. All readers share it, so one that changes it takes `own_tree`."""
        return parse_html(self.text, self.content_type)

    def own_tree(self) -> "Document":
        """A copy of `tree`, if that is there. Otherwise none is kept, as a copy takes half as long
        as a parse, and the text or a handler is mostly a page's only reader.
        """
        if "tree" in vars(self):
            return deepcopy(self.tree)
        return parse_html(self.text, self.content_type)

    @cached_property
    def is_xml(self) -> bool:
        return xml_tree.is_xml(self.content, self.content_type, self.url)

    @cached_property
    def for_selectors(self) -> "Document":
        """As XML if it is that, and otherwise `tree`."""
        if self.is_xml:
            return xml_tree.for_selectors(xml_tree.read_text(self.content, self.content_type))
        return self.tree
