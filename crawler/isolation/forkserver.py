"""Starting child processes. They are forked by a server that has no threads and no open database.

A fork takes a millisecond, where a new interpreter has to import everything again. One server lasts
as long as the program. It kills each child when the socket that stands for that child is closed, so
none outlives the program, whatever the child is doing and however the program ends.
"""

import atexit
import gc
import os
import pickle
import resource
import select
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from crawler.isolation.signals import stops_held_back
from crawler.startup import importing_quickly

# On macOS, a fork is unsafe once system libraries have been used, which any import may do.
FORKS_AFTER_IMPORTS = sys.platform == "linux"

_SOCKET_BUFFER = 1 << 20
_LONGEST_WAIT = 60.0  # for the server
# The server must import the very code that we did, whatever put it on our path.
_PROGRAM = """import sys
sys.path[:] = sys.argv[2:]
from crawler.isolation.forkserver import serve
serve(int(sys.argv[1]))"""


class _Server:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._wait: Callable[[], object] = int
        self._user = 0
        self.preloaded: tuple[str, ...] = ()

    def start(self, *, by_fork: bool, preload: Iterable[str] = ()) -> socket.socket:
        ours, theirs = socket.socketpair()
        with stops_held_back(), theirs:  # a signal to stop is the crawler's to act on
            if not by_fork:
                import subprocess

                self._wait = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                    pass_fds=[theirs.fileno()],
                ).wait
            elif pid := os.fork():
                self._wait = partial(os.waitpid, pid, 0)
            else:
                ours.close()
                serve(theirs.detach(), preload)
        self._socket, self._user, self.preloaded = ours, os.geteuid(), tuple(preload)
        return ours

    def send(self, descriptors: list[int]) -> None:
        with self._lock:
            if self._socket is not None and self._user == os.geteuid():
                with suppress(ConnectionError):  # it was killed
                    socket.send_fds(self._socket, [b"."], descriptors)
                    return
            self.stop()
            socket.send_fds(self.start(by_fork=False), [b"."], descriptors)

    def stop(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
            with suppress(ChildProcessError):  # our host may reap children, or we are its fork
                self._wait()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self.stop()


_server = _Server()
atexit.register(_server.stop)
os.register_at_fork(after_in_child=_server.forget)


def start_early(preload: Iterable[str] = ()) -> None:
    """Make the server a fork of this process, which spares it the imports that we have done.
    It imports `preload` while we go on.

    Only a command may, before it opens a file or starts a thread.
    """
    if FORKS_AFTER_IMPORTS and threading.active_count() == 1:
        _server.stop()
        gc.freeze()  # or our collections would copy every page
        with suppress(OSError):  # the first child tries again
            _server.start(by_fork=True, preload=preload)


def has_preloaded(module: str) -> bool:
    return module in _server.preloaded


class Child:
    def __init__(self, module: str, preload: Iterable[str] = (), *, is_quiet: bool = False) -> None:
        """It runs the module's `serve` on the other end of `socket`. All it prints goes to our stderr."""
        self._exit_code: int | None = None
        self.socket, theirs = socket.socketpair()
        self._life, watched = socket.socketpair()
        self._life.settimeout(_LONGEST_WAIT)
        for end in (self.socket, theirs):
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        folder = "/"
        with suppress(OSError):  # it may have been removed
            folder = str(Path.cwd())
        surroundings = sys.path, dict(os.environ), folder, getattr(sys.stdout, "encoding", None)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # which a crawl may have raised
        request = ([*preload, module], FORKS_AFTER_IMPORTS, *surroundings, most_files)
        with theirs, watched, Path(os.devnull).open("wb") as null:
            output = null.fileno() if is_quiet or sys.__stderr__ is None else 2
            _server.send([watched.fileno(), theirs.fileno(), output])
            self._life.sendall(pickle.dumps(request), getattr(socket, "MSG_NOSIGNAL", 0))
            if not FORKS_AFTER_IMPORTS:
                _ = self.pid  # macOS may lose a socket that is closed before it has arrived

    @cached_property
    def pid(self) -> int | None:
        return self._number()

    def _number(self) -> int | None:
        """None if the server was killed."""
        with suppress(OSError):
            if data := self._life.recv(4):
                return int.from_bytes(data, signed=True)
        return None

    def send_signal(self, number: int) -> None:
        if self.pid is not None:
            with suppress(OSError):
                os.kill(self.pid, number)

    def end(self) -> int:
        """Returns its exit code, or the negated number of the signal that ended it."""
        if self._exit_code is None:
            self._exit_code = -signal.SIGKILL
            with self._life:
                with suppress(OSError):
                    self._life.shutdown(socket.SHUT_WR)
                if self.pid is not None and (code := self._number()) is not None:
                    self._exit_code = code
                else:
                    self.send_signal(signal.SIGKILL)
        return self._exit_code


def serve(descriptor: int, preload: Iterable[str] = ()) -> NoReturn:
    children: dict[int, tuple[socket.socket, int]] = {}
    try:
        os.setsid()  # out of reach of the terminal's keys
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        null = os.open(os.devnull, os.O_RDWR)
        for standard in {0, 1, 2} - {descriptor}:
            os.dup2(null, standard)
        control, poll = socket.socket(fileno=descriptor), select.poll()
        control.setblocking(True)
        poll.register(control, select.POLLIN)
        _import(preload)
        while True:
            ready = poll.poll()[0][0]
            if ready in children:
                poll.unregister(ready)
                _kill(*children.pop(ready))
                continue
            watched, connection, output = socket.recv_fds(control, 1, 3)[1]  # none at the end
            life = socket.socket(fileno=watched)
            with suppress(OSError, EOFError, pickle.PickleError):  # its socket's end says so
                others = [control, life, *(each for each, _ in children.values())]
                children[watched] = life, _fork(life, connection, output, others)
                poll.register(life, select.POLLIN)
                life.sendall(children[watched][1].to_bytes(4))
            if watched not in children:
                life.close()
            os.close(connection)
            os.close(output)
    finally:
        for child in children.values():
            _kill(*child)
        os._exit(0)


def _kill(life: socket.socket, pid: int) -> None:
    for kill in (os.kill, os.killpg):  # its group holds the programs that a handler started
        with suppress(OSError):
            kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with life, suppress(OSError):
        life.sendall(code.to_bytes(4, signed=True))


def _fork(life: socket.socket, connection: int, output: int, others: list[socket.socket]) -> int:
    life.setblocking(True)
    with life.makefile("rb") as request:
        modules, imports_first, *surroundings, most_files = pickle.load(request)
    sys.path[:], environment, folder, encoding = surroundings
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, most_files)
    if environment != os.environ:
        os.environ.clear()
        os.environ.update(environment)
    with suppress(OSError):
        os.chdir(folder)
    if imports_first:
        with suppress(Exception):  # the child meets it too, and can show it
            _import(modules)
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        for other in others:
            other.close()
        os.set_inheritable(connection, False)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = os.fdopen(output, "w", 1, encoding, "backslashreplace")
        _import(modules)
        sys.modules[modules[-1]].serve(socket.socket(fileno=connection))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


def _import(modules: Iterable[str]) -> None:
    with importing_quickly(), warnings.catch_warnings(action="ignore"):
        for module in modules:
            import_module(module)
