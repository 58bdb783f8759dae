"""The commands that fetch, or plan to: sync, run, retry and plan."""

import sys
from argparse import Namespace

from msgspec.structs import replace

from crawler.api import Crawler, as_handler, as_source, sync_job
from crawler.cli import exits, printing
from crawler.cli.arguments import selector
from crawler.cli.printing import write_result
from crawler.cli.store_options import advising, open_crawler, own_options
from crawler.engine import inbox
from crawler.engine.job import Job
from crawler.errors import UsageError
from crawler.links.graph import HANDLER_FAILED
from crawler.lists.stamps import folder_path
from crawler.model.settings import Source
from crawler.model.summary import Summary
from crawler.model.text import counted
from crawler.schedule.plan import RefetchKind
from crawler.startup import importing_quickly
from crawler.store.query import links, stored_sources
from crawler.store.query.selector import Selector
from crawler.store.write.queue import RefetchRequest

_FAILURES_SHOWN = 20


def _sources(crawler: Crawler, args: Namespace) -> list[Source]:
    named = [as_source(name) for name in args.sources]
    named += [Source(sitemap=url) for url in args.sitemap] + [Source(feed=url) for url in args.feed]
    scope = Source(
        follow=args.follow,
        include=tuple(args.include),
        exclude=tuple(args.exclude),
        ignore_nofollow=args.ignore_nofollow,
        max_depth=args.max_depth,
        max_pages=args.max_pages,
        external=args.external,
    )
    if not named and (scope != Source() or args.column or args.no_handler):
        raise UsageError("name the source that these options are for")
    if not named and (args.render or args.take):  # it is then for all sources
        return [
            replace(Source(render=args.render, take=args.take if follows else None), **dict([key]))
            for key, follows in _known_sources(crawler).items()
        ]
    options = {"render": args.render, "take": args.take} | {
        name: getattr(scope, name) for name in Source.SCOPE
    }
    # Further handlers are for the sources that the store remembers.
    handler = "" if args.no_handler else args.handler[0] if args.handler else None
    return [replace(source, column=args.column, handler=handler, **options) for source in named]


def _known_sources(crawler: Crawler) -> dict[tuple[str, str], bool]:
    """Whether each follows links, by its kind and location."""
    known = {stored_sources.identify(source): source.follow for source in crawler.settings.source}
    with crawler.reading(missing_ok=True) as db:
        for each in stored_sources.remembered(db):
            if each.location != stored_sources.STDIN:
                key = each.kind, each.location
                known[key] = known.get(key) or each.options.follow
    return known


def _supplied(job: Job, args: Namespace) -> Job:
    handlers = tuple(map(as_handler, args.handler))
    return replace(job, handlers=handlers, reread=args.reread, logged_out=args.logged_out)


def _job(crawler: Crawler, args: Namespace) -> Job:
    job = sync_job(
        _sources(crawler, args),
        refresh=args.refresh or bool(args.fail_on),
        force=args.force,
        selector=selector(args),
    )
    if set(args.fail_on) - {"handler_error"} and job.request is not None:
        return replace(job, request=replace(job.request, with_quarantined=True), checks_links=True)
    return job


def _crawl(crawler: Crawler, job: Job, args: Namespace) -> int:
    with importing_quickly():
        from crawler.cli.running import crawl  # only here: aiohttp takes long to import

    job = replace(job, out=folder_path(args.out) if isinstance(args.out, str) else args.out)
    with advising(args, args.command):
        summary, code = crawl(crawler, _supplied(job, args), lambda: open_crawler(args))
    matches = []
    if summary.result == "finished" and args.fail_on:
        unchecked = crawler.unchecked()
        summary.notes += [f"--fail-on could not check {cause}" for cause in unchecked]
        matches = _matches(crawler, args)
        if summary.source_errors:
            code = exits.BAD_USAGE
        elif matches or unchecked:
            code = exits.FAIL_ON
    if (summary.out_error is not None or summary.failed_handlers) and job.command != "run":
        code = code or exits.ABORTED
    lines = printing.summary(summary, job.command, own_options(args)) + matches
    try:
        write_result(args, summary, lines)
        sys.stdout.flush()
    except OSError as error:
        if not (code or isinstance(error, BrokenPipeError)):  # neither hides the pass's outcome
            raise
    return code


def _matches(crawler: Crawler, args: Namespace) -> list[str]:
    states = [*args.fail_on, *(["quarantined"] if "failed" in args.fail_on else [])]
    failing = Selector(state=tuple(dict.fromkeys(s for s in states if s != "handler_error")))
    count, lines = crawler.count(failing) if failing.state else 0, []
    if "handler_error" in states:  # also of an earlier pass, as an unchanged page is not read again
        with crawler.reading() as db:
            failed = links.unread_pages(db, _FAILURES_SHOWN, HANDLER_FAILED)
        if failed["pages"]:
            lines = [f"--fail-on matched {counted(failed['pages'], 'page')} whose handler failed:"]
            lines += [f"  {page['url']}" for page in failed["examples"]]
            lines.append("To run the handler again, and see its errors, add --reread.")
    rows = (row for row in crawler.urls(failing) if not row.delisted)
    return lines + (printing.matches(count, rows, failing, own_options(args)) if count else [])


def sync(crawler: Crawler, args: Namespace) -> int:
    return _crawl(crawler, _job(crawler, args), args)


def run(crawler: Crawler, args: Namespace) -> int:
    return _crawl(crawler, Job("run", tuple(map(as_source, _sources(crawler, args)))), args)


def retry(crawler: Crawler, args: Namespace) -> int:
    request = RefetchRequest(RefetchKind.RETRY, selector(args))
    if not crawler.is_running():
        return _crawl(crawler, Job("retry", request=request), args)
    count = crawler.execute(inbox.RetryUrls(request)).count
    lines = [
        f"The running crawler fetches {counted(count, 'URL')} again now. Watch: crawler events --follow"
    ]
    write_result(args, Summary(pending=count).counts | {"result": "handed_over"}, lines)
    return exits.FINISHED


def plan(crawler: Crawler, args: Namespace) -> None:
    if args.list and args.json:
        raise UsageError("--list prints plain URLs; use it or --json, not both")
    with advising(args, "plan"):
        preview = crawler.plan(_supplied(_job(crawler, args), args), print if args.list else None)
    if not args.list:
        write_result(args, preview, printing.preview(preview, own_options(args)))
