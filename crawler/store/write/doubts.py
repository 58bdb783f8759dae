"""What a recorded answer means for other URLs that gave the same one before."""

from collections.abc import Iterable

from crawler.model.events import Doubted, Outcome, is_spell
from crawler.model.history import Doubt
from crawler.model.losses import Sketch
from crawler.model.settings import HOUR
from crawler.schedule.plan import RefetchKind
from crawler.store.query import doubts
from crawler.store.query.records import UrlRecord, event_at, load
from crawler.store.write import queue
from crawler.store.write.recorder import Recorder


def doubt(recorder: Recorder, losses: dict[int, Sketch], now: float, *, is_shared: bool) -> None:
    """Of URLs whose stored answers have turned out to be the same as another's."""
    recorder.append(
        [
            (entry.id, Doubted(at=now, loss=str(losses[entry.id]), shared=is_shared))
            for entry in load(recorder.db, losses).values()
            if entry.last_event and not (entry.history.doubt or entry.history.verdicts)
        ]
    )


def review(
    recorder: Recorder, answers: Iterable[tuple[UrlRecord, Outcome, Doubt | None]], now: float
) -> None:
    """Each answer comes with its URL's doubt from before it."""
    db, shared, mended = recorder.db, dict[int, Outcome](), list[tuple[int, Sketch]]()
    for entry, outcome, before in answers:
        if outcome.loss and outcome.shared and is_spell(outcome):
            shared[entry.host] = outcome
        elif before and before.is_asked_again and outcome.kind == "fetched" and not outcome.loss:
            mended.append((entry.host, Sketch.read(before.loss)))
    for host, sketch in [pair for pair in mended if not pair[1].past]:  # each stood for a group
        alike = [
            n
            for n, other in doubts.of_host(db, host, now, is_believed=True)
            if other.is_like(sketch)
        ]
        queue.ask_for(db, alike, RefetchKind.REFRESH)
    for host, outcome in shared.items():
        _withdraw(recorder, host, outcome, now)


def _withdraw(recorder: Recorder, host: int, outcome: Outcome, now: float) -> None:
    """A loss that two URLs share replaces nothing, also where the first was believed by then."""
    db, loss = recorder.db, outcome.loss or ""
    since = {url_id: at for url_id, _, at in doubts.lately_changed_to(db, host, outcome)}
    alike = {
        url_id: other
        for url_id, other in doubts.of_host(db, host, now, is_believed=True)
        if other.is_like(Sketch.read(loss))
        and (Sketch.read(other.loss).past or (outcome.blame == "host" and other.since > now - HOUR))
    }
    for entry in load(db, alike).values():
        if entry.history.body is not None:
            since[entry.id] = min(alike[entry.id].since, event_at(db, entry.history.body.seq).at)
    recorder.append([(n, Doubted(at=now, loss=loss, since=at)) for n, at in since.items()])
