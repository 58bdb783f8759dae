"""A folder of exported files, with an index of those that are ours.

Invariants:
- A name is given once, and no two names differ only in case.
- A file is staged, then the index commits it with its move, and then it is moved. After a kill,
  the moves that are left are finished.
- A file is replaced or removed only while it is as we left it. No symbolic link is followed.
"""

import ctypes
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import ClassVar, get_args

from msgspec import Struct
from msgspec.structs import astuple

from crawler.errors import UsageError
from crawler.export import names
from crawler.export.folders.staging import Move, Staging
from crawler.export.output import not_ours
from crawler.model.settings import Scripts, TextView, View
from crawler.model.summary import Documents
from crawler.store.consumers import consumer
from crawler.store.consumers.consumer import Consumer, Delivered
from crawler.store.db.database import to_json
from crawler.store.db.disk import disk_errors, sync_folder
from crawler.store.db.layout import PRIVATE
from crawler.store.migrations import folders_and_cursors

MANIFEST = "manifest.jsonl"
# Later entries go to one of 256 folders inside, each of which has the same limit.
FOLDER_ENTRIES = 2000
_MANIFEST_PAGE = 1000
_MOST_REMEMBERED = 20_000  # folders

_TABLES = f"""
CREATE TABLE IF NOT EXISTS names(key TEXT PRIMARY KEY, folder TEXT, entries INT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS moves(staged, path, replaces);
-- What each text file was made from when a pass first looked at it. NULL if it was not there.
CREATE TABLE IF NOT EXISTS earlier(url TEXT PRIMARY KEY, input) WITHOUT ROWID;
INSERT OR IGNORE INTO names VALUES ('', '', 0), ('{MANIFEST}', NULL, NULL);
"""
_MAKE_ALL_DUE = "INSERT OR IGNORE INTO due SELECT url, 0 FROM files WHERE input NOT NULL"


class File(Delivered, gc=False):
    """Its output is the SHA-256 of its bytes. Once it is removed, its name stays reserved.

    Its input is empty while it has a name and is not yet written.
    """

    table: ClassVar[str] = "files"

    wanted: str = ""  # a digest of the path it asked for
    final_url: str | None = None  # which has a say in that path
    path: str = ""
    stamp: str = ""
    about: str = ""  # its lines of the manifest


class _Folder(Struct):
    key: str
    path: str  # empty, or with a slash at the end
    entries: int


_EMPTY = f"{stat.S_IFREG >> 12} 0 "


@contextmanager
def opened(root: Path, view: View | None, template: str | None = None) -> Iterator["Tree"]:
    """Raises StoreBusyError while another export writes this folder."""
    layout = consumer.layout_at(root / PRIVATE)
    with disk_errors(f"export to {root}"):
        layout.spool.mkdir(parents=True, exist_ok=True)
        with (
            consumer.opened(layout) as db,
            closing(Staging(f"{layout.spool}/", f"{root}/")) as staging,
        ):
            tree = Tree(
                root, Consumer(db, File, folders_and_cursors.folder), staging, view, template
            )
            if db.meta("has_manifest") is None and tree.stamp(MANIFEST) is not None:
                raise not_ours(root / MANIFEST)
            yield tree
            tree.clear_spool()


class Tree:
    def __init__(
        self,
        root: Path,
        record: Consumer[File],
        staging: Staging,
        view: View | None,
        template: str | None,
    ) -> None:
        """A folder remembers its view and its template. Once it has files, they can't change."""
        self.root, self.consumer, self.index = root, record, (index := record.db)
        index.execute(_TABLES)
        self.view: View = index.meta("view") or "raw"
        self.template: str | None = index.meta("name")
        if (view or self.view) == "offline" and (template or self.template):
            raise UsageError("an offline copy names its files by their URLs; leave out --name")
        if view not in (None, self.view) or template not in (None, self.template):
            if not record.is_empty():
                raise UsageError(
                    f"{root} holds the {self.view} view, in files that are named by "
                    f"{self.template or 'their URLs'}; use another folder"
                )
            self.view, self.template = view or self.view, template or self.template
            rows = [("view", self.view), ("name", self.template), ("flushed_seq", 0)]
            index.write_rows("REPLACE INTO meta {rows}", rows)
        self.stamp, self.stage, self.stage_bodies = staging.stamp, staging.add, staging.copy
        self._prefix, self._staging = f"{root}/", staging
        self._folders: dict[str, _Folder | None] = {}
        self._changed_folders: dict[str, _Folder] = {}
        self._is_real: dict[str, bool] = {"": True}
        self._made: set[str] = set()  # the folders that we made just now, which hold nothing else
        self._saved: list[File] = []
        self._staged: dict[str, File] = {}  # those of the saved that are yet to get their stamps
        self._moves: list[Move] = []
        self._has_moves = False
        self._start_moves(index.execute("SELECT * FROM moves"))
        self.clear_spool()

    def clear_spool(self) -> None:
        """Of the files that were staged, and then not wanted."""
        self.finish_moves()
        for leftover in self.index.layout.spool.iterdir():
            leftover.unlink()

    @contextmanager
    def batch(self, before_commit: Callable[[], None] = lambda: None) -> Iterator[None]:
        self.index.execute("BEGIN")
        yield
        stamps = self._staging.take_stamps()
        for name, file in self._staged.items():
            file.stamp = stamps[name]
        self.finish_moves()
        self.consumer.save(self._saved)
        folders = list(map(astuple, self._changed_folders.values()))
        self.index.write_rows("REPLACE INTO names {rows}", folders)
        self.index.write_rows("INSERT INTO moves {rows}", self._moves)
        if self._saved:
            self.index.set_meta("manifest_is_stale", True)
        before_commit()
        self.index.execute("COMMIT")
        self._start_moves(self._moves)
        self._saved, self._staged, self._moves, self._changed_folders = [], {}, [], {}
        self._is_real = {"": True}
        if len(self._folders) + len(self._made) > _MOST_REMEMBERED:
            self._folders, self._made = {}, set()

    @property
    def holds_text(self) -> bool:
        return self.view in get_args(TextView)

    def take_switches(
        self, *, all_pages: bool | None, keep_removed: bool | None, scripts: Scripts | None
    ) -> None:
        """At the start of a pass or an export."""
        if scripts and (self.view != "offline" or scripts not in get_args(Scripts)):
            raise UsageError("--scripts is keep or off, and needs --as offline")
        if scripts not in (None, self.index.meta("scripts")):
            self.index.execute(_MAKE_ALL_DUE)
            self.index.set_meta("scripts", scripts)
        if not self.holds_text:
            if all_pages or keep_removed:
                raise UsageError("--all-pages and --keep-removed need --as markdown or --as text")
            return
        self.index.execute("DELETE FROM earlier")
        self.consumer.switch("all_pages", all_pages)
        if keep_removed is False and self.index.meta("keep_removed"):
            self.index.execute(_MAKE_ALL_DUE)
        self.consumer.switch("keep_removed", keep_removed)

    def note_earlier(self, urls: list[str]) -> None:
        if self.holds_text:
            sql = """INSERT OR IGNORE INTO earlier
                SELECT value, (SELECT max(input) FROM files WHERE url = value) FROM json_each(?)"""
            self.index.execute(sql, (to_json(urls),))

    def documents(self) -> Documents:
        from crawler.views import document_counts

        index, result = self.index, document_counts.counts(self.index)
        ((result.added, result.changed, result.removed),) = index.execute(
            """SELECT count(*) FILTER (WHERE old IS NULL AND new NOT NULL),
                count(*) FILTER (WHERE old != new), count(*) FILTER (WHERE old NOT NULL AND new IS NULL)
            FROM (SELECT input AS old, (SELECT max(input) FROM files WHERE url = earlier.url) AS new
                FROM earlier)"""
        )
        if index.meta("keep_removed") == folders_and_cursors.INHERITED:
            result.would_remove = index.value(
                """SELECT count(*) FROM files CROSS JOIN documents USING (url)
                WHERE input NOT NULL AND address IS NULL"""
            )
        return result

    def _start_moves(self, moves: list[Move]) -> None:
        if moves:
            self._has_moves = True
            self._staging.move([move for move in moves if self._make_parents(move[1])])

    def finish_moves(self) -> None:
        if self._has_moves:
            self._staging.wait()
            for (path,) in self.index.execute("SELECT path FROM moves WHERE staged IS NULL"):
                self._remove_empty_parents(path)
            self.index.execute("DELETE FROM moves")
            self._has_moves = False

    def _remove_empty_parents(self, path: str) -> None:
        with suppress(OSError):  # which the first one raises that holds anything
            while (path := path.rpartition("/")[0]) and self._make_parents(f"{path}/"):
                (self.root / path).rmdir()
                self._made.discard(f"{path}/")
                self._is_real.pop(path, None)

    def write_manifest(self) -> int:
        """Returns how many files it went through, which is none if the manifest was current."""
        index, before = self.index, self.stamp(MANIFEST)
        if before and not before.startswith(_EMPTY) and not index.meta("manifest_is_stale"):
            return 0
        last: int = index.value("SELECT coalesce(max(rowid), 0) FROM files")
        sql = "SELECT CAST(group_concat(about, '') AS BLOB) FROM files WHERE rowid BETWEEN ? AND ?"
        firsts = range(1, last + 1, _MANIFEST_PAGE)
        pages = (index.value(sql, (first, first + _MANIFEST_PAGE - 1)) for first in firsts)
        with self.batch():
            self._moves.append((self._staging.add_pieces(filter(None, pages)), MANIFEST, before))
            index.set_meta("manifest_is_stale", False)
            index.set_meta("has_manifest", True)
        return last

    def flush(self) -> None:
        """Wait until every file is on the disk. One call costs far less than an fsync for each."""
        self.finish_moves()
        if sys.platform != "linux":
            os.sync()
            sync_folder(self.root)  # which empties the drive's cache
            return
        descriptor = os.open(self.root, os.O_RDONLY)
        failed = ctypes.CDLL(None, use_errno=True).syncfs(descriptor)
        os.close(descriptor)
        if failed:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def stamp_unless_emptied(self, file: File) -> str | None:
        """Its stamp. A file that a power cut has emptied is removed, to be written again."""
        found = self.stamp(file.path)
        is_emptied = found and found.startswith(_EMPTY) and not file.stamp.startswith(_EMPTY)
        if is_emptied and self._make_parents(file.path):
            (self.root / file.path).unlink()
            return None
        return found

    def is_ours(self, file: File) -> bool:
        """Whether the file is absent or as we wrote it. A copy of the folder has other times."""
        if not self._make_parents(file.path):
            return False
        found = self.stamp(file.path)
        if found is None or (file.output and found == file.stamp):
            return True
        if found.split()[:2] != file.stamp.split()[:2]:
            return False
        with (self.root / file.path).open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != file.output:
                return False
        file.stamp = found
        self.save(file)
        return True

    def put(self, staged: str, file: File) -> None:
        """At the end of the batch, let a staged file take the place that `file` has."""
        self._moves.append((staged, file.path, file.stamp))
        self._saved.append(file)
        self._staged[staged] = file

    def remove(self, file: File) -> bool:
        """False if it has been edited. Then it stays, and is ours no longer."""
        if is_ours := self.is_ours(file):
            self._moves.append((None, file.path, file.stamp))
        file.input, file.output, file.version, file.about = None, None, None, ""
        self.save(file)
        return is_ours

    def save(self, file: File) -> None:
        self._saved.append(file)

    def claim(self, wanted: list[str], owner: str) -> str:
        """A free path, as near to the wanted one as can be."""
        *parents, name = wanted
        folder = self._folder("")
        assert folder is not None
        for parent in parents:
            folder = self._enter(folder, parent)
        while folder.entries >= FOLDER_ENTRIES:
            folder = self._overflow(folder, name)
        for attempt in count():
            choice = names.tagged(name, names.tag(f"{attempt}{owner}")) if attempt else name
            is_free = folder.path in self._made or self.stamp(folder.path + choice) is None
            if is_free and self._reserve(folder, choice):
                break
        return folder.path + choice

    def _reserve(self, folder: _Folder, name: str) -> bool:
        key = folder.key + names.fold(name)
        is_free = self.index.changed("INSERT OR IGNORE INTO names(key) VALUES (?)", (key,))
        folder.entries += is_free
        self._changed_folders[folder.key] = folder
        return bool(is_free)

    def _folder(self, key: str) -> _Folder | None:
        if key not in self._folders:
            rows = self.index.execute("SELECT * FROM names WHERE key = ?", (key,))
            self._folders[key] = _Folder(*rows[0]) if rows else None
        return self._folders[key]

    def _overflow(self, folder: _Folder, name: str) -> _Folder:
        bucket = "~" + names.tag(folder.key + names.fold(name))[:2]
        return self._enter(folder, bucket, is_overflow=True)

    def _enter(self, parent: _Folder, name: str, *, is_overflow: bool = False) -> _Folder:
        attempt = 0
        while True:
            choice = f"{name}~{attempt}" if attempt else name
            key, path = f"{parent.key}{names.fold(choice)}/", f"{parent.path}{choice}/"
            folder = self._folder(key)
            if folder is None and parent.entries >= FOLDER_ENTRIES and not is_overflow:
                return self._enter(self._overflow(parent, name), name)
            if folder is None and self._reserve(parent, choice):
                folder = self._folders[key] = self._changed_folders[key] = _Folder(key, path, 0)
            if folder is not None and self._make_parents(folder.path):
                return folder
            attempt += 1

    def _make_parents(self, path: str) -> bool:
        """False if a file or a link stands where one of them should be."""
        folder = path.rpartition("/")[0]
        if f"{folder}/" in self._made:
            return True
        if folder not in self._is_real:
            is_real = self._make_parents(folder)
            if is_real:
                try:
                    is_real = stat.S_ISDIR(os.lstat(self._prefix + folder).st_mode)
                except FileNotFoundError:
                    os.mkdir(self._prefix + folder)  # noqa: PTH102
                    self._made.add(f"{folder}/")
            self._is_real[folder] = is_real
        return self._is_real[folder]
