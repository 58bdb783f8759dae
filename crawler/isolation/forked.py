"""One child of a ProcessPool. It answers calls in their order, as pickles on a socket.

The kernel ends it when a call passes its time limit or its parent dies, so neither depends on the
child being able to run Python.
"""

import fcntl
import gc
import os
import pickle
import signal
import socket
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from crawler.isolation.signals import stops_held_back

LENGTH = struct.Struct("<Q")
_FATAL = {signal.SIGALRM, signal.SIGIO}


def frame(value: object) -> bytes:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def request(function: object, arguments: tuple[object, ...], time_limit: float) -> list[bytes]:
    """The parts to send. Arguments that are bytes follow the pickle, which spares copying them."""
    bodies = [each for each in arguments if type(each) is bytes]
    marked = [pickle.PickleBuffer(each) if type(each) is bytes else each for each in arguments]
    call = pickle.dumps((function, marked, time_limit), 5, buffer_callback=lambda _: False)
    return [frame((call, list(map(len, bodies)))), *bodies]


def reply(connection: socket.socket) -> tuple[Any, str | None]:
    """Wait for the next call's result and error. Raises OSError if the child is gone."""
    (length,) = LENGTH.unpack(_read(connection, LENGTH.size))
    result, error = pickle.loads(_read(connection, length))
    return result, error


def _read(connection: socket.socket, size: int) -> bytes:
    data = connection.recv(size, socket.MSG_WAITALL)
    if not data:
        raise ConnectionResetError
    return data if len(data) == size else data + _read(connection, size - len(data))


def described(error: BaseException) -> str:
    return f"{error!a:.200}"


class Child:
    def __init__(self, serve: Callable[[socket.socket], None] | None = None) -> None:
        """With `serve`, the child runs that on its socket, and answers no calls."""
        self._exit_code: int | None = None
        self.socket, theirs = socket.socketpair()
        # Nothing is ever written to this pair. The child only hears of its closing.
        self._ours, watched = socket.socketpair()
        # A signal to stop is the crawler's to act on. The warnings are about threads.
        with stops_held_back(), theirs, watched, warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
            if self._pid == 0:
                try:
                    _leave_parent(theirs.fileno(), watched.fileno())
                    (serve or _answer)(theirs)
                finally:
                    os._exit(1)

    def end(self) -> int:
        """Returns its exit code, or the negated number of the signal that ended it."""
        if self._exit_code is None:
            self._exit_code = -signal.SIGKILL
            self._ours.close()
            with suppress(ProcessLookupError, ChildProcessError):  # our host may reap children
                os.kill(self._pid, signal.SIGKILL)
                self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._exit_code


def _leave_parent(connection: int, watched: int) -> None:
    """Give up all of the parent's files, such as the store's lock, and arrange to die with it."""
    gc.freeze()  # the parent's garbage must not be finalised here
    gc.set_threshold(50_000)  # parsers make many objects and few cycles
    os.setsid()  # if Ctrl-Z stopped us too, a call would run out of time
    signal.set_wakeup_fd(-1)
    for number in _FATAL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _FATAL)
    fcntl.fcntl(watched, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in {0, 1, 2} - {connection, watched}:
        os.dup2(null, standard)
    for kept, next_kept in pairwise(sorted([2, connection, watched, os.sysconf("SC_OPEN_MAX")])):
        os.closerange(max(kept, 2) + 1, next_kept)


def _answer(connection: socket.socket) -> None:
    connection.setblocking(True)
    requests = connection.makefile("rb")
    while header := requests.read(LENGTH.size):
        call, lengths = pickle.loads(requests.read(LENGTH.unpack(header)[0]))
        bodies = list(map(requests.read, lengths))
        try:
            function, arguments, time_limit = pickle.loads(call, buffers=bodies)
            signal.setitimer(signal.ITIMER_REAL, time_limit)
            answer = frame((function(*arguments), None))
        except BaseException as error:
            answer = frame((None, described(error)))
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.sendall(answer)
