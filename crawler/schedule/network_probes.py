"""The visits that ask whether our own network works. blame/network.py chooses and judges them."""

from collections.abc import Container

from crawler.blame.network import NetworkWatch
from crawler.model import urls
from crawler.model.visit import Report, Task, Visit
from crawler.schedule.host import Host


class NetworkProbes:
    def __init__(self, network: NetworkWatch, hosts: dict[str, Host]) -> None:
        self.to_start: list[Visit] = []
        self.under_way: dict[int, Host | None] = {}  # by the visit's `id`
        self._network, self._hosts = network, hosts

    def prepare(self, resting: Container[str], now: float) -> None:
        """They keep within their hosts' limits. Those that are `resting` have left the window."""

        def is_free(origin: str) -> bool:
            if host := self._hosts.get(origin):
                return host.may_be_asked(now)
            return urls.authority_of(origin) not in resting

        for origin, url in self._network.witnesses_to_ask(now, is_free).items():
            # Only a redirect may have led to this origin, and a refusal is answer enough.
            visit = Visit(origin, "witness", [Task(None, url, url, anonymous=True)], now)
            host = self.under_way[id(visit)] = self._hosts.get(origin)
            if host is not None:
                host.enter(1, now)
            self.to_start.append(visit)

    def finish(self, visit: Visit, report: Report, now: float) -> Host | None:
        """Returns its host, if that is in the window."""
        if host := self.under_way.pop(id(visit)):
            host.leave(report, now)
        fault = report.trouble.outcome if report.trouble else None
        answered = fault is None or (fault.status is not None and fault.blame != "us")
        self._network.witness_replied(visit.origin, now, answered=answered)
        return host
