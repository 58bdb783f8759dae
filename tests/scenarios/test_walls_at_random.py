"""Walls and real changes, drawn at random, under `sync` and under `run`.

`SPELL_SEEDS=200 pytest tests/scenarios/test_walls_at_random.py` is the long form.
"""

import os
import random
import time
from itertools import count

import pytest

from crawler import Source
from tests.conftest import wait_for
from tests.support.running import start_running, stop
from tests.support.walls import Shop, random_wall

SEEDS = range(int(os.environ.get("SPELL_SEEDS", "6")))


def change(chance, shop):
    """Real changes, which keep each page's own title."""
    language = shop.language
    for kind in chance.choices(
        ["edit", "rewrite", "sold out", "footer", "login box"], k=chance.randrange(4)
    ):
        notice = language.text(chance.randrange(1, 6))
        for path in chance.sample(sorted(shop.titles), chance.randrange(1, len(shop.titles))):
            shop.texts[path] = {
                "edit": f"{shop.texts[path]} {notice}",
                "rewrite": language.text(chance.randrange(60, 200)),
                "sold out": notice,
            }.get(kind, shop.texts[path])
        if kind == "footer":
            shop.footer = language.text(chance.randrange(5, 200))
        elif kind == "login box":
            shop.head = "<form id=box><input name=name><input type=password name=word></form>"


@pytest.mark.parametrize("seed", SEEDS)
def test_no_shared_wall_replaces_a_body_and_no_real_change_waits(job, serve, seed):
    chance = random.Random(seed)
    shop = Shop(chance, pages=chance.randrange(3, 12), script=None)
    site = serve(default=shop)
    job.settings["politeness.per_host"] = chance.randrange(1, 5)
    is_followed, is_run = chance.random() < 0.5, seed % 2
    job.crawler.sync(
        Source(url=site.url("/"), follow=True) if is_followed else job.list(site.urls(shop.titles))
    )
    real = {shop.page(path).encode() for path in shop.titles}
    change(chance, shop)
    real |= {shop.page(path).encode() for path in shop.titles}

    (described, wall), paths = random_wall(chance, shop), sorted(shop.titles)
    struck = set(chance.sample(paths, chance.choice([len(paths), chance.randrange(2, len(paths))])))
    asked, moment, met, passed = (
        count(),
        chance.choice([0, chance.randrange(len(paths))]),
        set(),
        set(),
    )

    def answer(request):
        if request.target.startswith("/wall"):
            return wall(request)
        is_struck = next(asked) >= moment and request.target in struck
        (met if is_struck else passed).add(request.target)
        return wall(request) if is_struck else shop(request)

    site.default = answer
    if is_run:
        job.settings |= {"revisit.fetched": "1s", "revisit.adaptive": False}
        process = start_running(job)
        wait_for(
            lambda: (len(met | passed) >= len(paths) and met >= struck) or job.logs("host.paused")
        )
        time.sleep(0.3)
        stop(process)
        del job.settings["revisit.fetched"], job.settings["revisit.adaptive"]
    else:
        job.sync(refresh=True)
    facts = described, len(struck), len(paths), moment
    stored = {
        row.event.sha256: job.crawler.body(row.url, row.seq)
        for row in job.crawler.events()
        if row.event.kind == "fetched"
    }
    if len(met) > 1:
        assert [body for body in stored.values() if body not in real] == [], facts
    if not is_run:
        waiting = [
            p
            for p in passed.intersection(paths) - met
            if job.crawler.body(site.url(p)).decode() != shop.page(p)
        ]
        assert waiting == [], facts
        assert not any(row.delisted for row in job.crawler.urls()), facts

    site.default = shop
    # A refusal on a host that is well is an observation, and `run` was stopped before all was due.
    job.sync(refresh=bool(is_run) or described[0] == "refusal")
    assert {p: job.crawler.body(site.url(p)).decode() for p in paths} == {
        p: shop.page(p) for p in paths
    }, facts
    assert {state for state, _ in job.states().values()} <= {"fetched", "unchanged"}, facts
    assert job.crawler.status().doubts == [], facts
    assert job.crawler.verify().problems == []
