"""Times one command, from its start to its exit, with every process that it starts."""

import ctypes
import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks import BenchmarkError
from benchmarks.tools import program

Command = Sequence[str | Path]

PR_SET_CHILD_SUBREAPER = 36
PATIENCE_SECONDS = 900


class Usage(NamedTuple):
    started: float
    wall: float
    cpu: float
    peak_bytes: int


def measure(command: Command, folder: Path, log: Path) -> Usage:
    """Run `command` in `folder`, with its output in `log`."""
    # Adopt the processes that a client does not wait for, so that their cost is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A child's peak memory starts at its parent's. GNU time is a far smaller parent than we are.
    peak_file = log.with_suffix(".peak")
    timed = [program("time", "time"), "--quiet", "--format=%M", f"--output={peak_file}", *command]
    direct = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    direct.pop("PYTHONDONTWRITEBYTECODE", None)
    direct.pop("PYTHONPATH", None)  # it would make the released client run today's code
    # A system's own choice of curves would fall only on the clients that use its OpenSSL.
    direct["OPENSSL_CONF"] = os.devnull
    os.sync()  # An earlier client's unwritten pages would slow this one's syncs.
    with log.open("wb") as output:
        started, clock = time.time(), time.perf_counter()
        process = subprocess.Popen(
            timed,
            cwd=folder,
            env=direct,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    watchdog = threading.Timer(PATIENCE_SECONDS, kill)
    watchdog.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - clock
        process.returncode = os.waitstatus_to_exitcode(status)
        orphans = []
        with suppress(ChildProcessError):
            while True:
                orphans.append(os.wait4(-process.pid, 0)[2])
    except KeyboardInterrupt:
        kill()
        raise
    finally:
        watchdog.cancel()
    if process.returncode:
        raise BenchmarkError(f"exit status {process.returncode} after {wall:.1f} s")
    cpu = sum(part.ru_utime + part.ru_stime for part in [usage, *orphans])
    peak_kib = max([int(peak_file.read_text()), *(orphan.ru_maxrss for orphan in orphans)])
    return Usage(started, wall, cpu, peak_kib * 1024)
