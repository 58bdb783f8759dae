"""What a person should know at the end of a crawl that its counts don't show."""

from collections.abc import Iterator

from crawler.blame.host_state import Outage
from crawler.engine.wiring import Parts
from crawler.links import scopes
from crawler.model import text
from crawler.model.summary import Summary
from crawler.model.text import counted
from crawler.store.db.database import Database
from crawler.store.query import doubt_notes, links, source_checks, totals

_HOSTS_NAMED, _RULES_NAMED = 5, 10
_SHAPES_NAMED = 3
_NOT_BLAMED = "No URL was blamed; sync again when it is back."


def add_details(summary: Summary, parts: Parts, db: Database) -> None:
    """To the counts of a crawl that has stopped. This call blocks."""
    summary.needs_render = totals.empty_pages(db)
    summary.not_asked = links.not_asked(db)
    summary.documents = parts.out_folder.documents if parts.out_folder else None
    summary.removed = totals.removed(db, parts.first_seq)
    summary.notes = [
        *_about_run(summary, parts),
        *_about_store(summary, parts, db),
        *parts.totals.handler_failures.notes(),
        *parts.totals.renders.notes(summary.needs_render, is_rendering=parts.job.renders),
    ]
    if parts.sessions is not None:
        summary.session_errors = parts.sessions.errors
        summary.withheld = parts.sessions.grants.withheld()
        summary.notes += parts.sessions.notes()
    if summary.result == "finished" and parts.job.asked.command == "sync":
        summary.source_errors |= source_checks.unread_indexes(db)


def _about_run(summary: Summary, parts: Parts) -> Iterator[str]:
    for bad in parts.intake.bad_lines:
        yield f"{bad.file}:{bad.line}: {bad.why}: {bad.text}"
    for url, why in parts.writer.unparsed:
        yield f"Links may be missing: {url} is {why}"
    for location, n in parts.intake.dropped.items():
        yield f"Dropped {location}, which the config no longer holds: {counted(n, 'URL')} delisted."
    if parts.out_folder is not None:
        yield from parts.out_folder.notes()
    cause = parts.frontier.context.network.cause
    if summary.result == "network_down" and cause is not None:
        yield f"Our own network stayed down ({cause.detail}). {_NOT_BLAMED}"
    if summary.result == "storage_down":
        yield f"The storage for packs stayed down. {_NOT_BLAMED}"


def _about_store(summary: Summary, parts: Parts, db: Database) -> Iterator[str]:
    now = parts.clock.now()
    for origin, outage in totals.down_hosts(db, _HOSTS_NAMED):
        if not outage.is_spell:
            yield _about_host(origin, outage, now)
    if (more := totals.down_count(db) - _HOSTS_NAMED) > 0:
        yield f"And {counted(more, 'more host is', 'more hosts are')} paused. See:  crawler status"
    yield from doubt_notes.described(db, now)
    if summary.removed:
        note = (
            "URL[|s]: gone, or no longer listed or linked. The bod[y stays|ies stay] in the store"
        )
        removed = text.agreeing(summary.removed, note)
        yield f"This pass removed {removed}. See:  crawler changes --after {parts.first_seq}"
    yield from parts.writer.odd_pages.notes()
    for stop in links.stopped(db, summary.run, _RULES_NAMED):
        yield (
            f"The rule {stop['rule']} stopped {counted(stop['links'], 'link')}, "
            f"such as {stop['example'][:200]}"
        )
    if summary.not_asked:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in summary.not_asked.items())
        note = f"link[|s] ({reasons}). To fetch [it|them] too:  {links.TAKE_ALL}"
        yield f"Not asked for: {text.agreeing(sum(summary.not_asked.values()), note)}"
    for count, example in links.largest_unasked_shapes(db, _SHAPES_NAMED):
        yield f"{count:>9,}  like {example[:200]}"
    for body in totals.shared_bodies(db, 3) if summary.fetched else ():
        yield (
            f"{body['urls']} URLs have the same body as {body['example']}. If that is a "
            f"placeholder, and not the real file:  crawler mark placeholder --sha256 {body['sha256']}"
        )
    if db.meta("must_erase"):
        yield (
            "A password that no source gives any longer may still be readable in the store's "
            "files, since a reader or a full disk was in the way. The next sync erases it."
        )
    for origin, wakes in totals.slow_hosts(db, now, _HOSTS_NAMED) if summary.pending else ():
        yield (
            f"{origin} has pending URLs: the Crawl-delay in its robots.txt allows the next "
            f"request in {text.duration(wakes - now)}. A sync waits retry.max_wait at most."
        )
    for url, cause in links.closed_starts(db, _HOSTS_NAMED):
        yield f"The {cause} of {url} forbids following its links; --ignore-nofollow overrides it."
    yield from scopes.described(db)


def _about_host(origin: str, outage: Outage, now: float) -> str:
    fault = outage.fault
    return (
        f"{origin} is {'down' if fault.status is None else 'turning us away'} "
        f"({fault.reason}: {fault.detail or fault.status}); "
        f"a sync tries it again, and `run` does in {text.duration(max(outage.probe_at - now, 0))}."
    )
