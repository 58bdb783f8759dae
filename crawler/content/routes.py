"""Links to hash routes, such as `#/guide`, by which an app shows many pages at one address."""

import re
from typing import TYPE_CHECKING
from urllib.parse import unquote

from crawler.content.references import LinkResolver
from crawler.model import urls

if TYPE_CHECKING:
    from turbohtml import Document

_ROUTE_BEGINS = re.compile("#[/!]")
# docsify's way to name a heading. Other apps mean a record by it.
_SECTION = re.compile(r"\?id=([^&]*)\Z")


def places(reference: str) -> list[tuple[str, str]]:
    """Each route that a link may mean, with the fragment that it names in that route's page."""
    fragment = reference.partition("#")[2]
    if not _ROUTE_BEGINS.match(f"#{fragment}"):
        return []
    route = urls.route_of(reference)
    if section := _SECTION.search(route):
        return [(route, section[1]), (urls.route_of(route[: section.start()]), section[1])]
    return [(route, fragment.partition("#")[2])]


def among(references: list[str], resolver: LinkResolver, page: "Document", url: str) -> list[str]:
    """Each once, and without what would only scroll the page."""
    if not _ROUTE_BEGINS.search(" ".join(references)):
        return []
    ids = {element.attr("id") for element in page.select("[id]")}
    is_docsify = any("$docsify" in script.text for script in page.select("script"))
    found = []
    for reference in dict.fromkeys(references):
        if (route := urls.route_of(reference)) and (address := resolver.resolve(reference)):
            if section := _SECTION.search(route):
                whole = address + urls.route_of(route[: section.start()])
                if is_docsify or (whole == url and unquote(section[1]) in ids):
                    found.append(whole)
                    continue
            found.append(address + route)
    return [link for link in dict.fromkeys(found) if link != url]
