"""Which fetcher takes a visit: the least busy, unless another has a connection open for it."""

from collections import OrderedDict
from dataclasses import dataclass, field

from crawler.fetch.remote.transport import Transport
from crawler.model.visit import Visit

# A TLS handshake costs as much as ten requests or more, so such a connection is seldom given up.
_REQUESTS_FOR_A_MOVE = 100


@dataclass(eq=False)
class Member:
    transport: Transport
    visits: int = 0
    unfinished: set[int] = field(default_factory=set)
    avoided_until: float = 0.0
    cpu: float = 0.0  # seconds that its process had used by its last batch
    began_at: float = 0.0  # and before it joined
    is_lost: bool = False


def is_secure(origin: str) -> bool:
    return origin.startswith("https:")


class Placement:
    def __init__(self, most_idle: int) -> None:
        self._most_idle = most_idle
        self._idle: OrderedDict[str, list[Member]] = OrderedDict()  # who holds idle connections
        self._requests_since_move = 0

    def needs_handshake(self, origin: str) -> bool:
        return is_secure(origin) and not self._idle.get(origin)

    def choose(self, visit: Visit, members: list[Member]) -> Member:
        self._requests_since_move += len(visit.tasks)
        freest = min(members, key=lambda member: member.visits)
        holders = self._idle.get(visit.origin, [])
        holder = next((member for member in reversed(holders) if member in members), None)
        if holder is None:
            return freest
        holders.remove(holder)
        if holder.visits <= freest.visits * 1.5 + 8:
            return holder
        if is_secure(visit.origin):
            if self._requests_since_move < _REQUESTS_FOR_A_MOVE:
                return holder
            self._requests_since_move = 0
        return freest

    def note_idle(self, origin: str, member: Member) -> None:
        holders = self._idle.setdefault(origin, [])
        holders.append(member)
        del holders[: -self._most_idle]
        self._idle.move_to_end(origin)
        if len(self._idle) > self._most_idle:
            self._idle.popitem(last=False)
