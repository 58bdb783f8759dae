"""Telling the next pages of a listing. When one page changes, its items slide onto those."""

import re

_PAGE_NUMBER = re.compile(
    r"(?<![a-z])(?:paged?|pg|pagina|seite|offset|start|skip)(?:_?n[a-z]*)?(?:%5D|\])?[=/_-]?(\d{1,9})(?![a-z\d])",
    re.IGNORECASE,
)
_NUMBERS_AND_QUERY = re.compile(r"/*(?:\d+|index\.\w+\Z)/*|/*(?:\?.*)?\Z")


def next_pages(url: str, links: list[str], said_next: list[str], yielded: list[str]) -> list[str]:
    """A manual's chapters say `rel=next` too, so that counts only for an address like the page's."""
    own, address = page_number(url), url.partition("?")[0]
    found = [link for link in said_next if _stem(link) == _stem(url)]
    found += [link for link in yielded if link.partition("?")[0] == address]
    every = links + yielded
    if _PAGE_NUMBER.search("\n".join(every)):
        found += [link for link in every if page_number(link) > own]
    return found


def page_number(url: str) -> int:
    return max(map(int, _PAGE_NUMBER.findall(url, url.index("/", 8))), default=0)


def _stem(url: str) -> str:
    return _NUMBERS_AND_QUERY.sub("", url)
