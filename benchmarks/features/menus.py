"""A large site whose pages all repeat one menu."""

import random
from pathlib import Path

from benchmarks.corpora import Corpus
from benchmarks.nginx import ADDRESSES
from benchmarks.workloads import Workload

MENU, CHILDREN, RELATED = 280, 10, 10


def site(www: Path, scale: float) -> Corpus:
    count, chance = max(MENU, round(50_000 * scale)), random.Random(0)
    corpus = Corpus(targets=[(ADDRESSES[0], "index.html")])

    def path(number: int) -> str:
        return f"/section-{number % 50}/article-{number}.html" if number else "/index.html"

    def links(numbers: list[int]) -> str:
        return "".join(f'<li><a href="{path(n)}">Article {n}</a></li>\n' for n in numbers)

    menu = links(list(range(MENU)))
    for number in range(count):
        own = [(number * CHILDREN + n) % count for n in range(1, CHILDREN + 1)]
        own += chance.sample(range(count), RELATED)
        file = www / path(number).lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f"<!doctype html><title>Article {number}</title><nav><ul>{menu}</ul></nav>"
            f"<main><h1>Article {number}</h1><ul>{links(own)}</ul></main>"
        )
        corpus.require(file)
    return corpus


WORKLOADS = {
    "menus": Workload(
        "50,000 pages of 300 links, of which 280 are a shared menu",
        site,
        clients=("crawler",),
        slow=("crawler",),
        concurrency=16,
        per_host=16,
        follow=True,
    )
}
