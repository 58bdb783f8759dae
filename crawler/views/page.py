"""A stored body, for a program to read: as text, by selectors, or as JSON."""

import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multidict import CIMultiDict, CIMultiDictProxy

from crawler.content import fields, forms, json_ld, links, xml_tree
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import Document, NoReaderError, can_be_document, extract
from crawler.model import urls
from crawler.model.classify import is_html
from crawler.model.secrets import mask_secrets
from crawler.model.settings import HostRule, text_choices
from crawler.store.query.event_rows import header_pairs
from crawler.store.query.versions import PageFacts, Version
from crawler.views.element import Element, wrapped
from crawler.views.form import Form

if TYPE_CHECKING:
    import turbohtml

_BASE = re.compile("<base", re.IGNORECASE)


class Page:
    """A URL's last good body. Whatever has to be parsed is parsed when it is first asked for."""

    def __init__(
        self, facts: PageFacts, parsed: ParsedPage, extract: Callable[[Version], Document]
    ) -> None:
        self._version, self._headers = facts.version, facts.headers
        self._parsed, self._extract = parsed, extract
        self.url = self._version.url
        self.final_url = self._version.address
        self.content = parsed.content
        self.data = facts.data
        self.status = 200 if facts.status == 206 else facts.status  # a resumed body is whole

    @staticmethod
    def from_file(
        path: str | Path,
        url: str = "http://localhost/",
        *,
        data: dict[str, Any] | None = None,
        content_type: str | None = None,
    ) -> "Page":
        """For a handler's tests. The type is that of the file's suffix, or else HTML."""
        from mimetypes import MimeTypes

        kind = content_type or MimeTypes().guess_type(path)[0] or "text/html"
        version = Version(urls.parse(url)[0], 0, 0, content_type=kind)
        facts = PageFacts(version, f"Content-Type: {kind}\r\n", data or {})
        return standing_alone(facts, parsed_page(version, Path(path).read_bytes()), ())

    @cached_property
    def headers(self) -> CIMultiDictProxy[str]:
        return CIMultiDictProxy(CIMultiDict(header_pairs(self._headers)))

    def __repr__(self) -> str:
        return f"Page({self.url!r})"

    @cached_property
    def _document(self) -> Document:
        if can_be_document(self._version.content_type, self.final_url):
            with suppress(NoReaderError):
                return self._extract(self._version)
        return Document()

    @property
    def is_xml(self) -> bool:
        return self._parsed.is_xml

    @cached_property
    def tree(self) -> "turbohtml.Document":
        """Its own, so that what a program removes from it stays in the links and the text."""
        return deepcopy(self._parsed.for_selectors) if self.is_xml else self._parsed.own_tree()

    @property
    def title(self) -> str | None:
        node = self.tree.select_one("head > title") if is_html(self._version.content_type) else None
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
        found = links.extract(self._parsed)
        return found.pages + found.nofollow + (found.routes if self._version.is_dom else [])

    @cached_property
    def source(self) -> str:
        """The body, decoded."""
        if self.is_xml:
            return xml_tree.read_text(self.content, self._version.content_type)
        return self._parsed.text

    @cached_property
    def base_url(self) -> str:
        """What its links are relative to."""
        is_page = links.language_of(self._version.content_type, self.final_url) == "html"
        has_base = is_page and _BASE.search(self._parsed.text)  # which spares most pages a parse
        return links.base_in(self.tree, self.final_url) if has_base else self.final_url

    def urljoin(self, href: str) -> str:
        """The absolute URL that a link on this page leads to."""
        return fields.absolute(self.base_url, href)

    def css(self, selector: str) -> list[Element]:
        return list(map(Element, self.tree.select(selector)))

    def xpath(self, path: str, **variables: Any) -> Any:
        """A list of elements or strings; or the number, string or truth that a function gives."""
        return wrapped(xml_tree.xpath(self.tree, path, **variables))

    @cached_property
    def _forms(self) -> list[forms.Form]:
        return forms.read(self.content, self._version.content_type, self.final_url)

    def form(self, selector: str = "form") -> Form:
        return Form(self._forms, selector)

    def json(self) -> Any:
        return json.loads(self._parsed.text)

    @cached_property
    def structured(self) -> dict[str, Any]:
        def warn(why: str) -> None:
            url = mask_secrets(self.url)  # a handler's warnings land in the log
            warnings.warn(f"{url}: a block of JSON-LD is left out: {why}", stacklevel=1)

        blocks = json_ld.blocks(self.tree, warn)
        found = self.tree.structured_data(base_url=self.final_url)
        microdata = [asdict(item) for item in found.microdata]
        return {"json_ld": blocks, "opengraph": found.opengraph, "microdata": microdata}


def parsed_page(version: Version, content: bytes) -> ParsedPage:
    return ParsedPage(content, version.content_type, version.address)


def standing_alone(facts: PageFacts, parsed: ParsedPage, rules: tuple[HostRule, ...]) -> Page:
    """A page for a handler. Its text is found without the rest of the site, which a crawl lacks."""

    def document(version: Version) -> Document:
        return extract(parsed, None, *text_choices(rules, version.address))

    return Page(facts, parsed, document)
