"""`--cookies` and `--header`, which become ordinary `[[host]]` rules."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from crawler import config
from crawler.errors import UsageError
from crawler.lists import stamps
from crawler.model import urls
from crawler.model.settings import COOKIES_OPTION, HIDDEN_VALUE, HostRule, Settings

if TYPE_CHECKING:
    from crawler.api import Crawler


def add_options(parser: argparse.ArgumentParser) -> Any:
    """Returns their group."""
    group = parser.add_argument_group("sessions", "The store keeps none of these values.")
    many: dict[str, Any] = {"action": "append", "default": []}
    about = "a cookies.txt from a browser or curl, for the sites that you name"
    group.add_argument("--cookies", metavar="FILE", help=about, **many)
    about = "for the origins of the URLs named here; repeatable"
    group.add_argument("--header", metavar="'NAME: VALUE'", help=about, **many)
    return group


def with_credentials(settings: Settings, args: argparse.Namespace, origins: list[str]) -> Settings:
    """The settings, with the cookies for the named sites and the headers for `origins`."""
    headers = _headers(args.header)
    rules = [HostRule(COOKIES_OPTION, cookies=stamps.absolute(file)) for file in args.cookies]
    rules += [HostRule(origin, headers=headers) for origin in origins if headers]
    return replace(settings, host=(*settings.host, *rules))


def shown(args: argparse.Namespace) -> list[str]:
    """The same options for a command that is printed, without their secrets."""
    options = [("--cookies", file) for file in args.cookies]
    options += [("--header", f"{name}: {HIDDEN_VALUE}") for name, _ in _headers(args.header)]
    return [word for option in options for word in option]


def _headers(lines: list[str]) -> tuple[tuple[str, str], ...]:
    table = {name.strip(): value.strip() for name, _, value in (n.partition(":") for n in lines)}
    if not all(table.values()):
        raise UsageError("write --header as 'Name: value', in quotes")
    if HIDDEN_VALUE in table.values():
        raise UsageError(
            f"put the header's value in place of {HIDDEN_VALUE}; the store does not keep it"
        )
    try:
        return config.parse_headers(table)
    except ValueError as error:
        raise UsageError(f"--header: {error}") from None


def origins_for_headers(crawler: "Crawler", args: argparse.Namespace) -> list[str]:
    """Those of the named sources; or if none is named, those that were given these headers before."""
    from crawler.store.write import credentials

    given = {f"{name}: {HIDDEN_VALUE}".lower() for name, _ in _headers(args.header)}
    named = [n for key in ("sources", "sitemap", "feed") for n in getattr(args, key, [])]
    named += [target for target in getattr(args, "targets", []) if urls.looks_like_url(target)]
    named += [args.target] if args.command == "get" else []
    if named:
        return list(dict.fromkeys(origin for name in named for origin in _origins(name, args)))
    with crawler.reading(missing_ok=True) as db:
        known = list(credentials.remembered(db))
    if origins := [origin for origin, options in known if given <= set(map(str.lower, options))]:
        return origins
    raise _refusal("no URL is named", args, "example.com")


def _origins(name: str, args: argparse.Namespace) -> set[str]:
    if urls.looks_like_url(name):
        try:
            return {urls.parse(name)[1]}
        except urls.InvalidUrlError:
            return set()  # the job refuses it, and says why
    if name == "-" or stamps.is_pipe(name):
        raise _refusal("a pipe's URLs can't be known beforehand", args, "example.com")
    found: set[str] = set()
    for origin in _listed_origins(name, args.column):
        found.add(origin)
        if len(found) > 1:
            (first,) = found - {origin}
            raise _refusal(f"{name} has several origins", args, urls.authority_of(first))
    return found


def _listed_origins(location: str, column: str | None) -> Iterator[str]:
    from crawler.lists import list_files, list_reading

    for batch in list_reading.read_files(list_files.expand(stamps.absolute(location)), column, {}):
        yield from (row.origin for row in batch.rows)


def _refusal(cause: str, args: argparse.Namespace, host: str) -> UsageError:
    table = ", ".join(f'{name} = "{HIDDEN_VALUE}"' for name, _ in _headers(args.header))
    return UsageError(
        f"--header does not say which host it is for, and {cause}. Write these lines in "
        f'crawler.toml:  [[host]]  match = "{host}"  headers = {{ {table} }}'
    )
