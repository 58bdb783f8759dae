"""The findings that a project has accepted: a line of JSON for each page and target, sorted.

Paths start at the repository, and the checked site's URLs at `/`. So the file is the same from any
working folder, and on any port.
"""

import os
from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from crawler.check.folders import Root
from crawler.check.inventories import CheckRules
from crawler.check.paths import is_file, rebased
from crawler.errors import UsageError
from crawler.export.escaping import json_lines
from crawler.model import urls
from crawler.model.findings import Accepted, Finding, Problem


class _Entry(msgspec.Struct, frozen=True, order=True):
    page: str
    target: str


class Coverage(NamedTuple):
    """What one check has looked at."""

    rules: CheckRules
    roots: dict[str, Root | None]  # of the files whose links were read
    starts: list[str]
    problems: dict[str, Problem]  # by target
    unreadable: set[str]

    def includes(self, page: str, target: str) -> bool:
        """Whether a link from there would have been judged, if it were still there."""
        rules, root = self.rules, self.roots.get(page)
        for name in target, target.partition("#")[0]:
            if root and is_file(name) and rules.excludes_file(name, root):
                return False
            with suppress(urls.InvalidUrlError):  # a path, or a malformed URL, is not asked for
                if not rules.allows(urls.parse(name)[0]) or rules.excludes_url(name):
                    return False
        if is_file(page):
            return root is not None or not Path(page).exists()
        problem = self.problems.get(page)
        if page in self.unreadable or (problem and problem.reason not in ("not_found", "gone")):
            return False
        folders = tuple(start.rpartition("/")[0] + "/" for start in self.starts)
        return page.startswith(folders) and rules.allows(page)


class Baseline:
    def __init__(
        self, file: str, top: str | None, origin: str, *, is_updated: bool, strict: bool
    ) -> None:
        self._file, self._origin = Path(file), origin
        self._top = top or str(self._file.parent)
        self._is_updated, self._strict = is_updated, strict
        self._known = self._load()
        self._found: set[_Entry] = set()
        self._count = 0

    def _load(self) -> set[_Entry]:
        try:
            lines = self._file.read_bytes().removeprefix(BOM_UTF8).splitlines()
        except FileNotFoundError:
            if self._is_updated:
                return set()
            raise UsageError(
                f"there is no {self._file}; add --update-baseline to write it"
            ) from None
        except OSError as error:
            raise UsageError(f"can't read {self._file}: {error.strerror}") from None
        return {self._parsed(line, number) for number, line in enumerate(lines, 1) if line.strip()}

    def _parsed(self, line: bytes, number: int) -> _Entry:
        try:
            return msgspec.json.decode(line, type=_Entry)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            why = "a merge conflict" if line.startswith(b"<<<<<<<") else error
            raise UsageError(
                f"{self._file} is no baseline (line {number}: {why}); mend or delete it"
            ) from None

    def accepts(self, finding: Finding) -> bool:
        entry = self._entry(finding)
        # Another site's bad day would make the file differ at each run, and hide a later 404.
        is_lasting = finding.verdict == "broken" or (
            finding.verdict == "unsure"
            and (self._strict or not urls.looks_like_url(finding.target))
        )
        if entry not in self._known and not (self._is_updated and is_lasting):
            return False
        self._found.add(entry)
        self._count += 1
        return True

    def _entry(self, finding: Finding) -> _Entry:
        finding = rebased(finding, self._top)
        return _Entry(self._from_origin(finding.page), self._from_origin(finding.target))

    def _from_origin(self, name: str) -> str:
        return name.removeprefix(self._origin) if name.startswith(f"{self._origin}/") else name

    def _in_full(self, name: str) -> str:
        if name.startswith("/"):
            return self._origin + name
        if urls.looks_like_url(name):
            return name
        return os.path.normpath(Path(self._top, name)) + "/" * name.endswith("/")

    def finish(self, coverage: Coverage) -> Accepted:
        """What this check did not look at is not mended, and stays in the file."""

        def is_mended(entry: _Entry) -> bool:
            if entry.page.startswith("/") and not self._origin:
                return False
            return coverage.includes(self._in_full(entry.page), self._in_full(entry.target))

        mended = set(filter(is_mended, self._known - self._found))
        if self._is_updated:
            from crawler.export.output import whole_file  # which is slow to import

            with whole_file(self._file) as file:
                file.write(json_lines(sorted((self._known | self._found) - mended)))
        return Accepted(self._count, len(mended), self._is_updated)
