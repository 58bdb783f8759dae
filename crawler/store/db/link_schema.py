"""The tables that hold links, and the work that pages wait for."""

PAGE_LINKS = """
-- `sha256` and `key` say what the links were read from. Without `key`, the page is read again as
-- soon as a link leads to it. `note` says why it could not be read whole.
CREATE TABLE page_links(
    page INTEGER PRIMARY KEY,
    sha256 BLOB,
    key TEXT,
    digest INT NOT NULL,
    next_page TEXT,
    closed_by TEXT,
    hides_referer INT NOT NULL,
    note TEXT,
    links BLOB NOT NULL, -- see link_codec.py
    lost_at REAL -- since when some of them are only kept
);
CREATE INDEX page_links_kept ON page_links(page) WHERE lost_at IS NOT NULL;
CREATE INDEX page_links_stale ON page_links(page) WHERE key IS NULL;
CREATE INDEX page_links_noted ON page_links(page) WHERE note IS NOT NULL;
"""

SINCE_FORMAT_3 = """
CREATE INDEX reach_source ON reach(source);

-- See write/todo.py. A page that is not due was passed over by the browser, as one of its `kind`.
CREATE TABLE todo(
    task INT NOT NULL,
    page INT NOT NULL,
    is_due INT NOT NULL DEFAULT 1,
    failed_in INT, -- the last of the `runs` in which it failed
    runs INT NOT NULL DEFAULT 0,
    kind TEXT,
    PRIMARY KEY(task, page)
) WITHOUT ROWID;
CREATE INDEX todo_due ON todo(task, page) WHERE is_due;
CREATE INDEX todo_kind ON todo(kind) WHERE kind IS NOT NULL;

-- What each page's handler gives with a URL; see write/requests.py. Headers and a body are not
-- stored: `has_payload` says that the handler has to run again for them.
CREATE TABLE requests(
    url TEXT NOT NULL,
    source INT NOT NULL,
    page INT NOT NULL,
    standing INT NOT NULL,
    has_payload INT NOT NULL,
    function TEXT,
    data TEXT,
    UNIQUE(url, source, page)
);
CREATE INDEX requests_page ON requests(page);
CREATE INDEX requests_open ON requests(source, url) WHERE standing != 1;
-- What a URL's requests gave it before its event `seq`, which is of the kind `carried`.
CREATE TABLE carried_before(url INT NOT NULL, seq INTEGER PRIMARY KEY, carried TEXT NOT NULL);
CREATE INDEX carried_before_url ON carried_before(url);

-- For sources that take only text; see links/trials.py. `link` is a hash of `url`, which `page` led to.
CREATE TABLE trials(
    source INT NOT NULL,
    link INT NOT NULL,
    url TEXT NOT NULL,
    page INT NOT NULL,
    trial INT NOT NULL,
    shape INT,
    kinds TEXT,
    PRIMARY KEY(source, link)
) WITHOUT ROWID;
CREATE INDEX trials_state ON trials(source, trial);
CREATE INDEX trials_shape ON trials(source, shape, trial);
CREATE TABLE kinds(
    source INT NOT NULL,
    kind INT NOT NULL,
    asked INT NOT NULL,
    allowed INT NOT NULL,
    is_open INT NOT NULL,
    PRIMARY KEY(source, kind)
) WITHOUT ROWID;

-- See links/yields.py. `size` is that of the page's URL.
CREATE TABLE gists(
    page INTEGER PRIMARY KEY,
    name INT NOT NULL,
    heading INT NOT NULL,
    size INT NOT NULL,
    is_noindex INT NOT NULL,
    is_prose INT NOT NULL,
    gist BLOB NOT NULL
);
CREATE INDEX gists_name ON gists(name, size);
CREATE INDEX gists_heading ON gists(heading, size);
CREATE INDEX gists_indexed ON gists(page) WHERE NOT is_noindex;
"""

SINCE_FORMAT_2 = """
-- The first pages that link to each URL, as a JSON array of ids.
CREATE TABLE referrers(url INTEGER PRIMARY KEY, pages TEXT NOT NULL);
CREATE VIEW found_on(target, page) AS SELECT url, value FROM referrers CROSS JOIN json_each(pages);

CREATE TABLE page_kinds(kind TEXT PRIMARY KEY, samples INT, has_gained INT, skipped INT) WITHOUT ROWID;

-- Why the body of an earlier event could not be read whole. It is shown as the event's `note`.
CREATE TABLE notes(seq INTEGER PRIMARY KEY, note TEXT NOT NULL);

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
{SINCE_FORMAT_2} {PAGE_LINKS} {SINCE_FORMAT_3}"""

WRITER_TABLES = """
CREATE TEMP TRIGGER forget_source AFTER DELETE ON main.sources BEGIN
    DELETE FROM requests WHERE source = old.id;
    DELETE FROM stopped WHERE source = old.id;
    DELETE FROM trials WHERE source = old.id;
    DELETE FROM kinds WHERE source = old.id;
    DELETE FROM folders WHERE source = old.id;
END;
"""
