"""From stored bodies to items."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from crawler.content import readable
from crawler.content.documents import ParseError
from crawler.isolation.pool import Call, CallFailedError, Pool
from crawler.model.settings import Items, Settings
from crawler.model.summary import ItemCounts
from crawler.model.visit import HandlerFailure
from crawler.store.db.database import Database, from_json
from crawler.store.query import requests
from crawler.store.query.versions import PageFacts
from crawler.views import calls, handlers, page
from crawler.views.calls import Unreadable
from crawler.views.item_keys import Item, ItemData, key_of
from crawler.views.item_rules import ItemRules, PageRules
from crawler.views.stored_pages import PagesOfStore

ItemProblem = Unreadable | HandlerFailure
OnProblem = Callable[[str, ItemProblem], None]


class _PageItems(Struct):
    items: list[Item] = []
    problem: ItemProblem | None = None
    matched: set[str] = set()  # the fields and the `each` selectors that have a match
    without_key: int = 0
    unclear_numbers: list[str] = []
    carried: set[tuple[str | None, str | None]] = set()  # its requests' functions and data

    def add(self, items: list[ItemData], key: str | None) -> None:
        keys = [key_of(item, key) for item in items] if key else [None] * len(items)
        self.items += zip(keys, items, strict=True)
        self.without_key += keys.count(None) if key else 0


class ItemReader:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        asked: Items,
        on_problem: OnProblem,
        counts: ItemCounts | None = None,
    ) -> None:
        self.rules = ItemRules(db, settings, asked)
        self.counts = counts or ItemCounts()
        self._db = db
        self._pages = PagesOfStore(str(db.layout.root), settings.text_rules)
        self._on_problem = on_problem
        self._matched: set[str] = set()
        self._has_read = False
        crawled_by = from_json(db.meta(requests.HANDLER_VERSIONS) or "{}", dict[str, str])
        self._is_edited = any(
            crawled_by.get(h.name, h.version) != h.version for h in self.rules.handlers
        )
        self._pool = Pool(
            preload=readable.LATE_IMPORTS, prepare=handlers.loaders(self.rules.handlers)
        )

    def close(self) -> None:
        self._pool.close()
        self._pages.close()

    def take_counts(self, *, with_unmatched: bool = True) -> ItemCounts:
        """Those since the last call. Whether a selector matches nothing shows only at the end."""
        counts, self.counts, names = self.counts, ItemCounts(), []
        for rule in self.rules.fields if self._has_read and with_unmatched else ():
            has_items = rule.each is None or rule.each in self._matched
            names += [field.name for field in rule.fields] if has_items else [str(rule.each)]
        counts.unmatched = [name for name in dict.fromkeys(names) if name not in self._matched]
        return counts

    def read(
        self, lists: Iterable[list[PageFacts]], *, quietly: bool = False
    ) -> Iterator[tuple[PageFacts, list[Item] | None]]:
        """The pages that a rule is for, in order. Their items are None if they can't all be had."""
        wanted = self._calls(lists)
        results: Iterable[tuple[tuple[PageFacts, PageRules], _PageItems | CallFailedError]]
        if all(handler.is_from_file for handler in self.rules.handlers):
            results = self._pool.map(_read_page, wanted)
        else:
            results = (
                (k, _read_page(*c.arguments) if isinstance(c, Call) else c) for k, c in wanted
            )
        for (facts, rules), found in results:
            url = facts.version.url
            if isinstance(found, CallFailedError):
                failure = HandlerFailure(url, str(found), "")
                found = _PageItems(problem=failure if rules.handlers else Unreadable(str(found)))
            self._matched |= found.matched
            if not quietly:
                self._count(url, found)
            yield facts, None if found.problem else found.items

    def _count(self, url: str, found: _PageItems) -> None:
        if found.problem is not None:
            self._on_problem(url, found.problem)
        elif self._is_edited and _is_outdated(requests.yielded_by(self._db, url), found):
            self.counts.add("outdated", url)
        if found.without_key:
            self.counts.add("without_key", f"one on {url}", found.without_key)
        if unclear := found.unclear_numbers:
            self.counts.add("unclear_numbers", f"{unclear[0]} on {url}", len(unclear))

    def _calls(
        self, lists: Iterable[list[PageFacts]]
    ) -> Iterator[tuple[tuple[PageFacts, PageRules], Call | _PageItems]]:
        for pages in lists:
            self._has_read |= bool(pages)
            chosen = self.rules.of([facts.version for facts in pages])
            wanted = [(facts, rules) for facts, rules in zip(pages, chosen, strict=True) if rules]
            bodies = calls.read_bodies(
                self._db, [facts.version.sha256 or "" for facts, _ in wanted]
            )
            for (facts, rules), body in zip(wanted, bodies, strict=True):
                if isinstance(body, Unreadable):
                    yield (facts, rules), _PageItems(problem=body)
                else:
                    yield (facts, rules), Call((facts, body, self._pages, rules), len(body))


def _is_outdated(stored: set[tuple[str | None, str | None]], found: _PageItems) -> bool:
    """Some that it yields may not be stored, as the source excludes them."""
    return not stored <= found.carried or bool(found.carried and not stored)


def _read_page(facts: PageFacts, body: bytes, pages: PagesOfStore, rules: PageRules) -> _PageItems:
    parsed = page.parsed_page(facts.version, body)
    read, found = pages.page(facts, parsed), _PageItems()

    def on_unclear(name: str, text: str) -> None:
        found.matched.add(name)
        found.unclear_numbers.append(f"{name} = {text!r}")

    for rule in rules.fields:
        try:
            items: list[ItemData] = list(rule.items(parsed, on_unclear))
        except ParseError as error:
            return _PageItems(problem=Unreadable(str(error)), matched=found.matched)
        found.add(items, rule.key)
        found.matched.update(name for item in items for name in item if item[name] is not None)
        found.matched.update([rule.each] if items and rule.each else [])
    for handler in rules.handlers:
        result = handler.call(read, facts.functions.get(handler.name))
        if result.failure is not None:
            return _PageItems(problem=result.failure, matched=found.matched)
        found.add(result.items, rules.key)
        found.carried |= {(r.function, r.data) for r in result.requests if r.function or r.data}
    return found
