"""What a consumer's index says of its documents: how many there are, and why a page is none."""

from collections import Counter

from crawler.model import shapes, urls
from crawler.model.summary import Documents, LeftOut, Shape
from crawler.store.db.connection import Connection
from crawler.store.db.json_text import from_json, to_json
from crawler.store.migrations.folders_and_cursors import INHERITED

COUNTS = "counts"  # in `meta`, until a page is judged again
_SHAPES_NAMED, _SHAPES_TRIED, _LARGEST_SAMPLE = 3, 10, 20_000
_SMALLEST_SHAPE = 3
_JOINED = "FROM choices CROSS JOIN documents USING (url)"
_WHY = {
    "duplicate": "it is the same as another page, or nearly",
    "part": "it is a part of another page",
    "listing": "it only lists or quotes other pages",
    "form": "it is only a form",
    "noindex": "it says noindex, and other pages of its site don't",
    "empty": "it has no text",
}


def _is_kept(db: Connection) -> str:
    return "is_first" if db.meta("all_pages") else "is_first AND reason IS NULL"


def counts(db: Connection) -> Documents:
    if (known := db.meta(COUNTS)) is None:
        db.set_meta(COUNTS, known := to_json(_count(db)))
    result: Documents = from_json(known, Documents)
    if db.meta("all_pages") != INHERITED:
        result.would_leave_out = {}
    return result


def _count(db: Connection) -> Documents:
    result = Documents(shapes=_largest_shapes(db))
    sql = f"SELECT reason, {_is_kept(db)}, count(*) {_JOINED} WHERE address NOT NULL GROUP BY 1, 2"
    for reason, is_kept, count in db.execute(sql):
        result.total += count * is_kept
        if reason:
            (result.would_leave_out if is_kept else result.left_out)[reason] = count
    return result


def _largest_shapes(db: Connection) -> list[Shape]:
    """Each with the documents that its pattern would exclude, going by a sample if they are many."""
    step = db.last_id("choices") // _LARGEST_SAMPLE + 1
    sql = f"SELECT json_quote(url) AS item {_JOINED} WHERE choices.rowid % ? = 0 AND {_is_kept(db)}"
    kept, sizes = db.decoded(str, sql, (step,)), Counter[str]()
    for pattern, _ in Counter(map(shapes.pattern_of, kept)).most_common(_SHAPES_TRIED):
        if matcher := urls.matcher((pattern,)):
            sizes[pattern] = sum(map(bool, map(matcher.match, kept)))
    return [
        Shape(pattern, size * step)
        for pattern, size in sizes.most_common()
        if _SMALLEST_SHAPE <= size < len(kept)  # one that fits them all is no choice
    ][:_SHAPES_NAMED]


def why_left_out(db: Connection, url: str) -> LeftOut | None:
    if not db.value("SELECT 1 FROM sqlite_schema WHERE name = 'choices'"):
        return None
    sql = f"""SELECT reason, iif(is_first, stands_for, (SELECT url FROM documents AS twin
            WHERE twin.main = documents.main AND twin.is_first))
        {_JOINED} WHERE url = ? AND reason NOT NULL AND NOT ({_is_kept(db)})"""
    if not (rows := db.execute(sql, (url,))):
        return None
    (reason, original), seen = rows[0], {url}
    while original not in seen and (rows := db.execute(sql, (original,))):
        seen.add(original)
        original = rows[0][1]
    return LeftOut(reason, _WHY[reason], original)
