"""The tables that hold links."""

SINCE_FORMAT_2 = """
-- See outlinks.py. `sha256` and `rules` say what the links were read from.
CREATE TABLE page_links(
    page INTEGER PRIMARY KEY,
    is_linked INT NOT NULL DEFAULT 1,
    hides_referer INT NOT NULL,
    sha256 BLOB,
    rules TEXT,
    targets BLOB NOT NULL,
    found BLOB,
    anchors BLOB -- reserved for the names that a fragment can lead to
);

-- See referrers.py. `pages` is a JSON array of ids.
CREATE TABLE referrers(url INTEGER PRIMARY KEY, pages TEXT NOT NULL, is_short INT NOT NULL DEFAULT 0);
CREATE INDEX referrers_short ON referrers(url) WHERE is_short;
CREATE VIEW found_on(target, page) AS SELECT url, value FROM referrers CROSS JOIN json_each(pages);

-- See unread.py. `failed_in` is the run that could not get the body.
CREATE TABLE unread(page INTEGER PRIMARY KEY, failed_in INT);

-- See renders.py. A page that is not due was passed over, as one of its `kind`.
CREATE TABLE renders(
    page INTEGER PRIMARY KEY,
    is_due INT NOT NULL DEFAULT 1,
    failed_in INT, -- the last of the `runs` in which it failed
    runs INT NOT NULL DEFAULT 0,
    kind TEXT
);
CREATE INDEX renders_due ON renders(page) WHERE is_due;
CREATE INDEX renders_kind ON renders(kind) WHERE kind IS NOT NULL;
CREATE TABLE page_kinds(kind TEXT PRIMARY KEY, samples INT, has_gained INT, skipped INT) WITHOUT ROWID;

-- Why the body that an event brought could not be read whole. It is shown as the event's `note`.
CREATE TABLE notes(seq INTEGER PRIMARY KEY, note TEXT NOT NULL);

-- The URLs that a source has lost, with their last role. A page that is unread may yet lead to them.
CREATE TABLE unreached(url INTEGER PRIMARY KEY, role INT NOT NULL);

-- The links that a rule keeps out, each as a hash of its URL.
CREATE TABLE stopped(
    source INT NOT NULL,
    link INT NOT NULL,
    rule TEXT NOT NULL,
    PRIMARY KEY(source, link)
) WITHOUT ROWID;

-- The folder that a start page's links showed it to stand for.
CREATE TABLE folders(
    source INT NOT NULL,
    page TEXT NOT NULL,
    root TEXT NOT NULL,
    PRIMARY KEY(source, page)
) WITHOUT ROWID;
"""

TABLES = f"""
CREATE TABLE reach(
    url INT NOT NULL,
    source INT NOT NULL,
    role INT NOT NULL,
    depth INT NOT NULL,
    root TEXT NOT NULL,
    PRIMARY KEY(url, source)
) WITHOUT ROWID;

CREATE TABLE traps(
    source INT NOT NULL,
    rule TEXT NOT NULL,
    family TEXT NOT NULL,
    used INT NOT NULL DEFAULT 0,
    example TEXT,
    run INT,
    PRIMARY KEY(source, rule, family)
) WITHOUT ROWID;
{SINCE_FORMAT_2}"""

WRITER_TABLES = """
CREATE TEMP TRIGGER forget_source AFTER DELETE ON main.sources BEGIN
    DELETE FROM stopped WHERE source = old.id;
    DELETE FROM folders WHERE source = old.id;
END;
"""
