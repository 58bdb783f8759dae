"""The folders and cursors of 0.1.0 and 0.2.0, as consumers. Each function runs in one transaction."""

from contextlib import closing
from pathlib import Path

from crawler.store.db.connection import Connection
from crawler.store.db.database import Database
from crawler.store.db.disk import disk_errors
from crawler.store.query import event_rows

INHERITED = "inherited"
_OLD_FILES = ("position", "documents.sqlite", "documents.sqlite-wal", "documents.sqlite-shm")

_FILES = """
ALTER TABLE files RENAME sha256 TO output;
ALTER TABLE files ADD input; ALTER TABLE files ADD version; ALTER TABLE files ADD final_url;
UPDATE files SET input = output"""
_DOCUMENT_FILES = """
UPDATE files SET input = delivered ->> 'digest', version = delivered -> 'version',
        final_url = delivered -> 'version' ->> 5
    FROM documents WHERE documents.url = files.url AND output IS NOT NULL"""
_OFFLINE_FILES = """
UPDATE files SET input = coalesce(source, output), final_url = copies.final_url
    FROM copies WHERE copies.url = files.url AND copies.path IS NOT NULL;
INSERT INTO due SELECT url, 0 FROM copies WHERE is_stale;
ALTER TABLE links RENAME TO old_links;
CREATE TABLE links(target INT, page INT, PRIMARY KEY(target, page)) WITHOUT ROWID;
INSERT INTO links SELECT target, files.rowid FROM old_links JOIN copies ON id = page JOIN files USING (url);
DROP TABLE old_links; DROP TABLE copies"""
_CURSOR_DOCUMENTS = """
INSERT INTO delivered SELECT url, '', delivered ->> 'digest', delivered -> 'chunks', delivered -> 'version'
    FROM documents WHERE delivered IS NOT NULL"""
_DOCUMENTS = """
INSERT INTO due SELECT url, pending_seq FROM documents WHERE pending_seq IS NOT NULL;
DROP INDEX documents_pending;
ALTER TABLE documents DROP pending_seq; ALTER TABLE documents DROP delivered"""
# Any true value turns a switch on. This one also says that the user never did.
_SWITCHES = f"INSERT INTO meta VALUES ('all_pages', '{INHERITED}'), ('keep_removed', '{INHERITED}')"


def folder(db: Connection) -> None:
    for table, column, steps in (
        ("files", "sha256", _FILES),
        ("documents", "delivered", f"{_DOCUMENT_FILES}; {_DOCUMENTS}; {_SWITCHES}"),
        ("copies", "source", _OFFLINE_FILES),
    ):
        if db.value("SELECT 1 FROM pragma_table_info(?) WHERE name = ?", (table, column)):
            db.execute(steps)


def cursor(store: Database, db: Connection) -> None:
    """Its position was a file. One for documents had a database too, whose own position counts."""
    position, documents = (db.layout.root / name for name in _OLD_FILES[:2])
    with disk_errors("read a cursor"):
        text = position.read_text("latin-1") if position.exists() else "0"
    number, _, fingerprint = text.strip().partition(" ")
    seq = int(number) if number.isdecimal() and len(number) < 19 else -1  # which fits no store
    fits = seq == 0 or fingerprint == event_rows.fingerprint(store, seq)
    if documents.exists() and _copy_documents(documents, db) and fits:
        seq = db.meta("seq") or 0
        fingerprint = event_rows.fingerprint(store, seq)
    db.write_rows("REPLACE INTO meta {rows}", [("seq", seq), ("fingerprint", fingerprint)])
    if position.exists() or documents.exists():
        db.execute(_SWITCHES)


def _copy_documents(file: Path, db: Connection) -> bool:
    with closing(Connection(db.layout, str(file))) as old:
        schema = old.execute("SELECT sql FROM sqlite_schema WHERE sql NOT NULL AND name != 'meta'")
        if not any("unsettled" in sql for (sql,) in schema):  # it was killed as it made its tables
            return False
        db.execute(";".join(sql for (sql,) in schema))
        for table in ("meta", "documents", "unsettled"):
            for rows in old.pages(f"SELECT * FROM {table}"):
                db.write_rows(f"INSERT INTO {table} {{rows}}", rows)
    db.execute(f"{_CURSOR_DOCUMENTS}; {_DOCUMENTS}")
    return True


def remove_old_files(cursor_folder: Path) -> None:
    with disk_errors("migrate a cursor"):
        for name in _OLD_FILES:
            (cursor_folder / name).unlink(missing_ok=True)
