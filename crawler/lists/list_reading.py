"""Read lists of URLs from files and pipes, in batches. docs/lists.md describes the formats."""

import stat
from collections.abc import Generator, Iterator
from contextlib import closing
from io import FileIO
from pathlib import Path

from crawler.errors import SourceError
from crawler.lists.detect import read_items
from crawler.lists.failures import source_errors
from crawler.lists.items import Item
from crawler.lists.list_files import expand
from crawler.lists.rows import Batch, Row

__all__ = ["check_list", "expand", "read_files", "read_list", "read_stdin"]

FIRST_BATCH_ROWS = 64
BATCH_ROWS = 4000
BATCH_CHARACTERS = 2 << 20


def check_list(path: Path, column: str | None) -> None:
    """Raise SourceError if the head of the file shows that it can't be read as a list."""
    with source_errors(str(path)):
        mode = path.stat().st_mode
    # What is read from a pipe is gone. A folder is opened for the sake of its error.
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        with closing(_items(path, str(path), column)) as items:
            next(items, None)


def read_list(path: Path, column: str | None) -> Iterator[Batch]:
    return _batches(_items(path, str(path), column))


def read_files(files: list[Path], column: str | None, has_urls: dict[str, bool]) -> Iterator[Batch]:
    """One after the other. `has_urls` is told of each, by its name."""
    for file in files:
        name = str(file).encode(errors="replace").decode()
        has_urls[name] = False
        for batch in read_list(file, column):
            has_urls[name] |= bool(batch.rows)
            yield batch


def read_stdin(column: str | None) -> Iterator[Batch]:
    return _batches(_items(0, "<stdin>", column))


def _items(source: Path | int, name: str, column: str | None) -> Generator[Item, None, None]:
    name = name.encode(errors="replace").decode()  # a file's name need not be UTF-8
    # FileIO takes no lock, so a thread that is blocked in it can be abandoned at exit.
    with source_errors(name), FileIO(source, closefd=isinstance(source, Path)) as file:
        yield from read_items(file, name, column or None)


def _batches(items: Iterator[Item]) -> Iterator[Batch]:
    batch, room, size = Batch([], []), FIRST_BATCH_ROWS, 0
    failure = None
    try:
        for item in items:
            if isinstance(item, Row):
                batch.rows.append(item)
                if item.data:
                    size += len(item.data)
                size += len(item.url)
            elif item is not None:
                batch.bad.append(item)
            elif not (batch.rows or batch.bad):
                continue
            room -= 1
            if item is None or not room or size > BATCH_CHARACTERS:
                yield batch
                batch, room, size = Batch([], []), BATCH_ROWS, 0
    except SourceError as error:
        failure = error
    if batch.rows or batch.bad:
        yield batch
    if failure:
        raise failure
