"""Running a crawl as this process's whole job: signals, logs and the progress display."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import anyio

from crawler.api import Crawler
from crawler.cli import exits, printing
from crawler.engine.application import Application
from crawler.engine.job import Job
from crawler.errors import CrawlerError, PortBusyError, StoreBusyError, UsageError
from crawler.lists.stamps import absolute
from crawler.model.settings import Settings
from crawler.model.summary import Summary
from crawler.observe.logs import BackgroundSink, Log
from crawler.store.query.stored_sources import identify
from crawler.store.write.config_sources import ConfigFile


def crawl(crawler: Crawler, job: Job, reopen: Callable[[], Crawler]) -> tuple[Summary, int]:
    """Returns the summary and the exit code."""
    settings = crawler.settings
    on_terminal, as_json = sys.stderr.isatty(), printing.logs_as_json(settings.log)
    with ExitStack() as stack:
        show = None
        if on_terminal and not as_json:
            from crawler.observe.progress import ProgressDisplay

            display = stack.enter_context(ProgressDisplay())
            show, log = display.show, display.log(settings.log.level)
        else:
            sink = BackgroundSink(sys.stderr.fileno())
            stack.callback(sink.close)
            log = Log(sink, settings.log.level, as_json=as_json)
        application = crawler.application(job, log, show)
        on_hangup = (
            partial(application.reload, partial(_load, reopen)) if job.command == "run" else None
        )
        try:
            summary, caught = anyio.run(
                _until_signal, application, log, on_hangup, backend_options={"use_uvloop": True}
            )
        except (UsageError, StoreBusyError, PortBusyError):
            raise
        except Exception as error:
            if not as_json:
                raise
            trace = None if isinstance(error, CrawlerError) else traceback.format_exc()
            log.error("sync.aborted", error=str(error) or repr(error), traceback=trace)
            raise SystemExit(exits.ABORTED) from None
        log.info(
            "sync.finished", **summary.counts, result=summary.result, elapsed_s=summary.elapsed_s
        )
    return summary, _exit_code(settings, job, summary, caught)


def _load(reopen: Callable[[], Crawler]) -> tuple[Settings, ConfigFile | None]:
    crawler = reopen()
    return crawler.settings, crawler.config_file


def _exit_code(settings: Settings, job: Job, summary: Summary, caught: int) -> int:
    if job.command == "run":
        return exits.FINISHED
    if summary.result == "interrupted":
        return exits.BY_SIGNAL + caught
    if summary.result in ("network_down", "storage_down"):
        return exits.TRY_LATER
    if summary.session_errors:
        return exits.BAD_USAGE
    if not summary.source_errors:
        return exits.FINISHED
    named = {identify(source)[1] for source in (*settings.source, *job.sources)}
    unread = summary.source_errors.keys() & {*named, *map(absolute, named)}
    return exits.BAD_USAGE if unread else exits.FINISHED


async def _until_signal(
    application: Application, log: Log, on_hangup: Callable[[], None] | None
) -> tuple[Summary, int]:
    caught = 0

    def on_signal(number: int) -> None:
        nonlocal caught
        if caught:
            os._exit(exits.BY_SIGNAL + number)  # as safe as a kill: only uncommitted work is lost
        caught = number
        log.warning("sync.stopping", signal=signal.Signals(number).name)
        application.stop.set()

    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    if on_hangup is None:
        return await application.run(), caught
    loop.add_signal_handler(signal.SIGHUP, on_hangup)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    try:
        return await application.run(), caught
    finally:
        loop.remove_signal_handler(signal.SIGHUP)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a late reload must not change the outcome
