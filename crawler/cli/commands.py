"""Where each command is. A module is imported only when it is needed, to keep start-up short."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from crawler.cli import store_options
from crawler.errors import UsageError
from crawler.model.settings import Settings
from crawler.startup import importing_quickly, tune_interpreter
from crawler.store.migrations.progress import progress_log

# A command is the function of its name in its module. It may return an exit code.
_READING = {
    "inspecting": ("status", "explain", "cat", "backup"),
    "listing": ("urls", "events", "changes"),
    "exporting": ("export", "report"),
    "searching": ("search", "mcp"),
}
_CHANGING = {
    "fetching": ("sync", "run", "retry", "plan"),
    "checking": ("check",),
    "getting": ("get",),
    "maintaining": ("verify", "mark", "drop", "reindex", "gc", "init"),
}
_CRAWLS = ("sync", "run", "retry")
# What both a crawl and its fetchers need. Only the fetchers need aiohttp.
_SHARED = ("anyio._backends._asyncio", "uvloop", "crawler.store.bodies.catalog")
# These may use the pool. `get` and a link check start its server themselves.
_WITH_POOL = ("urls", "events", "changes", "export", "verify", "reindex")


def execute(args: Namespace) -> Any:
    if args.command == "completion":
        from crawler.cli import completion

        return print(completion.shell_code(args.shell))
    (name,) = (name for name, held in (_READING | _CHANGING).items() if args.command in held)
    if args.command in _CRAWLS:
        _start_fetchers_early()
    with importing_quickly():
        module = import_module(f"crawler.cli.{name}")
    if args.command == "init":  # the config that it is to write can't be read yet
        return module.init(args)
    if args.command == "check":
        settings = store_options.settings_for_check(args)
        progress_log.set(partial(_log_migration, settings))
        return module.check(settings, args)
    if args.command in _WITH_POOL:
        from crawler.isolation import forkserver

        forkserver.start_early(_page_readers(args))
    try:
        crawler = (
            store_options.open_reader(args)
            if name in _READING
            else store_options.open_crawler(args)
        )
    except UsageError as error:
        if args.command != "status":
            raise
        return module.status_without_config(args, error)
    progress_log.set(partial(_log_migration, crawler.settings))
    return getattr(module, args.command)(crawler, args)


def _page_readers(args: Namespace) -> tuple[str, ...]:
    """What the fork server imports for its workers, while we import the rest."""
    if not any(getattr(args, name, None) for name in ("view", "items", "field", "handler")):
        return ()
    from crawler.content.readable import LATE_IMPORTS

    return "crawler.views.item_reader", *LATE_IMPORTS


def _start_fetchers_early() -> None:
    """With a second core, the fork server imports the fetcher while we import the rest."""
    from crawler.fetch.remote import PROGRAM
    from crawler.isolation import cores, forkserver

    is_parallel = cores.cores() > 1
    with importing_quickly():
        for name in _SHARED if is_parallel else (*_SHARED, PROGRAM):
            with suppress(ImportError):  # anyio's name for it is private
                import_module(name)
    tune_interpreter()
    forkserver.start_early([PROGRAM] if is_parallel else [])


def _log_migration(settings: Settings, **fields: object) -> None:
    from crawler.cli.exporting import stderr_log

    stderr_log(settings.log).info("store.migrating", **fields)
