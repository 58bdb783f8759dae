import os
import socket
import subprocess
import sys
import urllib.request
from itertools import count
from pathlib import Path

import pytest

from tests.conftest import wait_for

BRIDGE = "10.77.0.1"
_buckets = count()


def pytest_collection_modifyitems():
    routes = Path("/proc/net/route").read_text().splitlines()
    has_way_out = any(route.split()[1] == "00000000" for route in routes)
    if has_way_out or not os.environ.get("CRAWLER_SANDBOX"):
        pytest.exit("these tests run only through `make test-cluster`", 2)


def is_listening(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


class S3:
    port = 9000
    endpoint = f"http://{BRIDGE}:{port}"

    def new_place(self):
        bucket = f"bucket-{next(_buckets)}"
        request = urllib.request.Request(f"{self.endpoint}/{bucket}", method="PUT")
        urllib.request.urlopen(request).close()
        return f"s3://{bucket}/crawls"


# Ray's processes keep the environment that they were started with.
os.environ["AWS_ENDPOINT_URL"] = S3.endpoint


@pytest.fixture(scope="session")
def s3():
    command = [sys.executable, "-m", "moto.server", "-H", BRIDGE, "-p", str(S3.port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        wait_for(lambda: is_listening(BRIDGE, S3.port), 60)
        yield S3()
        server.kill()
