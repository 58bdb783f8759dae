"""A folder as a static host would serve it: from a file to its URL, and from a URL to its file.

The caches here belong to the child processes, which last for one check.
"""

# pathlib would double the time that a link takes.
# ruff: noqa: PTH112, PTH113, PTH118, PTH120, PTH208

import os
from functools import lru_cache
from os.path import dirname, isdir, isfile, join, relpath
from typing import NamedTuple
from urllib.parse import quote, unquote

from crawler.model import urls

_NOWHERE = "https://folder.invalid/"
# In a URL, this stands for one of the folders above the root. No file can have its name.
_ABOVE = "%00/"


class Root(NamedTuple):
    folder: str  # what `/` means
    base_url: str | None
    repository: str | None
    is_served: bool  # it was named as a folder, and is not only where some named files lie
    markdown_root: str | None = None  # what `/` means in Markdown, if the user has said so

    def url_of(self, file: str, *, is_markdown: bool) -> str:
        """On a host, `..` stops at the root. In Markdown and in single files it goes on."""
        path = quote(self.path_of(file)[1:], errors="surrogateescape")
        if self.base_url or (self.is_served and not is_markdown):
            return (self.base_url or _NOWHERE) + path
        return _NOWHERE + _ABOVE * self._levels + path

    def path_of(self, file: str) -> str:
        """The file as a path from the root, which is what patterns are held against."""
        top = join(self.folder, "")
        return f"/{file[len(top) :] if file.startswith(top) else relpath(file, top)}"

    @property
    def _levels(self) -> int:
        return self.folder.count("/") + 1

    def locate(self, url: str, *, from_markdown: bool) -> tuple[str, bool] | None:
        """The path that a URL names, and whether that is there. None for another site's URL."""
        top, place = urls.place_of(self.base_url or _NOWHERE), urls.place_of(url)
        if not f"{place}/".startswith(top):
            return None
        rest, folder, depth = place[len(top) :], self.folder, 0
        while rest.startswith(_ABOVE):
            rest, depth = rest[len(_ABOVE) :], depth + 1
        for _ in range(self._levels - depth if depth else 0):
            folder = dirname(folder)
        # A code host shows a folder's README, and never its index page.
        is_on_host = from_markdown and self.repository and not self.base_url
        indexes = ("README.md",) if is_on_host else ("index.html", "README.md")[: 1 + from_markdown]
        found = _served(folder, rest, indexes)
        if is_on_host and self.repository and not (found[1] or depth):
            # Also if it is missing, so that its name does not depend on which folder is checked.
            return _served(self.repository, rest, indexes)
        return found


def under(folder: str, reference: str) -> tuple[str, bool]:
    """As `locate`, for a Markdown link that begins with `/`, if that means this folder."""
    path = urls.path_of(urls.resolve(_NOWHERE, reference.replace("\\", "%5C")))
    return _served(folder, path, ("index.html", "index.md", "README.md"))


def _served(folder: str, url_path: str, indexes: tuple[str, ...]) -> tuple[str, bool]:
    names = [unquote(name, errors="surrogateescape") for name in url_path.split("/") if name]
    path, is_folder = join(folder, "/".join(names).lstrip("/")), url_path[-1:] in ("", "/")
    parent = _spelled_so(folder, names[:-1])
    choices = [] if is_folder else [(parent, names[-1]), (parent, f"{names[-1]}.html")]
    inner = parent and _spelled_so(parent, names[-1:])
    for holder, name in (*choices, *((inner, index) for index in indexes)):
        if holder and (file := _spelled_so(holder, [name])) and isfile(file):
            return file, True
    # A code host lists a folder that has no index.
    is_listed = "README.md" in indexes and inner is not None and isdir(path)
    return join(path, "") if is_folder else path, is_listed


def _spelled_so(folder: str, names: list[str]) -> str | None:
    """Asking for the path would not do: some disks ignore letter case, and hosts don't."""
    for name in names:
        if name not in cached_entries(folder):
            return None
        folder = f"{folder.rstrip('/')}/{name}"
    return folder


def entries(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except (OSError, ValueError):
        return frozenset()


cached_entries = lru_cache(maxsize=1024)(entries)
