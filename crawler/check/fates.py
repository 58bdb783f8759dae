"""Reading a document in a child process, and what becomes of each of its links.

A link's fate is `checked`, the reason why it is skipped, or the problem that it is known to have.
"""

# As in folders.py, pathlib would be too slow.
# ruff: noqa: PTH109, PTH118, PTH120, PTH123

import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from os.path import dirname, join, normpath, relpath
from urllib.parse import quote

from crawler.check import markdown, sites
from crawler.check.folders import Root, under
from crawler.check.inventories import MARKDOWN, CheckRules, FileOrPage, size_of
from crawler.check.paths import is_file
from crawler.check.sites import MISSING, Site
from crawler.content import links, markup
from crawler.content.links import Link
from crawler.content.parsed_page import ParsedPage
from crawler.model import urls
from crawler.model.findings import Problem

Fate = str | Problem

_EMPTY = "()"  # stands for the target of `[text]()`
_UNDEFINED = Problem("unsure", "undefined_reference")
# These name an address for programs, which need not answer a reader.
_ENDPOINTS = frozenset(
    {"canonical", "pingback", "webmention", "micropub", "hub", "edituri", "openid.server"}
    | {"openid2.provider", "authorization_endpoint", "token_endpoint"}
)
# One letter is a drive, as in `C:\shot.png`.
_OTHER_SCHEME = re.compile(r"[\x00- ]*(?!https?:)[a-z][a-z0-9+.-]+:", re.IGNORECASE)
# Jinja, Liquid and Go; JSX, shells and JavaScript; ERB and PHP; React and Vite.
_TEMPLATE = re.compile(r"\{[{%]|\A\{|\$\{|\{[\w.]+\}|<[%?]|%(?:PUBLIC|REACT|VITE)_\w+%")
_IS_RELATIVE = re.compile(r"(?!/|https?:)", re.IGNORECASE)
_NAMES_A_FILE = re.compile(r"(?!/)[^?#]*\w\.\w+(?:[?#]|\Z)")  # which needs no generator
# GitHub shows a file at OWNER/REPOSITORY/blob/BRANCH/, so these lie two folders above the top.
_ON_GITHUB = re.compile(
    r"\.\./\.\.(/(actions|activity|archive|blame|blob|branches|commits?|community|compare"
    r"|contributors|deployments|discussions|edit|forks?|graphs|issues|labels|milestones?|network"
    r"|packages|pkgs|projects|pulls?|pulse|raw|releases|security|settings|stargazers|tags|tree"
    r"|watchers|wiki|workflows)(/.*)?)?"
)


def links_and_anchors(
    document: FileOrPage, page: ParsedPage | None, *, with_lines: bool = False
) -> links.LinksAndAnchors:
    if page is not None:
        return links.links_and_anchors(page, with_lines=with_lines)
    assert document.root is not None
    is_markdown = document.content_type == MARKDOWN
    url = document.root.url_of(document.name, is_markdown=is_markdown)
    if is_markdown:
        return markdown.links_and_anchors(
            markdown.text_of(_body(document)), url, is_mdx=_is_mdx(document)
        )
    return links.links_and_anchors(
        ParsedPage(_body(document), document.content_type, url), with_lines=with_lines
    )


def built_anchors(file: FileOrPage) -> tuple[set[str], bool]:
    """Those that a site generator gives it, and whether it may give more."""
    if (site := _generated_site(file)) is None:
        return set(), False
    source = markdown.text_of(_body(file))
    if file.content_type != MARKDOWN:  # a template is one part of a page
        return set(), source.startswith("---") or re.search(r"\{[{%]", source) is not None
    found = markdown.built_anchors(source, site.generator.slug, is_mdx=_is_mdx(file))
    return found, site.may_add_anchors(source)


def _body(file: FileOrPage) -> bytes:
    with open(file.name, "rb") as opened:
        return opened.read(size_of(file) + 1)


def _is_mdx(file: FileOrPage) -> bool:
    return file.name.lower().endswith(".mdx")


def _generated_site(document: FileOrPage) -> Site | None:
    """A named folder of HTML may be what was built, so a config above it does not count."""
    if (root := document.root) is None:
        return None
    is_markdown = document.content_type == MARKDOWN
    top = (root.repository or _surroundings(root.folder)) if is_markdown else root.folder
    return sites.built_from(dirname(document.name), top, is_markdown=is_markdown)


@cache
def _surroundings(folder: str) -> str:
    """Outside a repository, a config that lies far above is someone else's."""
    here = os.getcwd()
    return here if folder.startswith(f"{here}/") else dirname(folder)


def of_links(
    document: FileOrPage, found: links.LinksAndAnchors, rules: CheckRules
) -> Iterator[tuple[list[Link], Fate, str]]:
    """The links that are written alike, their fate, and their target."""
    root, site = document.root, _generated_site(document)
    alike: dict[tuple[str | None, str], list[Link]] = {}
    for link in found.links:
        if link.element is None or _is_for_readers(link, root):
            alike.setdefault((link.url, link.reference), []).append(link)
    judged = [(same, *_fate(same[0], document, site, rules)) for same in alike.values()]
    if isinstance(found, markdown.LinksAndAnchors):
        judged += [([link], _UNDEFINED, link.reference) for link in found.undefined]
    for same, fate, target in judged:
        is_excluded = rules.exclude and _is_excluded(same[0], target, root, rules)
        yield same, "excluded" if is_excluded else fate, target


def _is_for_readers(link: Link, root: Root | None) -> bool:
    element = link.element
    if element is None or element.tag not in ("link", "form"):
        return True
    if element.tag == "link":
        relations = markup.words(element, "rel")  # DocBook gives its author's address with none
        return link.kind == "asset" or (bool(relations) and _ENDPOINTS.isdisjoint(relations))
    # A server may refuse a form that is sent without its fields. A file is there or not.
    is_local = root and link.url and root.locate(link.url, from_markdown=False)
    return bool(is_local) and markup.words(element, "method") in ([], ["get"])


def _fate(
    link: Link, document: FileOrPage, site: Site | None, rules: CheckRules
) -> tuple[Fate, str]:
    root, reference = document.root, link.reference
    if not (reference or link.url):
        return Problem("broken", "empty_link"), _EMPTY
    if link.url is None and _OTHER_SCHEME.match(reference):
        return "other_scheme", reference.partition("#")[0]
    # A served page should have none left.
    if (
        root
        and ("{" in reference or "<" in reference or "%" in reference)
        and _TEMPLATE.search(reference)
    ):
        return "template", reference
    if link.url is None:
        return Problem("broken", "invalid_host"), reference.partition("#")[0]
    is_markdown = document.content_type == MARKDOWN
    if is_markdown and root and root.markdown_root and re.match("/(?!/)", reference):
        target, is_there = under(root.markdown_root, reference)
        if is_there:
            return "checked", target
        fate: Fate = MISSING
    else:
        fate, target = _located(link.url, root, is_markdown, rules)
    if fate is MISSING and is_markdown and root and _is_on_github(reference, document.name, root):
        return "code_host", target
    if site is None or not is_file(target) or reference.startswith(("#", "?")):
        return fate, target
    if fate is not MISSING and _NAMES_A_FILE.match(reference):
        return fate, target
    if root and root.base_url and not _IS_RELATIVE.match(reference):
        reference = quote(root.path_of(target), errors="surrogateescape")
    # A link is good if it works in the site that is built, or else among the sources.
    found = site.find(document.name, reference)
    if isinstance(found, str):
        return "checked", found
    return found if fate is MISSING else fate, target


@lru_cache(maxsize=16384)
def _located(
    url: str, root: Root | None, from_markdown: bool, rules: CheckRules
) -> tuple[Fate, str]:
    """The pages of a site repeat its menu, so most links are answered from the cache."""
    if root and (found := root.locate(url, from_markdown=from_markdown)):
        return "checked" if found[1] else MISSING, found[0]
    return "offline" if rules.offline and not rules.is_own(url) else "checked", url


def _is_on_github(reference: str, file: str, root: Root) -> bool:
    if "../" not in reference or ".html" in reference:
        return False
    folder = "" if reference[0] == "/" else relpath(dirname(file), root.repository or root.folder)
    path = normpath(join(folder, re.split("[?#]", reference)[0].lstrip("/")))
    return _ON_GITHUB.fullmatch(path) is not None


def _is_excluded(link: Link, target: str, root: Root | None, rules: CheckRules) -> bool:
    endings = {"", f"#{link.fragment}" if link.fragment else ""}
    if root is None or not is_file(target):
        return any(rules.excludes_url(target + ending) for ending in endings)
    if urls.looks_like_url(link.reference) and rules.excludes_url(link.reference):
        return True
    return any(rules.excludes_file(target + ending, root) for ending in endings)
