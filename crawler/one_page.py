"""Fetching one URL by the usual engine, into a store that lasts only as long as it is needed."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from msgspec.structs import replace

from crawler.api import Crawler, sync_job
from crawler.errors import NotFoundError, UsageError
from crawler.isolation.signals import loop_in_thread
from crawler.model.event_text import facts_about
from crawler.model.events import NOT_NEEDED, Observation, Rendered
from crawler.model.requests import mark_of
from crawler.model.secrets import mask_secrets
from crawler.model.settings import RenderMode, Settings, Source
from crawler.model.summary import Summary
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector

if TYPE_CHECKING:
    from crawler.observe.logs import Log
    from crawler.views.page import Page

_ADVICE = {
    "private_address": "network.allow_private can allow its address",
    "too_large": "fetch.max_size is the limit",
}


def get(
    url: str,
    *,
    render: RenderMode = "never",
    config_file: str | PathLike[str] | None = None,
    settings: Mapping[str, object] | Iterable[tuple[str, object]] = (),
) -> "Page":
    """Raises NotFoundError, with the cause, if there is no good body. Nothing is left on disk."""
    from crawler.views import page

    chosen = Crawler.open(config_file=config_file, settings=settings).settings
    with temporary(chosen) as crawler:
        facts, notes = fetch(crawler, Source(url=url, render=render))
        content = crawler.body(facts.version.url, view="dom")
    for note in notes:
        warnings.warn(note, stacklevel=2)
    parsed = page.parsed_page(facts.version, content)
    return page.standing_alone(facts, parsed, chosen.text_rules)


@contextmanager
def temporary(settings: Settings) -> Iterator[Crawler]:
    with TemporaryDirectory(prefix="crawler-get-") as folder:
        yield Crawler(replace(settings.for_one_job(), store=folder))


def fetch(
    crawler: Crawler, source: Source, log: "Log | None" = None
) -> tuple[versions.PageFacts, list[str]]:
    """With the reasons why the body may not be what a person sees."""
    if mark_of(source.location):
        raise UsageError("that URL is a handler's request; `crawler cat` prints its stored answer")
    application = crawler.application(sync_job([source]), log)
    with loop_in_thread() as portal:  # so that it also works where a loop runs, as in a notebook
        summary = portal.call(application.run)
    if errors := summary.session_errors:
        raise UsageError("; ".join(f"{origin}: {why}" for origin, why in errors.items()))
    with crawler.reading() as db:
        held = [each for page in Scan(db, Selector()).with_new_bodies() for each in page]
    if not held:
        raise NotFoundError(mask_secrets(_cause(crawler, source.location, summary)))
    return versions.facts_of(held[0]), _notes(crawler, source, summary)


def _cause(crawler: Crawler, url: str, summary: Summary) -> str:
    story = crawler.explain(url)
    answers = [row.event for row in story.events if isinstance(row.event, Observation)]
    if not answers:
        return f"no body from {story.row.url}. {' '.join(summary.notes) or story.why}"
    last = answers[-1]
    facts = [
        last.status and f"status {last.status}",
        *facts_about(last),
        _ADVICE.get(last.reason or ""),
    ]
    details = ", ".join(str(fact) for fact in facts if fact)
    return f"no good body from {story.row.url}: {last.kind} ({last.reason}), {details}".rstrip(", ")


def _notes(crawler: Crawler, source: Source, summary: Summary) -> list[str]:
    notes = list(summary.withheld)
    if source.renders:
        last = crawler.explain(source.location).events[-1].event
        if (
            isinstance(last, Rendered)
            and last.reason != NOT_NEEDED
            and (last.detail or last.failed)
        ):
            notes.append(f"It may not be rendered whole: {', '.join(facts_about(last))}")
    elif summary.needs_render:
        notes.append("It looks empty without JavaScript. To run its scripts, add --render.")
    return list(map(mask_secrets, notes))
