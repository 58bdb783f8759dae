"""A running crawl in Prometheus's terms. Every label has a fixed set of values."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from crawler.model.events import KINDS
from crawler.model.summary import Progress
from crawler.schedule.plan import Policy
from crawler.store.db.database import Database
from crawler.store.query.status import status as store_status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(progress: Progress, stuck: list[str], db: Database, policy: Policy) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(progress, stuck, db, policy))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


@dataclass(eq=False)
class _Snapshot(Collector):
    progress: Progress
    stuck: list[str]
    db: Database
    policy: Policy

    def collect(self) -> Iterator[Metric]:
        progress, status = self.progress, store_status(self.db, self.policy, time.time())
        paused = len(status.paused_hosts) + status.more["paused_hosts"]
        stopped = sum(stop["links"] for stop in status.stopped_links)
        attempts = CounterMetricFamily(
            "crawler_attempts", "Attempts recorded, by outcome.", labels=["outcome"]
        )
        for kind in KINDS:
            attempts.add_metric([kind], progress.attempts.get(kind, 0))
        yield attempts
        stored = progress.summary.bytes_stored
        yield CounterMetricFamily("crawler_stored_bytes", "Bytes of new bodies stored.", stored)
        yield _by("state", "crawler_urls", "Listed URLs, by state.", status.states)
        stuck = {part: part in self.stuck for part in ("writer", "producer")}
        yield _by("part", "crawler_stuck", "1 while a part makes no headway.", stuck)
        troubled = sum(source["state"] != "ok" for source in status.sources)
        for name, meaning, value in (
            ("due_urls", "URLs that are due now.", status.due),
            ("delisted_urls", "URLs that no source holds any longer.", status.delisted),
            ("requests_in_flight", "Requests under way.", progress.in_flight),
            ("paused_hosts", "Hosts paused because they fail or throttle.", paused),
            ("network_down", "1 while our own network is down.", progress.network_down),
            (
                "out_failing",
                "1 while the folder can't be written.",
                bool(progress.summary.out_error),
            ),
            ("stopped_links", "Links that max_pages or a trap rule keeps out.", stopped),
            ("unreadable_sources", "Sources that are failing or quarantined.", troubled),
            ("store_size_bytes", "The size of the index and the bodies.", status.bytes),
        ):
            yield GaugeMetricFamily(f"crawler_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
