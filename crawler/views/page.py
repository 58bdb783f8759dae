"""A stored body, for a program to read: as text, by selectors, or as JSON."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from multidict import CIMultiDict, CIMultiDictProxy

from crawler.content import links
from crawler.content.documents import decode, parse_html
from crawler.content.text import Document, can_be_document
from crawler.model.classify import is_html
from crawler.store.query import versions
from crawler.store.query.scan import StoredUrl
from crawler.store.query.versions import Version
from crawler.store.query.views import header_pairs

if TYPE_CHECKING:
    import turbohtml


class Page:
    """A URL's last good body. Whatever has to be parsed is parsed when it is first asked for."""

    def __init__(
        self, stored: StoredUrl, content: bytes, extract: Callable[[Version], Document]
    ) -> None:
        self._version = versions.last_good(stored)
        self._extract = extract
        self.url = stored.url
        self.final_url = self._version.address
        self.headers = CIMultiDictProxy(
            CIMultiDict(header_pairs(stored.arrival.headers if stored.arrival else None))
        )
        self.content = content
        self.data: dict[str, Any] = stored.rows[0] if stored.rows else {}

    def __repr__(self) -> str:
        return f"Page({self.url!r})"

    @cached_property
    def _document(self) -> Document:
        is_document = can_be_document(self._version.content_type, self.final_url)
        return self._extract(self._version) if is_document else Document()

    @cached_property
    def _tree(self) -> "turbohtml.Document":
        content_type = self._version.content_type
        return parse_html(decode(self.content, content_type)[1], content_type)

    @property
    def title(self) -> str | None:
        node = (
            self._tree.select_one("head > title") if is_html(self._version.content_type) else None
        )
        return (node is not None and " ".join(node.text.split())) or self._document.title

    @property
    def markdown(self) -> str:
        return self._document.markdown

    @property
    def text(self) -> str:
        return self._document.text

    @cached_property
    def links(self) -> list[str]:
        """The other pages that it links to, as absolute URLs, each once."""
        found = links.extract(self.content, self._version.content_type, self.final_url)
        return found.pages + found.nofollow

    def css(self, selector: str) -> "list[turbohtml.Element]":
        return self._tree.select(selector)

    def xpath(self, path: str) -> Any:
        """A list of elements or strings; or the number, string or truth that a function gives."""
        return self._tree.xpath(path)

    def json(self) -> Any:
        return json.loads(decode(self.content, self._version.content_type)[1])

    @cached_property
    def structured(self) -> dict[str, Any]:
        found = self._tree.structured_data(base_url=self.final_url)
        microdata = [asdict(item) for item in found.microdata]
        return {"json_ld": found.json_ld, "opengraph": found.opengraph, "microdata": microdata}
