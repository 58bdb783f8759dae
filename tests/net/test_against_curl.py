"""What nginx sends is stored as curl saves it, at the first attempt."""

import hashlib
import random
import shutil
import subprocess
import zlib
from itertools import product

import brotli
import pytest

from crawler.compat import zstd
from tests.support import nginx, tls

pytestmark = pytest.mark.skipif(
    not (nginx.PROGRAM and shutil.which("curl")), reason="needs nginx and curl"
)

# Server-side includes keep nginx from knowing a length beforehand.
FRAMINGS = {
    "length": "",
    "chunks": "ssi on; ssi_types *;",
    "close": "ssi on; ssi_types *; chunked_transfer_encoding off;",
}
CONNECTIONS = {"keep-alive": "", "closing": "keepalive_timeout 0;"}
# nginx labels files that are packed already, so that each coding comes in each framing.
ENCODERS = {
    "identity": bytes,
    "gzip": lambda data: zlib.compress(data, 1, wbits=31),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=0),
    "zstd": zstd.compress,
}
# These lie around the sizes of a TLS record, of our buffers, and of a body that goes to disk.
EDGES = [0, 1, 16_384, 65_537, 512 << 10, (4 << 20) - 1, 4 << 20, 6_000_000, 20_000_000]


def content(chance, size):
    """Half of it can be compressed."""
    return chance.randbytes(size // 2).ljust(size, b"x")


def compare(job, urls, truth):
    job.sync(urls)
    events = [(row.url, row.event.kind, row.event.sha256) for row in job.crawler.events()]
    command = ["curl", "-q", "-sSf", "--http1.1", "--compressed", "--cacert", job.folder / "ca.pem"]
    by_curl = [sha256(subprocess.check_output([*command, url])) for url in urls]
    assert by_curl == truth
    assert sorted(events) == sorted(zip(urls, ["fetched"] * len(urls), by_curl, strict=True))
    assert job.crawler.verify().problems == []


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_each_framing_coding_and_size(job, tmp_path, scheme):
    chance, root = random.Random(scheme), tmp_path / "root"
    root.mkdir()
    tls.trusted_by(job)
    sizes = EDGES + [int(10 ** chance.uniform(1, 7)) for _ in range(6)]
    hashes = {}
    for size in sizes:
        body = content(chance, size)
        hashes[size] = sha256(body)
        for coding, encode in ENCODERS.items():
            (root / f"{size}-{coding}").write_bytes(encode(body))
        (root / f"{size}-live").write_bytes(body)
    directives, cases = [], []
    labels = {coding: f"add_header Content-Encoding {coding};" for coding in ENCODERS}
    labels |= {"identity": "", "live": "gzip on; gzip_types *; gzip_min_length 0;"}
    small = [size for size in sizes if size < 1 << 20]
    large = [size for size in sizes if size not in small]
    for framing, connection, coding in product(FRAMINGS, CONNECTIONS, labels):
        folder = f"/{framing}/{connection}/{coding}/"
        options = FRAMINGS[framing] + CONNECTIONS[connection] + labels[coding]
        directives.append(f'location {folder} {{ alias "{root}/"; {options} }}')
        some = chance.sample(small, 4) + chance.sample(large, 1)
        chosen = sizes if (coding, connection) == ("identity", "keep-alive") else some
        cases += [(f"{folder}{size}-{coding}", hashes[size]) for size in chosen]
    chance.shuffle(cases)

    with nginx.Nginx(root, tmp_path, "\n".join(directives), secure=scheme == "https") as server:
        compare(job, [server.url(path) for path, _ in cases], [digest for _, digest in cases])
