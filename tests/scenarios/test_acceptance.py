"""A real site from a real server, through the command line."""

import hashlib
from collections import Counter

from tests.support.nginx import PYTHON_DOCS, Nginx, needs_python_docs


@needs_python_docs
def test_the_python_manual_is_fetched_once_and_then_only_revalidated(job, tmp_path):
    with Nginx(PYTHON_DOCS, tmp_path, "gzip on; log_not_found off;") as server:
        files = server.files()
        dead = [server.url(f"/library/missing{n}.html") for n in range(25)]
        hashes = {url: hashlib.sha256(path.read_bytes()).hexdigest() for url, path in files.items()}
        assert len(files) > 1000

        first = job.cli("sync", job.list([*dead[:10], *files, *dead[10:]]), "--json")
        assert (first.code, first.json["fetched"], first.json["unavailable"]) == (0, len(files), 25)
        rows = job.cli("urls", "--json").lines
        assert {row["url"]: row["sha256"] for row in rows} == hashes | dict.fromkeys(dead)
        assert (
            job.crawler.body(server.url("/index.html")) == (PYTHON_DOCS / "index.html").read_bytes()
        )
        asked = len(server.requests())
        assert asked == len(files) + len(dead) + 1  # and robots.txt

        second = job.cli("sync", "--json")
        assert (second.code, second.json["skipped"]) == (0, len(files) + len(dead))
        assert len(server.requests()) == asked

        third = job.cli("sync", "--refresh", "--json")
        assert (third.json["unchanged"], third.json["bytes_stored"]) == (len(files), 0)
        statuses = Counter(r.status for r in server.requests()[asked:] if r.target != "/robots.txt")
        assert statuses == {304: len(files), 404: len(dead)}
    assert job.cli("verify").code == 0
