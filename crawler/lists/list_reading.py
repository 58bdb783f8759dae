"""Read lists of URLs from files and pipes, in batches. docs/reference/lists.md describes the formats."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from crawler.errors import SourceError
from crawler.lists.entries import ListEntry
from crawler.lists.failures import source_errors
from crawler.lists.rows import Batch, Row
from crawler.lists.stamps import is_pipe
from crawler.model.urls import without_route

# Fetching starts after a small batch. Later ones grow, as each costs a commit.
FIRST_BATCH_ROWS = 64
BATCH_ROWS = 16_384
BATCH_CHARACTERS = 2 << 20


def check_list(path: Path, column: str | None) -> None:
    """Raise SourceError if the head of the file shows that it can't be read as a list."""
    if not is_pipe(str(path)):  # what is read from a pipe is gone
        with closing(_items(path, column)) as items:
            next(items, None)


def read_list(path: Path, column: str | None, *, routes: bool = False) -> Iterator[Batch]:
    """The path `-` is standard input. With `routes`, URLs keep their hash routes."""
    return _batches(_items(path, column), routes=routes)


def read_files(
    files: list[Path], column: str | None, has_urls: dict[str, bool], *, routes: bool = False
) -> Iterator[Batch]:
    """One after the other. `has_urls` is told of each, by its name."""
    for file in files:
        has_urls[name := _name(file)] = False
        for batch in read_list(file, column, routes=routes):
            has_urls[name] |= bool(batch.rows)
            yield batch


def _name(path: Path) -> str:
    return str(path).encode(errors="replace").decode()  # a file's name need not be UTF-8


def _items(path: Path, column: str | None) -> Generator[ListEntry, None, None]:
    from crawler.lists import formats, open_list  # most commands read no list

    source, name = (0, "<stdin>") if str(path) == "-" else (path, _name(path))
    with source_errors(name), open_list.opened(source, name, column or None) as file:
        items = formats.read_items(file)
        # Only a pipe can keep the next read waiting.
        yield from items if source == 0 or is_pipe(str(path)) else filter(None, items)


def _batches(items: Iterator[ListEntry], *, routes: bool) -> Iterator[Batch]:
    batch, room, size = Batch([], []), FIRST_BATCH_ROWS, 0
    most, failure = room, None
    try:
        for item in items:
            if isinstance(item, Row):
                if "#" in item.url and not routes:
                    item.url = without_route(item.url)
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
                most = min(BATCH_ROWS, 16 * most)
                batch, room, size = Batch([], []), most, 0
    except SourceError as error:
        failure = error
    if batch.rows or batch.bad:
        yield batch
    if failure:
        raise failure
