"""Telling the next pages of a listing. When one page changes, its items slide onto those."""

import re

from crawler.content.links import base_in
from crawler.content.parsed_page import ParsedPage
from crawler.content.references import LinkResolver
from crawler.model import requests, urls

_PAGE_NUMBER = re.compile(
    r"(?<![a-z])(?:paged?|pg|pagina|seite|offset|start|skip)(?:_?n[a-z]*)?(?:%5D|\])?[=/_-]?(\d{1,9})(?![a-z\d])",
    re.IGNORECASE,
)
_CURSOR = re.compile(
    r"[?&;][\w-]*(?:after|before|cursor|token|from|until|max|max_id)=", re.IGNORECASE
)
_LAST_NUMBER = re.compile(r"(?<=[=/])\d{1,3}(?=/?\Z)")
_IS_NUMBERED = re.compile(r"\d[^/]*/?\Z|\?")
_MARKED_NEXT = "[href][rel~=next i],a[href].next,.next>a[href],a[href][aria-label^=next i]"
_SAYS_NEXT = re.compile(
    r"\W*(?:next|older|weiter|nächste|suivant|siguiente|próxim|successiv|volgende|далее|след|次|下一)"
    r"|\s*[>›»→]+\s*\Z",
    re.IGNORECASE,
)


def said_next(page: ParsedPage) -> list[str]:
    """The links that call themselves the next page, by their `rel`, their label or their class."""
    labelled = [link for link in page.tree.select("a[href]") if _SAYS_NEXT.match(link.text)]
    named = [link.attr("href") or "" for link in page.tree.select(_MARKED_NEXT) + labelled]
    if not named:
        return []
    return LinkResolver(base_in(page.tree, page.url), page.codec).resolve_all(named)


def next_pages(url: str, links: list[str], said: list[str], yielded: list[str]) -> list[str]:
    """A manual's chapters are `said` to be next too, so that counts only with a number or a query."""
    own, address = page_number(url), urls.place_of(url)
    found = [link for link in said if _IS_NUMBERED.search(link, link.index("/", 8))]
    # A page that gives requests with keys has a token, and so changes at each visit.
    yielded = [link for link in yielded if not requests.has_key(link)]
    found += [link for link in yielded if urls.place_of(link) == address]
    every = links + yielded
    if _PAGE_NUMBER.search("\n".join(every)):
        found += [link for link in every if page_number(link) > own]
    return found


def page_number(url: str) -> int:
    return max(map(int, _PAGE_NUMBER.findall(url, url.index("/", 8))), default=0)


def is_paged(url: str, page: str) -> bool:
    """By a number, by the entry that it follows, or by counting on from `page`, as `?p=3` does."""
    counted_on = _LAST_NUMBER.sub(lambda found: str(int(found[0]) + 1), page)
    return page_number(url) > 0 or bool(_CURSOR.search(url)) or url == counted_on


def is_later_page(url: str, page: str) -> bool:
    return page_number(url) > max(page_number(page), 1)
