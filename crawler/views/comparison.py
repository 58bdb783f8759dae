"""Comparing the two bodies of a change, without the parts that `[changes]` says to ignore."""

from collections.abc import Callable, Iterator

from crawler.content.documents import ParseError
from crawler.content.ignoring import Ignoring
from crawler.errors import UsageError
from crawler.model.classify import is_text
from crawler.model.settings import Changes
from crawler.store.query.changes import Change
from crawler.store.query.scan import Scan
from crawler.views.calls import Unreadable, read_bodies
from crawler.views.diff import diff_lines

_LARGEST = 16 << 20
_NOT_COMPARED = "it counts as changed without being compared"


class BodyComparison:
    def __init__(
        self, settings: Changes, on_unreadable: Callable[[str, str], None], *, diff: bool
    ) -> None:
        self._on_unreadable = on_unreadable
        try:
            self._ignoring = Ignoring(settings.ignore_selectors, settings.ignore_patterns)
        except ValueError as error:
            raise UsageError(f"[changes]: {error}") from None
        self._ignores, self._diff = settings != Changes(), diff

    def real_changes(self, scan: Scan, page: list[Change]) -> Iterator[Change]:
        """The changes that count. One whose bodies can't be compared does."""
        pairs = [(c.previous_sha256, c.sha256) for c in page if self._compares(c)]
        contents = read_bodies(
            scan.db, [sha256 or "" for pair in pairs for sha256 in pair], _LARGEST
        )
        for change in page:
            if not self._compares(change) or self._differ(change, next(contents), next(contents)):
                yield change

    def _compares(self, change: Change) -> bool:
        wanted = self._ignores or self._diff
        return wanted and change.change == "changed" and is_text(change.content_type)

    def _differ(self, change: Change, old: bytes | Unreadable, new: bytes | Unreadable) -> bool:
        if isinstance(old, Unreadable) or isinstance(new, Unreadable):
            why = f"a version is over {_LARGEST >> 20} MiB, damaged, or no longer in the store"
            self._on_unreadable(change.url, f"{_NOT_COMPARED}: {why}")
            return True
        ignoring, kind = self._ignoring, change.content_type
        try:
            if ignoring.digest(old, kind) == ignoring.digest(new, kind):
                return False
            if self._diff:
                lines = diff_lines(ignoring.lines(old, kind), ignoring.lines(new, kind))
                change.diff = "".join(f"{line}\n" for line in lines)
        except ParseError as error:
            self._on_unreadable(change.url, f"{_NOT_COMPARED}: {error}")
        return True
