"""From stored bodies to items. Pages go to the child processes in batches, which costs far less."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from crawler.content.documents import ParseError
from crawler.isolation.blocking_pool import BlockingPool
from crawler.isolation.cores import cores
from crawler.model.settings import HostRule, Items, Settings
from crawler.model.visit import HandlerFailure
from crawler.store.db.database import Database
from crawler.store.query.versions import PageFacts
from crawler.views import calls, page
from crawler.views.calls import Unreadable
from crawler.views.item_rules import ItemRules, PageRules

Item = dict[str, Any]
Problem = Unreadable | HandlerFailure
OnProblem = Callable[[str, Problem], None]

TIME_LIMIT = 30.0  # for a page
_BATCH_PAGES, _BATCH_BYTES = 48, 1 << 20


class _Work(NamedTuple):
    facts: PageFacts
    rules: PageRules
    body: bytes


class _Found(NamedTuple):
    items: list[Item]
    problem: Problem | None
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
        self._pool = BlockingPool(cores(), page.LATE_IMPORTS)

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
    ) -> Iterator[tuple[PageFacts, list[Item] | None]]:
        """The pages that a rule is for, in order. Their items are None if they can't all be had."""
        for facts, found in self._results(self._batches(lists, quietly)):
            self._matched |= found.matched
            if found.problem is not None and not quietly:
                self._on_problem(facts.version.url, found.problem)
            yield facts, None if found.problem else found.items

    def _batches(self, lists: Iterable[list[PageFacts]], quietly: bool) -> Iterator[list[_Work]]:
        batch: list[_Work] = []
        size = count = 0
        for pages in lists:
            self._has_read |= bool(pages)
            chosen = self.rules.of([facts.version for facts in pages])
            wanted = [(facts, rules) for facts, rules in zip(pages, chosen, strict=True) if rules]
            bodies = calls.read_bodies(
                self._db, [facts.version.sha256 or "" for facts, _ in wanted]
            )
            for (facts, rules), body in zip(wanted, bodies, strict=True):
                if isinstance(body, Unreadable):
                    if not quietly:
                        self._on_problem(facts.version.url, body)
                    continue
                batch.append(_Work(facts, rules, body))
                size, count = size + len(body), count + 1
                # The first batches are small, so that a few slow pages still use every core.
                if len(batch) >= min(_BATCH_PAGES, count // 8) or size >= _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _results(self, batches: Iterable[list[_Work]]) -> Iterator[tuple[PageFacts, _Found]]:
        sent: deque[list[_Work]] = deque()

        def as_calls() -> Iterator[tuple[tuple[Any, ...], int]]:
            for batch in batches:
                sent.append(batch)
                pages, bodies = [work[:2] for work in batch], [work.body for work in batch]
                yield (self._text_rules, pages, *bodies), sum(map(len, bodies))

        results: Iterator[list[_Found] | Unreadable]
        if self.rules.can_fork:
            results = calls.in_order(self._pool, _read_batch, as_calls(), TIME_LIMIT)
        else:
            results = (_read_batch(*arguments) for arguments, _ in as_calls())
        for result in results:
            batch = sent.popleft()
            if not isinstance(result, Unreadable):
                yield from zip((work.facts for work in batch), result, strict=True)
            elif len(batch) > 1:  # only the page that hangs or crashes is to be lost
                yield from self._results([work] for work in batch)
            else:
                facts, rules, _ = batch[0]
                failure = HandlerFailure(facts.version.url, result.why, "")
                yield facts, _Found([], failure if rules.handlers else result, set())


def _read_batch(
    text_rules: tuple[HostRule, ...], pages: list[tuple[PageFacts, PageRules]], *bodies: bytes
) -> list[_Found]:
    return [
        _read_page(page.standing_alone(facts, body, text_rules), rules)
        for (facts, rules), body in zip(pages, bodies, strict=True)
    ]


def _read_page(read: page.Page, rules: PageRules) -> _Found:
    items: list[Item] = []
    matched: set[str] = set()
    for rule in rules.fields:
        try:
            found = list(rule.items(read.tree, read.final_url, is_xml=read.is_xml))
        except ParseError as error:
            return _Found([], Unreadable(str(error)), matched)
        items += found
        matched.update(name for item in found for name in item if item[name] is not None)
        matched.update([rule.each] if found and rule.each else [])
    for handler in rules.handlers:
        result = handler.call(read)
        if result.failure is not None:
            return _Found([], result.failure, matched)
        items += result.items
    return _Found(items, None, matched)
