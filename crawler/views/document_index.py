"""Which URLs stand for a consumer's documents. The tables lie in that consumer's database.

`take` reads URLs' new bodies, and makes those that differ due. Of the URLs that redirect to one place, and
then of those with the same main text, one stands for the document: the first by `_rank`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from crawler.content import text
from crawler.model import urls
from crawler.model.settings import Settings, TextView
from crawler.store.consumers.consumer import Consumer, Delivered
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.store.query.versions import Version
from crawler.views.calls import OnUnreadable, Unreadable
from crawler.views.extractor import Extractor

_PAGE = 500
_SHA256 = Version.__struct_fields__.index("sha256")  # its place in the JSON
_TABLES = """
CREATE TABLE IF NOT EXISTS documents(url TEXT PRIMARY KEY, version, rules, address, rank, main, digest,
    is_alias DEFAULT 0, is_first DEFAULT 0);
CREATE INDEX IF NOT EXISTS documents_address ON documents(address, rank) WHERE main IS NOT NULL;
CREATE INDEX IF NOT EXISTS documents_main ON documents(main, is_alias, rank) WHERE main IS NOT NULL;
-- The documents that were parsed and are not yet delivered.
CREATE TEMP TABLE IF NOT EXISTS parsed(version TEXT PRIMARY KEY, document);
-- The addresses and main texts whose first URL has to be chosen again.
CREATE TABLE IF NOT EXISTS unsettled(key TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_NAMED = "url IN (SELECT value FROM json_each(?))"
_UNSETTLE = f"""INSERT OR IGNORE INTO unsettled SELECT value
    FROM documents, json_each(json_array(address, main)) WHERE {_NAMED} AND main IS NOT NULL"""
_IS_MISJUDGED = """main IN unsettled AND main IS NOT NULL AND is_first != (rank IS (
    SELECT min(rank) FROM documents AS other WHERE other.main = documents.main AND other.is_alias = 0))"""
_SETTLE = f"""
UPDATE documents SET is_alias = rank > (SELECT min(rank) FROM documents AS other
        WHERE other.address = documents.address AND other.main IS NOT NULL)
    WHERE address IN unsettled AND main IS NOT NULL;
INSERT OR IGNORE INTO unsettled SELECT main FROM documents WHERE address IN unsettled AND main IS NOT NULL;
INSERT OR IGNORE INTO due SELECT url, :seq FROM documents WHERE {_IS_MISJUDGED};
UPDATE documents SET is_first = NOT is_first WHERE {_IS_MISJUDGED};
DELETE FROM unsettled"""


class Standing(Struct, gc=False):
    """A URL's document, beside what the consumer has of it."""

    version: Version
    digest: str | None  # None if the URL stands for no document
    had: Delivered | None

    @property
    def has_changed(self) -> bool:
        return self.digest != (self.had.input if self.had else None)

    @property
    def old_version(self) -> Version | None:
        return from_json(self.had.version, Version) if self.had and self.had.version else None

    def as_delivered(self, output: str | None = None) -> Delivered:
        version = to_json(self.version) if self.digest else None
        return Delivered(self.version.url, "", self.digest, output, version)


class DocumentIndex:
    def __init__(
        self,
        consumer: Consumer[Any],
        store: Database,
        settings: Settings,
        view: TextView,
        on_unreadable: OnUnreadable,
        *,
        in_chunks: bool = False,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.view, self.on_unreadable = view, on_unreadable
        self._consumer, self._db, self._should_stop = consumer, consumer.db, should_stop
        self._db.execute(_TABLES)
        self._extractor = Extractor(store, settings, on_unreadable, None if in_chunks else view)

    def close(self) -> None:
        self._extractor.close()

    def take(
        self, new: Sequence[Version], *, is_past: bool = False, with_unchanged: bool = False
    ) -> None:
        """At most one version for each URL. One that can't be read leaves the last as it is."""
        db, extractor, names = self._db, self._extractor, [version.url for version in new]
        indexes = versions.indexes(extractor.db, names)
        readable = [
            v
            for v in new
            if v.sha256 and v.url not in indexes and text.can_be_document(v.content_type, v.address)
        ]
        sql = f"SELECT url, version ->> {_SHA256}, address, rules FROM documents WHERE {_NAMED}"
        old = {row[0]: row[1:] for row in db.execute(sql, (to_json(names),))}
        wanted = [
            (v, rules)
            for v, rules in zip(readable, extractor.rules(readable), strict=True)
            if old.get(v.url) != (v.sha256, v.address, rules.fingerprint())
        ]
        others = old.keys() - {version.url for version in readable}
        rows: list[tuple[Any, ...]] = [
            (v.url, to_json(v), *[None] * 5) for v in new if v.url in others
        ]
        with db.transaction():
            results = extractor.parse(wanted, digests_suffice=is_past)
            for (version, rules), result in zip(wanted, results, strict=True):
                if self._should_stop():
                    break
                if isinstance(result, Unreadable):
                    if not is_past:
                        self.on_unreadable(version.url, result)
                    continue
                found, key = result.digests, to_json(version)
                place = version.address, _rank(version, found.canonical), found.main
                rows.append(
                    (version.url, key, rules.fingerprint(), *place, getattr(found, self.view))
                )
                if not is_past:
                    db.execute("REPLACE INTO parsed VALUES (?, ?)", (key, result.document))
            written = [row[0] for row in rows]
            db.execute(_UNSETTLE, (to_json(written),))
            db.write_rows(
                "REPLACE INTO documents(url, version, rules, address, rank, main, digest) {rows}",
                rows,
            )
            db.execute(_UNSETTLE, (to_json(written),))
            due = {*written, *(old if with_unchanged else ())}
            self._consumer.make_due([(v.url, v.seq) for v in new if v.url in due])

    def _stored(self, table: str, start: str = "", end: str = "~") -> Iterator[list[Version]]:
        sql = f"SELECT version AS item FROM {table} WHERE url >= ? AND url < ? ORDER BY url LIMIT {_PAGE}"
        while not self._should_stop() and (page := self._db.decoded(Version, sql, (start, end))):
            yield page
            start = page[-1].url + "\0"

    def take_new_rules(self, seq: int) -> None:
        """Read again the pages whose frame or settings have changed."""
        db, extractor = self._db, self._extractor
        learned = extractor.cache.learned_since(db.meta("frames_until") or 0)
        ranges = [(f"{origin}/", f"{origin}0") for origin, _ in learned]
        for bounds in ranges if db.meta("text_settings") == extractor.fingerprint else [()]:
            for page in self._stored("documents", *bounds):
                self.take([replace(version, seq=seq) for version in page if version.sha256])
        if not self._should_stop():
            db.set_meta("text_settings", extractor.fingerprint)
            if learned:
                db.set_meta("frames_until", max(time for _, time in learned))

    def settle(self, seq: int) -> None:
        """A URL that gains or loses a document through another becomes due, by the event `seq`."""
        with self._db.transaction():
            self._db.execute(_SETTLE, {"seq": seq})

    def standings(self, names: list[str]) -> dict[str, Standing]:
        had = {each.url: each for each in self._consumer.delivered(names) if each.input}
        sql = f"SELECT url, version, iif(is_first, digest, NULL) FROM documents WHERE {_NAMED}"
        return {
            url: Standing(from_json(version, Version), digest, had.get(url))
            for url, version, digest in self._db.execute(sql, (to_json(names),))
        }

    def changed(self, seq: int) -> Iterator[list[tuple[int, Standing]]]:
        """Pages of what the consumer lacks, each URL with its event. It saves what it delivers."""
        self.settle(seq)
        for due in self._consumer.due():
            found = self.standings(list(due))
            yield [(due[url], found[url]) for url in due if found[url].has_changed]
            self._consumer.done(due)
        self._db.execute("DELETE FROM parsed")

    def documents(self, wanted: Sequence[Version]) -> Iterator[text.Document | Unreadable]:
        keys = list(map(to_json, wanted))
        sql = "SELECT version FROM parsed WHERE version IN (SELECT value FROM json_each(?))"
        kept = {key for (key,) in self._db.execute(sql, (to_json(keys),))}
        others = self._extractor.documents(
            [v for v, key in zip(wanted, keys, strict=True) if key not in kept]
        )
        sql = "SELECT document FROM parsed WHERE version = ?"
        return (
            text.unpack(self._db.value(sql, (key,))) if key in kept else next(others)
            for key in keys
        )

    def start_from(self, scan: Scan, seq: int) -> None:
        """Take it that the consumer has the documents as they stood at the event `seq`."""
        self._db.execute("CREATE TEMP TABLE latest(url TEXT PRIMARY KEY, version)")
        for pairs in versions.history(scan, min(seq, scan.last)):
            self._db.write_rows(
                "REPLACE INTO latest {rows}", [(v.url, to_json(v)) for _, v in pairs]
            )
        for latest in self._stored("latest"):
            self.take(latest, is_past=True)
        self._db.execute("DROP TABLE latest")
        for page in self.changed(seq):
            self._consumer.save([each.as_delivered() for _, each in page])


def _rank(version: Version, canonical: str | None) -> str:
    """Best first: it does not redirect, the page calls it canonical, it is short, it is https."""
    url = version.url
    flags = f"{url != version.address:d}{url != canonical:d}"
    return (
        f"{flags}{len(urls.path_of(url)):05}{len(url.partition(':')[2]):05}{url[4] != 's':d}{url}"
    )
