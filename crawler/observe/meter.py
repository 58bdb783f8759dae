"""How fast a crawl goes, and how long it has to go. Times come in, so it needs no clock."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from crawler.model import urls
from crawler.model.summary import Download

_WINDOW = 10.0


class Amounts(NamedTuple):
    """Totals so far, or their growth in a second."""

    urls: float = 0.0  # a download under way counts by the part that has arrived
    received: float = 0.0  # bytes
    renders: float = 0.0
    cpu: float = 0.0
    fetcher_cpu: float = 0.0


class HostWork(NamedTuple):
    origin: str
    urls: int  # that are due, with those under way
    seconds_each: float  # at the best pace that its limits and its answers allow


class Meter:
    def __init__(self, now: float, totals: Amounts) -> None:
        self._samples = deque([(now, totals)])

    def rates(self, now: float, totals: Amounts) -> Amounts:
        """Note these totals, and compare them with those of some seconds ago."""
        samples = self._samples
        while len(samples) > 1 and samples[1][0] <= now - _WINDOW:
            samples.popleft()
        then, before = samples[0]
        samples.append((now, totals))
        span = max(now - then, 0.001)
        return Amounts(*(max(new - old, 0) / span for new, old in zip(totals, before, strict=True)))


def part_done(download: Download) -> float:
    if download.total is None or download.total <= download.resumed_at:
        return 0.0
    return (download.received - download.resumed_at) / (download.total - download.resumed_at)


def time_left(
    rates: Amounts,
    pending: int,
    to_render: int,
    downloads: list[Download],
    hosts: Iterable[HostWork],
    waited: float = 0.0,
) -> float | None:
    """The longest of what all URLs, the renders, each download and each host need. None if unknown.

    `waited` is how long something has lasted whose end can't be known. It may well go on as long again.
    """
    under_way = defaultdict[str, float](float)
    times = [to_render / rates.renders] if rates.renders else []
    for download in downloads:
        if part := part_done(download):
            under_way[urls.origin_of(download.url)] += part
            times.append(download.elapsed_s * (1 - part) / part)
    if rates.urls:
        times.append(max(pending - sum(under_way.values()), 0) / rates.urls)
    if pending:
        paced = ((host.urls - under_way[host.origin]) * host.seconds_each for host in hosts)
        times += [seconds for seconds in paced if seconds > 0]
    return max((seconds for seconds in times if seconds >= waited), default=None)
