"""Screening bodies that were stored without it. Those that prove a shared loss are doubted."""

import asyncio
from collections import defaultdict
from functools import partial
from itertools import groupby

from anyio import to_thread

from crawler.blame.spells.groups import Groups, HeldAnswer
from crawler.engine.reading import comparing
from crawler.engine.wiring import Parts
from crawler.model import urls
from crawler.model.links import Work
from crawler.model.losses import COMPARED_BYTES, Loss, Sketch
from crawler.model.visit import Task
from crawler.store.db.database import Database
from crawler.store.query import witnesses
from crawler.store.query.records import load
from crawler.store.write import doubts
from crawler.store.write.recorder import Recorder

_AT_ONCE, _MOST_GROUPS = 1000, 64


async def run(parts: Parts, db: Database) -> None:
    groups = defaultdict[str, Groups](Groups)
    waiting = await to_thread.run_sync(_waiting, db)
    for ids in (waiting[start : start + _AT_ONCE] for start in range(0, len(waiting), _AT_ONCE)):
        cases = await to_thread.run_sync(_cases, db, ids)
        calls = [parts.pool.submit(comparing.compare, db.layout.packs, c) for c in cases.values()]
        found = await asyncio.gather(*calls, return_exceptions=True)
        for (url_id, case), loss in zip(cases.items(), found, strict=True):
            url, origin = case.new.url, urls.origin_of(case.new.url)
            if isinstance(loss, Loss) and parts.settings.screens(origin):
                held = HeldAnswer(Task(url_id, url, url), case.new.outcome, loss, 0.0)
                groups[origin].count(held).held.append(held)
        every = [group for some in groups.values() for group in some.values()]
        shared = [held for group in every if group.is_shared for held in group.take(group.held)]
        losses = {held.task.url_id: held.loss.sketch for held in shared}
        await parts.writer.transact(partial(_save, ids, losses, parts.clock.now()))
        groups = defaultdict(Groups, list(groups.items())[-1:])  # only that host may have more
        for some in groups.values():
            for key in sorted(some, key=lambda key: some[key].answers)[:-_MOST_GROUPS]:
                del some[key]


def _waiting(db: Database) -> list[int]:
    sql = f"""SELECT page AS item FROM todo CROSS JOIN urls ON id = page
        WHERE task = {Work.SCREEN:d} ORDER BY url"""
    return db.decoded(int, sql)


def _cases(db: Database, ids: list[int]) -> dict[int, comparing.Case]:
    entries = sorted(load(db, ids).values(), key=lambda entry: entry.url)
    new, old = witnesses.last_good(db, entries), witnesses.replaced(db, entries)
    found = dict[int, comparing.Case]()
    for _, some in groupby(
        [e.id for e in entries if e.id in new and e.id in old], lambda n: urls.origin_of(new[n].url)
    ):
        chosen = [n for n in some if (new[n].outcome.size or 0) <= COMPARED_BYTES]
        others = [old[n] for n in chosen[:: len(chosen) // 8 + 1]]
        found |= {
            n: comparing.Case(new[n], old[n], witnesses.peers_among(others, old[n])) for n in chosen
        }
    return found


def _save(ids: list[int], losses: dict[int, Sketch], now: float, recorder: Recorder) -> None:
    doubts.doubt(recorder, losses, now, is_shared=False)
    recorder.todo.remove(Work.SCREEN, ids)
