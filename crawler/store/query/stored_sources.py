"""The sources that a store remembers."""

from collections.abc import Iterable

from msgspec import Struct

from crawler.model import urls
from crawler.model.settings import TRACKING_PARAMETERS, Source
from crawler.model.tracking import Tracking
from crawler.store.db.database import Database, from_json

STDIN = "-"


class StoredSource(Struct):
    id: int
    kind: str
    location: str
    options: Source
    generation: int
    signature: str | None
    complete: bool
    failures: int
    quarantined: bool
    error: str | None
    scope: str | None  # the key of the scope and rules in force
    planted: str | None
    has_literal_scope: bool


def identify(source: Source) -> tuple[str, str]:
    """A source's kind and location, which is free of credentials."""
    kind, location = source.kind, source.location
    if kind == "list":
        return kind, location
    url = urls.parse(location)[0] + (urls.route_of(location) if source.renders else "")
    return (
        kind,
        f"{url}robots.txt" if kind == "sitemap" and url == f"{urls.origin_of(url)}/" else url,
    )


def remembered(db: Database) -> list[StoredSource]:
    columns = ", ".join(StoredSource.__struct_fields__)
    return [
        StoredSource(source_id, kind, location, from_json(options, Source), *rest)
        for source_id, kind, location, options, *rest in db.execute(
            f"SELECT {columns} FROM sources ORDER BY id"
        )
    ]


def trackings(db: Database) -> list[Tracking]:
    """The ways in which a link may have been shortened before it was stored."""
    named = [source.options.drop_params for source in remembered(db)]
    return [Tracking(names) for names in dict.fromkeys([*named, TRACKING_PARAMETERS])]


def trusted_origins(db: Database, named: Iterable[Source] = ()) -> frozenset[str]:
    """The origins of the URLs that the user typed, earlier or now."""
    every = db.execute("SELECT kind, location FROM sources") + [identify(s) for s in named]
    return frozenset(urls.origin_of(location) for kind, location in every if kind != "list")
