"""For tests of child processes."""

import ctypes
import subprocess
from functools import partial
from importlib import import_module
from pathlib import Path

from crawler.isolation.pool import Pool


def hold_the_gil():
    """Never returns, and no Python code runs meanwhile, not even a signal handler."""
    mutex, libc = ctypes.create_string_buffer(128), ctypes.PyDLL(None)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] in ("", "Z")


def in_workers(monkeypatch, function, *arguments):
    """Have each worker of a later pool call this first. Our own patches don't reach a worker."""
    init = Pool.__init__

    def patched(self, size=None, preload=(), prepare=(), **options):
        init(self, size, preload, [*prepare, partial(function, *arguments)], **options)

    monkeypatch.setattr(Pool, "__init__", patched)


def patch_workers(monkeypatch, module, name, value):
    in_workers(monkeypatch, _set, module.__name__, name, value)


def _set(module, name, value):
    setattr(import_module(module), name, value)


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for path in lists for word in path.read_text().split()]


def fetchers(process):
    """They are children of the fork server."""
    return [pid for server in children(process.pid) for pid in children(server)]
