"""The one writer of folders. It compares a view's offers with the files, and writes what differs."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from crawler.export import names, problems
from crawler.export.folders.body_view import BodyView, FileOffer
from crawler.export.folders.staging import Staged
from crawler.export.folders.tree import File, Tree
from crawler.model import text
from crawler.model.settings import Settings
from crawler.store.db.database import to_json
from crawler.store.query.scan import BodyEvent, Scan, StoredUrl
from crawler.views.calls import Unreadable


class _Wanted(Struct, gc=False):
    """One of an offer's files. A template may make several."""

    offer: FileOffer
    arrival: BodyEvent
    final_url: str | None
    rows: list[dict[str, Any]]  # of the lists
    variant: str = ""
    parts: list[str] | None = None  # from the template


class _Line(Struct, gc=False):
    """Of the manifest."""

    url: str
    path: str
    sha256: str | None
    size: int
    content_type: str | None
    fetched_at: str
    removed: bool
    data: dict[str, Any]


class FolderWriter:
    """Once `should_stop` is true, its methods commit what is done, and return early."""

    def __init__(
        self,
        tree: Tree,
        scan: Scan,
        settings: Settings,
        counts: problems.OncePerUrl,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self._tree, self._scan, self._should_stop = tree, scan, should_stop
        self._template = names.NameTemplate(tree.template) if tree.template else None
        self._result, self._count = counts.result, counts.count
        self._files: dict[str, dict[str, File]] = {}  # of the URLs in hand, by variant
        self._done = self._due = 0  # of the URLs that had to wait for the end
        self._view = self._new_view(settings)

    def _new_view(self, settings: Settings) -> BodyView:
        """Those with parsers take long to import."""
        tree, scan, view = self._tree, self._scan, self._tree.view
        if view == "markdown" or view == "text":
            from crawler.export.folders.document_view import DocumentView
            from crawler.views.document_index import DocumentIndex

            index = DocumentIndex(
                tree.consumer,
                scan.db,
                settings,
                view,
                self._count,
                should_stop=self._should_stop,
                on_read=scan.report,
            )
            return DocumentView(scan, index, keep_removed=bool(tree.index.meta("keep_removed")))
        if view == "offline":
            from crawler.export.folders.offline_view import OfflineView

            return OfflineView(scan, tree.index, self._count)
        return BodyView(scan, rendered=view == "dom")

    def close(self) -> None:
        self._view.close()

    def take(self, page: list[StoredUrl]) -> None:
        self._update(self._view.take(page))

    def finish(self) -> None:
        self._view.settle()
        self._done, self._due = 0, self._tree.index.value("SELECT count(*) FROM due")
        for due in self._tree.consumer.due():
            if self._should_stop():
                break
            page = self._scan.named(list(due), any_url=True)
            page.sort(key=lambda stored: due[stored.url])  # the first to come gets a contested name
            done = self._done + len(due)
            self._update(self._view.offers(page), due)
            self._done = done

    def _update(self, offers: list[FileOffer], due: Iterable[str] = ()) -> None:
        tree, consumer = self._tree, self._tree.consumer
        self._files = {offer.stored.url: {} for offer in offers}
        for file in consumer.delivered(self._files):
            self._files[file.url][file.variant] = file
        with tree.batch(self._view.before_commit):
            tree.note_earlier(list(self._files))
            if any(offer.stored.rows for offer in offers):
                tree.index.set_meta("has_columns", True)
            lacking = [wanted for offer in offers for wanted in self._compare(offer)]
            later = [wanted for wanted in lacking if wanted.offer.waits]
            for wanted in later:
                file = self._place(wanted, _wanted_path(wanted, b""), b"")
                file.input, file.final_url = file.input or "", wanted.final_url
                tree.save(file)
            consumer.make_due([(w.offer.stored.url, w.offer.stored.history.seq) for w in later])
            now = [wanted for wanted in lacking if not wanted.offer.waits]
            made = self._view.contents([each.offer for each in now if not each.offer.is_body])
            copied = tree.stage_bodies(self._scan.db, [w.arrival for w in now if w.offer.is_body])
            for wanted in now:
                if self._should_stop():
                    break
                content = next(copied) if wanted.offer.is_body else next(made)
                if self._due:
                    self._done += 1
                    self._scan.on_progress(min(self._done, self._due), self._due)
                if isinstance(content, Unreadable):
                    self._count(wanted.offer.stored.url, content)
                else:
                    self._write(wanted, content)
            else:
                consumer.done(due)

    def _variants(self, offer: FileOffer, files: dict[str, File]) -> dict[str, _Wanted]:
        stored, arrival = offer.stored, offer.stored.arrival
        if offer.input is None or arrival is None:
            return {}
        final_url = stored.history.body.final_url if stored.history.body else None
        if self._template is None:
            return {"": _Wanted(offer, arrival, final_url, stored.rows or [{}])}
        if stored.history.delisted:  # no row is left to name it, so it stays as it is
            return {
                key: _Wanted(offer, arrival, final_url, [{}], key)
                for key in files
                if files[key].output
            }
        variants: dict[str, _Wanted] = {}
        for row in stored.rows or [{}]:
            key = to_json(parts := self._template.fill(stored.url, row))
            variants.setdefault(
                key, _Wanted(offer, arrival, final_url, [], key, parts)
            ).rows.append(row)
        return variants

    def _compare(self, offer: FileOffer) -> Iterator[_Wanted]:
        """Remove the files that the URL should not have. Yields those that it may lack."""
        files = self._files[offer.stored.url]
        variants = self._variants(offer, files)
        for variant, file in files.items():
            if variant not in variants and file.input is not None:
                self._remove(file)
        for variant, wanted in variants.items():
            old = files.get(variant)
            if old and old.input == offer.input and not offer.is_stale:
                has_its_name = variant or old.final_url == wanted.final_url
                if has_its_name and self._keep(wanted, old):
                    continue
            if wanted.parts or not variant:
                yield wanted

    def _keep(self, wanted: _Wanted, file: File) -> bool:
        """False if the file is not there."""
        if (stamp := self._tree.stamp_unless_emptied(file)) is None:
            return False
        if stamp == file.stamp or self._tree.is_ours(file):
            self._result.unchanged += 1
        else:
            self._result.edited += 1
        if (about := _manifest_lines(wanted, file, int(file.stamp.split()[1]))) != file.about:
            file.about = about
            self._tree.save(file)
        return True

    def _remove(self, file: File) -> None:
        if self._tree.remove(file):
            self._result.removed += 1
        else:
            self._result.edited += 1

    def _write(self, wanted: _Wanted, content: Staged | bytes) -> None:
        tree, offer = self._tree, wanted.offer
        output, size = wanted.arrival.sha256, wanted.arrival.size
        if isinstance(content, bytes):
            output, size = hashlib.sha256(content).hexdigest(), len(content)
        start = content if isinstance(content, bytes) else content.start
        path = _wanted_path(wanted, start)
        file = self._files[offer.stored.url].get(wanted.variant)
        is_same = file and file.output == output and file.wanted == names.tag("/".join(path))
        if file and is_same and self._keep(wanted, file):
            tree.save(file)
        else:
            staged = tree.stage(content) if isinstance(content, bytes) else content.name
            file = self._place(wanted, path, start)
            file.output = output
            file.about = _manifest_lines(wanted, file, size)
            tree.put(staged, file)
            self._result.written += 1
        file.input, file.version, file.final_url = offer.input, offer.version, wanted.final_url

    def _place(self, wanted: _Wanted, path: list[str], start: bytes) -> File:
        """The old file if it may be replaced, or else a new name."""
        offer, arrival, variant = wanted.offer, wanted.arrival, wanted.variant
        url, digest = offer.stored.url, names.tag("/".join(path))
        old = self._files[url].get(variant)
        if old and old.wanted == digest and self._tree.is_ours(old):
            return old
        if old and old.output:
            self._remove(old)
        if wanted.parts is None:
            # The digest leaves this name out, so a file stays put if the server's name changes.
            path = names.suggested_path(url, arrival.headers, arrival.content_type, start) or path
        if offer.extension:
            path = [*path[:-1], f"{path[-1].rpartition('.')[0]}.{offer.extension}"]
        return File(url, variant, wanted=digest, path=self._tree.claim(path, url + variant))


def _wanted_path(wanted: _Wanted, start: bytes) -> list[str]:
    url, kind = wanted.offer.stored.url, wanted.arrival.content_type
    if wanted.parts is not None:
        ending = names.extension(names.url_parts(url)[0][-1], kind, start)
        return names.wanted_path(wanted.parts, ending, None)
    if wanted.final_url == url + "/":  # its relative links start inside that folder
        url += "/"
    return names.path_for_url(url, kind, start)


def _manifest_lines(wanted: _Wanted, file: File, size: int) -> str:
    arrival, removed = wanted.arrival, wanted.offer.stored.history.current is None
    facts = file.url, file.path, file.output, size, arrival.content_type, text.timestamp(arrival.at)
    return "".join([to_json(_Line(*facts, removed, row)) + "\n" for row in wanted.rows])
