"""From stored bodies to items."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from crawler.content import readable
from crawler.content.documents import ParseError
from crawler.isolation.pool import Call, CallFailedError, Pool
from crawler.model.settings import HostRule, Items, Settings
from crawler.model.visit import HandlerFailure
from crawler.store.db.database import Database
from crawler.store.query.versions import PageFacts
from crawler.views import calls, handlers, page
from crawler.views.calls import Unreadable
from crawler.views.item_rules import ItemRules, PageRules

ItemData = dict[str, Any]
ItemProblem = Unreadable | HandlerFailure
OnProblem = Callable[[str, ItemProblem], None]


class _PageItems(NamedTuple):
    items: list[ItemData]
    problem: ItemProblem | None
    matched: set[str]  # the fields that have a value, and the `each` selectors that have a match


class ItemReader:
    def __init__(
        self, db: Database, settings: Settings, asked: Items, on_problem: OnProblem
    ) -> None:
        self.rules = ItemRules(db, settings, asked)
        self._db = db
        self._text_rules = page.text_rules(settings)
        self._on_problem = on_problem
        self._matched: set[str] = set()
        self._has_read = False
        self._pool = Pool(
            preload=readable.LATE_IMPORTS, prepare=handlers.loaders(self.rules.handlers)
        )

    def close(self) -> None:
        self._pool.close()

    def unmatched(self) -> list[str]:
        """The fields, and the `each` selectors, that matched on none of the pages."""
        names = []
        for rule in self.rules.fields if self._has_read else ():
            has_items = rule.each is None or rule.each in self._matched
            names += [field.name for field in rule.fields] if has_items else [str(rule.each)]
        return [name for name in dict.fromkeys(names) if name not in self._matched]

    def read(
        self, lists: Iterable[list[PageFacts]], *, quietly: bool = False
    ) -> Iterator[tuple[PageFacts, list[ItemData] | None]]:
        """The pages that a rule is for, in order. Their items are None if they can't all be had."""
        wanted = self._calls(lists, quietly)
        results: Iterable[tuple[tuple[PageFacts, PageRules], _PageItems | CallFailedError]]
        if all(handler.is_from_file for handler in self.rules.handlers):
            results = self._pool.map(_read_page, wanted)
        else:
            results = ((key, _read_page(*call.arguments)) for key, call in wanted)
        for (facts, rules), found in results:
            if isinstance(found, CallFailedError):
                failure = HandlerFailure(facts.version.url, str(found), "")
                found = _PageItems([], failure if rules.handlers else Unreadable(str(found)), set())
            self._matched |= found.matched
            if found.problem is not None and not quietly:
                self._on_problem(facts.version.url, found.problem)
            yield facts, None if found.problem else found.items

    def _calls(
        self, lists: Iterable[list[PageFacts]], quietly: bool
    ) -> Iterator[tuple[tuple[PageFacts, PageRules], Call]]:
        for pages in lists:
            self._has_read |= bool(pages)
            chosen = self.rules.of([facts.version for facts in pages])
            wanted = [(facts, rules) for facts, rules in zip(pages, chosen, strict=True) if rules]
            bodies = calls.read_bodies(
                self._db, [facts.version.sha256 or "" for facts, _ in wanted]
            )
            for (facts, rules), body in zip(wanted, bodies, strict=True):
                if not isinstance(body, Unreadable):
                    yield (facts, rules), Call((facts, body, self._text_rules, rules), len(body))
                elif not quietly:
                    self._on_problem(facts.version.url, body)


def _read_page(
    facts: PageFacts, body: bytes, text_rules: tuple[HostRule, ...], rules: PageRules
) -> _PageItems:
    parsed = page.parsed_page(facts.version, body)
    read = page.standing_alone(facts, parsed, text_rules)
    items: list[ItemData] = []
    matched: set[str] = set()
    for rule in rules.fields:
        try:
            found = list(rule.items(parsed))
        except ParseError as error:
            return _PageItems([], Unreadable(str(error)), matched)
        items += found
        matched.update(name for item in found for name in item if item[name] is not None)
        matched.update([rule.each] if found and rule.each else [])
    for handler in rules.handlers:
        result = handler.call(read)
        if result.failure is not None:
            return _PageItems([], result.failure, matched)
        items += result.items
    return _PageItems(items, None, matched)
