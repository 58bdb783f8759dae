"""The formats of `export`. To add one, write a module in this folder and give it a row in FORMATS.

The module has the format's name, and a function `export(scan, dest, options) -> Exported`.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from crawler.errors import UsageError
from crawler.model.settings import FOLDER_OPTIONS

if TYPE_CHECKING:
    from crawler.export.output import Exported, Options
    from crawler.store.query.scan import Scan


class ExportFormat(NamedTuple):
    unit: str  # what `Exported.written` counts
    options: tuple[str, ...] = ()


_TABLE_OPTIONS = ("events", "view", "chunk", "items", "all_pages")
FORMATS = {
    "files": ExportFormat("file", ("name", *FOLDER_OPTIONS)),
    "jsonl": ExportFormat("row", _TABLE_OPTIONS),
    "csv": ExportFormat("row", _TABLE_OPTIONS),
    "parquet": ExportFormat("row", _TABLE_OPTIONS),
    "webdataset": ExportFormat("sample", ("caption", "shard_size", "images")),
    "warc": ExportFormat("record"),
}


def export(name: str, scan: "Scan", dest: Path, options: "Options") -> "Exported":
    if name not in FORMATS:
        raise UsageError(f"{name!r} is not one of {', '.join(FORMATS)}")
    for option, default in options._field_defaults.items():
        if getattr(options, option) != default and option not in FORMATS[name].options:
            takers = (other for other, format in FORMATS.items() if option in format.options)
            shown = "--as" if option == "view" else option
            raise UsageError(f"the {shown} option is for {', '.join(takers)} only")
    if options.view == "dom" and name != "files":
        raise UsageError("a table holds no HTML; use `export files --as dom`, or --as markdown")
    if options.events and options.is_text:
        raise UsageError("a table has either events or documents; use --events or --as, not both")
    if options.items is not None and (options.events or options.is_text):
        raise UsageError("a table of items has nothing else; use --items without --events and --as")
    # A format is imported only when it is asked for, to keep start-up short.
    result: Exported = import_module(f"crawler.export.{name}").export(scan, dest, options)
    if name == "warc" or options.items is not None:
        from crawler.store.query import links

        result.not_asked = sum(links.not_asked(scan.db).values())
    return result
