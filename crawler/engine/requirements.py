"""What a store's sources need but a store never supplies: handlers and credentials.

A store remembers only that they were needed. A job without them is refused, with the options to add.
"""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crawler.errors import NotGivenError
from crawler.model import urls
from crawler.model.cookies import Cookie
from crawler.model.settings import HostRule, Settings
from crawler.store.db.database import Database
from crawler.store.query.stored_sources import StoredSource
from crawler.store.write import credentials

CookieFiles = dict[str, list[Cookie]]


class Need(NamedTuple):
    sentence: str
    options: tuple[str, ...]  # none if a command line can't give it


def of_handler(location: str, handler: str) -> Need:
    if handler.startswith("/"):
        why = "code is only run if you name it (--no-handler, with the source, forgets it)"
        return Need(f"{location} needs its handler, and {why}", ("--handler", handler))
    return Need(
        f"{location} was crawled from Python with the handler {handler}: pass it again in its "
        "Source, or name the source with --handler FILE.py:FUNCTION or --no-handler",
        (),
    )


def cookie_files(settings: Settings) -> CookieFiles:
    files = [rule.cookies for rule in settings.host if rule.cookies]
    if not files:
        return {}
    from crawler.lists.cookie_files import read

    return {file: read(file, time.time()) for file in files}


def credential_rules(settings: Settings, files: CookieFiles, origin: str) -> list[HostRule]:
    host = urls.hostname_of(origin)
    return [
        rule
        for rule in settings.host
        if rule.matches(origin)
        and (
            rule.login
            or rule.secret_headers
            or any(
                host.endswith(c.domain) and c.is_for(origin)
                for c in files.get(rule.cookies or "", ())
            )
        )
    ]


def of_credentials(
    db: Database, settings: Settings, files: CookieFiles, leaving: list[StoredSource]
) -> Iterator[Need]:
    for origin, options in credentials.remembered(db):
        if not credential_rules(settings, files, origin) and (
            location := credentials.source_at(db, origin, [source.id for source in leaving])
        ):
            how = "" if options else "; name the config whose [[host]] has them, with -c FILE"
            yield Need(
                f"{location} needs credentials for {origin}, which a store does not keep{how} "
                "(--logged-out goes on without them)",
                tuple(options),
            )


def refuse(needs: Iterable[Need]) -> None:
    if missing := list(needs):
        sentences = list(dict.fromkeys(need.sentence for need in missing))[:3]
        options = dict.fromkeys(need.options for need in missing)
        raise NotGivenError(". ".join(sentences), [word for words in options for word in words])
