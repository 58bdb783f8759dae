"""Which fields and handlers make the items of which pages."""

from collections.abc import Iterable
from typing import NamedTuple

from crawler.content import links, xml_tree
from crawler.content.fields import Fields
from crawler.errors import NotGivenError, UsageError
from crawler.lists.stamps import absolute
from crawler.model.settings import ItemRule, Items, Settings, handler_name
from crawler.model.urls import matcher
from crawler.store.db.database import Database
from crawler.store.query import stored_sources, versions
from crawler.store.query.versions import Version
from crawler.views import handlers
from crawler.views.handlers import Handler


class PageRules(NamedTuple):
    fields: tuple[Fields, ...]
    handlers: tuple[Handler, ...]


def parsed(rule: ItemRule, where: str = "[[items]]: ") -> Fields:
    try:
        return Fields.parse(rule.each, rule.fields)
    except ValueError as error:
        raise UsageError(f"{where}{error}") from None


class ItemRules:
    """What a command asks for; or if it names nothing, what the settings hold."""

    def __init__(self, db: Database, settings: Settings, asked: Items) -> None:
        self._db = db
        stored = stored_sources.remembered(db)
        # Each handler, with the sources whose pages it is for, or None for all pages.
        self._handlers: list[tuple[Handler, set[int] | None]] = []
        self._fields = [(matcher(rule.match), parsed(rule)) for rule in settings.items]
        if asked.fields or asked.each is not None:
            self._fields = [(None, parsed(ItemRule(asked.pairs, each=asked.each), ""))]
        elif asked.handler is not None:
            self._fields = []
        if asked.handler is not None:
            given = asked.handler
            handler = handlers.load(absolute(given) if isinstance(given, str) else given)
            ids = {known.id for known in stored if known.options.handler == handler.name}
            self._handlers.append((handler, ids or None))
        elif asked == Items():
            self._add_configured(settings, stored)
        if not (self._fields or self._handlers):
            raise _nothing_given(stored)

    def _add_configured(
        self, settings: Settings, stored: list[stored_sources.StoredSource]
    ) -> None:
        ids = {(known.kind, known.location): known.id for known in stored}
        for name in dict.fromkeys(source.handler for source in settings.source if source.handler):
            keys = [stored_sources.identify(s) for s in settings.source if s.handler == name]
            self._handlers.append((handlers.load(name), {ids[key] for key in keys if key in ids}))

    @property
    def fields(self) -> list[Fields]:
        return [fields for _, fields in self._fields]

    @property
    def has_handlers(self) -> bool:
        return bool(self._handlers)

    @property
    def handlers(self) -> list[Handler]:
        return [handler for handler, _ in self._handlers]

    def of(self, pages: list[Version]) -> Iterable[PageRules | None]:
        holders = versions.page_sources(self._db, [page.url for page in pages])
        for page in pages:
            if (held := holders.get(page.url)) is None:
                yield None
                continue
            is_html = links.language_of(page.content_type, page.address) == "html"
            is_markup = is_html or xml_tree.is_named_xml(page.content_type, page.address)
            rules = PageRules(
                tuple(f for m, f in self._fields if is_markup and (m is None or m.match(page.url))),
                tuple(h for h, ids in self._handlers if ids is None or not held or ids & held),
            )
            yield rules if any(rules) else None


def _nothing_given(stored: list[stored_sources.StoredSource]) -> UsageError:
    for known in stored:
        if known.options.handler and known.options.handler.startswith("/"):
            return NotGivenError(
                f"{known.location} was crawled with a handler, and code is only run if you name it",
                ["--handler", handler_name(known.options.handler)],
            )
    return UsageError(
        "--items needs to know what an item is: add --field NAME=SELECTOR, "
        "--handler FILE.py:FUNCTION, or [[items]] in the config"
    )
