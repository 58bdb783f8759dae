"""One function for each command. Each returns its exit code."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from importlib import resources

import msgspec
from msgspec.structs import replace

from crawler import config
from crawler.api import Crawler, sync_job
from crawler.cli import exits, exporting, printing, source_options
from crawler.cli.arguments import selector
from crawler.cli.imports import importing_quickly
from crawler.engine.job import Job
from crawler.errors import UsageError
from crawler.lists.stamps import absolute
from crawler.model import text
from crawler.model.summary import Summary
from crawler.model.text import counted
from crawler.model.urls import mask_secrets
from crawler.schedule.plan import Want
from crawler.store.query.selector import Selector
from crawler.store.write import commands
from crawler.store.write.queue import Request

changes, export, report = exporting.changes, exporting.export, exporting.report


def open_crawler(args: Namespace) -> Crawler:
    file = args.config or (config.DEFAULT_FILE if config.DEFAULT_FILE.exists() else None)
    overrides = list(map(config.parse_override, args.set_before + args.set))
    return Crawler.open(args.store, config_file=file, settings=overrides)


def _job(args: Namespace) -> Job:
    fail_on = bool(getattr(args, "fail_on", None))
    job = sync_job(
        source_options.sources(args),
        refresh=args.refresh or fail_on,
        force=args.force,
        selector=selector(args),
    )
    if fail_on and job.request is not None:
        return replace(job, request=replace(job.request, with_quarantined=True), checks_links=True)
    return job


def _own_command(args: Namespace) -> str:
    """How to call the crawler so that it sees the same store and settings again, but no secret."""
    words = ["-c", str(args.config)] if args.config else []
    words += ["--store", args.store] if args.store else []
    words += ["--out", args.out] if getattr(args, "out", None) else []
    for override in args.set_before + args.set:
        if "header" not in override and mask_secrets(override) == override:
            words += ["--set", override]
    return f" {shlex.join(words)}" if words else ""


def _print(args: Namespace, result: object, lines: Iterable[str]) -> None:
    with suppress(BrokenPipeError):  # the exit code still has to tell the result
        if args.json:
            printing.write_json([result])
        else:
            printing.write(lines)


def _crawl(crawler: Crawler, job: Job, args: Namespace) -> int:
    with importing_quickly():
        from crawler.cli.crawling import crawl  # only here: aiohttp takes long to import

    job = replace(job, out=absolute(args.out) if isinstance(args.out, str) else args.out)
    summary, code = crawl(crawler, job, lambda: open_crawler(args))
    matches = []
    if summary.result == "finished" and getattr(args, "fail_on", None):
        unchecked = crawler.unchecked()
        summary.notes += [f"--fail-on could not check {cause}" for cause in unchecked]
        matches = _matches(crawler, args.fail_on)
        if summary.source_errors:
            code = exits.BAD_USAGE
        elif matches or unchecked:
            code = exits.FAIL_ON
    if summary.out_error is not None and job.command != "run":
        code = code or exits.ABORTED
    lines = printing.summary(summary, job.command, _own_command(args)) + matches
    with suppress(OSError):  # a closed pipe changes no outcome
        _print(args, summary, lines)
        sys.stdout.flush()
    return code


def _matches(crawler: Crawler, fail_on: list[str]) -> list[str]:
    failing = Selector(state=tuple({*fail_on, *(["quarantined"] if "failed" in fail_on else [])}))
    count = crawler.count(failing)
    rows = (row for row in crawler.urls(failing) if not row.delisted)
    return printing.matches(count, rows) if count else []


def sync(crawler: Crawler, args: Namespace) -> int:
    return _crawl(crawler, _job(args), args)


def run(crawler: Crawler, args: Namespace) -> int:
    return _crawl(crawler, Job("run", tuple(source_options.sources(args))), args)


def retry(crawler: Crawler, args: Namespace) -> int:
    request = Request(Want.RETRY, selector(args))
    if not crawler.is_running():
        return _crawl(crawler, Job("retry", request=request), args)
    count = crawler.order(commands.RetryUrls(request)).count
    lines = [
        f"The running crawler fetches {counted(count, 'URL')} again now. Watch: crawler events --follow"
    ]
    _print(args, Summary(pending=count).counts | {"result": "handed_over"}, lines)
    return exits.FINISHED


def plan(crawler: Crawler, args: Namespace) -> int:
    if args.list and args.json:
        raise UsageError("--list prints plain URLs; use it or --json, not both")
    if args.list:
        crawler.plan(_job(args), print)
    else:
        preview = crawler.plan(_job(args))
        _print(args, preview, printing.preview(preview, _own_command(args)))
    return exits.FINISHED


def status(crawler: Crawler, args: Namespace) -> int:
    result = crawler.status()
    _print(args, result, printing.status(result))
    return exits.FINISHED


def urls(crawler: Crawler, args: Namespace) -> int:
    rows = crawler.urls(selector(args))
    if args.json:
        printing.write_json(rows)
    else:
        printing.write(map(printing.url_line, rows))
    return exits.FINISHED


def events(crawler: Crawler, args: Namespace) -> int:
    found = crawler.events(selector(args), args.after, cursor=args.cursor, follow=args.follow)
    rows = exporting.flushed(found, args)
    if args.json:
        printing.write_json(row.as_dict() for row in rows)
    else:
        printing.write(map(printing.event_line, rows))
    return exits.FINISHED


def explain(crawler: Crawler, args: Namespace) -> int:
    story = crawler.explain(args.target)
    result = msgspec.structs.asdict(story.row) | {
        "why": story.why,
        "events": [row.as_dict() for row in story.events],
    }
    _print(args, result, printing.explanation(story))
    return exits.FINISHED


def cat(crawler: Crawler, args: Namespace) -> int:
    sys.stdout.buffer.writelines(crawler.stream(args.target, args.seq))
    return exits.FINISHED


def verify(crawler: Crawler, args: Namespace) -> int:
    findings = crawler.verify()
    lines = printing.findings(findings)
    if args.repair and findings.damaged_bodies:
        count = crawler.order(commands.Repair(findings.damaged_bodies)).count
        lines.append(
            f"Forgot the damaged bodies. The next sync fetches {counted(count, 'URL')} again."
        )
    _print(args, findings, lines)
    return exits.ABORTED if findings.problem_count else exits.FINISHED


def backup(crawler: Crawler, args: Namespace) -> int:
    made = crawler.backup(args.dest)
    lines = [f"Copied {counted(made.events, 'event')} and their bodies ({text.size(made.bytes)})."]
    _print(args, made, lines)
    return exits.FINISHED


def reindex(crawler: Crawler, args: Namespace) -> int:
    count = crawler.reindex()
    _print(args, {"events": count}, [f"Rebuilt the index from {counted(count, 'event')}."])
    return exits.FINISHED


def mark(crawler: Crawler, args: Namespace) -> int:
    count = crawler.mark(selector(args), None if args.verdict == "real" else args.verdict)
    _print(
        args,
        {"marked": count},
        [f"Marked the bodies of {counted(count, 'URL')} as {args.verdict}."],
    )
    return exits.FINISHED


def drop(crawler: Crawler, args: Namespace) -> int:
    count = crawler.drop(args.source)
    lines = [f"Dropped the source. Delisted {counted(count, 'URL')}; history and bodies are kept."]
    _print(args, {"delisted": count}, lines)
    return exits.FINISHED


def gc(crawler: Crawler, args: Namespace) -> int:
    freed = crawler.gc()
    lines = [
        f"Removed {counted(freed.bodies, 'body', 'bodies')} and freed {text.size(freed.bytes)}."
    ]
    result = {"bodies": freed.bodies, "bytes": freed.bytes}
    if freed.lost_packs:
        result["lost_packs"] = freed.lost_packs
        lines.append(
            f"{counted(freed.lost_packs, 'pack is', 'packs are')} missing or cut short; "
            "run `crawler verify --repair`."
        )
    _print(args, result, lines)
    return exits.ABORTED if freed.lost_packs else exits.FINISHED


def init(args: Namespace) -> int:
    path = args.config or config.DEFAULT_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(resources.files("crawler").joinpath("crawler.toml").read_bytes())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
    printing.write([f"Wrote {path}. Add a [[source]] to it, then run `crawler sync`."])
    return exits.FINISHED
