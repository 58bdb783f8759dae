"""Which URLs stand for a consumer's documents. The tables lie in that consumer's database.

`take` reads URLs' new bodies, and makes those that differ due. Of the URLs that redirect to one place, and
then of those with the same main text, one stands for the document: the first by `_rank`. Unless
the consumer wants all pages, `choice.py` then leaves some of those out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from crawler.content import text
from crawler.content.text.outline import Outline
from crawler.model import shapes, urls
from crawler.model.settings import Settings, TextView
from crawler.model.summary import LeftOut
from crawler.store.consumers import cursors
from crawler.store.consumers.consumer import Consumer, Delivered
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version
from crawler.views import document_counts
from crawler.views.calls import OnUnreadable, Unreadable, no_reader
from crawler.views.choice import Choice, means_noindex
from crawler.views.extractor import Extractor
from crawler.views.text_parsing import TextRules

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
REPLACE INTO unjudged(url) SELECT url FROM documents
    WHERE main IN unsettled AND main IS NOT NULL AND (is_first OR {_IS_MISJUDGED});
UPDATE documents SET is_first = NOT is_first WHERE {_IS_MISJUDGED};
DELETE FROM unsettled"""


class Standing(Struct, gc=False):
    """A URL's document, beside what the consumer has of it."""

    version: Version
    digest: str | None  # None if the URL stands for no document
    had: Delivered | None
    is_left_out: bool = False  # it has a text that no other URL has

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
        all_pages: bool | None = None,
        should_stop: Callable[[], bool] = lambda: False,
        on_read: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`on_read` is told which share of the versions that `take` was given it has read."""
        self.view, self.on_unreadable = view, on_unreadable
        self._consumer, self._db, self._should_stop = consumer, consumer.db, should_stop
        self._db.execute(_TABLES)
        self._choice, self._on_read = Choice(self._db, store), on_read
        self.all_pages = consumer.switch("all_pages", all_pages)
        self._extractor = Extractor(store, settings, on_unreadable, None if in_chunks else view)

    def close(self) -> None:
        self._extractor.close()

    def take(
        self, new: Sequence[Version], *, is_past: bool = False, with_unchanged: bool = False
    ) -> None:
        """At most one version for each URL. One that can't be read leaves the last as it is."""
        db, extractor, names = self._db, self._extractor, [version.url for version in new]
        indexes = versions.indexes(extractor.db, names)
        readable = []
        for v in (v for v in new if v.sha256 and v.url not in indexes):
            if text.can_be_document(v.content_type, v.address):
                readable.append(v)
            elif not is_past:
                self.on_unreadable(v.url, no_reader(v.content_type))
        sql = f"SELECT url, version ->> {_SHA256}, address, rules FROM documents WHERE {_NAMED}"
        old = {row[0]: row[1:] for row in db.execute(sql, (to_json(names),))}
        marked = versions.noindex_by_header(extractor.db, names)
        wanted = [
            (v, rules)
            for v, rules in zip(readable, extractor.rules(readable), strict=True)
            if old.get(v.url) != (v.sha256, v.address, self._key(rules, v.url in marked))
        ]
        others = old.keys() - {version.url for version in readable}
        rows: list[tuple[Any, ...]] = [
            (v.url, to_json(v), *[None] * 5) for v in new if v.url in others
        ]
        noted: list[tuple[str, Outline | None, bool]] = [(row[0], None, False) for row in rows]
        with db.transaction():
            results = extractor.parse(wanted, digests_suffice=is_past)
            for (version, rules), result in zip(wanted, results, strict=True):
                if self._should_stop():
                    break
                self._on_read(len(rows) / len(new))
                if isinstance(result, Unreadable):
                    if not is_past:
                        self.on_unreadable(version.url, result)
                    continue
                if result.left_out and not is_past:
                    self.on_unreadable(version.url, Unreadable(result.left_out, is_part=True))
                found, key = result.digests, to_json(version)
                outline, by_header = found.outline, version.url in marked
                if outline and by_header:
                    outline = replace(outline, says_noindex=True)
                is_noindex = outline is not None and means_noindex(outline, version.address)
                rank, main = self._rank(version, found.canonical), found.main
                if main and outline and not self.all_pages:
                    main += f" {outline.name:x}"  # pages with different titles are not the same
                facts = self._key(rules, by_header), version.address, rank, main
                rows.append((version.url, key, *facts, getattr(found, self.view)))
                noted.append((version.url, outline, is_noindex))
                if not is_past:
                    db.execute("REPLACE INTO parsed VALUES (?, ?)", (key, result.document))
            written = [row[0] for row in rows]
            db.execute(_UNSETTLE, (to_json(written),))
            db.write_rows(
                "REPLACE INTO documents(url, version, rules, address, rank, main, digest) {rows}",
                rows,
            )
            db.execute(_UNSETTLE, (to_json(written),))
            self._choice.note(noted)
            due = {*written, *(old if with_unchanged else ())}
            self._consumer.make_due([(v.url, v.seq) for v in new if v.url in due])

    def _key(self, rules: TextRules, is_noindex: bool) -> str:
        """Of all that decides a row, besides the body and its address."""
        return f"{rules.fingerprint()}{self.all_pages:d}{is_noindex:d}"

    def _rank(self, version: Version, canonical: str | None) -> str:
        """Best first: it does not redirect, the page calls it canonical, it is plain, it is https."""
        url = version.url
        flags = f"{url != version.address:d}{url != canonical:d}"
        flags += "" if self.all_pages else f"{len(shapes.parameters(url)):03}"
        lengths = f"{len(urls.path_of(url)):05}{len(url.partition(':')[2]):05}"
        return f"{flags}{lengths}{url[4] != 's':d}{url}"

    def _stored(self, table: str, start: str = "", end: str = "~") -> Iterator[list[Version]]:
        sql = f"SELECT version AS item FROM {table} WHERE url >= ? AND url < ? ORDER BY url LIMIT {_PAGE}"
        while not self._should_stop() and (page := self._db.decoded(Version, sql, (start, end))):
            yield page
            start = page[-1].url + "\0"

    def take_new_rules(self, scan: Scan) -> None:
        """Read again the pages whose frame or settings have changed."""
        db, extractor, seq = self._db, self._extractor, scan.last
        learned = extractor.cache.learned_since(db.meta("frames_until") or 0)
        ranges = [(f"{origin}/", f"{origin}0") for origin, _ in learned]
        settings = f"{extractor.fingerprint}{self.all_pages:d}"
        for bounds in ranges if db.meta("text_settings") == settings else [()]:
            for page in self._stored("documents", *bounds):
                self.take([replace(version, seq=seq) for version in page if version.sha256])
        if db.meta("text_settings") not in (None, settings):
            self._take_unread(scan)
        if not self._should_stop():
            db.set_meta("text_settings", settings)
            if learned:
                db.set_meta("frames_until", max(time for _, time in learned))

    def _take_unread(self, scan: Scan) -> None:
        """New rules may read a file that the old ones passed over."""
        sql = f"SELECT url FROM documents WHERE {_NAMED}"
        for page in Scan(scan.db, scan.selector).stored_urls():
            if self._should_stop():
                return
            known = {url for (url,) in self._db.execute(sql, (to_json([s.url for s in page]),))}
            new = [versions.current(stored) for stored in page if stored.url not in known]
            self.take([replace(version, seq=scan.last) for version in new])

    def settle(self, seq: int) -> None:
        """A URL that gains or loses a document through another becomes due, by the event `seq`."""
        with self._db.transaction():
            self._db.execute(_SETTLE, {"seq": seq})
            self._choice.settle(seq, self._should_stop)

    def standings(self, names: list[str]) -> dict[str, Standing]:
        had = {each.url: each for each in self._consumer.delivered(names) if each.input}
        is_left_out = f"is_first AND NOT {self.all_pages:d} AND reason NOT NULL"
        sql = f"""SELECT url, version, iif(is_first AND NOT ({is_left_out}), digest, NULL), {is_left_out}
            FROM documents LEFT JOIN choices USING (url) WHERE {_NAMED}"""
        return {
            url: Standing(from_json(version, Version), digest, had.get(url), bool(left_out))
            for url, version, digest, left_out in self._db.execute(sql, (to_json(names),))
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


def why_left_out(store: Database, settings: Settings, view: TextView, url: str) -> LeftOut | None:
    """As an export of its host would choose."""
    scan = Scan(store, Selector(url=(f"{urls.origin_of(url)}/*",)))
    with cursors.opened(store, None) as cursor:
        index = DocumentIndex(cursor.consumer, store, settings, view, lambda *_: None)
        with closing(index):
            for page in scan.stored_urls():
                index.take([versions.current(stored) for stored in page], is_past=True)
            index.settle(scan.last)
        return document_counts.why_left_out(cursor.consumer.db, url)
