"""What is different on macOS, simulated on Linux."""

import errno
import fcntl
import json
import os
import ssl
import sys

import certifi
import pytest
import trustme

from crawler.store.db.disk import sync_file
from tests.conftest import wait_for
from tests.scenarios.test_sites import page
from tests.support.paths import ROOT
from tests.support.processes import has_ended

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a simulation for Linux")


@pytest.fixture
def noted(job, monkeypatch):
    (path := job.folder / "noted").touch()
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support/like_macos"))
    monkeypatch.setenv("LIKE_MACOS", str(path))
    return lambda: set(path.read_text().splitlines())


def test_a_site_of_many_small_files_is_crawled_and_exported_safely(job, serve, noted):
    names = [f"{n}.txt" for n in range(1500)]
    site = serve({"/": page(*names)}, default=lambda request: request.target)
    job.settings["fetch.processes"] = 2

    done = job.cli("sync", site.url("/"), "--follow", "--out", "files", "--json")

    assert (done.code, done.json["fetched"]) == (0, 1501)
    assert len(list((job.folder / "files").rglob("*.txt"))) == 1500
    assert job.cli("export", "files", "again").code == 0
    assert len(list((job.folder / "again").rglob("*.txt"))) == 1500
    assert job.cli("export", "jsonl", "text.jsonl", "--as", "text").code == 0
    assert job.cli("events", "--cursor", "mine").code == 0
    assert job.cli("backup", "copy").code == 0
    assert noted() == {"full sync"}


def test_memory_is_limited_without_the_kernel(job, serve, noted):
    job.sync(serve(default=lambda request: request.target).urls(["/small", "/large"]))
    (job.folder / "h.py").write_text("""import time
def parse(page):
    kept = []
    while page.content == b"/large" and len(kept) < 200:
        kept.append(b"x" * (10 << 20))
        time.sleep(0.005)
    return {"kept": len(kept)}""")

    done = job.cli("export", "jsonl", "-", "--items", "--handler", "h.py:parse")

    assert [json.loads(line)["kept"] for line in done.stdout.splitlines()] == [0]
    assert "it needs more than 768 MiB of memory" in done.stderr


def test_a_stuck_worker_and_its_programs_end_with_a_killed_crawler(job, serve, noted):
    (job.folder / "h.py").write_text("""import os, subprocess
def parse(page):
    with open("pids", "w") as file:
        print(os.getpid(), os.getppid(), subprocess.Popen(["sleep", "100"]).pid, file=file)
    sum(range(1 << 60))""")
    (path := job.folder / "pids").touch()
    process = job.start("sync", serve(default="x").url("/"), "--handler", "h.py:parse")
    pids = wait_for(lambda: path.read_text().split())

    process.kill()

    wait_for(lambda: all(map(has_ended, pids)), 15)


def test_sqlite_syncs_fully(job, serve):
    job.sync([serve(default="x").url("/")])
    with job.crawler.reading() as db:
        assert db.value("PRAGMA fullfsync") == 1


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.EIO])
def test_a_full_sync_falls_back_only_where_there_is_none(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    synced = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", synced.append)
    if number == errno.EIO:
        with pytest.raises(OSError, match="Input/output"):
            sync_file(7)
    else:
        sync_file(7)
    assert synced == ([] if number == errno.EIO else [7])


@pytest.mark.parametrize("has_own", [False, True])
def test_a_python_without_certificates_uses_certifis(job, serve, monkeypatch, has_own):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(job.folder / "certifi.pem")
    monkeypatch.setattr(certifi, "where", lambda: str(job.folder / "certifi.pem"))
    paths = ssl.get_default_verify_paths()._replace(cafile=has_own and "own.pem", capath=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)

    assert job.sync([serve(default="x", tls=context).url("/")]).fetched == (not has_own)
