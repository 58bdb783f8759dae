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
_HELD = f"""SELECT count(*), url, min({SINCE}), reason, max({histories.field("doubt.is_shared")})
    {DOUBTED} AND reason IN {SPELL_BODY_REASONS} AND {histories.field("host_fault")} IS NULL
    AND (SELECT probe_at FROM hosts WHERE hosts.id = host) IS NULL GROUP BY host, reason ORDER BY 1 DESC"""
_BELIEVED = f"""SELECT count(*), url, max({SINCE}) FROM urls WHERE {histories.IS_DOUBTED}
    GROUP BY host ORDER BY 1 DESC"""
_KEEPING = f"""SELECT count(*), url, max(lost_at) FROM page_links CROSS JOIN urls ON id = page
    WHERE lost_at > {LONG_AGO} AND NOT delisted GROUP BY host ORDER BY 1 DESC"""


def described(db: Database, now: float) -> Iterator[str]:
    """A line for each thing that is held or doubted: how many, why, until when, and the command."""
    for origin, outage in totals.down_hosts(db, _NAMED):
        if outage.is_spell:
            sql = f"""SELECT count(*) FROM urls WHERE url >= ?1 || '/' AND url < ?1 || '0'
                AND NOT delisted AND {histories.field("spell")} NOT NULL"""
            fault, answers = outage.fault, _answers(db.value(sql, (origin,)))
            what = (fault.detail or f"a {fault.status}").removesuffix(" in place of the body")
            start = (
                f"{origin} gives {what}, and no other URL that was tried is well. {answers} held"
            )
            yield _held(start, fault.reason, outage.began, "", _host(f"{origin}/"))
    held, believed, keeping = (
        db.execute(_HELD),
        db.execute(_BELIEVED, {"now": now}),
        db.execute(_KEEPING),
    )
    for count, url, since, reason, is_shared in held[:_NAMED]:
        why = {"login_page": "a login form", "empty_shell": "empty without JavaScript"}.get(
            reason,
            "several URLs give the same" if is_shared else "no other URL shows that it is real",
        )
        gone = f", or {_moment(since + GONE_AFTER)} if most of the host is well"
        start = f"{_answers(count)} held ({reason}: {why}), such as that of {url}"
        selector = f"{_host(url)} --reason {reason}"
        yield _held(
            start, reason, since, gone if is_shared and reason != "empty_shell" else "", selector
        )
    for count, url, since in believed[:_NAMED]:
        yield (
            f"{_answers(count)} stored but doubted, such as that of {url}: it has none of its earlier "
            f"text, or says just what other pages say. Each sync looks again until "
            f"{_moment(since + DOUBTED_FOR)}. To stop that: crawler mark real {_host(url)} --doubted"
        )
    for count, url, since in keeping[:_NAMED]:
        yield (
            f"{counted(count, 'page has', 'pages have')} lost most links, such as {url}. What "
            f"the links led to stays, until a pass after {_moment(since + LINKS_KEPT_FOR)} finds the "
            f"same. To remove it at the next sync: crawler mark real {_host(url)} --doubted"
        )
    if more := sum(row[0] for rows in (held, believed, keeping) for row in rows[_NAMED:]):
        yield (
            f"{counted(more, 'more is', 'more are')} held or doubted elsewhere. See:  "
            "crawler urls --state rejected, and crawler urls --doubted"
        )


def _held(start: str, reason: str | None, since: float, sooner: str, selector: str) -> str:
    until = f"until {_moment(since + DOUBTED_FOR)}{sooner}"
    until = "for as long as that lasts" if reason == "login_page" else until
    cure = "add --render" if reason == "empty_shell" else f"crawler mark real {selector}"
    return f"{start}. Nothing is replaced {until}, and each sync looks again. If it is real: {cure}"


def _answers(count: int) -> str:
    return counted(count, "answer is", "answers are")


def _host(url: str) -> str:
    return f"--host {shlex.quote(urls.authority_of(urls.origin_of(url)))}"


def _moment(at: float) -> str:
    return f"{text.timestamp(at)[:16].replace('T', ' ')} UTC"
