"""A check's requests. One pass of the engine crawls the sites, and a second asks for other links."""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from crawler.api import Crawler
from crawler.check import verdicts
from crawler.check.inventories import CheckRules, FileOrPage, bare_host
from crawler.check.kept_inventories import KeptInventories
from crawler.content import readable
from crawler.content.documents import MAX_BYTES
from crawler.content.parsed_page import ParsedPage
from crawler.engine.job import Job, checked_location
from crawler.errors import UsageError
from crawler.isolation.signals import loop_in_thread
from crawler.model import urls
from crawler.model.addresses import AddressGuard, is_loopback
from crawler.model.findings import CheckResult
from crawler.model.settings import HostRule, Settings, Source
from crawler.model.text import agreeing, counted
from crawler.schedule.plan import RefetchKind
from crawler.store.db.lock import StoreLock
from crawler.store.query import link_checks
from crawler.store.query.link_checks import LinkState
from crawler.store.query.records import PAGE
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version, last_good
from crawler.store.write import link_checks as sources
from crawler.store.write.queue import RefetchRequest

T = TypeVar("T")


class Fetching(Crawler):
    judge = staticmethod(verdicts.judge)

    def __init__(self, settings: Settings, lock: StoreLock, sites: list[Source]) -> None:
        """The lock is held for the whole check, as another would change its list of links."""
        self._lock = lock
        self._sites, self.starts = sites, [checked_location(site) for site in sites]
        self._began = time.time()
        self.notes: list[str] = []
        super().__init__(_for_checking(settings, self.starts))
        with self.changing(self._lock, "check") as recorder, recorder.db.transaction():
            sources.begin(recorder, self.starts, self._began)

    def crawl_sites(self, rules: CheckRules, folder: Path) -> KeptInventories:
        """The inventories go into `folder`. Their rules have the sites that the starts have led to."""
        rules = rules._replace(sites=self._landed())
        with self.changing(self._lock, "check") as recorder, recorder.db.transaction():
            # The links of the last check are asked for meanwhile, unless they are unwanted now.
            before = sources.listed(recorder.db)
            kept = {url: body for url, body in before.items() if rules.allows(url)}
            if kept != before:
                sources.replace_list(recorder, kept, self._began)
        # Validators could hide an edit made within a second of the last check.
        hosts = tuple(f"*://{twin}{site}" for site in rules.sites for twin in ("", "www."))
        request = RefetchRequest(RefetchKind.FORCE, Selector(host=hosts))
        self._pass(
            Job("sync", tuple(self._sites), request, on_page=KeptInventories(folder, rules).keep)
        )
        with self.reading() as db:
            self.notes += [
                f"The trap rule {rule} kept {counted(count, 'link')} from being followed."
                for rule, count in link_checks.stopped_links(db)
            ]
        return KeptInventories(folder, rules._replace(sites=self._landed()))

    def _landed(self) -> frozenset[str]:
        addresses = [document.name for _, document in self.stored(self.starts)]
        return frozenset(map(bare_host, self.starts + addresses))

    def ask(self, links: Mapping[str, bool], rules: CheckRules) -> None:
        """Each link says whether its body is wanted. Those that the crawl holds are not asked again."""
        with self.changing(self._lock, "check") as recorder, recorder.db.transaction():
            links = {url: links[url] for url in sources.beyond_sites(recorder.db, list(links))}
            sources.replace_list(recorder, links, time.time())
            sources.ask_again(recorder.db, self._began, list(filter(rules.is_own, links)))
        if links:
            self._pass(Job("sync"))

    def _pass(self, job: Job) -> None:
        with loop_in_thread(use_uvloop=True) as portal:
            summary = portal.call(self.application(job).run, self._lock)
        if summary.session_errors:
            raise UsageError(
                "; ".join(f"{at}: {why}" for at, why in summary.session_errors.items())
            )
        self.notes += summary.withheld
        if summary.render_errors:
            self.notes.append(
                f"{counted(summary.render_errors, 'page')} could not be rendered whole."
            )
        elif summary.needs_render:
            empty = "page[ looks|s look] empty without JavaScript. To check [its|their] links"
            self.notes.append(f"{agreeing(summary.needs_render, empty)}, add --render.")
        if summary.render_doubts:
            self.notes.append(
                f"{counted(summary.render_doubts, 'rendered page')} may lack content, "
                "so some links may be unchecked."
            )
        if summary.result == "network_down":
            self.notes.append("Our own network stayed down, so some links were not asked for.")

    def answers(self, links: list[str]) -> Iterator[LinkState]:
        with self.reading() as db:
            yield from link_checks.answers(db, links)

    def crawled(self) -> Iterator[tuple[str, FileOrPage | None]]:
        """Each URL that the crawl got, with its document if that can have links."""
        with self.reading() as db:
            for role, version in link_checks.crawled(db):
                is_read = readable.is_readable(role, version.content_type, version.address)
                yield version.url, _document(version) if is_read else None

    def stored(self, links: Iterable[str]) -> Iterator[tuple[str, FileOrPage]]:
        """Those of these URLs that have a body."""
        with self.reading() as db:
            for some in _portions(links):
                for version in map(last_good, Scan(db, Selector()).named(some)):
                    if version.sha256:
                        yield version.url, _document(version)

    def contents(
        self, wanted: Iterable[tuple[T, FileOrPage]]
    ) -> Iterator[tuple[T, FileOrPage, ParsedPage]]:
        """The one place where a check reads what a site has sent."""
        with self.reading() as db:
            for some in _portions(wanted):
                bodies = Scan(db, Selector()).read([document.sha256 or "" for _, document in some])
                for (key, document), pieces in zip(some, bodies, strict=True):
                    if pieces is not None:
                        page = ParsedPage(b"".join(pieces), document.content_type, document.name)
                        yield key, document, page

    def save(self, result: CheckResult | str) -> None:
        with self.changing(self._lock, "check") as recorder, recorder.db.transaction():
            sources.save(recorder.db, result, time.time())


def _portions(items: Iterable[T]) -> Iterator[list[T]]:
    waiting = iter(items)
    return iter(lambda: list(islice(waiting, PAGE)), [])


def _document(version: Version) -> FileOrPage:
    return FileOrPage(version.address, version.content_type, sha256=version.sha256)


def _for_checking(settings: Settings, starts: list[str]) -> Settings:
    settings = settings.for_one_job()
    own = [origin for origin in map(urls.origin_of, starts) if _is_private(origin, settings)]
    return replace(
        settings,
        # A larger body would not be read, and its head shows that it is there.
        fetch=replace(settings.fetch, max_size=min(settings.fetch.max_size, MAX_BYTES)),
        host=(*(HostRule(match=urls.authority_of(at), robots=False) for at in own), *settings.host),
    )


def _is_private(origin: str, settings: Settings) -> bool:
    name = urls.hostname_of(origin)
    if is_loopback(name):
        return True
    addresses = [name]
    if not urls.is_address(name):
        with loop_in_thread() as portal:
            addresses = portal.call(_addresses, name, settings)
    return bool(addresses) and not any(map(AddressGuard(()).permits, addresses))


async def _addresses(name: str, settings: Settings) -> list[str]:
    from crawler.net.errors import FetchError
    from crawler.net.resolver import Resolver

    resolver = Resolver(settings.network.nameservers, settings.fetch.timeout)
    try:
        return await resolver.addresses(name) if urls.is_possible_hostname(name) else []
    except FetchError:  # the crawl will meet that fault too, and record it
        return []
    finally:
        await resolver.close()
