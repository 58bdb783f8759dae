"""The workloads, and the servers that stand while one runs."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import SCRATCH, corpora, hosts, nginx


@dataclass(frozen=True)
class Workload:
    about: str
    corpus: Callable[[Path, float], corpora.Corpus]
    clients: tuple[str, ...]
    concurrency: int
    slow: tuple[str, ...] = ()  # Clients that run once, unless --runs is given.
    per_host: int = 8
    timeout: int = 30
    attempts: int = 3
    tls: bool = False
    latency: float = 0
    follow: bool = False
    logged: bool = False  # Logging costs nginx time, so it is on only where it is read.


WORKLOADS = {
    "one": Workload(
        "a single file, which shows what a start costs",
        corpora.one_file,
        clients=("crawler", "released", "curl"),
        concurrency=16,
    ),
    "list": Workload(
        "16 KB bodies on 200 hosts, 8% 404 and 2% 403, over HTTP",
        corpora.images,
        clients=(
            *("crawler", "crawler-out", "released"),
            *("scrapy", "scrapling", "img2dataset", "aiohttp", "curl"),
        ),
        slow=("scrapy", "scrapling", "img2dataset"),
        concurrency=128,
    ),
    "web": Workload(
        "the same list over TLS, with 100 ms before each response",
        corpora.images,
        clients=("crawler", "released", "scrapy", "img2dataset", "aiohttp", "curl"),
        slow=("scrapy", "img2dataset", "aiohttp"),
        concurrency=1000,
        tls=True,
        latency=0.1,
    ),
    "site": Workload(
        "the Python 3.11 documentation, followed from its index, with assets",
        corpora.python_docs,
        clients=("crawler", "released", "scrapy", "wget", "wget2"),
        concurrency=16,
        per_host=16,
        follow=True,
    ),
    "tail": Workload(
        "host names of Zipf sizes, sorted by host, 5% of them dead or hanging",
        corpora.long_tail,
        clients=("crawler", "crawler-healthy", "scrapy"),
        slow=("scrapy",),
        concurrency=256,
        timeout=4,  # aiohttp rounds a timeout of 5 s or more up to the next whole second.
        attempts=2,
        logged=True,
    ),
    "big": Workload(
        "four large files",
        corpora.big_files,
        clients=("crawler", "curl", "curl-durable"),
        concurrency=4,
    ),
    "refresh": Workload(
        "the first pass over the list, beside a second one in which every body is a 304",
        corpora.images,
        clients=("crawler", "crawler-refresh"),
        concurrency=128,
        logged=True,
    ),
}


@dataclass(frozen=True)
class Job:
    """A workload whose servers are up."""

    workload: Workload
    corpus: corpora.Corpus
    home: Path
    port: int
    nameserver: str
    overrides: list[str]  # The crawler's settings from the command line.

    @property
    def ca_file(self) -> Path:
        return self.home / "ca.pem"

    def urls(self, *, healthy_only: bool = False) -> list[str]:
        scheme = "https" if self.workload.tls else "http"
        return [
            f"{scheme}://{host}:{self.port}/{path}"
            for host, path in self.corpus.targets
            if not (healthy_only and host in self.corpus.bad_hosts)
        ]

    def write_list(self, *, healthy_only: bool = False) -> Path:
        path = self.home / "urls.txt"
        path.write_text("".join(f"{url}\n" for url in self.urls(healthy_only=healthy_only)))
        return path


@contextmanager
def staged(workload: Workload, scale: float, overrides: list[str]) -> Iterator[Job]:
    port = nginx.free_port()
    home = SCRATCH / f"job-{port}"
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    try:
        corpus = workload.corpus(home / "www", scale)
        with (
            nginx.serving(
                home, port, tls=workload.tls, latency=workload.latency, logged=workload.logged
            ),
            hosts.bad_addresses(port),
            hosts.nameserver(corpus.zone) as nameserver,
        ):
            yield Job(workload, corpus, home, port, nameserver, overrides)
    finally:
        shutil.rmtree(home)
