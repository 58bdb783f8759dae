"""What all formats share: a safe destination, whole files only, and the result."""

import os
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, get_args

from msgspec import Struct

from crawler.errors import UsageError
from crawler.export.escaping import guarded
from crawler.export.images import Images
from crawler.lists.list_files import would_hold
from crawler.model.settings import Items, Scripts, Settings, TextView, View
from crawler.model.summary import Documents, ItemCounts
from crawler.model.text import agreeing
from crawler.model.visit import HandlerFailure
from crawler.schedule.plan import Policy
from crawler.store.db.database import Database
from crawler.store.db.disk import disk_errors, sync_file
from crawler.store.db.layout import PRIVATE, Layout
from crawler.store.query import stored_sources
from crawler.store.query.links import TAKE_ALL

_STDOUT = ("-", "/dev/stdout")
_TYPES_NAMED = 10
_NOTES = {
    "unchanged": "[was|were] there already",
    "removed": "[was|were] removed",
    "edited": "had been edited, and [was|were] left alone",
    "undecodable": "bod[y is|ies are] no whole image[|s], and [was|were] left out",
    "unreadable": "document[|s] could not be read",
    "incomplete": "document[|s] could be read only in part",
    "handler_errors": "page[|s] made the handler fail, and [has|have] no rows",
    "not_asked": "link[ was|s were] not asked for, as only text was taken: "
    f"`{TAKE_ALL}` fetches [it|them]",
    "missing": "bod[y is|ies are] no longer in the store",
    "damaged": "bod[y is|ies are] damaged: `crawler verify --repair` has [it|them] fetched again",
}


class Options(NamedTuple):
    policy: Policy  # for `next_due`
    settings: Settings
    events: bool = False
    name: str | None = None
    caption: str | None = None
    shard_size: int | None = None
    images: Images | None = None
    view: View | None = None
    chunk: int | None = None
    items: Items | None = None
    all_pages: bool | None = None
    keep_removed: bool | None = None
    scripts: Scripts | None = None

    @property
    def is_text(self) -> bool:
        return self.view in get_args(TextView)


class Exported(ItemCounts, Struct, kw_only=True):
    """What an export did. Give `last_seq` as `after` to the next one."""

    last_seq: int
    written: int = 0  # files, rows, samples or records
    unchanged: int = 0
    removed: int = 0
    edited: int = 0  # files that someone else has changed, and that were left alone
    missing: int = 0  # bodies that retention or a repair has removed
    damaged: int = 0
    not_asked: int = 0  # links that a copy, a WARC or items would need
    undecodable: int = 0
    unreadable: int = 0  # documents whose text can't be had
    unreadable_urls: dict[str, str] = {}  # the first of those, each with the cause
    incomplete: int = 0  # documents that lack a part, such as a PDF's scanned pages
    incomplete_urls: dict[str, str] = {}  # the first of those, each with what it lacks
    no_reader: dict[str, int] = {}  # bodies that are no documents, by media type
    handler_errors: int = 0  # pages, whose items are left out
    handler_failures: list[HandlerFailure] = []  # the first of those
    mixed_fields: list[str] = []  # those that Parquet holds as text, since no one type fits
    documents: Documents | None = None  # of a text view

    def notes(self) -> dict[str, str]:
        """A line for each count that is not zero, besides `written`."""
        notes = {
            name: agreeing(n, note) for name, note in _NOTES.items() if (n := getattr(self, name))
        }
        if counts := Counter(self.no_reader):
            types = [f"{n:,} {name}" for name, n in counts.most_common(_TYPES_NAMED)]
            types += ["others"] * (len(counts) > _TYPES_NAMED)
            files = agreeing(counts.total(), "file[ has|s have] no reader")
            notes["no_reader"] = f"{files}: {', '.join(types)}"
        if names := self.mixed_fields:
            fields = agreeing(
                len(names), "field[|s] fit[s|] no one type, and [is|are] text or JSON"
            )
            notes["mixed_fields"] = f"{fields}: {', '.join(names[:_TYPES_NAMED])}"
        return notes

    def without_text(self) -> list[str]:
        """A line for each of the first documents that could not be read, or not wholly."""
        return [
            *(f"No text from {url}: {why}" for url, why in self.unreadable_urls.items()),
            *(f"Only a part of {url}: {why}" for url, why in self.incomplete_urls.items()),
        ]


def _require_outside(layout: Layout, path: Path) -> None:
    real = path.resolve()
    own = [part.resolve() for part in vars(layout).values() if isinstance(part, Path)]
    if any(
        real == part or (part != layout.root.resolve() and part in real.parents) for part in own
    ):
        raise UsageError(f"can't export to {path}: it is part of the store")


def make_folder(layout: Layout, folder: Path) -> None:
    if is_stream(folder):
        raise UsageError(f"can't export to {folder}: this format is a folder of files")
    _require_outside(layout, folder)
    _require_outside(layout, folder / PRIVATE)
    _make(folder)


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise UsageError(f"can't export to {folder}: it is not a folder") from None
    except OSError as error:
        raise UsageError(f"can't export to {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(f"can't export to {folder}: it is not writable")


@contextmanager
def single_file(db: Database, path: Path) -> Iterator[BinaryIO]:
    """The destination of a format that is one file."""
    _require_outside(db.layout, path)
    if path.is_dir():
        raise UsageError(f"can't export to {path}: it is a folder, and this format is one file")
    if is_stream(path):
        with disk_errors(f"write {path}"):
            stream = os.fdopen(os.dup(1), "wb") if str(path) in _STDOUT else path.open("wb")
        with stream:
            yield guarded(stream)
        return
    for location in (
        source.location for source in stored_sources.remembered(db) if source.kind == "list"
    ):
        if location != stored_sources.STDIN and would_hold(location, path):
            raise UsageError(
                f"can't export to {path}: it would be read as one of the store's lists ({location})"
            )
    _make(path.parent)
    with whole_file(path) as file:
        yield file


def not_ours(path: Path) -> UsageError:
    return UsageError(f"{path} was not written by an export; move it or use another folder")


def is_stream(path: Path) -> bool:
    return str(path) in _STDOUT or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that gets its name once it is complete."""
    path = path.resolve()
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")
    with disk_errors(f"write {path}"):
        try:
            with partial.open("xb", buffering=1 << 20) as file:
                yield file
                file.flush()
                sync_file(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
