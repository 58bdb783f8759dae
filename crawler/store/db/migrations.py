"""From each older format to the next. All steps run in one transaction, so a kill changes nothing."""

from crawler.schedule.plan import AT_ONCE, Want
from crawler.store.links import schema as link_schema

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

# The step at index N - 1 takes a store of format N to format N + 1.
STEPS = [link_schema.FROM_FORMAT_1 + _DISTRUST_UNFRAMED_BODIES]
