"""What one consumer, such as a folder or a cursor, has of the documents, and what it still lacks.

`take` notes URLs' new bodies, `pending` lists the URLs whose documents may differ from what the
consumer has, and `deliver` notes that it now has one. The tables lie in the consumer's own database.

Of the URLs that redirect to one place, and then of those with the same main text, one stands for
the document: the first by `_rank`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from crawler.content import text
from crawler.model import urls
from crawler.model.settings import TextView
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.store.query.versions import Version
from crawler.views.calls import Unreadable
from crawler.views.extractor import Extractor
from crawler.views.parsing import Parsed, Rules

_PAGE = 500
_PAGE_BYTES = 8 << 20
_TABLES = """
CREATE TABLE IF NOT EXISTS meta(key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS documents(url TEXT PRIMARY KEY, version, rules, address, rank, main, digest,
    is_alias DEFAULT 0, is_first DEFAULT 0, pending_seq, delivered);
CREATE INDEX IF NOT EXISTS documents_address ON documents(address, rank) WHERE main IS NOT NULL;
CREATE INDEX IF NOT EXISTS documents_main ON documents(main, is_alias, rank) WHERE main IS NOT NULL;
CREATE INDEX IF NOT EXISTS documents_pending ON documents(pending_seq, url) WHERE pending_seq IS NOT NULL;
-- The documents that were parsed and are not yet delivered.
CREATE TEMP TABLE IF NOT EXISTS parsed(url TEXT PRIMARY KEY, document);
-- The addresses and main texts whose first URL has to be chosen again.
CREATE TABLE IF NOT EXISTS unsettled(key TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_UNSETTLE = """INSERT OR IGNORE INTO unsettled SELECT value FROM documents,
    json_each(json_array(address, main)) WHERE url IN (SELECT value FROM json_each(?)) AND main IS NOT NULL"""
_IS_FIRST = """rank IS (SELECT min(rank) FROM documents AS other
    WHERE other.main = documents.main AND other.is_alias = 0)"""
_SETTLE = f"""
UPDATE documents SET is_alias = rank > (SELECT min(rank) FROM documents AS other
        WHERE other.address = documents.address AND other.main IS NOT NULL)
    WHERE address IN unsettled AND main IS NOT NULL;
INSERT OR IGNORE INTO unsettled SELECT main FROM documents WHERE address IN unsettled AND main IS NOT NULL;
UPDATE documents SET is_first = NOT is_first, pending_seq = coalesce(pending_seq, :seq)
    WHERE main IN unsettled AND main IS NOT NULL AND is_first != ({_IS_FIRST});
DELETE FROM unsettled"""


class Delivered(Struct, omit_defaults=True):
    """What the consumer has of one document."""

    version: Version
    digest: str
    chunks: dict[str, str] | None = None  # a digest of each, by its id
    file: tuple[str, int] | None = None  # its SHA-256 and size


class Pending(Struct):
    seq: int
    version: Version
    digest: str | None  # None if the URL stands for no document
    delivered: Delivered | None
    document: bytes | None

    @property
    def has_changed(self) -> bool:
        return self.digest != (self.delivered.digest if self.delivered else None)


class DocumentIndex:
    def __init__(
        self,
        db: Database,
        extractor: Extractor,
        view: TextView,
        on_unreadable: Callable[[str, Unreadable], None],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.db, self.extractor, self.view = db, extractor, view
        self._on_unreadable, self._should_stop = on_unreadable, should_stop
        extractor.on_unreadable = on_unreadable
        db.execute(_TABLES)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """What was done is kept even if the consumer fails, or breaks off."""
        self.db.execute("SAVEPOINT documents")
        try:
            yield
        finally:
            self.db.execute("RELEASE documents")

    def take(self, new: Sequence[Version], *, is_past: bool = False) -> bool:
        """At most one version for each URL. One that can't be read leaves the last as it is.

        Returns False if it stopped early.
        """
        names = [version.url for version in new]
        indexes = versions.indexes(self.extractor.db, names)
        readable = [
            v
            for v in new
            if v.sha256 and v.url not in indexes and text.can_be_document(v.content_type, v.address)
        ]
        sql = "SELECT url, version, rules FROM documents WHERE url IN (SELECT value FROM json_each(?))"
        old = {
            url: (from_json(version, Version), rules)
            for url, version, rules in self.db.execute(sql, (to_json(names),))
        }
        wanted = [
            (version, rules)
            for version, rules in zip(readable, self.extractor.rules(readable), strict=True)
            if not _is_same(old.get(version.url), version, rules)
        ]
        others = old.keys() - {version.url for version in readable}
        rows: list[tuple[object, ...]] = [
            (v.url, to_json(v), None, None, None, None, None, v.seq) for v in new if v.url in others
        ]
        results = self.extractor.parse(wanted, digests_suffice=is_past)
        self.db.execute("BEGIN")
        for (version, rules), result in zip(wanted, results, strict=True):
            if self._should_stop():
                self.db.execute("ROLLBACK")
                return False
            if isinstance(result, Unreadable):
                if not is_past:
                    self._on_unreadable(version.url, result)
                continue
            rows.append(self._row(version, rules, result))
            document = None if is_past else result.document
            self.db.execute("REPLACE INTO parsed VALUES (?, ?)", (version.url, document))
        self._write(rows)
        self.db.execute("COMMIT")
        return True

    def _row(self, version: Version, rules: Rules, parsed: Parsed) -> tuple[object, ...]:
        digests = parsed.digests
        return (
            version.url,
            to_json(version),
            rules.fingerprint(),
            version.address,
            _rank(version, digests.canonical),
            digests.main,
            getattr(digests, self.view),
            version.seq,
        )

    def _write(self, rows: Sequence[tuple[object, ...]]) -> None:
        names = (to_json([row[0] for row in rows]),)
        self.db.execute(_UNSETTLE, names)
        self.db.write_rows(
            """INSERT INTO documents(url, version, rules, address, rank, main, digest, pending_seq) {rows}
            ON CONFLICT DO UPDATE SET (version, rules, address, rank, main, digest, pending_seq, is_first)
            = (excluded.version, excluded.rules, excluded.address, excluded.rank, excluded.main,
                excluded.digest, excluded.pending_seq, false)""",
            rows,
        )
        self.db.execute(_UNSETTLE, names)

    def take_new_rules(self, seq: int) -> bool:
        """Read again the pages whose frame or settings have changed. False if it stopped early."""
        db, extractor = self.db, self.extractor
        learned = extractor.cache.learned_since(db.meta("frames_until") or 0)
        ranges = [(f"{origin}/", f"{origin}0") for origin, _ in learned]
        if db.meta("text_settings") != extractor.fingerprint:
            ranges = [("http", "httq")]
        sql = f"""SELECT version AS item FROM documents WHERE url >= ? AND url < ? AND rules IS NOT NULL
            ORDER BY url LIMIT {_PAGE}"""
        for start, end in ranges:
            while page := db.decoded(Version, sql, (start, end)):
                if not self.take([replace(version, seq=seq) for version in page]):
                    return False
                start = page[-1].url + "\0"
        with self.transaction():
            db.set_meta("text_settings", extractor.fingerprint)
            if learned:
                db.set_meta("frames_until", max(time for _, time in learned))
        return True

    def mark_pending(self, names: list[str], seq: int) -> None:
        self.db.execute(
            """UPDATE documents SET pending_seq = ?
            WHERE url IN (SELECT value FROM json_each(?)) AND pending_seq IS NULL""",
            (seq, to_json(names)),
        )

    def is_pending(self, names: list[str]) -> bool:
        sql = """SELECT 1 FROM documents
            WHERE url IN (SELECT value FROM json_each(?)) AND pending_seq IS NOT NULL LIMIT 1"""
        return bool(self.db.value(sql, (to_json(names),)))

    def pending(self, seq: int) -> Iterator[list[Pending]]:
        """Pages, oldest first. A URL that gains or loses a document through another gets `seq`."""
        with self.transaction():
            self.db.execute(_SETTLE, {"seq": seq})
        sql = f"""SELECT pending_seq, version, iif(is_first, digest, NULL), delivered, document FROM (
                SELECT *, sum(size) OVER (ORDER BY pending_seq, url) - size AS before FROM (
                    SELECT documents.*, coalesce(length(document), 65536) AS size
                    FROM documents LEFT JOIN parsed USING (url)
                    WHERE (pending_seq, url) > (?, ?) AND pending_seq IS NOT NULL
                    ORDER BY pending_seq, url LIMIT {_PAGE}))
            LEFT JOIN parsed USING (url) WHERE before < {_PAGE_BYTES} ORDER BY pending_seq, url"""
        after = (-1, "")
        while rows := self.db.execute(sql, after):
            page = [
                Pending(at, from_json(v, Version), digest, had and from_json(had, Delivered), doc)
                for at, v, digest, had, doc in rows
            ]
            after = page[-1].seq, page[-1].version.url
            yield page

    def documents(self, page: Sequence[Pending]) -> Iterator[text.Document | None]:
        """None for one that can no longer be read."""
        parsed = self.extractor.documents([each.version for each in page if not each.document])
        for each in page:
            if each.document:
                yield text.unpack(each.document)
            elif isinstance(result := next(parsed), Unreadable):
                self._on_unreadable(each.version.url, result)
                yield None
            else:
                yield result.decoded()

    def deliver(self, url: str, delivered: Delivered | None) -> None:
        self.db.execute(
            """UPDATE documents SET pending_seq = NULL, delivered = :delivered WHERE url = :url;
            DELETE FROM parsed WHERE url = :url""",
            {"url": url, "delivered": delivered and to_json(delivered)},
        )

    def start_from(self, scan: Scan, seq: int) -> None:
        """Take it that the consumer has the documents as they stood at the event `seq`."""
        db = self.db
        db.execute("CREATE TEMP TABLE latest(url TEXT PRIMARY KEY, version)")
        for pairs in versions.history(scan, min(seq, scan.last)):
            db.write_rows("REPLACE INTO latest {rows}", [(v.url, to_json(v)) for _, v in pairs])
        sql = f"SELECT version AS item FROM latest WHERE url > ? ORDER BY url LIMIT {_PAGE}"
        start = ""
        while latest := db.decoded(Version, sql, (start,)):
            self.take(latest, is_past=True)
            start = latest[-1].url
        db.execute("DROP TABLE latest")
        for page in self.pending(seq):
            with self.transaction():
                for each in page:
                    new = Delivered(each.version, each.digest) if each.digest else None
                    self.deliver(each.version.url, new if each.has_changed else each.delivered)


def _is_same(old: tuple[Version, str | None] | None, new: Version, rules: Rules) -> bool:
    return old is not None and (old[0].sha256, old[0].address, old[1]) == (
        new.sha256,
        new.address,
        rules.fingerprint(),
    )


def _rank(version: Version, canonical: str | None) -> str:
    """Best first: it does not redirect, the page calls it canonical, it is short, it is https."""
    url = version.url
    flags = f"{url != version.address:d}{url != canonical:d}"
    return (
        f"{flags}{len(urls.path_of(url)):05}{len(url.partition(':')[2]):05}{url[4] != 's':d}{url}"
    )
