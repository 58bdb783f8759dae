"""Makes a fixture of what a release writes: a store, with folders and cursors that lag behind it.

python -m tests.support.released VERSION FOLDER_OF_ITS_SOURCE
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.conftest import Job
from tests.support.manual import Manual, prose
from tests.support.paths import FIXTURES
from tests.support.site import Site, redirect

BREAKS_OFF = """
from contextlib import closing
from itertools import islice
from crawler import Crawler
with closing(Crawler.open("store").changes(cursor="broken-off", view="text")) as changes:
    print(*(change.url for change in islice(changes, 3)))
"""


def make(job, version, source):
    environment = os.environ | {"PYTHONPATH": source}

    def run(*words):
        done = job.cli(*words, env=environment)
        assert done.code == 0, done.stderr
        return done.text

    assert version in run("--version")
    has_views = version != "0.1.0"
    manual = Manual(Site, pages=6)
    manual.copies["/the-print-version"] = "/p2.html"
    manual.site.routes["/old"] = redirect("/p3.html")
    manual.site.routes["/late"] = 404
    run("sync", manual.url("/"), "--follow", "--set=out=raw")
    run("changes", "--cursor", "raw")
    if has_views:
        for view in ("markdown", "offline"):
            run("sync", f"--set=out={view}", "--as", view)
        run("changes", "--cursor", "chunks", "--as", "markdown", "--chunk", "500")
        command = [sys.executable, "-c", BREAKS_OFF]
        had = subprocess.check_output(command, cwd=job.folder, env=environment, text=True)
        (job.folder / "broken-off.txt").write_text(had)
    manual.sections["/p1.html"][1] = prose("edited")
    manual.site.routes["/late"] = "Here at last."
    run("sync", "--refresh")
    manual.site.close()

    def without_owner(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return None if member.name.endswith("lock") else member

    with tarfile.open(FIXTURES / f"written-by-{version}.tar.xz", "w:xz") as archive:
        archive.add(job.folder, ".", filter=without_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Job(Path(folder)), *sys.argv[1:])
