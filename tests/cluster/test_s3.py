import random
from contextlib import contextmanager

import obstore
import pytest

from crawler import UsageError
from tests.cluster.nodes import ip
from tests.store import test_pack_storage


class TestS3(test_pack_storage.StorageContract):
    @pytest.fixture
    def place(self, s3):
        return s3.new_place()

    @pytest.fixture
    def outage(self, s3):
        @contextmanager
        def unreachable():
            # The rule that delivers to local addresses comes first, and has to make way.
            ip("rule add priority 10 table local")
            ip("rule delete priority 0")
            ip(f"rule add priority 5 ipproto tcp dport {s3.port} prohibit")
            try:
                yield
            finally:
                ip("rule add priority 0 table local")
                ip("rule delete priority 5")
                ip("rule delete priority 10")

        return unreachable

    def test_no_credential_is_stored(self, job, site):
        done = job.cli("sync", site.url("/a"))
        kept = b"".join(path.read_bytes() for path in job.store.rglob("*") if path.is_file())
        assert done.code == 0
        assert b"test-secret-key" not in kept + done.stdout + done.stderr.encode()

    def test_a_bucket_that_does_not_exist_is_refused_before_any_request(self, job, site):
        job.settings["cluster.packs"] = "s3://no-such-bucket/x"
        with pytest.raises(UsageError, match="no-such-bucket"):
            job.sync([site.url("/a")])
        assert site.log == []

    def test_the_endpoint_may_be_given_for_s3_alone(self, job, site, s3, monkeypatch):
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3.endpoint)
        job.settings["network.patience"] = "1s"
        assert job.cli("sync", site.url("/a"), "--json").json["fetched"] == 1

    def test_a_batch_goes_in_one_request_so_that_a_kill_leaves_no_parts(self, job, site, place):
        site.routes["/large"] = random.Random(1).randbytes(20 << 20)
        job.sync([site.url("/large")])
        tags = [
            item["e_tag"]
            for page in obstore.store.from_url(place, client_options={"allow_http": True}).list()
            for item in page
        ]
        assert ["-" in tag for tag in tags] == [False]  # one of parts ends in their number
