"""The files that a folder or some named files stand for."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from crawler.check.folders import Root
from crawler.check.reading import Document, type_of_file
from crawler.errors import UsageError
from crawler.export.output import PRIVATE
from crawler.lists.stamps import given_path

# A hook is run with these set, relative to the folder that it starts in.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def documents(names: list[str], base_url: str | None, notes: list[str]) -> list[Document]:
    """Each file once, under the first target that holds it."""
    found: dict[str, Document] = {}
    for name in names:
        path = Path(os.path.abspath(given_path(name)))  # noqa: PTH100  # links stay unresolved
        if not path.exists():
            raise UsageError(
                f"{name} is no file or folder. A site's URL starts with http:// or https://"
            )
        repository = next((up for up in (path, *path.parents) if (up / ".git").exists()), None)
        if path.is_dir():
            folder = path
            files = (repository and _not_ignored(path, notes)) or sorted(_walk(path, notes))
        elif path.is_file() and type_of_file(path.name):
            here = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
            folder, files = repository or here, [str(path)]
        else:
            raise UsageError(
                f"{name} is no HTML or Markdown file. For a list of URLs, use "
                "`crawler sync LIST --fail-on unavailable,failed`"
            )
        root = Root(str(folder), base_url, str(repository) if repository else None, path.is_dir())
        for file in files:
            found.setdefault(file, Document(file, type_of_file(file), root=root))
    if base_url and len({each.root.folder for each in found.values() if each.root}) > 1:
        raise UsageError("--base-url says where one folder will be served; name only that folder")
    return list(found.values())


def _walk(folder: Path, notes: list[str]) -> Iterator[str]:
    def note(error: OSError) -> None:
        notes.append(f"{error.filename} was not read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=note):
        folders[:] = [name for name in folders if name not in (".git", PRIVATE)]
        yield from filter(_is_document, (f"{parent.rstrip('/')}/{name}" for name in names))


def _is_document(path: str) -> bool:
    return type_of_file(path) is not None and Path(path).is_file()


def _not_ignored(folder: Path, notes: list[str]) -> list[str]:
    """Nothing if git ignores the folder itself: a build's output that was named is read whole."""
    try:
        is_top = (folder / ".git").exists()
        if (
            not is_top
            and _git(folder, "check-ignore", "--quiet", "--no-index", ".").returncode == 0
        ):
            return []
        listed = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if listed.returncode:
            raise OSError(0, os.fsdecode(listed.stderr).partition("\n")[0])
    except OSError as error:
        notes.append(f"What git ignores in {folder} was read too, as git failed: {error.strerror}")
        return []
    paths = {str(folder / os.fsdecode(name)) for name in listed.stdout.split(b"\0")}
    return sorted(filter(_is_document, paths))


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    environment = {key: value for key, value in os.environ.items() if key not in _GIT_LOCATIONS}
    # A repository's settings could otherwise name a program for git to run.
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True)
