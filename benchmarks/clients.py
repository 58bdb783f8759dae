"""How each client is run, and how the hashes of what it got are read back.

A command runs in an empty folder of its own, and leaves its results there.
"""

import hashlib
import json
import math
import os
import shlex
import sys
import tarfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from benchmarks import PEERS, tools
from benchmarks.corpora import sha256_of
from benchmarks.measure import Command
from benchmarks.workloads import Job

CRAWLER = Path(sys.executable).with_name("crawler")


def crawler(job: Job, *flags: str, healthy_only: bool = False) -> Command:
    workload = job.workload
    settings = {
        "fetch.concurrency": workload.concurrency,
        "fetch.timeout": f"{workload.timeout}s",
        "retry.attempts": workload.attempts,
        "politeness.per_host": workload.per_host,
        "politeness.rate": 0,
        "network.allow_private": ["127.0.0.0/8"],
        # Always the stub, so that not even a link out of the site can leave the machine.
        "network.nameservers": [job.nameserver],
    }
    if workload.tls:
        settings["fetch.ca_file"] = str(job.ca_file)
    pairs = [f"{key}={json.dumps(value)}" for key, value in settings.items()] + job.overrides
    source: Command = (
        [*job.urls(), "--follow"]
        if workload.follow
        else [job.write_list(healthy_only=healthy_only)]
    )
    options = [word for pair in pairs for word in ("--set", pair)]
    return [CRAWLER, "sync", *source, "--store", "store", "--json", *options, *flags]


def released(job: Job, *flags: str) -> Command:
    return [tools.released_bin() / "crawler", *crawler(job, *flags)[1:]]


def scrapy(job: Job, **more: object) -> Command:
    workload = job.workload
    settings: dict[str, object] = {
        "CONCURRENT_REQUESTS": workload.concurrency,
        "CONCURRENT_REQUESTS_PER_DOMAIN": workload.per_host,
        "DOWNLOAD_TIMEOUT": workload.timeout,
        "RETRY_TIMES": workload.attempts - 1,
        **more,
    }
    if not job.corpus.zone:
        # The default queue balances hosts, which pays only on the list that is sorted by host.
        settings["SCHEDULER_PRIORITY_QUEUE"] = "scrapy.pqueues.ScrapyPriorityQueue"
    mode = "follow" if workload.follow else "list"
    spider = [tools.peer_bin("scrapy") / "python", PEERS / "scrapy_spider.py"]
    return [*spider, mode, job.write_list(), job.nameserver, json.dumps(settings)]


def scrapling(job: Job) -> Command:
    limits = map(str, (job.workload.concurrency, job.workload.per_host))
    spider = [tools.peer_bin("scrapling") / "python", PEERS / "scrapling_spider.py"]
    return [*spider, job.write_list(), *limits]


def img2dataset(job: Job) -> Command:
    processes = len(os.sched_getaffinity(0))
    options = {
        "url_list": job.write_list(),
        "output_folder": "shards",
        "output_format": "webdataset",
        "processes_count": processes,
        "thread_count": math.ceil(job.workload.concurrency / processes),
        # A process takes a whole shard, so one shard each keeps all of them busy to the end.
        "number_sample_per_shard": math.ceil(len(job.corpus.targets) / processes),
        "disable_all_reencoding": True,
        "extract_exif": False,
        "compute_hash": None,
        "enable_wandb": False,
        "timeout": job.workload.timeout,
        "retries": 0,  # It would ask again for every 404 too.
    }
    return [
        *("env", "NO_ALBUMENTATIONS_UPDATE=1", f"SSL_CERT_FILE={job.ca_file}"),
        *("WANDB_MODE=disabled", "WANDB_ERROR_REPORTING=false"),
        tools.peer_bin("img2dataset") / "img2dataset",
        *(f"--{key}={value}" for key, value in options.items()),
    ]


def aiohttp(job: Job) -> Command:
    limits = map(str, (job.workload.concurrency, job.workload.per_host))
    return [sys.executable, PEERS / "aiohttp_loop.py", job.write_list(), job.ca_file, *limits]


def curl(job: Job) -> Command:
    config = job.home / "curl.conf"
    config.write_text("".join(f'url = "{url}"\n' for url in job.urls()))
    command: list[str | Path] = [tools.curl(), "--disable", "--no-progress-meter"]
    command += ["--parallel", "--parallel-immediate"]
    command += ["--parallel-max", str(job.workload.concurrency)]
    if "--parallel-max-host" in tools.output_of(tools.curl(), "--help", "all"):
        command += ["--parallel-max-host", str(job.workload.per_host)]
    return [*command, "--cacert", job.ca_file, "--remote-name-all", "--config", config]


def curl_durable(job: Job) -> Command:
    return ["sh", "-c", f"{shlex.join(map(str, curl(job)))} && sha256sum -- * && sync -- * ."]


def wget(job: Job, name: str = "wget") -> Command:
    own = ["--no-robots"] if name == "wget2" else ["-e", "robots=off"]
    command = [tools.program(name, name), "--no-config", "--quiet", *own]
    command += ["-r", "-l", "inf", "-np", "--page-requisites", *job.urls()]
    # It exits with 8 after any 404, and the site has broken links.
    return ["sh", "-c", f"{shlex.join(map(str, command))} || [ $? = 8 ]"]


def in_store(folder: Path, state: str = "fetched") -> set[str]:
    lines = tools.output_of(CRAWLER, "urls", "--store", folder / "store", "--json").splitlines()
    return {row["sha256"] for row in map(json.loads, lines) if row["state"] == state}


def in_files(folder: Path) -> set[str]:
    return {sha256_of(path) for path in folder.rglob("*") if path.is_file()}


def in_shards(folder: Path) -> set[str]:
    digests = set()
    for path in folder.glob("shards/*.tar"):
        with tarfile.open(path) as shard:
            for member in shard:
                if member.name.endswith(".jpg") and (body := shard.extractfile(member)):
                    digests.add(hashlib.sha256(body.read()).hexdigest())
    return digests


def in_listing(folder: Path) -> set[str]:
    return set((folder / "digests.txt").read_text().split())


def _version_word(program: Path, position: int) -> str:
    return tools.output_of(program, "--version").split()[position]


class Client(NamedTuple):
    label: Callable[[], str]
    command: Callable[[Job], Command]
    digests: Callable[[Path], set[str]]
    first_pass: Callable[[Job], Command] | None = None  # Not timed. No body may be sent after it.


CLIENTS = {
    "crawler": Client(lambda: "crawler", crawler, in_store),
    "crawler-out": Client(
        lambda: "crawler --out",
        lambda job: crawler(job, "--out", "files"),
        lambda folder: in_files(folder / "files"),
    ),
    "crawler-healthy": Client(
        lambda: "crawler, without the bad hosts", partial(crawler, healthy_only=True), in_store
    ),
    "crawler-refresh": Client(
        lambda: "crawler --refresh",
        lambda job: crawler(job, "--refresh"),
        partial(in_store, state="unchanged"),
        first_pass=crawler,
    ),
    "released": Client(lambda: "crawler 0.2.0", released, in_store),
    "scrapy": Client(lambda: f"Scrapy {tools.pinned_version('scrapy')}", scrapy, in_files),
    "scrapling": Client(
        lambda: f"Scrapling {tools.pinned_version('scrapling')}", scrapling, in_files
    ),
    "img2dataset": Client(
        lambda: f"img2dataset {tools.pinned_version('img2dataset')}", img2dataset, in_shards
    ),
    "aiohttp": Client(
        lambda: f"bare aiohttp {version('aiohttp')} loop, saving nothing", aiohttp, in_listing
    ),
    "curl": Client(lambda: f"curl {_version_word(tools.curl(), 1)}", curl, in_files),
    "curl-durable": Client(lambda: "curl, then sha256sum and sync", curl_durable, in_files),
    "wget": Client(
        lambda: f"wget {_version_word(tools.program('wget', 'wget'), 2)}", wget, in_files
    ),
    "wget2": Client(
        lambda: f"wget2 {_version_word(tools.program('wget2', 'wget2'), 2)}",
        partial(wget, name="wget2"),
        in_files,
    ),
}
