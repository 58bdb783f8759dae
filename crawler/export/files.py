"""`export files`: each URL's last good body as a file, and a manifest."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from crawler.errors import UsageError
from crawler.export import names
from crawler.export.folders.tree import File, Tree, opened
from crawler.export.output import Exported, Options, make_folder
from crawler.model import text
from crawler.model.settings import Settings, View
from crawler.store.bodies.packs import DamagedBodyError
from crawler.store.db.database import to_json
from crawler.store.query.scan import BodyEvent, Scan, StoredUrl


class Write(NamedTuple):
    stored: StoredUrl
    arrival: BodyEvent
    parts: list[str] | None  # from the template
    rows: list[dict[str, Any]]
    old: File | None


def export(scan: Scan, folder: Path, options: Options) -> Exported:
    if options.name is not None:
        _check_fields(scan, names.Template(options.name))
    make_folder(scan.db.layout, folder)
    pages = scan.shared_as(list[StoredUrl], Scan.stored_urls)
    with opened(folder) as tree:
        with closing(
            writer_for(scan, tree, options.settings, options.view, options.name)
        ) as writer:
            result = writer.result
            # The next `sync --out` checks that the new files have reached the disk.
            flushed = tree.index.meta("flushed_seq")
            tree.index.set_meta("flushed_seq", 0)
            for page in pages:
                writer.take(page)
            writer.finish()
            if not result.written:
                tree.index.set_meta("flushed_seq", flushed)
        tree.write_manifest()
        return result


def choose_view(tree: Tree, wanted: View | None) -> View:
    """A folder holds one view, and remembers which."""
    earlier: View = tree.index.meta("view") or "raw"
    if wanted is None or wanted == earlier:
        return earlier
    if tree.index.value("SELECT 1 FROM files") or tree.index.meta("text_settings"):
        raise UsageError(f"{tree.root} holds the {earlier} view; use another folder for {wanted}")
    tree.index.set_meta("view", wanted)
    return wanted


def writer_for(
    scan: Scan,
    tree: Tree,
    settings: Settings,
    wanted: View | None,
    name: str | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> "FileWriter":
    view = choose_view(tree, wanted)
    if view == "markdown" or view == "text":
        # Its parsers take long to import.
        from crawler.export.folders.document_files import DocumentWriter

        return DocumentWriter(scan, tree, name, should_stop, settings, view)
    if view == "offline":
        from crawler.export.folders.offline_files import OfflineWriter

        return OfflineWriter(scan, tree, name, should_stop)
    return (DomWriter if view == "dom" else FileWriter)(scan, tree, name, should_stop)


def _check_fields(scan: Scan, template: names.Template) -> None:
    known = [*scan.list_columns(), *names.BUILT_IN_FIELDS]
    for field in template.fields:
        if field not in known:
            raise UsageError(f"no list has a column {field!r}; a name can use {', '.join(known)}")


class FileWriter:
    def __init__(
        self, scan: Scan, tree: Tree, name: str | None, should_stop: Callable[[], bool]
    ) -> None:
        self._scan, self._tree, self._should_stop = scan, tree, should_stop
        self.result = Exported(last_seq=scan.last)
        earlier = tree.index.meta("name")
        if name not in (None, earlier):
            if tree.index.value("SELECT 1 FROM files"):
                raise UsageError(
                    f"the files in {tree.root} are named by {earlier or 'their URLs'}; "
                    "use another folder for other names"
                )
            tree.index.set_meta("name", name)
        self._template = names.Template(name or earlier) if name or earlier else None

    def take(self, page: list[StoredUrl]) -> bool:
        """This and `finish` return False if they stopped early."""
        with self._tree.batch():
            return self._update(page)

    def finish(self) -> bool:
        return True

    def close(self) -> None:
        """Raw files need nothing that has to be closed."""

    def _contents(self, writes: list[Write]) -> Iterator[Iterator[bytes] | None]:
        return self._scan.read([write.arrival.sha256 for write in writes])

    def _with_extension(self, path: list[str]) -> list[str]:
        return path

    def _update(self, page: list[StoredUrl]) -> bool:
        if any(stored.rows for stored in page):
            self._tree.index.set_meta("has_columns", True)
        existing = self._tree.files_of([stored.url for stored in page])
        writes = [w for stored in page for w in self._compare(stored, existing.get(stored.url, {}))]
        for write, pieces in zip(writes, self._contents(writes), strict=True):
            if self._should_stop():
                return False
            if pieces is None:
                self.result.missing += 1
                continue
            try:
                self._write(write, pieces)
            except DamagedBodyError:
                self.result.damaged += 1
        return not self._should_stop()

    def _variants(
        self, stored: StoredUrl, files: dict[str, File]
    ) -> dict[str, tuple[list[str] | None, list[dict[str, Any]]]]:
        """The files that a URL should have, each with its list rows."""
        if stored.arrival is None:
            return {}
        if self._template is None:
            return {"": (None, stored.rows or [{}])}
        if stored.history.delisted:  # no row is left to name it, so it stays as it is
            return {variant: (None, [{}]) for variant, file in files.items() if file.sha256}
        variants: dict[str, tuple[list[str] | None, list[dict[str, Any]]]] = {}
        for row in stored.rows or [{}]:
            parts = self._template.fill(stored.url, row)
            variants.setdefault(to_json(parts), (parts, []))[1].append(row)
        return variants

    def _compare(self, stored: StoredUrl, files: dict[str, File]) -> Iterator[Write]:
        variants, arrival = self._variants(stored, files), stored.arrival
        for variant, file in files.items():
            if variant not in variants and file.sha256:
                self._remove(file)
        if arrival is None:
            return
        for variant, (parts, rows) in variants.items():
            old = files.get(variant)
            if (
                old
                and old.sha256 == arrival.sha256
                and (stamp := self._tree.stamp_unless_emptied(old))
            ):
                self._keep(old, stamp, _manifest_lines(stored, arrival, old.path, rows))
            elif parts or not variant:
                yield Write(stored, arrival, parts, rows, old)

    def _keep(self, file: File, stamp: str, about: str) -> None:
        if stamp == file.stamp or self._tree.is_ours(file):
            self.result.unchanged += 1
        else:
            self.result.edited += 1
        if about != file.about:
            file.about = about
            self._tree.save(file)

    def _remove(self, file: File) -> None:
        if self._tree.is_ours(file):
            self._tree.remove(file)
            self.result.removed += 1
        else:
            self.result.edited += 1
        file.sha256, file.about = None, ""
        self._tree.save(file)

    def _write(self, write: Write, pieces: Iterator[bytes]) -> None:
        tree, (stored, arrival, _, rows, _) = self._tree, write
        start = next(pieces, b"")
        staged = tree.stage(chain([start], pieces))
        file = self._place(write, start)
        about = _manifest_lines(stored, arrival, file.path, rows)
        tree.put(staged, replace(file, sha256=arrival.sha256, about=about))
        self.result.written += 1

    def _reserve(self, stored: StoredUrl, old: File | None) -> None:
        """Settle the name of a file that is written later, and whose type is known."""
        assert stored.arrival is not None
        if (file := self._place(Write(stored, stored.arrival, None, [], old), b"")) is not old:
            self._tree.save(file)

    def _place(self, write: Write, start: bytes) -> File:
        """The old file if it may be replaced, or else a new name."""
        stored, arrival, parts, _, old = write
        wanted = _wanted_path(stored, arrival, parts, start)
        variant, digest = to_json(parts) if parts else "", names.tag("/".join(wanted))
        if old and old.wanted == digest and self._tree.is_ours(old):
            return old
        if old and old.sha256:
            self._remove(old)
        if parts is None:
            # The digest leaves this name out, so a file stays put if the server's name changes.
            headers, kind = arrival.headers, arrival.content_type
            wanted = names.suggested_path(stored.url, headers, kind, start) or wanted
        path = self._tree.claim(self._with_extension(wanted), stored.url + variant)
        return File(stored.url, variant, digest, path, None, "", "")


class DomWriter(FileWriter):
    def take(self, page: list[StoredUrl]) -> bool:
        return super().take([stored.as_rendered() for stored in page])


def _wanted_path(
    stored: StoredUrl, arrival: BodyEvent, parts: list[str] | None, start: bytes
) -> list[str]:
    url, body = stored.url, stored.history.body
    if parts is not None:
        ending = names.extension(names.url_parts(url)[0][-1], arrival.content_type, start)
        return names.wanted_path(parts, ending, None)
    if body and body.final_url == url + "/":  # its relative links start inside that folder
        url += "/"
    return names.path_for_url(url, arrival.content_type, start)


def _manifest_lines(
    stored: StoredUrl, arrival: BodyEvent, path: str, rows: list[dict[str, Any]]
) -> str:
    line = {
        "url": stored.url,
        "path": path,
        "sha256": arrival.sha256,
        "size": arrival.size,
        "content_type": arrival.content_type,
        "fetched_at": text.timestamp(arrival.at),
        "removed": stored.history.current is None,
    }
    return "".join(to_json(line | {"data": row}) + "\n" for row in rows)
