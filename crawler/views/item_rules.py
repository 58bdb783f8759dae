"""Which fields and handlers make the items of which pages."""

import re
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
    key: str | None  # of the handlers' items


def _parsed(rule: ItemRule, where: str, key: str | None) -> Fields:
    try:
        return Fields.parse(rule.each, rule.fields, key or rule.key)
    except ValueError as error:
        raise UsageError(f"{where}{error}") from None


def configured_fields(
    settings: Settings, key: str | None = None
) -> list[tuple[re.Pattern[str] | None, Fields]]:
    """With `key` in place of their own."""
    found = []
    for rule in (rule for rule in settings.items if not rule.is_for_handlers):
        found.append((matcher(rule.match), fields := _parsed(rule, "[[items]]: ", key)))
        _check_key(rule.key, [fields])
    return found


def _check_key(key: str | None, rules: list[Fields]) -> None:
    names = dict.fromkeys(field.name for rule in rules for field in rule.fields)
    if key is not None and key not in names:
        raise UsageError(f"the key {key!r} is not one of the fields: {', '.join(names)}")


class ItemRules:
    """What a command asks for; or if it names nothing, what the settings hold."""

    def __init__(self, db: Database, settings: Settings, asked: Items) -> None:
        self._db = db
        stored = stored_sources.remembered(db)
        # Each handler, with the sources whose pages it is for, or None for all pages.
        self._handlers: list[tuple[Handler, set[int] | None]] = []
        self._fields = configured_fields(settings, asked.key)
        keys = [ItemRule(key=asked.key), *settings.items]
        self._keys = [(matcher(rule.match), rule.key) for rule in keys if rule.is_for_handlers]
        if asked.fields or asked.each is not None:
            self._fields = [(None, _parsed(ItemRule(asked.pairs, each=asked.each), "", asked.key))]
        elif asked.handler is not None:
            self._fields = []
        if asked.handler is not None:
            given = asked.handler
            handler = handlers.load(absolute(given) if isinstance(given, str) else given)
            ids = {known.id for known in stored if known.options.handler == handler.name}
            self._handlers.append((handler, ids or None))
        elif asked == Items(key=asked.key):
            self._add_configured(settings, stored)
        if not (self._fields or self._handlers):
            raise _nothing_given(stored)
        if not self._handlers:
            _check_key(asked.key, self.fields)
        self.has_keys = any(rule.key for rule in self.fields) or bool(self._handlers and self._keys)
        self.are_listings = not self._handlers and all(rule.each for rule in self.fields)

    @property
    def fingerprint(self) -> object:
        """It changes if a body may give other items."""
        code = [(handler.name, handler.version) for handler in self.handlers]
        return code, [(match and match.pattern, rule) for match, rule in self._fields + self._keys]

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
                next((key for m, key in self._keys if m is None or m.match(page.url)), None),
            )
            yield rules if rules.fields or rules.handlers else None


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
