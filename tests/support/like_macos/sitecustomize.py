"""With this folder on PYTHONPATH, every Python process on Linux meets what is different on macOS.

It notes in the file that LIKE_MACOS names what would be unsafe there, and each full sync.
"""

import fcntl
import os
import pathlib
import resource
import signal
import socket
import sys
import threading

from crawler.isolation import forkserver

_fcntl, _fork, _fsync, _sysconf = fcntl.fcntl, os.fork, os.fsync, os.sysconf
_read_text, _setrlimit, _socketpair = pathlib.Path.read_text, resource.setrlimit, socket.socketpair


def note(line):
    with pathlib.Path(os.environ["LIKE_MACOS"]).open("a") as file:
        print(line, file=file)


def fork():
    if threading.active_count() > 1 or {"ssl", "apsw", "ctypes"} & sys.modules.keys():
        note("unsafe fork")
    return _fork()


def full_sync(descriptor, command, *more):
    if command != fcntl.F_FULLFSYNC:
        return _fcntl(descriptor, command, *more)
    note("full sync")
    return _fsync(descriptor)


def socketpair(*arguments):
    pair = _socketpair(*arguments)
    for end in pair:
        super(socket.socket, end).setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # doubled
    return pair


def setsockopt(self, level, option, value):
    if (level, option) != (socket.SOL_SOCKET, socket.SO_SNDBUF):
        super(socket.socket, self).setsockopt(level, option, value)


def setrlimit(which, limits):
    if which in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        raise ValueError("current limit exceeds maximum limit")
    _setrlimit(which, limits)


def read_text(path, *arguments, **options):
    if path.is_relative_to("/proc"):
        raise FileNotFoundError(path)
    return _read_text(path, *arguments, **options)


forkserver.FORKS_AFTER_IMPORTS = False
fcntl.F_FULLFSYNC, fcntl.fcntl = 51, full_sync
os.fork, os.fsync = fork, lambda _: note("weak sync")
os.sysconf = lambda name: 2**63 - 1 if name == "SC_OPEN_MAX" else _sysconf(name)
socket.socketpair, socket.socket.setsockopt = socketpair, setsockopt
resource.setrlimit, pathlib.Path.read_text = setrlimit, read_text
del signal.SIGIO, os.O_ASYNC
