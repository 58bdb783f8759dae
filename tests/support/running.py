"""Helpers for tests of `crawler run` as a real process."""

import http.client
import signal
import sys
from dataclasses import dataclass

from tests.conftest import wait_for

# Runs the crawler with time.time() moved by the number of seconds in a file.
_SHIFTED = """
import pathlib, runpy, sys, time
real, shift = time.time, pathlib.Path(sys.argv.pop(1))
time.time = lambda: real() + float(shift.read_text())
runpy.run_module("crawler", run_name="__main__")
"""


@dataclass
class Answer:
    status: int
    headers: object
    text: str


def get(port, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def start_serving(job, *sources):
    process = job.start("run", "--set=serve.listen=127.0.0.1:0", *sources)
    return process, wait_for(lambda: job.logs("serve.listening"))[-1]["port"]


def start_running(job, *sources):
    process = job.start("run", *sources)
    wait_for(lambda: job.logs("sync.started"))
    return process


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0


def state_of(job, url):
    """None until the store knows the URL."""
    return job.states().get(url, (None,))[0]


class WallClock:
    """The wall clock of the processes that a job starts from now on."""

    def __init__(self, job):
        self._file, command = job.folder / "shift", job.command
        self.shift(0)
        job.command = lambda *args: [
            sys.executable,
            "-c",
            _SHIFTED,
            self._file,
            *command(*args)[3:],
        ]

    def shift(self, seconds):
        draft = self._file.with_suffix(".draft")
        draft.write_text(str(seconds))
        draft.rename(self._file)
