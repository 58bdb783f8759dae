"""Which source gave each URL's login, so that a login leaves the store with its last source.

A claim is a row of `meta`. Its key names the URL, the source and the generation of the listing
that it came with, and it holds while that listing does. A URL that links lead to has no claim: it
inherits the login of its start URL.
"""

from crawler.store.db.database import Database

_CLAIMS = """(SELECT key, key ->> 1 AS url, key ->> 2 AS source, key ->> 3 AS generation,
    value AS login FROM meta WHERE key > '["login",' AND key < '["login"-')"""


def _claims_on(url_id: str) -> str:
    start = f"""'["login",' || {url_id}"""
    return f"FROM meta WHERE key > {start} || ',' AND key < {start} || '-'"


def claim(db: Database, source_id: int, generation: int) -> None:
    """Take in the logins of the rows in `incoming`."""
    db.make_private()
    db.execute(
        """REPLACE INTO meta SELECT json_array('login', id, ?, ?), incoming.login
        FROM incoming CROSS JOIN urls USING (url) WHERE incoming.login IS NOT NULL;
        UPDATE urls SET login = incoming.login FROM incoming
        WHERE incoming.login IS NOT NULL AND urls.url = incoming.url""",
        (source_id, generation),
    )


def adopt_unclaimed(db: Database) -> None:
    """An older store does not say who gave a login, so its lists are read again to find out."""
    if db.meta("logins_are_claimed"):
        return
    db.execute(
        f"""INSERT OR IGNORE INTO meta SELECT json_array('login', urls.id, source, listings.generation), login
        FROM urls CROSS JOIN listings ON listings.url = urls.id JOIN sources ON sources.id = source
        WHERE login IS NOT NULL AND (kind = 'list' OR location = urls.url);
        UPDATE sources SET signature = NULL WHERE id IN (SELECT source FROM {_CLAIMS})"""
    )
    db.set_meta("logins_are_claimed", True)


def retire_other(db: Database, source_id: int, url: str, login: str | None) -> bool:
    """A source that is a URL has only generation 0, so a claim that it gives up moves before that."""
    return bool(
        db.changed(
            """UPDATE meta SET key = json_replace(key, '$[3]', -1) WHERE value IS NOT ?
            AND key = json_array('login', (SELECT id FROM urls WHERE url = ?), ?, 0)""",
            (login, url, source_id),
        )
    )


def withdraw_unlisted(db: Database) -> None:
    """Remove the claims whose listings are gone, and the logins that came with them."""
    unlisted = f"""SELECT key FROM {_CLAIMS} AS claim WHERE NOT EXISTS (SELECT 1 FROM listings
        WHERE (url, source, generation) = (claim.url, claim.source, claim.generation))"""
    if not db.value(f"SELECT EXISTS ({unlisted})"):
        return
    db.execute(
        f"""CREATE TEMP TABLE withdrawn(host, login, PRIMARY KEY(host, login)) WITHOUT ROWID;
        INSERT OR IGNORE INTO withdrawn SELECT host, old.value
        FROM meta AS old CROSS JOIN urls ON urls.id = old.key ->> 1
        WHERE old.key IN ({unlisted})
        AND NOT EXISTS (SELECT 1 {_claims_on("urls.id")} AND value = old.value
            AND key ->> 2 = old.key ->> 2 AND key ->> 3 > old.key ->> 3);
        DELETE FROM meta WHERE key IN ({unlisted})"""
    )
    if db.value("SELECT 1 FROM withdrawn LIMIT 1"):
        _replace_withdrawn(db)
    db.execute("DROP TABLE withdrawn")


def _replace_withdrawn(db: Database) -> None:
    """A URL that had such a login gets that of its newest claim, or of its start URL, or none."""
    db.execute(
        f"""CREATE TEMP TABLE starts(host, source, root, login, PRIMARY KEY(host, source, root));
        INSERT OR IGNORE INTO starts SELECT host, source, root, claim.login
        FROM {_CLAIMS} AS claim CROSS JOIN reach USING (url, source) CROSS JOIN urls ON id = claim.url;
        UPDATE urls SET login = coalesce(
            (SELECT value {_claims_on("urls.id")} ORDER BY key ->> 2 DESC, key ->> 3 DESC),
            (SELECT starts.login FROM reach CROSS JOIN starts USING (source, root)
                WHERE reach.url = urls.id AND starts.host = urls.host))
        WHERE login IS NOT NULL AND (host, login) IN withdrawn;
        DROP TABLE starts"""
    )
    if db.value(f"SELECT 1 FROM withdrawn WHERE login NOT IN (SELECT login FROM {_CLAIMS})"):
        db.erase_deleted()
