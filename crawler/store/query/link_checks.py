"""What a link check reads from its store, and what the latest one found."""

from collections.abc import Iterator

from msgspec import Struct

from crawler.model.events import SUCCESSES, Observation
from crawler.model.findings import CheckResult
from crawler.model.links import Role
from crawler.store.db import codec, histories
from crawler.store.db.database import Database, from_json, to_json
from crawler.store.query.records import PAGE
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version, last_good

LATEST = "check_result"  # in `meta`


class LinkState(Struct, array_like=True, gc=False):
    """How a URL stands."""

    url: str
    state: str
    reason: str | None
    is_dead: int
    has_host_down: int
    status: int | None = None
    detail: str | None = None
    final_url: str | None = None
    is_hosts_fault: bool = False

    @property
    def address(self) -> str:
        return self.final_url or self.url

    @property
    def failed_elsewhere(self) -> bool:
        """A host that it redirects to is down. The event does not say which."""
        return self.is_hosts_fault and self.state != "unavailable" and not self.has_host_down


def answers(db: Database, urls: list[str]) -> Iterator[LinkState]:
    sql = f"""SELECT json_array(json_array(value, coalesce(state, 'new'), reason, {histories.IS_DEAD},
            (SELECT probe_at NOT NULL FROM hosts WHERE id = urls.host) IS true),
            iif(state NOT IN {SUCCESSES}, coalesce(history ->> 'seq', last_event), NULL)) AS item
        FROM json_each(?) LEFT JOIN urls ON url = value"""
    for start in range(0, len(urls), PAGE):
        rows = db.decoded(tuple[LinkState, int | None], sql, (to_json(urls[start : start + PAGE]),))
        events = codec.at(db, {seq for _, seq in rows if seq})
        for answer, seq in rows:
            if isinstance(event := events.get(seq or 0), Observation):
                answer.status, answer.detail = event.status, event.detail
                answer.final_url, answer.is_hosts_fault = event.final_url, event.blame != "url"
            yield answer


def crawled(db: Database) -> Iterator[tuple[Role, Version]]:
    """The pages and assets of the sites that answered well."""
    sql = """SELECT json_array(value, max(role)) AS item FROM json_each(?)
        CROSS JOIN reach ON url = value GROUP BY value"""
    for page in Scan(db, Selector(state=SUCCESSES)).stored_urls():
        roles = dict(db.decoded(tuple[int, Role], sql, (to_json([each.id for each in page]),)))
        for stored in page:
            if Role.ASSET <= (role := roles.get(stored.id, Role.CHECK)) <= Role.START:
                yield role, last_good(stored)


def stopped_links(db: Database) -> list[tuple[str, int]]:
    """How many links each trap rule keeps from being followed."""
    return db.execute("SELECT rule, count(*) FROM stopped GROUP BY rule")


def latest(db: Database) -> tuple[float, CheckResult | str] | None:
    """With the cause, in place of a result, if it came to none."""
    saved = db.meta(LATEST)
    return from_json(saved, tuple[float, CheckResult | str]) if saved else None
