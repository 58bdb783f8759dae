"""The store's tables. docs/architecture.md says which columns are primary and which are derived."""

from crawler.schedule.plan import AT_ONCE, NEW, PARKED
from crawler.store.links import schema as link_schema

FORMAT = 2
APPLICATION_ID = 0x4C435257

# The tally groups URLs by due time in steps this long, or under one of these two.
BUCKET = 300
UNSCHEDULED, DELISTED = -1, -2

TABLES = f"""
CREATE TABLE meta(key TEXT PRIMARY KEY, value) WITHOUT ROWID;

CREATE TABLE runs(
    id INTEGER PRIMARY KEY,
    command TEXT NOT NULL,
    started REAL NOT NULL,
    ended REAL,
    result TEXT,
    counts TEXT
);

CREATE TABLE sizes(hour INTEGER PRIMARY KEY, bytes INT NOT NULL);

CREATE TABLE sources(
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    location TEXT NOT NULL,
    options TEXT NOT NULL,
    revisit REAL,
    generation INT NOT NULL DEFAULT 0,
    signature TEXT,
    complete INT NOT NULL DEFAULT 0,
    failures INT NOT NULL DEFAULT 0,
    quarantined INT NOT NULL DEFAULT 0,
    error TEXT,
    scope TEXT,
    lost_links INT NOT NULL DEFAULT 0,
    planted TEXT,
    has_literal_scope INT NOT NULL DEFAULT 0,
    UNIQUE(kind, location)
);

CREATE TABLE hosts(
    id INTEGER PRIMARY KEY,
    origin TEXT NOT NULL UNIQUE,
    record TEXT,
    robots TEXT,
    not_before REAL NOT NULL DEFAULT 0,
    probe_at REAL,
    probed_at REAL,
    ready REAL,
    good INT NOT NULL DEFAULT 0,
    bad INT NOT NULL DEFAULT 0
);
CREATE INDEX hosts_ready ON hosts(ready) WHERE ready IS NOT NULL;
CREATE INDEX hosts_bad ON hosts(bad) WHERE bad > 0;
CREATE INDEX hosts_down ON hosts(probe_at) WHERE probe_at IS NOT NULL;

CREATE TABLE urls(
    id INTEGER PRIMARY KEY,
    url TEXT NOT NULL UNIQUE,
    host INT NOT NULL,
    login TEXT,
    modified REAL,
    want INT NOT NULL DEFAULT 0,
    due REAL DEFAULT {NEW},
    state TEXT NOT NULL DEFAULT 'new',
    reason TEXT,
    delisted INT NOT NULL DEFAULT 0,
    sha256 BLOB,
    last_event INT,
    history TEXT
);
CREATE INDEX urls_due ON urls(host, due) WHERE due IS NOT NULL;

CREATE TABLE listings(
    url INT NOT NULL,
    source INT NOT NULL,
    generation INT NOT NULL,
    position INT NOT NULL,
    data TEXT,
    checksum TEXT,
    PRIMARY KEY(url, source, generation, position)
) WITHOUT ROWID;

{link_schema.TABLES}
CREATE TABLE events(
    seq INTEGER PRIMARY KEY,
    url INT NOT NULL,
    previous INT,
    run INT NOT NULL,
    data TEXT NOT NULL
);
CREATE TRIGGER events_never_change BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'events are immutable'); END;
CREATE TRIGGER events_never_leave BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'events are immutable'); END;

CREATE TABLE changes(seq INTEGER PRIMARY KEY, change TEXT NOT NULL, sha256 BLOB, before BLOB);

CREATE TABLE packs(
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    length INT NOT NULL,
    lost INT NOT NULL DEFAULT 0
);

CREATE TABLE bodies(
    sha256 BLOB PRIMARY KEY,
    pack INT NOT NULL,
    offset INT NOT NULL,
    length INT NOT NULL,
    first_url INT
) WITHOUT ROWID;

-- Bodies that may be short. No validators are sent for one until its URL has answered well again.
CREATE TABLE distrusted(url INTEGER PRIMARY KEY, good_at REAL NOT NULL);

CREATE TABLE expired(sha256 BLOB PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE copies(sha256 BLOB NOT NULL, url INT NOT NULL, PRIMARY KEY(sha256, url)) WITHOUT ROWID;
CREATE TABLE shared(sha256 BLOB PRIMARY KEY, copies INT NOT NULL) WITHOUT ROWID;
CREATE INDEX shared_widely ON shared(copies);

CREATE TABLE guesses(
    id INTEGER PRIMARY KEY,
    sha256 BLOB NOT NULL,
    scope TEXT NOT NULL,
    reason TEXT NOT NULL,
    folder TEXT,
    asked_in INT NOT NULL DEFAULT 0,
    confirmed INT,
    spared TEXT,
    UNIQUE(sha256, scope)
);
CREATE INDEX guesses_open ON guesses(id) WHERE confirmed IS NULL;

CREATE TABLE tally(
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    bucket REAL NOT NULL,
    urls INT NOT NULL,
    earliest REAL,
    PRIMARY KEY(state, reason, bucket)
) WITHOUT ROWID;
CREATE INDEX tally_empty ON tally(urls) WHERE urls = 0;
"""


def bucket_of(row: str) -> str:
    return f"""CASE
        WHEN {row}.delisted THEN {DELISTED}
        WHEN {row}.due IS NULL THEN {UNSCHEDULED}
        WHEN {row}.due <= {AT_ONCE} OR {row}.due = {PARKED} THEN {row}.due
        ELSE CAST({row}.due / {BUCKET} AS INT) * {BUCKET} END"""


def is_good(row: str) -> str:
    return f"(NOT {row}.delisted AND {row}.state IN ('fetched', 'unchanged'))"


def is_bad(row: str) -> str:
    return (
        f"(NOT {row}.delisted AND {row}.state NOT IN ('new', 'fetched', 'unchanged', 'disallowed'))"
    )


# Only the writing connection has these. They keep the totals right whatever changes a URL.
WRITER_TABLES = f"""
CREATE TEMP TABLE touched(host INTEGER PRIMARY KEY, good INT DEFAULT 0, bad INT DEFAULT 0);
{link_schema.WRITER_TABLES}
CREATE TEMP TABLE incoming(url, origin, login, data, checksum);
CREATE TEMP TRIGGER keep_totals AFTER UPDATE OF due ON main.urls BEGIN
    UPDATE tally SET urls = urls - 1
    WHERE state = old.state AND reason = coalesce(old.reason, '') AND bucket = {bucket_of("old")};
    INSERT INTO tally VALUES (new.state, coalesce(new.reason, ''), {bucket_of("new")}, 1, new.due)
    ON CONFLICT DO UPDATE SET urls = urls + 1, earliest = min(earliest, excluded.earliest);
    INSERT INTO touched
    VALUES (new.host, {is_good("new")} - {is_good("old")}, {is_bad("new")} - {is_bad("old")})
    ON CONFLICT DO UPDATE SET good = good + excluded.good, bad = bad + excluded.bad;
END;
CREATE TEMP TRIGGER keep_copies AFTER UPDATE OF sha256 ON main.urls
WHEN old.sha256 IS NOT new.sha256 BEGIN
    DELETE FROM copies WHERE sha256 = old.sha256 AND url = old.id;
    INSERT INTO copies SELECT sha256, new.id FROM bodies
    WHERE sha256 = new.sha256 AND first_url IS NOT new.id;
END;
CREATE TEMP TRIGGER count_copy AFTER INSERT ON main.copies BEGIN
    INSERT INTO shared VALUES (new.sha256, 1) ON CONFLICT DO UPDATE SET copies = copies + 1;
END;
CREATE TEMP TRIGGER discount_copy AFTER DELETE ON main.copies BEGIN
    UPDATE shared SET copies = copies - 1 WHERE sha256 = old.sha256;
    DELETE FROM shared WHERE sha256 = old.sha256 AND copies = 0;
END;
"""

# Runs at the end of each transaction.
SETTLE_TOTALS = f"""
UPDATE hosts SET
    (good, bad) = (SELECT hosts.good + good, hosts.bad + bad FROM touched WHERE host = hosts.id),
    ready = (
        SELECT CASE WHEN (SELECT max(due) FROM urls WHERE host = hosts.id AND due > 0) = {PARKED}
            THEN min(first, coalesce(hosts.probe_at, {AT_ONCE})) ELSE first END
        FROM (SELECT min(due) AS first FROM urls WHERE host = hosts.id AND due > 0)
    )
WHERE id IN (SELECT host FROM touched);
DELETE FROM touched;
DELETE FROM tally WHERE urls = 0;
"""
