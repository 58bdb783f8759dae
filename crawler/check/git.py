"""What git says of the files in a repository."""

import os
import subprocess
from collections.abc import Iterable
from functools import lru_cache

# A hook is run with these set, relative to the folder that it starts in.
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class Repository:
    """Raises OSError if git fails."""

    def __init__(self, top: str) -> None:
        self._top = os.path.realpath(top)
        self._real_folder = lru_cache(maxsize=None)(os.path.realpath)
        self._is_in_ignored = lru_cache(maxsize=None)(self._lies_in_ignored)
        self._tracked = self._paths("ls-files", "-z", "--cached")
        # A folder stands for its files if all are ignored, whether or not a rule names the folder.
        self._ignored = self._paths(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        self._named_by_rule = self._matching(self._ignored)

    def tracks(self, path: str) -> bool:
        return self._real(path) in self._tracked

    def ignores(self, path: str) -> bool:
        return bool(self._ignored) and self._is_in_ignored(self._real(path))

    def _lies_in_ignored(self, real: str) -> bool:
        return real in self._ignored or (
            bool(real) and self._is_in_ignored(real.rpartition("/")[0])
        )

    def ignores_by_name(self, folder: str) -> bool:
        """As `build/` does, and `*.html` does not."""
        return self._real(folder) in self._named_by_rule

    def ignores_whatever_is_in(self, folder: str) -> bool:
        """As `build/` and `build/*` do, though some file there may be tracked."""
        folder = self._real_folder(folder)
        return folder.startswith(f"{self._top}/") and bool(self._matching([f"{folder}/any-name"]))

    def _real(self, path: str) -> str:
        """To git, a symbolic link is a file of its own."""
        folder, _, name = path.rstrip("/").rpartition("/")
        return f"{self._real_folder(folder)}/{name}"

    def _matching(self, paths: Iterable[str]) -> set[str]:
        given = "".join(f".{path.removeprefix(self._top)}\0" for path in paths)
        return self._paths("check-ignore", "-z", "--no-index", "--stdin", given=given)

    def _paths(self, *arguments: str, given: str = "") -> set[str]:
        environment = {key: value for key, value in os.environ.items() if key not in _LOCATIONS}
        # A repository's settings could otherwise name a program for git to run.
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        done = subprocess.run(
            command, cwd=self._top, env=environment, input=os.fsencode(given), capture_output=True
        )
        if done.returncode not in (0, 1):  # `check-ignore` gives 1 if nothing matches
            raise OSError(0, os.fsdecode(done.stderr).partition("\n")[0])
        names = filter(None, os.fsdecode(done.stdout).split("\0"))
        return {f"{self._top}/{name.removeprefix('./').rstrip('/')}" for name in names}
