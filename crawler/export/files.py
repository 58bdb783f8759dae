"""`export files`: a file for each URL's last good body, or for a view of it, and a manifest."""

from contextlib import closing
from pathlib import Path

from crawler.errors import UsageError
from crawler.export import names
from crawler.export.folders.folder_writer import FolderWriter
from crawler.export.folders.tree import opened
from crawler.export.output import Exported, Options, make_folder
from crawler.export.problems import OncePerUrl
from crawler.store.query import links
from crawler.store.query.scan import Scan, StoredUrl


def export(scan: Scan, folder: Path, options: Options) -> Exported:
    if options.name is not None:
        known = [*scan.list_columns(), *names.BUILT_IN_FIELDS]
        for field in names.NameTemplate(options.name).fields:
            if field not in known:
                raise UsageError(
                    f"no list and no request has a column {field!r}; a name can use {', '.join(known)}"
                )
    make_folder(scan.db.layout, folder)
    result = Exported(last_seq=scan.last)
    pages = scan.shared_as(list[StoredUrl], Scan.stored_urls)
    with opened(folder, options.view, options.name) as tree:
        tree.take_switches(
            all_pages=options.all_pages, keep_removed=options.keep_removed, scripts=options.scripts
        )
        # The next `sync --out` checks that the new files have reached the disk.
        flushed = tree.index.meta("flushed_seq")
        tree.index.set_meta("flushed_seq", 0)
        with closing(FolderWriter(tree, scan, options.settings, OncePerUrl(result))) as writer:
            for page in pages:
                writer.take(page)
            writer.finish()
        if not result.written:
            tree.index.set_meta("flushed_seq", flushed)
        tree.write_manifest()
        result.documents = tree.documents() if tree.holds_text else None
        if tree.view == "offline":
            result.not_asked = sum(links.not_asked(scan.db).values())
    return result
