"""Two stores follow one site through random edits. Only one of them meets bad spells."""

import os
import random
from collections import Counter
from itertools import count

import pytest

from crawler import Source
from tests.conftest import Job
from tests.support.spells import SPELLS, Files, changes, page, prose, standing

SEEDS = range(int(os.environ.get("SPELL_SEEDS", "6")))
ROUNDS = 4
SHORTEST_SPELL = 5  # requests


class Wiki:
    """Pages that link to each other, with a data file each."""

    def __init__(self, chance):
        self.chance, self.numbers = chance, count()
        self.links, self.text, self.gone, self.footer = {"/": ["/closed"]}, {"/": 0}, set(), ""
        for _ in range(20):
            self.add()

    def pick(self):
        return self.chance.choice([path for path in self.links if path not in self.gone])

    def add(self):
        path = f"/{self.chance.choice('abc')}/{next(self.numbers)}.html"
        self.links[self.pick()].append(path)
        self.links[path], self.text[path] = ["/", path.replace(".html", ".data")], 0

    def rewrite(self):
        self.text[self.pick()] += 1

    def delete(self):
        self.gone |= {self.pick()} - {"/"}

    def restore(self):
        self.gone -= set(sorted(self.gone)[:1])

    def move_link(self):
        links = self.links[self.pick()]
        if links[-1].endswith(".html"):
            self.links["/"].append(links.pop())

    def unlink(self):
        if (links := self.links[self.pick()])[-1].endswith(".html") and len(links) > 3:
            links.pop()

    def new_footer(self):
        self.footer = prose(self.chance.random(), 5)

    def edit(self):
        edits = [self.add, self.rewrite, self.delete, self.restore, self.move_link, self.unlink]
        for edit in self.chance.choices([*edits, self.new_footer], k=self.chance.randrange(7)):
            edit()

    def files(self):
        files = {"/robots.txt": "User-agent: *\nDisallow: /closed", "/closed": page("closed")}
        for path in self.links.keys() - self.gone:
            files[path] = page(f"{path} {self.text[path]}", self.links[path], self.footer)
            files[f"{path.removesuffix('.html')}.data"] = b"\0" + prose(path).encode()
        return files


def spell_between(first, last, answer):
    asked = count()
    return lambda request: answer(request) if first <= next(asked) < last else None


def differences(job, control):
    pairs = [*zip(standing(job), standing(control), strict=True)]
    pairs.append((Counter(changes(job)), Counter(changes(control))))
    return [(k, a.get(k), b.get(k)) for a, b in pairs for k in a | b if a.get(k) != b.get(k)]


@pytest.mark.parametrize("seed", SEEDS)
def test_spells_leave_no_trace_among_real_edits(job, serve, tmp_path_factory, seed):
    chance = random.Random(seed)
    wiki = Wiki(chance)
    server = Files(serve, wiki.files())
    control = Job(tmp_path_factory.mktemp("control"))
    for each in (job, control):
        each.settings |= {"out": str(each.folder / "out"), "politeness.per_host": seed % 4 + 1}
        each.crawler.sync(Source(url=server.url("/"), follow=True))
    for _ in range(ROUNDS):
        wiki.edit()
        server.files, refresh = wiki.files(), chance.random() < 0.8
        requests = len(server.asked(lambda: control.sync(refresh=refresh)))  # noqa: B023
        first, kind = chance.randrange(requests + 1), chance.choice(sorted(SPELLS))
        last = chance.choice([first + chance.randrange(SHORTEST_SPELL, 40), 10**6])
        server.spell = spell_between(first, last, SPELLS[kind])
        job.sync(refresh=refresh)
        if chance.random() < 0.3:
            job.sync()
        server.spell = None
        job.sync(), control.sync()
        assert differences(job, control) == [], (kind, first, last)
    assert job.crawler.verify().problems == []
