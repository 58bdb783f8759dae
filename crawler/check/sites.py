"""The links of a site generator's sources, which are meant for the site that it builds.

The caches here belong to the child processes, which last for one check.
"""

# As in folders.py, pathlib would be too slow.
# ruff: noqa: PTH112, PTH113, PTH118, PTH120

import os
import re
from functools import cache, cached_property
from os.path import dirname, isdir, isfile, join, normpath
from urllib.parse import unquote

from crawler.check.folders import cached_entries as entries
from crawler.check.generators import GENERATORS, Generator, Hugo, read, setting
from crawler.check.inventories import MARKDOWN_SUFFIXES
from crawler.model.findings import GENERATED, Problem

MISSING, UNSURE = Problem("broken", "not_found"), Problem("unsure", "not_found", GENERATED)

_MARKS = re.compile("|".join(f"(?P<{each.__name__}>{each.marks})" for each in GENERATORS))
_SOURCE = "|".join(MARKDOWN_SUFFIXES)
_MARKDOWN = re.compile(rf"\.({_SOURCE})/?$")
_PAGE = re.compile(rf"\.({_SOURCE}|html)$")
_STEM_END = re.compile(rf"(/(_?index|README))?(\.({_SOURCE}|html))?/?$")
_OTHER_FILE = re.compile(r"\.(?!html?$)[a-zA-Z]\w{0,4}$")
_MADE_BY_A_BUILD = (".xml", ".css", ".js", ".json", ".txt", ".ico", ".webmanifest")
_FRONT_MATTER = re.compile(r"(---|\+\+\+).*?\n\1", re.DOTALL)
# What brings text from elsewhere: includes, shortcodes, snippets, API docs, tabs and hooks.
_INCLUDES = re.compile(
    r"\{\{#(?:rustdoc_)?include [^}]*\.md|\{% *include|\{\{[<%]|\{!|--8<--|<!-- *(?:@include|\w+:\w)"
    r"|\n(?:::: +\w+\.|import .*\.mdx?['\"]|#+ +<| *=== \")"
)
_PLAIN_CONFIGS = {"config", "config.toml", "config.yaml", "config.yml", "config.json"}
_NO_SOURCES = ("node_modules", "_site", "vendor")
_ABOVE = "/\0"  # stands for the folder that holds the site. No file can have its name


class Site:
    def __init__(self, generator: Generator) -> None:
        self.generator, config = generator, generator.config
        # The innermost folder comes last, and has the last word on a file.
        mounts = {normpath(join(generator.folder, k)): v for k, v in generator.mounts().items()}
        near = join(dirname(generator.folder), "")  # a config is no reason to search the whole disk
        self._mounts = sorted(m for m in mounts.items() if m[0].startswith(near) and isdir(m[0]))
        base = setting(config, "(?i:site[-_]url|base_?url|base)", " *")
        self._base = "/" + re.sub(r"^\w+://[^/]*", "", base).strip("/")

    def holds(self, file: str) -> bool:
        return any(file.startswith(f"{folder}/") for folder, _ in self._mounts)

    def may_add_anchors(self, source: str) -> bool:
        return not self.generator.knows_anchors or _INCLUDES.search(f"\n{source}") is not None

    def find(self, file: str, reference: str) -> str | Problem:
        """The source of what a link in `file` leads to. The reference has no host."""
        path = re.sub("^@(site)?/", "/", unquote(re.split("[?#]", reference)[0]))
        if self.generator.renames_links:
            path = _MARKDOWN.sub(".html", path)
        elif _MARKDOWN.search(path):
            return self._find_source(file, path.rstrip("/"))
        index, is_rooted = self._index, path.startswith("/")
        own = index.addresses.get(file) or self._path_of(file)
        address = self._resolved(own, path)
        for each in address, f"{address}.html", join(address, "index.html"):
            if each in index.files:
                return index.files[each]
        if _OTHER_FILE.search(path):
            if is_rooted and isfile(in_project := self.generator.folder + path):
                return in_project
            is_sure = not (
                path.endswith(_MADE_BY_A_BUILD) or (is_rooted and self._is_open(address))
            )
            return MISSING if is_sure else UNSURE
        # A source by that name gets another address, as far as we can tell.
        is_near = _stem(self._resolved(self._path_of(file), path)) in index.stems
        is_outside = is_rooted and not path.startswith(self._base)
        if is_near or is_outside or _stem(address) in index.stems or self._is_open(address):
            return UNSURE
        return MISSING

    def _find_source(self, file: str, path: str) -> str | Problem:
        """A generator turns a link to a Markdown file into one to its page."""
        own, generator = self._path_of(file), self.generator
        wanted = [self._resolved(own, path)]
        if generator.links_from_root:
            top = self._mount_of(file)[1]
            wanted += [normpath(join(top, path.lstrip("/"))), normpath(join("/", path))]
        if found := next(filter(None, map(self._index.files.get, wanted)), None):
            return found
        # A translation takes the pages that it lacks from the site whose config it inherits.
        inherited = setting(generator.config, "INHERIT")
        other = inherited and _site_in(dirname(normpath(join(generator.folder, inherited))))
        return UNSURE if other and wanted[0] in other._index.files else MISSING

    def _is_open(self, address: str) -> bool:
        """Whether a page may be there without a source. In a folder of plain pages none is."""
        if address.startswith(_ABOVE) or not self.generator.knows_anchors:
            return True
        folder, _, name = _stem(address).rpartition("/")
        index = self._index
        return self.generator.adds_pages and (
            folder not in index.folders or name.lower() in index.names
        )

    def _resolved(self, base: str, path: str) -> str:
        if path.startswith("/"):
            has_base = self._base != "/" and f"{path}/".startswith(f"{self._base}/")
            base, path = "/", path[len(self._base) * has_base :].lstrip("/")
        inside = normpath(join(base.rpartition("/")[0][1:], path))
        if f"{inside}/".startswith("../"):
            return _ABOVE
        return "/" if inside == "." else f"/{inside}{'/' * path.endswith('/')}"

    def _mount_of(self, file: str) -> tuple[str, str]:
        held = [mount for mount in self._mounts if file.startswith(f"{mount[0]}/")]
        return held[-1] if held else (dirname(file), "/")

    def _path_of(self, file: str) -> str:
        folder, top = self._mount_of(file)
        return top + file[len(folder) + 1 :]

    @cached_property
    def _index(self) -> "_Index":
        index = _Index()
        for address in "/", *self.generator.added():
            index.add(address, self.generator.folder)  # which has no anchors to miss
        for folder, top in self._mounts:
            for parent, folders, names in os.walk(folder):
                folders[:] = sorted(n for n in folders if n[0] != "." and n not in _NO_SOURCES)
                for file in (f"{parent}/{name}" for name in sorted(names)):
                    index.add_source(file, top + file[len(folder) + 1 :], self.generator)
        return index


class _Index:
    def __init__(self) -> None:
        self.files: dict[str, str] = {}  # the source of each file of the built site
        self.addresses: dict[str, str] = {}  # of each source that is a page
        self.stems: set[str] = set()  # of those sources, and their last parts
        self.names: set[str] = set()
        self.folders: set[str] = set()  # of the built site that have such pages, but for its top

    def add(self, address: str, file: str) -> str:
        address = re.sub("/+", "/", f"/{address}")
        self.files[f"{address}index.html" if address.endswith("/") else address] = file
        return address

    def add_source(self, file: str, path: str, generator: Generator) -> None:
        self.files[path] = file
        if not (extension := _PAGE.search(path)):
            return
        self.stems.add(stem := _stem(path))
        self.names.add(stem.rpartition("/")[2].lower())
        front = (
            generator.reads_front_matter and isfile(file) and _FRONT_MATTER.match(read(file, 8192))
        )
        if extension[1] == "html" and not front:  # it is copied as it is
            return
        given = generator.addresses(path[: extension.start()], front[0] if front else "")
        if addresses := [self.add(address, file) for address in given]:
            self.addresses[file] = addresses[0]
            self.folders.update(filter(None, [_stem(addresses[0]).rpartition("/")[0]]))


def _stem(path: str) -> str:
    """The same for a page's source and for each form of its address."""
    return _STEM_END.sub("", path, count=1)


@cache
def built_from(folder: str, top: str, *, is_markdown: bool) -> Site | None:
    """The site that the files of a folder belong to, by the nearest config at or below `top`.

    Markdown belongs to it only among its sources. HTML beside them may be its templates.
    """
    above = folder
    while True:
        # Docusaurus is often kept in a folder beside the `docs` that it builds.
        site, beside = _site_in(above), "website" in entries(above) and _site_in(f"{above}/website")
        if site and folder == top and not site.generator.knows_anchors:
            return None  # the README of a web application is no page of it
        if site and (site.holds(f"{folder}/") or not is_markdown):
            return site
        if beside and beside.holds(f"{folder}/"):
            return beside
        if len(above) <= len(top):
            return None
        above = dirname(above)


@cache
def _site_in(folder: str) -> Site | None:
    names = entries(folder)
    marks = {
        found.lastgroup: found[0] for name in sorted(names) if (found := _MARKS.fullmatch(name))
    }
    if "content" in names and (plain := names & _PLAIN_CONFIGS):
        marks.setdefault(Hugo.__name__, max(plain))
    for kind in GENERATORS:
        if mark := marks.get(kind.__name__):
            path = join(folder, mark)
            inside = (join(path, name) for name in entries(path) if name.startswith("config."))
            config = "".join(read(file) for file in (path, *inside) if isfile(file))
            return Site(kind(folder, config))
    return None
