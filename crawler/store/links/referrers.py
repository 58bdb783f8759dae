"""For each URL, the first few pages that link to it. The view `found_on` has them as rows.

A row for every link would be most of the index. When a page leaves a full sample, others may
belong in its place: the sample is marked short until `outlinks.refill_referrers` has looked.
"""

from collections.abc import Iterable, Mapping, Set

from crawler.store.db.database import Database, to_json
from crawler.store.db.writing import WritingDatabase

MOST = 20


def _samples(db: Database, targets: Iterable[int]) -> dict[int, list[int]]:
    sql = """SELECT format('[%d,%s]', url, pages) AS item
        FROM json_each(?) CROSS JOIN referrers ON url = value"""
    return dict(db.decoded(tuple[int, list[int]], sql, (to_json(list(targets)),)))


def add(db: WritingDatabase, new_targets: Mapping[int, Set[int]]) -> None:
    """Note that each of these pages now links to its targets. The lowest page ids are kept."""
    wanting = set[int]().union(*new_targets.values())
    samples = _samples(db, wanting)
    changed = {}
    for page in sorted(new_targets):
        for target in wanting.intersection(new_targets[page]):
            pages = samples.get(target, [])
            if len(pages) == MOST and page >= pages[-1]:
                wanting.remove(target)  # no later page can get in either
            elif not pages or page > pages[-1]:
                pages.append(page)
                samples[target] = changed[target] = pages
            else:
                samples[target] = changed[target] = sorted({*pages, page})[:MOST]
    db.write_rows(
        "INSERT INTO referrers(url, pages) {rows} ON CONFLICT DO UPDATE SET pages = excluded.pages",
        [(target, to_json(pages)) for target, pages in sorted(changed.items())],
    )


def remove(db: WritingDatabase, lost_targets: Mapping[int, set[int]]) -> None:
    rows = []
    for target, pages in _samples(db, set[int]().union(*lost_targets.values())).items():
        left = [page for page in pages if target not in lost_targets.get(page, ())]
        if left != pages:
            rows.append((target, to_json(left), len(pages) == MOST))
    db.write_rows(
        """INSERT INTO referrers {rows} ON CONFLICT DO UPDATE
        SET pages = excluded.pages, is_short = is_short OR excluded.is_short""",
        rows,
    )


def any_is_short(db: Database) -> bool:
    return bool(db.value("SELECT 1 FROM referrers WHERE is_short LIMIT 1"))
