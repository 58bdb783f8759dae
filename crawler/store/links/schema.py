"""The tables that hold links."""

TABLES = """
CREATE TABLE reach(
    url INT NOT NULL,
    source INT NOT NULL,
    role INT NOT NULL,
    depth INT NOT NULL,
    root TEXT NOT NULL,
    PRIMARY KEY(url, source)
) WITHOUT ROWID;

CREATE TABLE outlinks(
    page INTEGER PRIMARY KEY,
    found BLOB NOT NULL,
    sha256 BLOB,
    rules TEXT,
    hides_referer INT
);

CREATE TABLE traps(
    source INT NOT NULL,
    rule TEXT NOT NULL,
    family TEXT NOT NULL,
    used INT NOT NULL DEFAULT 0,
    example TEXT,
    run INT,
    PRIMARY KEY(source, rule, family)
) WITHOUT ROWID;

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

CREATE TABLE links(page INT NOT NULL, target INT NOT NULL, PRIMARY KEY(page, target)) WITHOUT ROWID;
CREATE INDEX links_to ON links(target);
"""

WRITER_TABLES = """
CREATE TEMP TABLE doubtful(url INTEGER PRIMARY KEY, role INT);
CREATE TEMP TRIGGER forget_source AFTER DELETE ON main.sources BEGIN
    DELETE FROM stopped WHERE source = old.id;
    DELETE FROM folders WHERE source = old.id;
END;
"""

# Format 1 does not say which body a page's links came from, so the next crawl reads them all again.
# That covers every event so far.
_DERIVE_LINKS = """
ALTER TABLE outlinks ADD COLUMN sha256 BLOB;
ALTER TABLE outlinks ADD COLUMN rules TEXT;
ALTER TABLE outlinks ADD COLUMN hides_referer INT;
REPLACE INTO meta VALUES ('links_reviewed', 0), ('links_seq', (SELECT max(seq) FROM events));
"""

# A source that follows links keeps the rule that its folder was chosen by. Its reach stands too,
# unless the last crawl died, perhaps before it had applied a new scope. A chain's budget starts
# anew, as format 1 spent it on finite sites.
_KEEP_SCOPES = """
ALTER TABLE sources ADD COLUMN planted TEXT;
ALTER TABLE sources ADD COLUMN has_literal_scope INT NOT NULL DEFAULT 0;
UPDATE sources SET has_literal_scope = options ->> 'follow';
UPDATE sources SET scope = iif((SELECT result IN ('finished', 'interrupted') FROM runs
    WHERE command IN ('sync', 'run') ORDER BY id DESC LIMIT 1), options, '{}') WHERE scope != '';
UPDATE traps SET used = 0 WHERE rule = 'endless_chain';
CREATE TABLE stopped(
    source INT NOT NULL, link INT NOT NULL, rule TEXT NOT NULL, PRIMARY KEY(source, link)
) WITHOUT ROWID;
CREATE TABLE folders(
    source INT NOT NULL, page TEXT NOT NULL, root TEXT NOT NULL, PRIMARY KEY(source, page)
) WITHOUT ROWID;
"""

FROM_FORMAT_1 = _DERIVE_LINKS + _KEEP_SCOPES
