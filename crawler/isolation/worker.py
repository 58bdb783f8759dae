"""The program of a pool's process. It gets calls in batches, and answers each at once, in order.

So the oldest call without an answer is the one at work. The kernel keeps its limits, since a parser
that is stuck in C runs no Python.
"""

import atexit
import gc
import os
import pickle
import resource
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

HEADER = struct.Struct("<BQf")  # a reply's kind, its length, and the seconds that the call took
READY, RETURNED, RAISED, SKIPPED = range(4)
OUT_OF_MEMORY = 99  # an exit code
# While this signal is pending, calls are skipped: they have gone to other workers.
SKIP = signal.SIGUSR1


def described(error: BaseException) -> str:
    return f"{error!a:.200}"


def serve(connection: socket.socket) -> None:
    gc.set_threshold(50_000)  # parsers make many objects and few cycles
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(SKIP, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    signal.pthread_sigmask(signal.SIG_BLOCK, [SKIP])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a parser may abort at its memory limit
    connection.setblocking(True)
    try:
        with suppress(EOFError, ConnectionError, pickle.UnpicklingError):  # the pool is closed
            _answer(connection)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)  # earlier calls may have leaked it, so the next gets a new process
    atexit._run_exitfuncs()  # for the files that a handler has open
    gc.collect()
    sys.stderr.flush()
    os._exit(0)


def _answer(connection: socket.socket) -> None:
    requests = connection.makefile("rb")
    for prepare in pickle.load(requests):
        prepare()
    memory = _Memory()
    connection.sendall(_reply(READY, memory.resident))
    while True:
        was_idle, calls = pickle.load(requests)
        if was_idle and SKIP in signal.sigpending():
            signal.sigwait([SKIP])
        for function, arguments, seconds, most_bytes in calls:
            if SKIP in signal.sigpending():
                connection.sendall(_reply(SKIPPED, None))
            else:
                memory.limit(most_bytes)
                connection.sendall(_call(function, arguments, seconds))
        calls = arguments = None


def _call(function: Callable[..., Any], arguments: tuple[object, ...], seconds: float) -> bytes:
    start = time.monotonic()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return _reply(RETURNED, function(*arguments), time.monotonic() - start)
    except MemoryError:
        raise
    except BaseException as error:
        return _reply(RAISED, described(error), time.monotonic() - start)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _reply(kind: int, value: object, seconds: float = 0) -> bytes:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(kind, len(data), seconds) + data


class _Memory:
    """A limit counts from what the worker holds before its first call, such as a handler's model."""

    def __init__(self) -> None:
        self._limit = self._data = 0
        try:
            pages = Path("/proc/self/statm").read_text().split()
            self.resident, self._data = (int(pages[n]) * resource.getpagesize() for n in (1, 5))
        except OSError:  # macOS, whose kernel keeps no such limit. The pool watches instead
            self.resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def limit(self, most_bytes: int) -> None:
        if self._data and most_bytes != self._limit:
            self._limit, hard = most_bytes, resource.getrlimit(resource.RLIMIT_DATA)[1]
            with suppress(ValueError):  # the user's own limit is lower
                resource.setrlimit(resource.RLIMIT_DATA, (self._data + most_bytes, hard))
