"""`changes --items`: how the items of a page's new body differ from those of the one before."""

from collections import Counter
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from crawler.store.bodies import catalog
from crawler.store.query import changes, versions
from crawler.store.query.changes import Change
from crawler.store.query.scan import Scan
from crawler.views.item_reader import ItemData, ItemReader

_AT_ONCE = 200  # changes of bodies, whose items are all in memory
_NOT_COMPARED = (
    "its earlier body is no longer in the store, so no item counts as changed or removed"
)


def since(
    scan: Scan, reader: ItemReader, on_unreadable: Callable[[str, str], None]
) -> Iterator[tuple[int, list[Change]]]:
    """Each change of a body by its seq, with the changes of items that it makes."""
    for page in changes.pages(scan, rendered=True):
        for start in range(0, len(page), _AT_ONCE):
            some = page[start : start + _AT_ONCE]
            new = _items(scan, reader, [(c, c.sha256) for c in some], quietly=False)
            old = _items(scan, reader, [(c, c.previous_sha256) for c in some], quietly=True)
            earlier = [change.previous_sha256 for change in some if change.previous_sha256]
            lost = set(earlier).difference(catalog.known(scan.db, earlier))
            for change in some:
                after = new.get(change.seq) if change.sha256 else []
                before = old.get(change.seq) or []
                if after is not None and change.previous_sha256 in lost:
                    on_unreadable(change.url, _NOT_COMPARED)
                yield change.seq, [] if after is None else _compare(change, before, after)


def _items(
    scan: Scan, reader: ItemReader, wanted: list[tuple[Change, str | None]], *, quietly: bool
) -> dict[int, list[ItemData] | None]:
    names = [change.url for change, _ in wanted]
    stored = {held.url: held for held in scan.named(names, any_url=True)}
    pages: dict[bool, list[versions.PageFacts]] = {True: [], False: []}
    for change, sha256 in wanted:
        if sha256 is not None:
            held = stored[change.url]
            facts = versions.facts_at(scan.db, change.url, change.seq, sha256, held.rows)
            # A handler is written for the DOM, and may well fail on the shell before it.
            is_shell = held.history.dom is not None and not facts.version.is_dom
            pages[quietly or is_shell].append(facts)
    return {
        facts.version.seq: items
        for is_quiet, some in pages.items()
        for facts, items in reader.read([some], quietly=is_quiet)
    }


def _compare(change: Change, before: list[ItemData], after: list[ItemData]) -> list[Change]:
    """An item has changed if it is its page's only one, or has kept the value of its first field."""
    is_single = len(before) == len(after) == 1

    def identity(item: ItemData) -> bytes:
        return b"" if is_single else _text(next(iter(item.items()), None))

    gone: dict[bytes, list[ItemData]] = {}
    for item in _without(before, after):
        gone.setdefault(identity(item), []).append(item)
    rows = []
    for item in _without(after, before):
        if earlier := gone.get(identity(item)):
            rows.append(replace(change, change="changed", item=item, previous_item=earlier.pop(0)))
        else:
            rows.append(replace(change, change="added", item=item))
    removed = [replace(change, change="removed", item=i) for items in gone.values() for i in items]
    return removed + rows


def _without(items: list[ItemData], others: list[ItemData]) -> Iterator[ItemData]:
    spare = Counter(map(_text, others))
    for item in items:
        spare[key := _text(item)] -= 1
        if spare[key] < 0:
            yield item


def _text(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")
