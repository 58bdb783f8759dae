"""What one commit of a running crawl writes."""

from collections.abc import Mapping
from typing import NamedTuple

from crawler.blame.spells.groups import Screened
from crawler.content import readable
from crawler.links.graph import Graph, ReadPage
from crawler.model import urls
from crawler.model.events import NETWORK_REASONS, SUCCESSES, Discounted, Outcome
from crawler.model.history import Doubt
from crawler.model.links import Role, Work
from crawler.model.visit import OutcomeBatch
from crawler.schedule.decisions import Decisions
from crawler.store.bodies import catalog
from crawler.store.db.database import to_json
from crawler.store.query import requests, screening
from crawler.store.query.records import UrlRecord, load
from crawler.store.write import corrections, doubts, queue, renders
from crawler.store.write.recorder import Recorder, UrlUpdates
from crawler.store.write.todo import NAMED

# An outage is noticed within a few seconds, or one timeout, so its failures are among these.
_RECENT_EVENTS = 50_000
_AT_ONCE = 1024  # URLs, so that their rows stay in the processor's cache


class Recorded(NamedTuple):
    observations: list[tuple[str, Outcome]]  # each with its URL
    changed: list[tuple[str, Outcome]]  # those that replaced a good body
    listed_files: list[tuple[str, Outcome]]  # the bodies that a list's URLs gave
    screened: dict[str, Screened]


def record(
    recorder: Recorder,
    graph: Graph,
    batch: OutcomeBatch,
    examined: screening.Examined,
    read: Mapping[int, ReadPage],
    decisions: Decisions,
    watch: screening.ScreeningContext,
    now: float,
) -> Recorded:
    db = recorder.db
    queue.save_hosts(db, decisions.hosts)
    every = batch.outcomes + decisions.outcomes
    first_urls = {outcome.sha256: url_id for url_id, outcome in reversed(every)}
    new = catalog.add_new(db, batch.bodies)
    firsts = {first_urls.get(sha256) for sha256 in new}
    confirmed = corrections.ConfirmedSuspicions(
        db, {o.sha256 for url_id, o in every if url_id not in firsts}
    )
    known = load(db, (url_id for url_id, _ in every))

    judged, settled = (
        confirmed.read([(known[url_id], outcome) for url_id, outcome in outcomes], watch.screens)
        for outcomes in (batch.outcomes, decisions.outcomes)
    )
    passed, screened = screening.screen(db, judged, examined, watch)
    passed = passed + settled
    recorded = Recorded([], [], [], screened)
    repeats: list[tuple[int, Outcome]] = []
    doubted: list[tuple[UrlRecord, Outcome, Doubt | None]] = []
    pages, recovered = _Pages(graph, read), set[int]()
    for start in range(0, len(passed), _AT_ONCE):
        some = passed[start : start + _AT_ONCE]
        entries = UrlUpdates(recorder, {entry.id: entry for entry, _ in some})
        for entry, outcome in some:
            before, opt_outs = entry.history.body, entry.history.opt_outs
            if outcome.kind in SUCCESSES and queue.is_down(entry.history):
                recovered.add(entry.host)
            if outcome.loss or entry.history.doubt:
                doubted.append((entry, outcome, entry.history.doubt))
            for event in entries.observe(entry, outcome):
                recorded.observations.append((entry.url, event))
            if outcome.kind in SUCCESSES and (
                entry.listing.role or pages.takes_all or entry.history.dom or entry.id in read
            ):
                pages.add(entry, outcome, (before and before.final_url, opt_outs))
            if outcome.kind == "fetched":
                if before and (body := entry.history.body) and body.sha256 != before.sha256:
                    recorded.changed.append((entry.url, outcome))
                if entry.listing.role is None:
                    recorded.listed_files.append((entry.url, outcome))
                is_repeat = outcome.sha256 and entry.id not in firsts
                if is_repeat and watch.screens(urls.origin_of(entry.url)):
                    repeats.append((entry.id, outcome))
        entries.save()
    pages.save(now)
    losses = {twin: examined.losses[url_id] for url_id, twin in examined.twins.items()}
    twins = {twin: loss.sketch for twin, loss in losses.items() if loss.kind != "login"}
    doubts.doubt(recorder, twins, now, is_shared=True)
    doubts.review(recorder, doubted, now)
    queue.ask_for_down(recorder, recovered)
    corrections.review(recorder, repeats, now)
    for suspicion, outcome in decisions.made_up_answers:
        corrections.answer(recorder, suspicion, outcome, now)
    if decisions.outage_since is not None:
        _discount(recorder, decisions.outage_since, now)
    return recorded


class _Pages:
    """What good answers mean for links and rendering."""

    def __init__(self, graph: Graph, read: Mapping[int, ReadPage]) -> None:
        self.takes_all = graph.recorder.todo.is_rendering
        self._graph, self._read = graph, read
        self._answered: list[UrlRecord] = []
        self._linked: list[ReadPage] = []
        self._unread: list[int] = []
        self._same: list[int] = []

    def add(self, entry: UrlRecord, outcome: Outcome, before: object) -> None:
        """`before` is the final URL and the opt-outs of its last good answer."""
        page, history = self._read.get(entry.id), entry.history
        self._answered.append(entry)
        if outcome.kind == "unchanged":
            is_same = (
                before == (outcome.final_url, history.opt_outs)
                and entry.listing.role != Role.START  # which also leads to today's sitemaps
                and not readable.next_page(outcome.headers)
            )
            (self._same if is_same else self._unread).append(entry.id)
        elif page and page.context.sha256 == outcome.sha256 and self._graph.can_link(page.context):
            self._linked.append(page)
        else:
            self._unread.append(entry.id)

    def save(self, now: float) -> None:
        recorder = self._graph.recorder
        if (
            self._same
        ):  # a page that could not be read is tried again, and a `Link` header may be gone
            self._unread += recorder.db.decoded(
                int,
                f"""SELECT page AS item FROM page_links
                WHERE page {NAMED} AND (note NOT NULL OR next_page NOT NULL)""",
                (to_json(self._same),),
            )
        if revisited := set(self._unread) - self._graph.failed:
            sql = f"UPDATE page_links SET key = NULL WHERE page {NAMED} AND note NOT NULL"
            recorder.db.execute(sql, (to_json(revisited),))
        recorder.todo.add(Work.READ, self._unread)
        if self._graph.scopes.rules.handlers:  # what they ask for may depend on the day
            recorder.todo.read_anew(requests.parents_among(recorder.db, self._same + self._unread))
        self._graph.link_new(self._linked, now)
        if self.takes_all:  # its data may have changed where its body has not
            recorder.todo.add(Work.RENDER, [entry.id for entry in self._answered])
        else:
            renders.drop_doms(recorder, [e.id for e in self._answered if e.history.dom], now)


def _discount(recorder: Recorder, since: float, now: float) -> None:
    blamed = recorder.db.decoded(
        int,
        f"""SELECT events.url AS item FROM events JOIN urls ON urls.id = events.url
        WHERE seq > (SELECT max(seq) FROM events) - {_RECENT_EVENTS} AND events.run = ? AND at >= ?
        AND events.reason IN (SELECT value FROM json_each(?))
        AND state IN ('failed', 'quarantined') GROUP BY events.url""",
        (recorder.run, since, to_json(NETWORK_REASONS)),
    )
    recorder.append([(url_id, Discounted(at=now, since=since)) for url_id in blamed])
