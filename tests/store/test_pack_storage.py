"""One contract for every place that packs can be kept in. tests/cluster runs it over S3 too."""

import hashlib
import random
import shutil
import time
from contextlib import contextmanager

import pytest

from crawler import Crawler, StoreError
from crawler.store.bodies import pack_storage
from tests.conftest import wait_for
from tests.support.site import Reply


def body_of(target, version=0):
    return random.Random(f"{target}{version}").randbytes(3000)


def storage_of(crawler):
    with crawler.reading() as db:
        return pack_storage.storage_at(db.meta("pack_storage"))


def names(storage):
    return sorted(item.name for item in storage.list())


class StorageContract:
    """A subclass gives `place`, a value for cluster.packs, and `outage`, a context manager."""

    @pytest.fixture(autouse=True)
    def _placed(self, job, place):
        job.settings["cluster.packs"] = place

    @pytest.fixture
    def site(self, serve):
        return serve(default=lambda request: body_of(request.target))

    def test_bodies_are_read_back_without_the_setting(self, job, site):
        large = random.Random(1).randbytes(20 << 20)
        site.routes |= {
            "/large": large,
            "/text": Reply("text " * 9999, headers={"Content-Type": "text/plain"}),
        }
        urls = site.urls(f"/{n}" for n in range(300))

        assert job.sync([*urls, *site.urls()]).fetched == 302

        del job.settings["cluster.packs"]
        assert list((job.store / "packs").iterdir()) == list((job.store / "spool").iterdir()) == []
        assert len(names(storage_of(job.crawler))) <= 5
        assert job.cli("cat", site.url("/large")).stdout == large
        assert job.cli("export", "files", "out").code == 0
        exported = {path.read_bytes() for path in (job.folder / "out").rglob("*") if path.is_file()}
        assert {large, b"text " * 9999, *(body_of(f"/{n}") for n in range(300))} <= exported
        assert job.crawler.verify().problems == []

    def test_gc_rewrites_packs_and_spares_young_orphans_and_other_stores(self, job, site):
        urls = site.urls(f"/{n}" for n in range(20))
        other = Crawler.open(job.folder / "other", settings=job.settings)
        other.sync(job.list(urls))
        job.sync(urls)
        site.routes["/0"] = body_of("/0", 1)
        job.sync(refresh=True)
        storage = storage_of(job.crawler)
        storage.put("orphan.pack", job.list([], "empty"))
        job.settings["retention.versions"] = 1

        freed = job.crawler.gc()

        assert (freed.bodies, "orphan.pack" in names(storage)) == (1, True)
        assert list((job.store / "packs").iterdir()) == []
        job.settings["cluster.grace"] = 0
        job.crawler.gc()
        assert len(names(storage)) == 2
        assert job.crawler.body(urls[0]) == body_of("/0", 1)
        assert job.crawler.verify().problems == other.verify().problems == []

    def test_a_copied_store_and_its_original_spare_each_others_new_packs(self, job, site):
        job.settings |= {"retention.versions": 1, "cluster.grace": 0}
        job.sync(site.urls(["/a", "/b"]))
        shutil.copytree(job.store, job.folder / "copy")
        copy = Crawler.open(job.folder / "copy", settings=job.settings)
        site.routes["/a"] = body_of("/a", 1)
        copy.sync(refresh=True)
        job.sync(site.urls(["/a", "/b", "/c"]))

        copy.gc()
        job.crawler.gc()

        assert job.crawler.verify().problems == copy.verify().problems == []

    def test_a_missing_pack_is_damage_but_an_outage_is_not(self, job, site, outage):
        job.sync([site.url("/a")])
        with outage(), pytest.raises(StoreError, match="can't use"):
            job.crawler.verify()
        storage = storage_of(job.crawler)
        storage.delete(*names(storage))
        assert job.crawler.verify().damaged_bodies == [hashlib.sha256(body_of("/a")).hexdigest()]

    def test_a_pack_that_is_cut_short_is_damage_that_a_repair_ends(self, job, site):
        job.sync(site.urls(["/a", "/b", "/c"]))
        storage, short = storage_of(job.crawler), job.list([], "short")
        for name in names(storage):
            short.write_bytes(b"".join(storage.read(name, 0, 10)))
            storage.put(name, short)
        assert len(job.crawler.verify().damaged_bodies) == 3
        assert [b"".join(storage.read(name, 99, 9)) for name in names(storage)[:1]] == [b""]
        job.cli("verify", "--repair")
        job.sync()
        assert job.crawler.body(site.url("/c")) == body_of("/c")
        assert job.cli("backup", "copy").code == 0

    def test_storage_that_is_down_pauses_the_job(self, job, site, outage):
        job.sync([site.url("/first")])
        job.settings["politeness.rate"] = 2
        process = job.start("sync", job.list(site.urls(f"/{n}" for n in range(8))))
        wait_for(lambda: len(site.requests) > 1)
        with outage():
            wait_for(lambda: job.logs("storage.down"))
            asked = len(site.requests)
            time.sleep(1.2)
            assert len(site.requests) <= asked + 1 < 9
        assert process.wait(60) == 0
        assert len(job.logs("storage.up")) == 1
        assert job.crawler.status().states["fetched"] == len(site.requests) - 1 == 8
        assert job.crawler.verify().problems == []

    def test_storage_that_stays_down_ends_a_sync_with_nothing_recorded(self, job, site, outage):
        job.sync([site.url("/first")])
        job.settings |= {"network.patience": "100ms"}
        site.routes["/a"] = Reply("a", delay=1)
        process = job.start("sync", site.url("/a"))
        wait_for(lambda: site.hits("/a"))
        with outage():
            assert process.wait(60) == 75
        assert job.row(site.url("/a")).state == "new"

    def test_a_backup_holds_the_bodies_itself(self, job, site, outage):
        job.sync([site.url("/a")])
        job.crawler.backup(job.folder / "copy")
        with outage():
            assert Crawler.open(job.folder / "copy").body(site.url("/a")) == body_of("/a")


class TestSharedFolder(StorageContract):
    @pytest.fixture
    def place(self, tmp_path):
        return str(tmp_path / "shared")

    @pytest.fixture
    def outage(self, tmp_path):
        @contextmanager
        def unmounted():
            away = (tmp_path / "shared").rename(tmp_path / "away")
            try:
                yield
            finally:
                away.rename(tmp_path / "shared")

        return unmounted
