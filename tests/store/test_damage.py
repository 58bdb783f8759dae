"""Stores that are damaged, or that lie on a disk which can't be written."""

import json
import os
import random
import shutil
import signal
import subprocess

import pytest

from tests.conftest import wait_for
from tests.support.paths import FIXTURES
from tests.support.running import start_running, state_of, stop


@pytest.fixture
def site(serve):
    return serve(default=lambda request: random.Random(len(request.target)).randbytes(2000))


def packs(job):
    return sorted((job.store / "packs").iterdir())


def flip(file, place):
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)


def cut_pack(job):
    os.truncate(packs(job)[0], packs(job)[0].stat().st_size - 10)


DAMAGE = {
    "a body": lambda job: flip(packs(job)[0], -5),
    "the index": lambda job: flip(
        job.store / "store.sqlite", (job.store / "store.sqlite").read_bytes().rindex(b"/bb") + 1
    ),
    "a short pack": cut_pack,
    "a missing pack": lambda job: packs(job)[0].unlink(),
    "a pack known to be lost": lambda job: (packs(job)[0].unlink(), job.sync()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_not_backed_up(job, site, damage):
    job.sync(site.urls(["/a", "/bb"]))
    DAMAGE[damage](job)
    done = job.cli("backup", "copy")
    assert done.code == 1
    assert ("database" if damage == "the index" else "pack") in done.stderr
    assert list((job.folder / "copy").iterdir()) == []


def warns_of_lost_packs(job, *options):
    return "store.packs_lost" in [line["event"] for line in job.cli("sync", *options).logs]


@pytest.mark.parametrize("damage", ["a short pack", "a missing pack"])
@pytest.mark.parametrize("mend", [("verify", "--repair"), ("sync", "--force")], ids=str)
def test_a_mended_store_no_longer_warns(job, site, damage, mend):
    job.sync(site.urls(["/a", "/bb", "/ccc"]))
    DAMAGE[damage](job)
    assert warns_of_lost_packs(job)
    job.cli(*mend)
    assert not warns_of_lost_packs(job)
    assert job.crawler.verify().problems == []
    assert job.cli("backup", "copy").code == 0


@pytest.mark.parametrize("damage", ["a short pack", "a missing pack"])
def test_gc_under_run_reports_a_lost_pack_and_the_crawl_goes_on(job, site, damage):
    site.routes["/a"] = ["first", "second"]
    job.settings["politeness.per_host"] = 1
    job.sync(site.urls(["/a", "/bb"]))
    first = packs(job)[0]
    job.sync(refresh=True)
    process = start_running(job)
    first.unlink() if damage == "a missing pack" else os.truncate(first, 100)
    done = job.cli("gc", "--set=retention.versions=1")
    assert (done.code, "verify --repair" in done.text) == (1, True)
    assert job.logs("store.packs_lost")
    job.list(site.urls(["/a", "/bb", "/new"]))
    wait_for(lambda: state_of(job, site.url("/new")) == "fetched")
    job.cli("verify", "--repair")
    wait_for(lambda: site.hits("/bb") == 3)
    assert job.cli("gc").code == 0
    stop(process)
    assert job.crawler.verify().problems == []


def test_gc_that_cant_read_a_pack_does_not_end_run(job, site):
    site.routes["/a"] = ["first", "second"]
    job.sync(site.urls(["/a", "/bb"]))
    first = packs(job)[0]
    job.sync(refresh=True)
    process = start_running(job)
    first.unlink()
    first.mkdir()
    assert "can't read a pack" in job.cli("gc", "--set=retention.versions=1").stderr
    assert job.logs("store.collect_failed")
    stop(process)


class Disk:
    """A small tmpfs in a mount namespace of its own, which is also where temporary files go."""

    def __init__(self, folder):
        self.path = folder / "disk"
        self.path.mkdir()
        script = f"mount -t tmpfs -o size=8m tmpfs {self.path} && echo ready && read _"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.holder = subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **pipes)
        self.is_mounted = self.holder.stdout.readline() == b"ready\n"
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--mount"]
        self.enter += ["env", f"TMPDIR={self.path}"]

    def run(self, script):
        subprocess.run([*self.enter, "sh", "-c", script], check=True)

    def take(self, job, state):
        self.run(f"cp -r {job.store} {self.path}/store")
        if state == "full":
            self.run(f"! cat /dev/zero >{self.path}/filler 2>/dev/null")
        else:
            self.run(f"mount -o remount,ro {self.path}")
        job.store, command = self.path / "store", job.command
        job.command = lambda *args: [*self.enter, *command(*args)]


@pytest.fixture
def disk(tmp_path):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs util-linux")
    disk = Disk(tmp_path)
    with disk.holder:
        if not disk.is_mounted:
            pytest.skip("needs root")
        yield disk


def closed(job, site):
    job.sync(site.urls(["/a", "/bb"]))


def killed(job, site):
    process = start_running(job, job.list(site.urls(["/a", "/bb"])))
    wait_for(lambda: list(job.states().values()) == [("fetched", None)] * 2)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert (job.store / "store.sqlite-wal").stat().st_size


def killed_and_copied_in_part(job, site):
    killed(job, site)
    (job.store / "store.sqlite-shm").unlink()


def of_format_1(job, site):
    shutil.copytree(FIXTURES / "format-1", job.store)


@pytest.mark.parametrize("state", ["read-only", "full"])
@pytest.mark.parametrize("make", [closed, killed, killed_and_copied_in_part, of_format_1])
def test_every_reading_command_works_on_a_disk_that_cant_be_written(job, site, disk, make, state):
    make(job, site)
    disk.take(job, state)
    job.store, on_disk = job.folder / "store", job.store
    rows = list(job.crawler.urls())
    url = next(row.url for row in rows if row.state == "fetched")
    body, events = job.crawler.body(url), len(list(job.crawler.events()))
    job.store, out = on_disk, job.folder
    commands = [
        ("cat", url),
        ("urls", "--json"),
        ("events",),
        ("status",),
        ("changes", "--diff"),
        ("explain", url),
        ("plan", site.url("/new")),
        ("verify",),
        ("search", "a", "--json"),
        ("export", "files", out / "files"),
        ("report", out / "report.html"),
        ("backup", out / "copy"),
    ]
    # One process runs them all, since each start takes longer than a command.
    words = [job.command(*command)[len(disk.enter) + 3 :] for command in commands[3:]]
    script = "import json, sys; from crawler.cli.main import main; "
    script += "sys.exit(max(map(main, json.loads(sys.argv[1]))))"
    python = job.command()[: len(disk.enter) + 1]
    rest = subprocess.run([*python, "-c", script, json.dumps(words)], capture_output=True)
    assert (rest.returncode, rest.stderr) == (0, b"")
    assert job.cli(*commands[0]).stdout == body
    assert [row["url"] for row in job.cli(*commands[1]).lines] == [row.url for row in rows]
    assert len(job.cli(*commands[2]).text.splitlines()) == events
    assert job.crawler.open(out / "copy").body(url) == body


def test_a_reader_of_a_full_disk_notices_a_writer_that_comes_later(job, site, disk):
    closed(job, site)
    disk.take(job, "full")
    follower = job.start("events", "--follow")
    assert b"fetched" in follower.stdout.readline()
    disk.run(f"rm {disk.path}/filler")
    assert job.cli("sync", site.url("/ccc")).code == 0
    assert follower.wait(30) == 75
