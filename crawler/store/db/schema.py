"""The store's tables. docs/reference/store.md says which columns are primary and which are derived."""

from crawler.schedule.plan import Queue
from crawler.store.db import link_schema

FORMAT = 3
APPLICATION_ID = 0x4C435257

STAMP = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
# `hosts.robots` is a `RobotsFile` as a JSON array.
ROBOTS_RULES = "robots ->> 2"
EXPIRED_ROBOTS = "json_set(robots, '$[0]', 0)"
LOOKS_EMPTY = """history LIKE '%"looks_empty"%'"""
HAS_DOUBT = """history LIKE '%"doubt":%'"""
DOUBTS_INDEX = f"""CREATE INDEX urls_doubted ON urls(host, history ->> '$.doubt.is_believed')
    WHERE {HAS_DOUBT};"""
HAS_RECOVERED = """record LIKE '%"recovery":%'"""
RECOVERED_AT = "record ->> '$.recovery[0]'"

URL_TABLES = f"""
CREATE TABLE hosts(
    id INTEGER PRIMARY KEY,
    origin TEXT NOT NULL UNIQUE,
    record TEXT,
    robots TEXT,
    not_before REAL NOT NULL DEFAULT 0,
    probe_at REAL,
    probed_at REAL,
    -- The first position among its URLs.
    queue INT,
    due REAL,
    good INT NOT NULL DEFAULT 0,
    bad INT NOT NULL DEFAULT 0
);
CREATE INDEX hosts_due ON hosts(queue, due) WHERE due IS NOT NULL;
CREATE INDEX hosts_bad ON hosts(bad) WHERE bad > 0;
CREATE INDEX hosts_down ON hosts(probe_at) WHERE probe_at IS NOT NULL;
CREATE INDEX hosts_recovered ON hosts({RECOVERED_AT}) WHERE {HAS_RECOVERED};

CREATE TABLE urls(
    id INTEGER PRIMARY KEY,
    url TEXT NOT NULL UNIQUE,
    host INT NOT NULL,
    login TEXT,
    modified REAL,
    want INT NOT NULL DEFAULT 0,
    -- Its position. `due` is NULL if it is not to be fetched, and 0 in a queue without times.
    queue INT NOT NULL DEFAULT {Queue.NEW:d},
    due REAL DEFAULT 0,
    last_event INT,
    -- Its history; see `histories`.
    state TEXT NOT NULL DEFAULT 'new',
    reason TEXT,
    delisted INT NOT NULL DEFAULT 0,
    status INT,
    seen REAL,
    run INT,
    body INT,
    body_seq INT,
    etag TEXT,
    last_modified,
    final_url TEXT,
    checks INT,
    changes INT,
    watched INT,
    history TEXT
);
CREATE INDEX urls_due ON urls(host, queue, due) WHERE due IS NOT NULL;
CREATE INDEX urls_body ON urls(body) WHERE body IS NOT NULL;
CREATE INDEX urls_empty ON urls(id) WHERE {LOOKS_EMPTY};
{DOUBTS_INDEX}

CREATE TABLE logins(
    url INT NOT NULL,
    source INT NOT NULL,
    generation INT NOT NULL,
    login TEXT NOT NULL,
    PRIMARY KEY(url, source, generation)
) WITHOUT ROWID;

CREATE TABLE events(
    seq INTEGER PRIMARY KEY,
    url INT NOT NULL,
    previous INT,
    run INT NOT NULL,
    -- The event itself; see `codec`.
    at REAL NOT NULL,
    kind INT NOT NULL,
    reason TEXT,
    status INT,
    body INT,
    template INT,
    details BLOB NOT NULL
);
CREATE TRIGGER events_never_change BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'events are immutable'); END;
CREATE TRIGGER events_never_leave BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'events are immutable'); END;

CREATE TABLE templates(id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, data TEXT NOT NULL);

-- A URL's body, or its DOM, from this event on and before it.
CREATE TABLE changes(
    seq INTEGER PRIMARY KEY,
    body INT,
    before INT,
    dom INT,
    dom_before INT,
    change TEXT AS (CASE WHEN body IS NULL THEN 'removed' WHEN before IS NULL THEN 'added' ELSE 'changed' END)
);

-- Every hash that was ever named. `pack` is NULL if the store does not hold that body.
CREATE TABLE bodies(
    id INTEGER PRIMARY KEY,
    sha256 BLOB NOT NULL,
    pack INT,
    offset INT,
    length INT,
    expired INT NOT NULL DEFAULT 0
);
-- An index of whole hashes would keep each of them twice.
CREATE INDEX bodies_hash ON bodies(substr(sha256, 1, 5));

-- Bodies that may be short. No validators are sent for one until its URL has answered well again.
CREATE TABLE distrusted(url INTEGER PRIMARY KEY, good_at REAL NOT NULL);

-- The bodies that many URLs have as their last good one.
CREATE TABLE shared(body INTEGER PRIMARY KEY, urls INT NOT NULL);
CREATE INDEX shared_widely ON shared(urls);

-- URLs by state, reason and position. `period` is the start of five minutes of due times.
CREATE TABLE totals(
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    queue INT NOT NULL,
    period INT NOT NULL,
    urls INT NOT NULL,
    earliest REAL NOT NULL,
    PRIMARY KEY(state, reason, queue, period)
) WITHOUT ROWID;
CREATE INDEX totals_empty ON totals(urls) WHERE urls = 0;
"""

TABLES = f"""
{URL_TABLES}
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
    scope TEXT, -- the key of the scope and rules in force; empty if it follows nothing
    unswept INT NOT NULL DEFAULT 0,
    planted TEXT, -- the read of its list that its starts are from
    has_literal_scope INT NOT NULL DEFAULT 0,
    UNIQUE(kind, location)
);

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
CREATE TABLE packs(
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    length INT NOT NULL,
    lost INT NOT NULL DEFAULT 0
);

CREATE TABLE suspicions(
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
CREATE INDEX suspicions_open ON suspicions(id) WHERE confirmed IS NULL;

"""

# Only the writing connection has these.
WRITER_TABLES = f"""
{link_schema.WRITER_TABLES}
CREATE TEMP TABLE incoming(url, origin, login, data, checksum);
"""
