"""What goes into a host, and what comes out of it and of the frontier."""

from typing import NamedTuple

from msgspec import Struct

from crawler.blame.host_state import HostRecord
from crawler.blame.network import NetworkWatch
from crawler.model.events import Outcome
from crawler.model.settings import Settings
from crawler.model.summary import Notice
from crawler.model.visit import RobotsFile, Task


class RunContext(NamedTuple):
    settings: Settings
    run: int
    access: str  # a fingerprint of the settings that can disallow a URL
    network: NetworkWatch
    is_daemon: bool = False
    named_origins: frozenset[str] = frozenset()  # of the URLs that the user typed


class Effects(Struct):
    """What a host has decided since it was last asked."""

    settled: list[tuple[Task, Outcome]] = []
    moved: list[Task] = []  # to be queued at their targets
    notices: list[Notice] = []
    needs_saving: bool = False

    def __bool__(self) -> bool:
        return bool(self.settled or self.moved or self.notices or self.needs_saving)


class StoredHost(Struct, array_like=True, gc=False):
    origin: str
    record: HostRecord | None
    robots: RobotsFile | None
    not_before: float


class Decisions(Struct):
    """What the frontier has for the next commit."""

    outcomes: list[tuple[int, Outcome]] = []
    hosts: list[StoredHost] = []
    made_up_answers: list[tuple[int, Outcome]] = []  # by the id of a suspected soft 404
    outage_since: float | None = None  # failures from then on were caused by our own network

    def __bool__(self) -> bool:
        return bool(self.outcomes or self.hosts or self.made_up_answers or self.outage_since)
