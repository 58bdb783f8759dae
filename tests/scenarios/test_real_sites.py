"""Debian's documentation packages behind nginx, beside what wget makes of them."""

import hashlib
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.conftest import wait_for
from tests.support.nginx import Nginx

SITES = [
    ("/usr/share/doc/python3.11/html", "/index.html"),
    ("/usr/share/debian-reference", "/index.en.html"),
]


@pytest.mark.parametrize(("folder", "start"), SITES)
def test_a_crawl_that_is_killed_halfway_still_gets_all_that_wget_does(job, tmp_path, folder, start):
    if not (Path(folder).is_dir() and shutil.which("wget") and shutil.which("nginx")):
        pytest.skip(f"needs wget, nginx and {folder}")
    with Nginx(Path(folder), tmp_path) as site:
        mirror = tmp_path / "wget"
        subprocess.run(
            ["wget", "-q", "-r", "-l", "inf", "-np", "-nH", "-P", mirror, site.url(start)]
        )
        expected = {
            f"/{path.relative_to(mirror)}": hashlib.sha256(path.read_bytes()).hexdigest()
            for path in mirror.rglob("*")
            if path.is_file()
        }
        asked = len(site.requests())
        job.settings["politeness.rate"] = len(expected)
        process = job.start("sync", site.url(start), "--follow")
        wait_for(lambda: len(site.requests()) > asked + len(expected) // 2)
        process.kill()
        process.wait()

        job.settings["politeness.rate"] = 0
        job.sync()

        got = {
            unquote(row.url.removeprefix(site.url(""))): row.sha256 for row in job.crawler.urls()
        }
        assert len(expected) > 15
        assert {path: got.get(path) for path in expected} == expected
        asked = len(site.requests())
        assert job.sync().unchanged == 1
        assert len(site.requests()) == asked + 1
