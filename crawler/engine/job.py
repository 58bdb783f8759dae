"""What a crawl is asked to do, and what that comes to with the settings and the store."""

from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from crawler.content.documents import check_selector
from crawler.engine import requirements
from crawler.errors import UsageError
from crawler.links.reading import OnPage, ReadingRules
from crawler.links.scopes import AVOIDS_LOGOUTS
from crawler.lists import list_files, list_reading, stamps
from crawler.model import urls
from crawler.model.secrets import mask_secrets
from crawler.model.settings import Settings, Source, TextView, handler_name
from crawler.schedule.plan import Policy
from crawler.store import opening
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.query import stored_sources
from crawler.store.write import config_sources
from crawler.store.write.config_sources import ConfigFile
from crawler.store.write.queue import RefetchRequest

if TYPE_CHECKING:
    from crawler.views.handlers import Handler


class Job(Struct, frozen=True):
    command: Literal["sync", "run", "retry"] = "sync"
    sources: tuple[Source, ...] = ()  # beside those in the settings, and those the store remembers
    request: RefetchRequest | None = None
    checks_links: bool = False  # links marked nofollow are asked for too, though not followed
    config: ConfigFile | None = None  # the file that the settings' sources are from
    out: str | Literal[False] | None = None  # a folder for the store to remember; False forgets it
    handlers: tuple[Any, ...] = ()  # for the remembered sources that name them
    reread: bool = False  # the stored pages are read again, whatever their rules
    logged_out: bool = False  # the store forgets which credentials were needed
    on_page: OnPage | None = None  # for a caller that wants more from a page than its links


class ResolvedJob(Struct, frozen=True):
    asked: Job
    sources: tuple[Source, ...]  # to take on: the job's and the settings', with all their options
    pipes: tuple[Source, ...]  # the sources that can be read only once
    handlers: "dict[str, Handler]"  # every one that is needed, by name
    cookies: requirements.CookieFiles  # of the files that the settings name
    renders: bool  # whether any source does


def resolve(
    job: Job,
    settings: Settings,
    layout: Layout,
    *,
    at_start: bool = True,
    fetches: bool = True,
    earlier: ResolvedJob | None = None,
) -> ResolvedJob:
    """Every source that is named anywhere, each checked as far as is cheap.

    After the start, the store remembers the job's own sources, unless they were dropped since.
    The files of handlers and cookies that were read `earlier` are not read again.
    """
    job = replace(job, sources=tuple(map(_with_absolute_list, job.sources)))
    own = job.sources if at_start else ()
    named = () if job.command == "retry" else (*settings.source, *own)
    for source in named:
        checked_location(source)
    pipes = tuple(source for source in named if _is_pipe(source))
    kept: dict[tuple[str, str], Source] = {}
    cookies = earlier.cookies if earlier else {}
    if fetches and not cookies:
        cookies = requirements.cookie_files(settings)
    with closing(opening.read(layout, missing_ok=job.command != "retry", to_write=fetches)) as db:
        known = stored_sources.remembered(db)
        deleted = config_sources.deleted(db, job.config, (*named, *job.sources))
        missing = (
            list(requirements.of_credentials(db, settings, cookies, deleted))
            if fetches and not job.logged_out
            else []
        )
    stored = {(each.kind, each.location): each.options for each in known}
    for index, source in enumerate(named):
        if source in pipes:
            continue
        source = _with_absolute_list(source)
        if settings.view == "offline" and source.follow and source.external is None:
            source = replace(source, external="assets")  # a copy needs other sites' styles too
        key = stored_sources.identify(source)
        # The settings say all about a source. A command line keeps the options that it does not set.
        before = kept.get(key, stored.get(key)) if index >= len(settings.source) else None
        source = source.laid_over(before) if before else source
        if source.take is None and source.follow and key in stored:
            source = replace(source, take=stored[key].take)
        kept[key] = _with_take(source, job, settings, is_new=key not in stored)
    if _needs_everything(job, settings):
        for key, source in stored.items():
            if source.takes_text and key not in {*kept, *((s.kind, s.location) for s in deleted)}:
                kept[key] = replace(source, take="everything")
    if at_start and not (kept or pipes or stored):
        raise UsageError(
            "nothing to crawl: name a URL or a list, or add a [[source]] to the config"
        )
    for source in (*kept.values(), *pipes):
        _check_scope(source)
    staying = {(s.kind, s.location): s.options for s in known if s not in deleted} | kept
    staying |= {("list", stored_sources.STDIN): pipes[-1]} if pipes else {}
    loaded = earlier.handlers if earlier else {}
    handlers = _handlers(job, settings, [*staying.values(), *pipes], loaded, missing, at_start)
    if renders := fetches and any(source.renders for source in (*staying.values(), *pipes)):
        _check_rendering(settings)
    for source in kept.values():
        if source.list is not None and at_start:  # later, a list that can't be read stops nothing
            for file in list_files.expand(source.list):
                list_reading.check_list(file, source.column)
    return ResolvedJob(job, tuple(kept.values()), pipes, handlers, cookies, renders)


def _needs_everything(job: Job, settings: Settings) -> bool:
    return job.checks_links or job.on_page is not None or settings.view == "offline"


def _with_take(source: Source, job: Job, settings: Settings, *, is_new: bool) -> Source:
    """A new site whose text is wanted takes only that, until anything needs the rest."""
    needs_more = bool(source.handler) or source.external in ("assets", "check")
    if needs_more or _needs_everything(job, settings):
        return replace(source, take="everything") if source.takes_text else source
    wants_text = source.follow and settings.view in get_args(TextView) and not settings.items
    return replace(source, take="text") if is_new and wants_text and not source.take else source


def _check_rendering(settings: Settings) -> None:
    from crawler.render.browser_search import find_browsers

    if not settings.fetch.bodies:
        raise UsageError("rendering runs stored pages, so it needs fetch.bodies = true")
    find_browsers(settings.render.browser)
    if (selector := settings.render.wait_for) is not None:
        try:
            check_selector(selector)
        except ValueError as error:
            raise UsageError(f"render.wait_for: {error}") from None


def _handlers(
    job: Job,
    settings: Settings,
    crawled: list[Source],
    loaded: "dict[str, Handler]",
    missing: list[requirements.Need],
    at_start: bool,
) -> "dict[str, Handler]":
    """Load what the sources need, if all of it was named now. Refuses what is `missing` too."""
    named = [source.handler for source in (*settings.source, *job.sources)]
    given: dict[str, Any] = {}
    for handler in filter(None, (*named, *job.handlers)):
        if given.setdefault(name := handler_name(handler), handler) != handler:
            raise UsageError(f"two different handlers are called {name}; give each its own name")
    wanted = {handler_name(s.handler): s.location for s in crawled if s.handler}
    # Under `run`, the source may have been dropped since the start.
    for name in set(map(handler_name, job.handlers)) - wanted.keys() if at_start else ():
        raise UsageError(f"no source of the store has the handler {name}; name the one it is for")
    lacking = [
        requirements.of_handler(at, name) for name, at in wanted.items() if name not in given
    ]
    requirements.refuse(lacking + missing)
    if wanted and not settings.fetch.bodies:
        raise UsageError("a handler reads stored bodies, so it needs fetch.bodies = true")
    if not (wanted or settings.items):
        return {}
    from crawler.views import handlers, item_rules  # only here: they are slow to import

    item_rules.configured_fields(settings)
    return {name: loaded.get(name) or handlers.load(given[name]) for name in wanted}


def reading_rules(job: ResolvedJob, db: Database, policy: Policy) -> ReadingRules:
    """A plan needs no credentials, so it goes by those of the last crawl."""
    versions = {name: each.version for name, each in job.handlers.items()}
    return ReadingRules(policy.agent, bool(db.meta(AVOIDS_LOGOUTS)), versions, job.asked.on_page)


def checked_location(source: Source) -> str:
    try:
        return stored_sources.identify(source)[1]
    except urls.InvalidUrlError as error:
        shown = mask_secrets(source.location)[:200]
        raise UsageError(f"{shown} is not a URL that can be fetched: {error}") from None


def _check_scope(source: Source) -> None:
    if source.takes_text and not source.follow:
        raise UsageError(
            "take = text only has a meaning with follow; add --follow or follow = true"
        )
    for name in source.options_for_follow if not source.follow else ():
        is_for_handler = source.handler and name in ("exclude", "max_depth", "max_pages")
        if getattr(source, name) != "ignore" and not is_for_handler:
            raise UsageError(
                f"{name} only has a meaning with follow; add --follow or follow = true"
            )


def _with_absolute_list(source: Source) -> Source:
    if source.list is None or _is_pipe(source):
        return source
    return replace(source, list=stamps.absolute(source.list))


def _is_pipe(source: Source) -> bool:
    return source.list is not None and (
        source.list == stored_sources.STDIN or stamps.is_pipe(source.list)
    )
