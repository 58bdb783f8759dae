"""What a store remembers about each source's scope, and how to say it to a person."""

from crawler.model import urls
from crawler.model.visit import DocumentLinks
from crawler.schedule.scope import Scope, folder_by_address, folder_by_links, root_of
from crawler.store.db.database import Database
from crawler.store.db.writing import WritingDatabase
from crawler.store.query import records, stored_sources


def load(db: Database) -> dict[int, Scope]:
    literal = set(db.decoded(int, "SELECT id AS item FROM sources WHERE has_literal_scope"))
    return {
        s.id: Scope(s.options, is_literal=s.id in literal) for s in stored_sources.remembered(db)
    }


def folder_of_start(
    db: WritingDatabase, source: int, scope: Scope, start: str, found: DocumentLinks
) -> str:
    """What a start page's links once decided stands, however they change."""
    landed = found.final_url or start
    if scope.is_literal:
        return root_of(landed)
    landed = scope.without_tracking(landed)
    if folder := folder_by_address(scope.without_tracking(start), landed):
        return folder
    key = (source, urls.place_of(landed))
    folder = db.value("SELECT root FROM folders WHERE source = ? AND page = ?", key)
    links = map(scope.without_tracking, found.pages + found.nofollow)
    if folder is None and (folder := folder_by_links(landed, links)):
        db.execute("INSERT INTO folders VALUES (?, ?, ?)", (*key, folder))
    return folder or root_of(landed)


def described(db: Database) -> list[str]:
    """A sentence for each source that follows links."""
    lines = []
    for source in stored_sources.remembered(db):
        options = source.options
        if not options.follow:
            continue
        if options.include:
            pages = f"pages that match {' or '.join(options.include)}"
        else:
            pages = f"pages under {_folder(db, source)}"
        if options.exclude:
            pages += f", without {' and '.join(options.exclude)}"
        if options.max_depth is not None:
            pages += f", to depth {options.max_depth}"
        lines.append(f"The scope of {source.location} is {pages}")
    return lines


def _folder(db: Database, source: stored_sources.StoredSource) -> str:
    if source.kind == "list":
        return "the folder of each listed URL"
    landed, root = source.location, root_of(source.location)
    sql = "SELECT id, root FROM urls CROSS JOIN reach ON reach.url = id WHERE urls.url = ? AND source = ?"
    if rows := db.execute(sql, (source.location, source.id)):
        url_id, root = rows[0]
        body = records.load(db, [url_id])[url_id].history.body
        landed = (body and body.final_url) or landed
    return f"{landed.partition(':')[0]}://{root}"
