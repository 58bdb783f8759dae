"""What a person is told of the answers that are held or doubted."""

import shlex
from collections.abc import Iterator

from crawler.model import text, urls
from crawler.model.events import SPELL_BODY_REASONS
from crawler.model.losses import DOUBTED_FOR, GONE_AFTER, LINKS_KEPT_FOR, LONG_AGO
from crawler.model.text import counted
from crawler.store.db import histories
from crawler.store.db.database import Database
from crawler.store.query import totals
from crawler.store.query.doubts import DOUBTED, SINCE

_NAMED = 5


def described(db: Database, now: float) -> Iterator[str]:
    """A line for each thing that is held or doubted: how many, why, until when, and the command."""
    for origin, outage in totals.down_hosts(db, _NAMED):
        if outage.is_spell:
            fault = outage.fault
            sql = f"""SELECT count(*) FROM urls WHERE url >= ?1 || '/' AND url < ?1 || '0'
                AND NOT delisted AND {histories.field("spell")} NOT NULL"""
            yield _held(
                f"{origin} gives {_what(fault.detail) or f'a {fault.status}'} for every URL that "
                f"was tried, so {counted(db.value(sql, (origin,)), 'answer is', 'answers are')}",
                fault.reason,
                f"at most until {_moment(outage.began + DOUBTED_FOR)}",
                f"--host {shlex.quote(urls.authority_of(origin))}",
            )
    for reason, count, since, is_shared, example in db.execute(
        f"""SELECT reason, count(*), min({SINCE}), {histories.field("doubt.is_shared")} AS is_shared,
        url {DOUBTED} AND reason IN {SPELL_BODY_REASONS} AND {histories.field("host_fault")} IS NULL
        GROUP BY reason, is_shared"""
    ):
        until = f"at most until {_moment(since + DOUBTED_FOR)}"
        if is_shared and reason != "empty_shell":
            until += f", and only until {_moment(since + GONE_AFTER)} if most of its host is well"
        why = "the same as other URLs give" if is_shared else "and no other URL vouches for it"
        start = f"{example} has lost its content ({reason}), {why}, so"
        start += f" {counted(count, 'such answer is', 'such answers are')}"
        yield _held(start, reason, until, f"--reason {reason}")
    sql = f"SELECT count(*), max({SINCE}), url FROM urls WHERE {histories.IS_DOUBTED}"
    for count, since, example in db.execute(f"{sql} HAVING count(*)", {"now": now}):
        yield (
            f"{counted(count, 'answer is', 'answers are')} stored but doubted, such as {example}: "
            "it has none of its earlier text, or says just what other pages say. Each sync looks "
            f"again until {_moment(since + DOUBTED_FOR)}. To stop that: crawler mark real --doubted"
        )
    sql = f"""SELECT count(*), max(lost_at), url FROM page_links CROSS JOIN urls ON id = page
        WHERE lost_at > {LONG_AGO} AND NOT delisted HAVING count(*)"""
    for count, since, example in db.execute(sql):
        yield (
            f"{counted(count, 'page has', 'pages have')} lost most links, such as {example}. What "
            f"they led to stays, until a pass after {_moment(since + LINKS_KEPT_FOR)} finds the "
            "same. To remove it at the next sync: crawler mark real --doubted"
        )


def _held(start: str, reason: str | None, until: str, selector: str) -> str:
    until = "for as long as that lasts" if reason == "login_page" else until
    cure = "add --render" if reason == "empty_shell" else f"crawler mark real {selector}"
    return (
        f"{start} held and nothing is replaced, {until}. Each sync looks again. "
        f"If that answer is the real one: {cure}"
    )


def _what(detail: str | None) -> str:
    return (detail or "").removesuffix(" in place of the body")


def _moment(at: float) -> str:
    return f"{text.timestamp(at)[:16].replace('T', ' ')} UTC"
