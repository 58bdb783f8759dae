"""Read a Markdown file as a document."""

import re

from crawler.content import commonmark
from crawler.content.parsed_page import ParsedPage
from crawler.content.text.document import Document
from crawler.content.text.html_pages import read_page
from crawler.content.text.plain import normalise

_FIELD = re.compile(r"^(\w+) *[:=] *[\"']?(.*?)[\"']?$", re.MULTILINE)


def read_markdown(source: str, url: str) -> Document:
    """Markdown is rendered and written again, which makes its links absolute."""
    source, fields = normalise(source), {}
    if found := commonmark.FRONT_MATTER.match(source):
        source, fields = source[found.end() :], dict(_FIELD.findall(found["fields"]))
    html = commonmark.contained(commonmark.PARSER.html(commonmark.prepared(source)))
    page = read_rendered(html, url)
    return Document(
        page.blocks,
        title=fields.get("title") or page.title,
        language=fields.get("lang"),
        description=fields.get("description"),
        published=fields.get("date"),
    )


def read_rendered(html: str, url: str) -> Document:
    """All of the HTML that a file was turned into."""
    page = ParsedPage(f"<body>{html}".encode(), "text/html; charset=utf-8", url)
    return read_page(page, None, "body", ())
