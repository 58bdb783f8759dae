"""Read an HTML page as a document."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import ada_url
import msgspec
import turbohtml
from turbohtml import Element

from crawler.content import volatile
from crawler.content.documents import reading_allowance
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import boilerplate, cleaning, comments, lone_page, syntax
from crawler.content.text.block_writer import BlockWriter
from crawler.content.text.document import Block, Document, own_address
from crawler.content.text.elements import outermost
from crawler.content.text.frame import Frame
from crawler.content.text.page_parts import Parts

_SHORTEST_ARTICLE = 200
_MAX_URL_LENGTH = 8000
_RELATIVE_PATH = re.compile(r"[\w./][^:]*\Z")
_PLAIN_FRAGMENT = re.compile(r"[\w.-]*", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.]+(?:Z|[+-]\d\d:?\d\d)?)?")
_DATED = "[datetime]:is([itemprop=datePublished], time.published, article time)"
_ARTICLE_BODY = re.compile(r'"articleBody"\s*:\s*("(?:[^"\\]|\\.)*+")')
_LINKED_DATE = re.compile(r'"datePublished"\s*:\s*"([^"]*)"')


def read_page(
    page: ParsedPage,
    frame: Frame | None,
    content: str | None,
    drop: Sequence[str],
    with_comments: bool = False,
) -> Document:
    def own_tree() -> turbohtml.Document:
        tree = page.own_tree()
        for selector in drop:
            tree.remove(selector)
        return tree

    tree = own_tree()
    base = own_address(tree.base_url(page.url))
    document = _metadata(tree, base)

    def write(roots: list[Element]) -> list[Block]:
        for root in roots:
            volatile.remove_from(root)
        return BlockWriter(_resolver(base), reading_allowance(page.text)).write(roots)

    parts = Parts(tree, page.url, is_lone=not (frame or content))
    if content and (chosen := outermost(tree.select(content))):
        for node in chosen:
            cleaning.remove_controls(node)
        blocks = write(chosen)
    else:
        blocks = boilerplate.without_labels(write(_content(parts, frame, with_comments)))
    if not blocks:
        blocks = write([Parts(own_tree(), page.url).body])
    if not content and sum(len(block.text) for block in blocks) < _SHORTEST_ARTICLE:
        blocks = _undrawn_article(page) or blocks
    title = document.title or next((block.text for block in blocks if block.level), None)
    return msgspec.structs.replace(document, blocks=tuple(blocks), title=title)


def _content(parts: Parts, frame: Frame | None, with_comments: bool) -> list[Element]:
    body = parts.body
    has_frame = frame is not None and frame.remove_from(body)
    if not (has_frame or parts.is_lone):
        cleaning.remove_margins(body)
    parts.clean()
    if has_frame:
        root = cleaning.main_content(body)
    else:
        root = body
        lone_page.keep_content(parts)
    if not (with_comments or parts.is_discussion):
        return [root]
    apart = [node for node in parts.comments if root not in node.ancestors]
    return [root, *map(comments.without_forms, apart)]


def _undrawn_article(page: ParsedPage) -> list[Block]:
    """A page that scripts have yet to fill may give its text to search engines, in JSON-LD."""
    found = _ARTICLE_BODY.search(page.text)
    with suppress(ValueError):
        if found and len(markup := json.loads(found[1], strict=False)) > 2 * _SHORTEST_ARTICLE:
            lines = re.sub("\n+", "<p>", markup).encode(errors="replace")
            inner = ParsedPage(lines, "text/html; charset=utf-8", page.url)
            return list(read_page(inner, None, "body", ()).blocks)
    return []


def _metadata(tree: turbohtml.Document, base: str) -> Document:
    values: dict[str, str] = {}
    for node in tree.select("meta[content]"):
        name = node.attr("name") or node.attr("property") or node.attr("itemprop") or ""
        values.setdefault(name.lower(), node.attr("content") or "")

    def first(selector: str, attribute: str | None = None) -> str:
        node = tree.select_one(selector)
        return "" if node is None else (node.attr(attribute) or "") if attribute else node.text

    def dates() -> Iterator[str]:
        for name in ("article:published_time", "datepublished", "dc.date", "date"):
            yield values.get(name, "")
        for script in tree.select('script[type="application/ld+json"]'):
            yield from _LINKED_DATE.findall(script.text)
        yield first(_DATED, "datetime")

    canonical = first("link[rel~=canonical]", "href")
    return Document(
        title=_tidy(first("head > title")) or _tidy(values.get("og:title")),
        language=_tidy(first("html", "lang") or first("html", "xml:lang")),
        description=_tidy(values.get("description") or values.get("og:description")),
        published=next((found[0] for date in dates() if (found := _DATE.match(date))), None),
        canonical=_absolute(base, canonical) if canonical else None,
    )


def _tidy(text: str | None) -> str | None:
    return " ".join((text or "").split()) or None


def _absolute(base: str, reference: str) -> str | None:
    with suppress(ValueError):
        url = ada_url.join_url(base, reference)
        if url.startswith(("http:", "https:", "mailto:", "tel:", "ftp:")):
            return url
    return None


def _resolver(base: str) -> Callable[[str], str | None]:
    """Gives a link's destination. The pages of a folder share their targets, less the fragments."""
    folder = base[: base.partition("?")[0].rfind("/") + 1]

    @cache
    def of_target(target: str) -> str | None:
        return _destination(folder if _RELATIVE_PATH.match(target) else base, target)

    def resolve(reference: str) -> str | None:
        if len(reference) > _MAX_URL_LENGTH:
            return None
        target, mark, fragment = reference.partition("#")
        if not mark or not _PLAIN_FRAGMENT.fullmatch(fragment):
            return of_target(reference)
        return (url := of_target(target)) and f"{url}#{fragment}"

    return resolve


@lru_cache(maxsize=4096)
def _destination(base: str, reference: str) -> str | None:
    url = _absolute(base, reference)
    return url and syntax.destination(url)
