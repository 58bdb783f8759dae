"""A made-up API: listings give prices, and each product's details take a POST."""

import json
import shlex
from pathlib import Path

from benchmarks import clients, tools
from benchmarks.clients import Client
from benchmarks.corpora import Corpus
from benchmarks.measure import Command
from benchmarks.nginx import ADDRESSES
from benchmarks.workloads import Job, Workload

ON_A_SHELF = 50
SPIDER = """
from crawler import Request

def index(page):
    for shelf in page.json():
        yield Request(shelf, handler=listing)

def listing(page):
    for entry in page.json():
        query = {"id": entry["id"], "fields": ["name", "stock"]}
        yield Request("/api", json=query, data={"price": entry["price"]}, handler=product)

def product(page):
    yield {"id": page.json()["product"]["id"], "price": page.data["price"]}
"""


def api(www: Path, scale: float) -> Corpus:
    corpus, count = Corpus(targets=[(ADDRESSES[0], "index.json")]), max(1, round(5000 * scale))
    entries = [{"id": n, "price": f"{n % 500}.99"} for n in range(count)]
    shelves = {f"{n}.json": entries[n : n + ON_A_SHELF] for n in range(0, count, ON_A_SHELF)}
    www.mkdir(parents=True, exist_ok=True)
    for name, content in [("index.json", list(shelves)), *shelves.items()]:
        corpus.size += (www / name).write_text(json.dumps(content))
    corpus.digests.update(f"{entry['id']}|{entry['price']}" for entry in entries)
    return corpus


def crawl(job: Job) -> Command:
    (file := job.home / "spider.py").write_text(SPIDER)
    return clients.crawler(job, f"--handler={file}:index")


def crawl_and_extract(job: Job) -> Command:
    export = [clients.CRAWLER, "export", "jsonl", "items.jsonl", "--items", "--store", "store"]
    steps = (shlex.join(map(str, step)) for step in (crawl(job), [*export, crawl(job)[-1]]))
    return ["sh", "-c", " && ".join(steps)]


def scrapy(job: Job) -> Command:
    return clients.scrapy(job, POSTS=True, FEEDS={"items.jsonl": {"format": "jsonlines"}})


def items(folder: Path) -> set[str]:
    rows = map(json.loads, (folder / "items.jsonl").read_text().splitlines())
    return {f"{row['id']}|{row['price']}" for row in rows}


WORKLOADS = {
    "post": Workload(
        "5,000 POSTs to a JSON API, each with data carried from one of 100 listings",
        api,
        clients=("crawler-post", "scrapy-post"),
        concurrency=16,
        per_host=16,
    )
}
CLIENTS = {
    "crawler-post": Client(lambda: "crawler sync, then export --items", crawl_and_extract, items),
    "scrapy-post": Client(lambda: f"Scrapy {tools.pinned_version('scrapy')}", scrapy, items),
}
