"""From a command's options to its store and settings, and back to options for a printed command."""

import re
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from crawler import config
from crawler.cli import credential_options, printing
from crawler.errors import NotGivenError, UsageError
from crawler.model.secrets import mask_secrets
from crawler.model.settings import FOLDER_OPTIONS, Settings

if TYPE_CHECKING:
    from crawler.api import Crawler
    from crawler.read_api import ReadingApi

_SECRET_SETTING = re.compile("header|login")
_CRAWLING = ("sync", "run", "retry", "plan")


def config_file(args: Namespace) -> Path | None:
    return args.config or (config.DEFAULT_FILE if config.DEFAULT_FILE.exists() else None)


def overrides(args: Namespace) -> list[tuple[str, object]]:
    return list(map(config.parse_override, args.set_before + args.set))


def open_reader(args: Namespace) -> "ReadingApi":
    from crawler.read_api import ReadingApi, load_settings

    return ReadingApi(load_settings(args.store, config_file(args), overrides(args)))


def settings_for_check(args: Namespace) -> Settings:
    """Without the imports of a crawl, unless there are credentials."""
    if args.header or args.cookies:
        return open_crawler(args).settings
    return config.load(config_file(args), overrides(args))


def open_crawler(args: Namespace) -> "Crawler":
    from crawler.api import Crawler

    settings = overrides(args)
    if args.command in ("sync", "run", "retry"):
        given = {name: getattr(args, name) for name in FOLDER_OPTIONS}
        settings += [pair for pair in given.items() if pair[1] is not None]
    crawler = Crawler.open(args.store, config_file=config_file(args), settings=settings)
    if args.command in (*_CRAWLING, "check", "get") and (args.header or args.cookies):
        origins = credential_options.origins_for_headers(crawler, args) if args.header else []
        return Crawler(
            credential_options.with_credentials(crawler.settings, args, origins),
            crawler.config_file,
        )
    return crawler


@contextmanager
def advising(args: Namespace, command: str) -> Iterator[None]:
    """Turn the options that a store lacks into the whole command to use."""
    try:
        yield
    except NotGivenError as error:
        if not error.options:
            raise
        words = f"crawler {command}{own_options(args).crawling} {shlex.join(error.options)}"
        raise UsageError(f"{error.cause}. Use:  {words}") from None


def own_options(args: Namespace) -> printing.OwnOptions:
    """How to call the crawler so that it sees the same store and settings again, but no secret."""
    words = ["-c", str(args.config)] if args.config else []
    words += ["--store", args.store] if args.store else []
    given = args.set_before + args.set
    reading = words + [word for o in given if o.startswith("store") for word in ("--set", o)]
    words += ["--out", args.out] if args.out else []
    for override in given:
        if not _SECRET_SETTING.search(override) and mask_secrets(override) == override:
            words += ["--set", override]
    if args.command in _CRAWLING:
        words += [word for handler in args.handler for word in ("--handler", handler)]
        words += credential_options.shown(args)
    return printing.OwnOptions(*(f" {shlex.join(each)}".rstrip() for each in (reading, words)))
