"""Which source gave each URL its `user:password`, so that this login leaves with its last source.

A claim is a row of `logins`. It names the listing that the login came with, and holds while that
listing does. A URL that links lead to has no claim: it inherits the login of its start URL.
"""

from crawler.store.db.writing import WritingDatabase
from crawler.store.query.private import WAS_PRIVATE

_IS_UNLISTED = """NOT EXISTS (SELECT 1 FROM listings
    WHERE (url, source, generation) = (logins.url, logins.source, logins.generation))"""


def claim(db: WritingDatabase, source_id: int, generation: int) -> None:
    """Take in the logins of the rows in `incoming`."""
    db.make_private()
    db.execute(
        """REPLACE INTO logins SELECT id, ?, ?, incoming.login
        FROM incoming CROSS JOIN urls USING (url) WHERE incoming.login IS NOT NULL;
        UPDATE urls SET login = incoming.login FROM incoming
        WHERE incoming.login IS NOT NULL AND urls.url = incoming.url""",
        (source_id, generation),
    )


def retire_other(db: WritingDatabase, source_id: int, url: str, login: str | None) -> bool:
    """A source that is a URL has only generation 0, so a claim that it gives up moves before that."""
    return bool(
        db.changed(
            """UPDATE logins SET generation = -1 WHERE login IS NOT ?
            AND (url, source, generation) = ((SELECT id FROM urls WHERE url = ?), ?, 0)""",
            (login, url, source_id),
        )
    )


def withdraw_unlisted(db: WritingDatabase) -> None:
    """Remove the claims whose listings are gone, and the logins that came with them."""
    if not db.value(f"SELECT 1 FROM logins WHERE {_IS_UNLISTED} LIMIT 1"):
        return
    db.execute(
        f"""CREATE TEMP TABLE withdrawn(host, login, PRIMARY KEY(host, login)) WITHOUT ROWID;
        INSERT OR IGNORE INTO withdrawn SELECT host, logins.login
        FROM logins CROSS JOIN urls ON urls.id = logins.url WHERE {_IS_UNLISTED}
        AND NOT EXISTS (SELECT 1 FROM logins AS newer WHERE newer.generation > logins.generation
            AND (newer.url, newer.source, newer.login) = (logins.url, logins.source, logins.login));
        DELETE FROM logins WHERE {_IS_UNLISTED}"""
    )
    if db.value("SELECT 1 FROM withdrawn LIMIT 1"):
        _replace_withdrawn(db)
    db.execute("DROP TABLE withdrawn")


def _replace_withdrawn(db: WritingDatabase) -> None:
    """A URL that had such a login gets that of its newest claim, or of its start URL, or none."""
    db.execute(
        f"""REPLACE INTO meta SELECT '{WAS_PRIVATE}' || origin, 1
        FROM withdrawn CROSS JOIN hosts ON id = host;
        CREATE TEMP TABLE starts(host, source, root, login, PRIMARY KEY(host, source, root));
        INSERT OR IGNORE INTO starts SELECT host, source, root, logins.login
        FROM logins CROSS JOIN reach USING (url, source) CROSS JOIN urls ON id = logins.url;
        UPDATE urls SET login = coalesce(
            (SELECT login FROM logins WHERE url = urls.id ORDER BY source DESC, generation DESC),
            (SELECT starts.login FROM reach CROSS JOIN starts USING (source, root)
                WHERE reach.url = urls.id AND starts.host = urls.host))
        WHERE login IS NOT NULL AND (host, login) IN withdrawn;
        DROP TABLE starts"""
    )
    if db.value("SELECT 1 FROM withdrawn WHERE login NOT IN (SELECT login FROM logins)"):
        db.erase_deleted()
