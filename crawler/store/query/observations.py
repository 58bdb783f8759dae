"""What links and rendering need to know about URLs' answers."""

from collections.abc import Iterable

from crawler.model.events import Observation
from crawler.model.links import Role
from crawler.model.losses import DOUBTED_FOR, LINKS_KEPT_FOR
from crawler.model.settings import HOUR
from crawler.store.db import codec, histories, schema
from crawler.store.db.database import Database


def at(db: Database, seqs: Iterable[int]) -> dict[int, Observation]:
    return {seq: e for seq, e in codec.at(db, seqs).items() if isinstance(e, Observation)}


def has_page_in_spell(db: Database, source: int) -> bool:
    """Whether a host's bad spell hides what one of the source's pages says at present."""
    sql = f"""SELECT 1 FROM reach CROSS JOIN urls ON urls.id = reach.url
        WHERE source = ? AND role >= {Role.PAGE} AND {histories.field("host_fault")}
        AND seen - {histories.field("spell.since")} < {DOUBTED_FOR} LIMIT 1"""
    return bool(db.value(sql, (source,)))


def keeping_links(db: Database, source: int) -> dict[int, bool]:
    """The source's pages that keep lost links, each with whether a later pass has agreed."""
    sql = f"""SELECT page, coalesce({histories.GOOD_AT}, 0) >= lost_at + {LINKS_KEPT_FOR}
        FROM page_links CROSS JOIN urls ON urls.id = page WHERE lost_at NOT NULL
        AND EXISTS (SELECT 1 FROM reach WHERE reach.url = page AND source = ?)"""
    return dict(db.execute(sql, (source,)))


def is_accepted(db: Database, page: int, sha256: str | None, now: float) -> bool:
    """Whether this body was marked real, or its host's spell has just proved so."""
    sql = f"""SELECT {histories.field("verdicts")} -> ?2 NOT NULL OR record ->> '$.accepted[1]' > ?3
        FROM urls CROSS JOIN hosts ON hosts.id = host WHERE urls.id = ?1"""
    return bool(db.value(sql, (page, f'$."{sha256}"', now - HOUR)))


def is_doubted(db: Database, page: int) -> bool:
    return bool(
        db.value(f"SELECT {histories.field('doubt.is_believed')} FROM urls WHERE id = ?", (page,))
    )


def is_waiting(db: Database, source: int) -> bool:
    """Whether another sweep would let go of no more than the last did."""
    keeping = keeping_links(db, source)
    return not any(keeping.values()) if keeping else has_page_in_spell(db, source)


def robots_rules(db: Database, origin: str) -> str:
    """The lines of the origin's robots.txt that apply to us, or none if it is unread."""
    return db.value(f"SELECT {schema.ROBOTS_RULES} FROM hosts WHERE origin = ?", (origin,)) or ""
