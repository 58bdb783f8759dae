"""What links and rendering need to know about URLs' answers."""

from crawler.blame.spells.groups import ACCEPTED_AFTER
from crawler.model.events import Observation
from crawler.model.links import Role
from crawler.model.settings import HOUR
from crawler.store.db import codec, histories, schema
from crawler.store.db.database import Database


def at(db: Database, seqs: list[int]) -> dict[int, Observation]:
    return {seq: e for seq, e in codec.at(db, seqs).items() if isinstance(e, Observation)}


def has_page_in_spell(db: Database, source: int) -> bool:
    """Whether a bad spell hides what one of the source's pages says at present."""
    sql = f"""SELECT 1 FROM reach CROSS JOIN urls ON urls.id = reach.url
        WHERE source = ? AND role >= {Role.PAGE}
        AND seen - {histories.field("spell.since")}
            < iif({histories.field("host_fault")}, {ACCEPTED_AFTER}, {HOUR}) LIMIT 1"""
    return bool(db.value(sql, (source,)))


def robots_rules(db: Database, origin: str) -> str:
    """The lines of the origin's robots.txt that apply to us, or none if it is unread."""
    return db.value(f"SELECT {schema.ROBOTS_RULES} FROM hosts WHERE origin = ?", (origin,)) or ""
