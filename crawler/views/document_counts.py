"""What a consumer's index says of its documents: how many there are, and why a page is none."""

from collections import Counter
from collections.abc import Iterator

from crawler.model import shapes, urls
from crawler.model.summary import Documents, LeftOut, Shape
from crawler.store.db.connection import Connection
from crawler.store.migrations.folders_and_cursors import INHERITED

_SHAPES_NAMED, _SHAPES_TRIED, _SHAPES_HELD = 3, 10, 10_000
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
    result, is_kept = Documents(), _is_kept(db)
    sql = f"SELECT reason, {is_kept}, count(*) {_JOINED} WHERE address NOT NULL GROUP BY 1, 2"
    for reason, kept, count in db.execute(sql):
        if kept:
            result.total += count
        if reason and not kept:
            result.left_out[reason] = count
        elif reason and db.meta("all_pages") == INHERITED:
            result.would_leave_out[reason] = count
    return result


def largest_shapes(db: Connection) -> list[Shape]:
    """Each with all the documents that its pattern would exclude. None covers them all."""

    def kept() -> Iterator[list[str]]:
        for rows in db.pages(f"SELECT url {_JOINED} WHERE {_is_kept(db)}"):
            yield [url for (url,) in rows]

    patterns, total = Counter[str](), 0
    for page in kept():
        patterns.update(map(shapes.pattern_of, page))
        total += len(page)
        if len(patterns) > _SHAPES_HELD:
            patterns = Counter(dict(patterns.most_common(_SHAPES_HELD // 2)))
    sizes = Counter({pattern: 0 for pattern, _ in patterns.most_common(_SHAPES_TRIED)})
    matchers = {pattern: matcher for pattern in sizes if (matcher := urls.matcher((pattern,)))}
    for page in kept():
        for pattern, matcher in matchers.items():
            sizes[pattern] += sum(map(bool, map(matcher.match, page)))
    found = [Shape(*pair) for pair in sizes.most_common() if _SMALLEST_SHAPE <= pair[1] < total]
    return found[:_SHAPES_NAMED]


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
