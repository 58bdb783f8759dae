"""What the server holds in each workload, and the URLs that a client is given."""

import hashlib
import random
import re
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from urllib.parse import urljoin

from benchmarks.hosts import HANGING, REFUSING
from benchmarks.nginx import ADDRESSES
from benchmarks.tools import missing

PYTHON_DOCS = Path("/usr/share/doc/python3.11/html")
# Enough for Sphinx's regular markup. A link with a colon leaves the site.
LOCAL_LINK = re.compile(r'<(?:a|img|script|link rel="stylesheet")[^>]* (?:href|src)="([^"#?]+)')
IMAGE_SIZE = 16 * 1024


@dataclass
class Corpus:
    targets: list[tuple[str, str]] = field(default_factory=list)  # Host and path.
    digests: set[str] = field(default_factory=set)  # Of the bodies that every client must get.
    size: int = 0  # Of those bodies together.
    zone: dict[str, str] = field(default_factory=dict)
    bad_hosts: set[str] = field(default_factory=set)

    def require(self, body: Path) -> None:
        self.digests.add(sha256_of(body))
        self.size += body.stat().st_size

    def add_file(self, www: Path, host: str, name: str, size: int) -> None:
        generator = random.Random(name)
        with (www / name).open("wb") as file:
            for start in range(0, size, 1 << 20):
                file.write(generator.randbytes(min(1 << 20, size - start)))
        self.targets.append((host, name))
        self.require(www / name)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def images(www: Path, scale: float) -> Corpus:
    """20,000 URLs that take turns over 200 hosts: 8% answer 404 and 2% answer 403."""
    www.mkdir()
    corpus = Corpus()
    count = _scaled(20_000, scale)
    refused = random.Random(0).sample(range(count), count // 10)
    folders = dict(zip(refused, cycle(["missing"] * 4 + ["forbidden"]), strict=False))
    for number, host in zip(range(count), cycle(ADDRESSES), strict=False):
        if number in folders:
            corpus.targets.append((host, f"{folders[number]}/{number}.jpg"))
        else:
            corpus.add_file(www, host, f"{number}.jpg", IMAGE_SIZE)
    return corpus


def one_file(www: Path, scale: float) -> Corpus:
    www.mkdir()
    corpus = Corpus()
    corpus.add_file(www, ADDRESSES[0], "0.jpg", IMAGE_SIZE)
    return corpus


def long_tail(www: Path, scale: float) -> Corpus:
    """5,000 names, sorted. The nth largest has 2,000/n URLs, and every 20th is dead or hangs."""
    www.mkdir()
    corpus = Corpus()
    ranks = list(range(1, _scaled(5_000, scale) + 1))
    random.Random(0).shuffle(ranks)
    for number, rank in enumerate(ranks):
        host = f"host{number:06}.test"
        names = [f"{number}-{index}.jpg" for index in range(_scaled(2_000, scale / rank))]
        if rank % 20:
            corpus.zone[host] = ADDRESSES[number % len(ADDRESSES)]
            for name in names:
                corpus.add_file(www, host, name, IMAGE_SIZE)
        else:
            corpus.bad_hosts.add(host)
            corpus.targets += [(host, name) for name in names]
            if address := (HANGING, None, REFUSING)[rank // 20 % 3]:  # None: no such name.
                corpus.zone[host] = address
    return corpus


def echoes(www: Path, count: int, hosts: int) -> Corpus:
    """URLs whose bodies are their own paths, so that millions need no files."""
    www.mkdir()
    names = [f"host{number:06}.test" for number in range(hosts)]
    corpus = Corpus(zone=dict(zip(names, cycle(ADDRESSES), strict=False)))
    scatter = random.Random(0).getrandbits  # real lists are not in the order of an index
    corpus.targets = [(names[n % hosts], f"echo/{scatter(48):012x}/{n}") for n in range(count)]
    return corpus


def big_files(www: Path, scale: float) -> Corpus:
    www.mkdir()
    corpus = Corpus()
    for number, host in enumerate(ADDRESSES[:4]):
        corpus.add_file(www, host, f"{number}.bin", _scaled(500_000_000, scale))
    return corpus


def python_docs(www: Path, scale: float) -> Corpus:
    """A real site, whole at any scale. Its pages, images, scripts and style sheets are required."""
    if not PYTHON_DOCS.is_dir():
        raise missing(PYTHON_DOCS, "python3.11-doc")
    www.symlink_to(PYTHON_DOCS)
    corpus = Corpus(targets=[(ADDRESSES[0], "index.html")])
    seen, waiting = {"/index.html"}, ["/index.html"]
    while waiting:
        path = waiting.pop()
        file = www / path.lstrip("/")
        if not file.is_file():
            continue
        corpus.require(file)
        if file.suffix == ".html":
            links = set(LOCAL_LINK.findall(file.read_text(encoding="utf-8")))
            found = {urljoin(path, link) for link in links if ":" not in link} - seen
            seen |= found
            waiting += found
    return corpus
