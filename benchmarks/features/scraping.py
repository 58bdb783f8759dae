"""A made-up shop, of whose product pages five fields are wanted."""

import json
import random
import shlex
from collections.abc import Callable
from pathlib import Path

from benchmarks import clients, tools
from benchmarks.clients import Client
from benchmarks.corpora import Corpus
from benchmarks.measure import Command
from benchmarks.nginx import ADDRESSES
from benchmarks.workloads import Job, Workload

ON_A_SHELF = 50
WORDS = ("oak", "steel", "lamp", "chair", "light", "round", "folding", "desk", "linen", "tall")
FIELDS = {
    "name": "h1",
    "price": ".price",
    "sku": "td.sku",
    "stock": ".availability",
    "description": "#description p",
}


def shop(www: Path, scale: float) -> Corpus:
    """Each page has a menu of 30 links, and a product's also has reviews and 6 related products."""
    count, chance = max(1, round(5000 * scale)), random.Random(0)
    shelves = range(-(-count // ON_A_SHELF))
    corpus = Corpus(targets=[(ADDRESSES[0], "index.html")])

    def words(many: int) -> str:
        return " ".join(chance.choices(WORDS, k=many))

    def links(kind: str, numbers: range | list[int]) -> str:
        items = (f'<li><a href="/{kind}/{n}.html">{kind} {n}</a></li>\n' for n in numbers)
        return f'<ul class="{kind}">{"".join(items)}</ul>'

    def write(name: str, main: str) -> None:
        (file := www / name).parent.mkdir(parents=True, exist_ok=True)
        corpus.size += file.write_text(
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{name}</title>'
            f"<nav>{links('shelf', shelves[:30])}</nav><main>{main}</main><footer>A shop</footer>"
        )

    write("index.html", links("shelf", shelves))
    for n in shelves:
        write(f"shelf/{n}.html", links("product", range(count)[n * ON_A_SHELF :][:ON_A_SHELF]))
    for n in range(count):
        values = words(3), f"{chance.uniform(1, 500):.2f}", f"S{n:06}", f"{n % 40} left", words(120)
        reviews = (f"<li class=review><h3>{words(4)}</h3><p>{words(60)}</p></li>" for _ in range(8))
        write(
            f"product/{n}.html",
            "<h1>{}</h1><p class=price>{}</p><table><tr><th>SKU</th><td class=sku>{}</td></tr></table>"
            "<p class=availability>{}</p><div id=description><p>{}</p></div>".format(*values)
            + f"<ol>{''.join(reviews)}</ol>{links('product', chance.choices(range(count), k=6))}",
        )
        corpus.digests.add("|".join(values))
    return corpus


def extract(job: Job, program: Path | str = clients.CRAWLER) -> Command:
    fields = [f"--field={name}={selector}" for name, selector in FIELDS.items()]
    options = ["--store", "store", "--url", "*/product/*", *fields]
    return [program, "export", "jsonl", "items.jsonl", "--items", *options]


def crawl_and_extract(job: Job, crawl: Callable[[Job], Command] = clients.crawler) -> Command:
    steps = (shlex.join(map(str, step)) for step in (crawl(job), extract(job, crawl(job)[0])))
    return ["sh", "-c", " && ".join(steps)]


def scrapy(job: Job) -> Command:
    return clients.scrapy(job, FIELDS=FIELDS, FEEDS={"items.jsonl": {"format": "jsonlines"}})


def items(folder: Path) -> set[str]:
    rows = map(json.loads, (folder / "items.jsonl").read_text().splitlines())
    return {"|".join(row[name] for name in FIELDS) for row in rows}


WORKLOADS = {
    "scrape": Workload(
        "five fields from each of 5,000 product pages, which are found by following links",
        shop,
        clients=("crawler-scrape", "crawler-extract", "released-scrape", "scrapy-items"),
        concurrency=16,
        per_host=16,
        follow=True,
    )
}
CLIENTS = {
    "crawler-scrape": Client(lambda: "crawler sync, then export --items", crawl_and_extract, items),
    "crawler-extract": Client(
        lambda: "crawler export --items alone", extract, items, first_pass=clients.crawler
    ),
    "released-scrape": Client(
        lambda: "crawler 0.2.0", lambda job: crawl_and_extract(job, clients.released), items
    ),
    "scrapy-items": Client(lambda: f"Scrapy {tools.pinned_version('scrapy')}", scrapy, items),
}
