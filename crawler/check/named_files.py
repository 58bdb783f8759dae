"""The files that a folder or some named files stand for."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from crawler.check.folders import Root
from crawler.check.git import Repository
from crawler.check.inventories import MARKDOWN, FileOrPage, type_of_file
from crawler.check.paths import repository_of, shown
from crawler.errors import UsageError
from crawler.lists.stamps import given_path
from crawler.store.db.layout import PRIVATE

_MOST_NAMED = 5  # in a note
_IGNORED, _LINKED, _NESTED = "ignored by git", "symbolic links", "other repositories"


class Files:
    def __init__(
        self, names: list[str], base_url: str | None, root: str | None, notes: list[str]
    ) -> None:
        self._base_url, self._markdown_root, self._notes = base_url, root, notes
        self._repositories: dict[str, Repository | None] = {}
        self._found: dict[str, FileOrPage] = {}  # each under the first target that holds it
        self._pushed: dict[str, Repository] = {}  # the files whose readers lack the ignored
        self._skipped: dict[str, str] = {}  # why, for each path
        paths = {self._add(name) for name in names}
        self.documents = list(self._found.values())
        if base_url and len({each.root.folder for each in self.documents if each.root}) > 1:
            raise UsageError(
                "--base-url says where one folder will be served; name only that folder"
            )
        for why in _IGNORED, _NESTED, _LINKED:
            skipped = {path for path, cause in self._skipped.items() if cause == why}
            self._note(why, skipped - paths - self._found.keys())

    def is_left_behind(self, target: str, *, by: str) -> bool:
        """Whether a push would take the file `by`, and not the target that it links to."""
        return by in self._pushed and self._pushed[by].ignores(target)

    def _add(self, name: str) -> str:
        path = Path(os.path.abspath(given_path(name)))  # noqa: PTH100  # links stay unresolved
        if not path.exists():
            raise UsageError(
                f"{name} is no file or folder. A site's URL starts with http:// or https://"
            )
        top = repository_of(str(path))
        git = self._repository(top) if top else None
        if path.is_dir():
            folder, files = str(path), self._in_folder(str(path), git, is_top=str(path) == top)
        elif path.is_file() and type_of_file(path.name):
            here = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
            folder, files = top or str(here), [str(path)]
        else:
            raise UsageError(
                f"{name} is no HTML or Markdown file. For a list of URLs, use "
                "`crawler sync LIST --fail-on unavailable,failed`"
            )
        root = Root(folder, self._base_url, top, path.is_dir(), self._markdown_root)
        for file in files:
            self._found.setdefault(file, FileOrPage(file, type_of_file(file), root=root))
        if git:
            self._pushed |= dict.fromkeys(_pushed(files, git), git)
        return str(path)

    def _repository(self, top: str) -> Repository | None:
        if top not in self._repositories:
            try:
                self._repositories[top] = Repository(top)
            except OSError as error:
                self._repositories[top] = None
                self._notes.append(
                    f"What git ignores in {top} was taken like other files, "
                    f"as git failed: {error.strerror}"
                )
        return self._repositories[top]

    def _in_folder(self, folder: str, git: Repository | None, *, is_top: bool) -> list[str]:
        """A folder that is named below the top may be a build's output, which git ignores."""
        if git and git.ignores_whatever_is_in(folder):
            git = None
        skipped: dict[str, str] = {}

        def is_wanted(path: str, is_folder: bool) -> bool:
            if is_folder and os.path.islink(path):  # noqa: PTH114
                skipped[path] = _LINKED
            elif git and is_folder and os.path.lexists(f"{path}/.git"):
                skipped[path] = _NESTED
            elif git and (git.ignores_by_name(path) if is_folder else is_ignored(git, path)):
                skipped[path] = _IGNORED
            return path not in skipped

        def is_ignored(git: Repository, file: str) -> bool:
            can_be_built = not is_top and type_of_file(file) != MARKDOWN
            return not can_be_built and git.ignores(file)

        files = sorted(_walk(folder, is_wanted))
        if git and not files:  # so the ignored ones are meant
            return self._in_folder(folder, None, is_top=is_top)
        self._skipped |= skipped
        return files

    def _note(self, why: str, skipped: set[str]) -> None:
        names = [shown(path) for path in sorted(skipped) if _holds_a_document(path)]
        if names:
            more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
            listed = ", ".join(names[:_MOST_NAMED]) + more
            self._notes.append(f"Not read ({why}): {listed}. To check one, name it.")


def _pushed(files: list[str], git: Repository) -> list[str]:
    """Markdown is read on a code host. Pages among built ones are served with what was built."""
    ignored = set(filter(git.ignores, files))
    is_built = any(type_of_file(file) != MARKDOWN for file in ignored)
    return [
        file
        for file in files
        if file not in ignored
        and (type_of_file(file) == MARKDOWN or (not is_built and git.tracks(file)))
    ]


def _walk(folder: str, is_wanted: Callable[[str, bool], bool]) -> Iterator[str]:
    """Its documents, and the folders that can't be listed, which will be reported as unreadable."""
    waiting = [folder]
    while waiting:
        try:
            with os.scandir(parent := waiting.pop()) as listing:
                found = list(listing)
        except OSError:
            yield parent
            continue
        for entry in found:
            try:
                # Reading a pipe would never end, and a dangling link has nothing to check.
                is_folder, is_file = entry.is_dir(), entry.is_file()
            except OSError:
                is_folder, is_file = False, True
            if is_folder and entry.name not in (".git", PRIVATE) and is_wanted(entry.path, True):
                waiting.append(entry.path)
            elif is_file and type_of_file(entry.name) and is_wanted(entry.path, False):
                yield entry.path


def _holds_a_document(path: str) -> bool:
    return not Path(path).is_dir() or any(_walk(path, lambda _path, _is_folder: True))
