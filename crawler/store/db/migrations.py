"""From each older format to the next. All steps run in one transaction, so a kill changes nothing."""

from crawler.schedule.plan import AT_ONCE, Want

# Format 1 may hold a short copy of a body that came over TLS and ended with its connection.
# In its `history`, item 6 is the time of the last good answer, and item 7 the body.
_DISTRUST_UNFRAMED_BODIES = f"""
CREATE TABLE distrusted(url INTEGER PRIMARY KEY, good_at REAL NOT NULL);
INSERT INTO distrusted SELECT id, good_at FROM (
    SELECT id, history ->> 6 AS good_at, char(10) || lower(data ->> 'headers') AS headers
    FROM urls CROSS JOIN events ON seq = history ->> 7 ->> 0
    WHERE coalesce(data ->> 'final_url', urls.url) GLOB 'https:*')
WHERE headers NOT LIKE '%' || char(10) || 'content-length:%'
    AND headers NOT LIKE '%' || char(10) || 'transfer-encoding:%chunked%';
UPDATE urls SET want = {Want.FORCE:d}, due = iif(delisted, NULL, {AT_ONCE})
WHERE id IN (SELECT url FROM distrusted) AND state IN ('fetched', 'unchanged');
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

# The step at index N - 1 takes a store of format N to format N + 1.
STEPS = [_DERIVE_LINKS + _KEEP_SCOPES + _DISTRUST_UNFRAMED_BODIES]
