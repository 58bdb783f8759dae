"""What all hosts share, and where they leave their results."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from crawler.model.events import Disallowed, Outcome
from crawler.model.settings import Settings
from crawler.model.visit import Found, Task, Testimony
from crawler.schedule.network import NetworkWatch

if TYPE_CHECKING:
    from crawler.schedule.host import Host


@dataclass
class Surroundings:
    settings: Settings
    run: int
    access: str
    network: NetworkWatch
    settled: list[tuple[int, Outcome]] = field(default_factory=list)
    notices: list[tuple[str, dict[str, object]]] = field(default_factory=list)
    unsaved: set["Host"] = field(default_factory=set)
    found: dict[int, Found] = field(default_factory=dict)  # of settled URLs that keep no body
    moved: list[Task] = field(default_factory=list)  # to be queued at their targets
    testimonies: list[Testimony] = field(default_factory=list)
    asked_again_at: float = 0.0  # when the user last asked for a refresh or a retry

    def settle(self, task: Task, outcome: Outcome) -> None:
        if task.witness_for is not None:
            self.testimonies.append(Testimony(task, outcome))
            return
        if isinstance(outcome, Disallowed):
            outcome = replace(outcome, access=self.access)
        if task.hops and not outcome.redirects:
            outcome = replace(outcome, redirects=task.hops, final_url=task.target)
        self.settled.append((task.id, outcome))
