"""What a crawl is asked to do."""

from contextlib import closing
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from crawler.errors import UsageError
from crawler.lists import list_files, list_reading, stamps
from crawler.model import urls
from crawler.model.settings import Settings, Source
from crawler.store.db.database import Database
from crawler.store.db.layout import Layout
from crawler.store.write import sources
from crawler.store.write.config_sources import ConfigFile
from crawler.store.write.queue import RefetchRequest


class Job(Struct, frozen=True):
    command: Literal["sync", "run", "retry"] = "sync"
    sources: tuple[Source, ...] = ()  # beside those in the settings, and those the store remembers
    request: RefetchRequest | None = None
    checks_links: bool = False  # links marked nofollow are asked for too, though not followed
    pipes: tuple[Source, ...] = ()  # the sources that can be read only once; set by `resolve`
    cli_sources: tuple[Source, ...] = ()  # those that were not from the settings; set by `resolve`
    config: ConfigFile | None = None  # the file that the settings' sources are from
    out: str | Literal[False] | None = None  # a folder for the store to remember; False forgets it


def resolve(job: Job, settings: Settings, layout: Layout, *, at_start: bool = True) -> Job:
    """The job with every source that is named anywhere, each checked as far as is cheap."""
    named = () if job.command == "retry" else (*settings.source, *job.sources)
    for source in named:
        checked_location(source)
    pipes = tuple(source for source in named if _is_pipe(source))
    kept: dict[tuple[str, str], Source] = {}
    with closing(Database.read(layout, missing_ok=job.command != "retry")) as db:
        stored = {(known.kind, known.location): known.options for known in sources.remembered(db)}
    for index, source in enumerate(named):
        if source in pipes:
            continue
        if source.list is not None:
            source = replace(source, list=stamps.absolute(source.list))
        if settings.view == "offline" and source.follow and source.external is None:
            source = replace(source, external="assets")  # a copy needs other sites' styles too
        key = sources.identify(source)
        # The settings say all about a source. A command line keeps the options that it does not set.
        earlier = kept.get(key, stored.get(key)) if index >= len(settings.source) else None
        kept[key] = source.laid_over(earlier) if earlier else source
    if at_start and not (kept or pipes or stored):
        raise UsageError(
            "nothing to crawl: name a URL or a list, or add a [[source]] to the config"
        )
    for source in (*kept.values(), *pipes):
        _check_scope(source)
    for source in kept.values():
        if source.list is not None and at_start:  # later, a list that can't be read stops nothing
            for file in list_files.expand(source.list):
                list_reading.check_list(file, source.column)
    cli_sources = tuple(
        source if source.list is None else replace(source, list=stamps.absolute(source.list))
        for source in job.sources
    )
    return replace(
        job, sources=tuple(kept.values()), pipes=pipes, cli_sources=job.cli_sources or cli_sources
    )


def checked_location(source: Source) -> str:
    try:
        return sources.identify(source)[1]
    except urls.InvalidUrlError as error:
        shown = urls.mask_secrets(source.location)[:200]
        raise UsageError(f"{shown} is not a URL that can be fetched: {error}") from None


def _check_scope(source: Source) -> None:
    for name in source.options_for_follow if not source.follow else ():
        if getattr(source, name) != "ignore":
            raise UsageError(
                f"{name} only has a meaning with follow; add --follow or follow = true"
            )


def _is_pipe(source: Source) -> bool:
    return source.list is not None and (source.list == sources.STDIN or stamps.is_pipe(source.list))
