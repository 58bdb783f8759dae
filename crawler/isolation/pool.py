"""The one pool of processes: `submit` for an event loop, and an ordered `map` for other code.

A call that raises, crashes, hangs or eats memory costs only itself. Its function, arguments and
result are pickled, the arguments only when a worker takes it. It may be made more than once.
A pool has no thread, so it moves only within its methods and the event loop's callbacks.
"""

import pickle
import selectors
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from crawler.errors import CrawlerError
from crawler.isolation import worker as protocol
from crawler.isolation.cores import cores
from crawler.isolation.forkserver import Child

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
K = TypeVar("K")
R = TypeVar("R")

TIME_LIMIT = 30.0  # seconds of CPU time, and one more for each MiB. A call may wait as long again
MEMORY_LIMIT = 768 << 20  # and 32 MiB for each MiB

_TICK = 0.1  # seconds between looks at the workers. A stop or a laptop's sleep is only one tick
_SLOW_AFTER, _STARTS_WITHIN = 3, 8  # ticks
_MOST_SLOW = 16  # the workers that may be added for those that are busy with a slow call
_MOST_FAILED_STARTS = 3
_BATCH_SECONDS, _BATCH_CALLS, _BATCH_BYTES = 0.02, 128, 1 << 20
_GATHER_FOR = 0.002  # seconds; waking for each quick call's result would cost more than the rest
_AHEAD_CALLS, _AHEAD_BYTES, _MOST_BYTES = 3 * _BATCH_CALLS, 8 << 20, 64 << 20
_EXIT_WITHIN = 2.0


class CallFailedError(Exception):
    """The message says what the call did, in words that can follow a colon."""


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    size: int = 0  # of the document that it works on


class PendingCall:
    """A call, from its start to its result."""

    __slots__ = ("future", "is_done", "is_suspect", "request", "size", "value")

    def __init__(self, request: tuple[Any, tuple[object, ...], float, int], size: int) -> None:
        self.request, self.size = request, size
        self.future: asyncio.Future[Any] | None = None
        self.value: Any = None
        self.is_done = self.is_suspect = False  # a suspect is sent alone, and has no further try

    @staticmethod
    def done(value: object) -> "PendingCall":
        task = PendingCall((None, (), 0, 0), 0)
        task.settle(value)
        return task

    def settle(self, value: object, *, has_failed: bool = False) -> None:
        self.value, self.is_done = value, True
        if self.future is not None and not self.future.done():
            (self.future.set_exception if has_failed else self.future.set_result)(self.value)

    def fail(self, why: str) -> None:
        self.settle(CallFailedError(why), has_failed=True)


class _Worker:
    def __init__(self, child: Child) -> None:
        self.child = child
        self.tasks: deque[PendingCall] = deque()
        self.outgoing: deque[memoryview] = deque()
        self.incoming = bytearray()
        self.memory: int | None = None  # what it held when it got ready, and None until then
        self.is_slow = False  # it gets no more until it has answered all
        self.ticks = self.waited = 0  # of its oldest task
        self.cpu_time = 0.0

    def send(self, message: object) -> None:
        parts: list[bytes] = []  # pickle hands a large body to `write` without copying it
        pickle.dump(message, SimpleNamespace(write=parts.append), pickle.HIGHEST_PROTOCOL)
        self.outgoing += map(memoryview, parts)

    def passed_limit(self) -> str | None:
        """The limits that the kernel does not keep: on waiting, and on macOS on memory."""
        import psutil

        seconds, most_bytes = self.tasks[0].request[2:] if self.tasks else (TIME_LIMIT, 0)
        with suppress(psutil.Error):
            process = psutil.Process(self.child.pid)
            before, self.cpu_time = self.cpu_time, sum(process.cpu_times()[:2])
            self.waited += before == self.cpu_time and process.status() != psutil.STATUS_STOPPED
            if self.waited * _TICK > seconds:
                return f"it took more than {seconds:.3g} seconds, waiting"
            if self.memory is not None and process.memory_info().rss > self.memory + most_bytes:
                return _cause(protocol.OUT_OF_MEMORY, self.tasks[0])
        return None


class Pool:
    def __init__(
        self,
        size: int | None = None,
        preload: Iterable[str] = (),
        prepare: Iterable[Callable[[], object]] = (),
        *,
        memory: int | None = MEMORY_LIMIT,
    ) -> None:
        """`preload` names modules that calls import late. Each worker first calls those in `prepare`.

        With None for `memory`, calls have no limits of any kind.
        """
        self._size = size or cores()
        self._preload, self._prepare, self._memory = list(preload), list(prepare), memory
        self._queue: deque[PendingCall] = deque()
        self._workers: list[_Worker] = []
        self._selector = selectors.DefaultSelector()
        self._buffer = memoryview(bytearray(256 << 10))
        self._mean = _BATCH_SECONDS  # that a call has taken of late
        self._stepped = self._ticked = 0.0
        self._failed_starts: list[object] = []  # why, since the last that worked
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.Handle | None = None
        self._is_due = self._is_listening = self._is_closed = False

    def warm_up(self, *modules: str) -> None:
        """Have these imported and a first worker started, without waiting for that."""
        self._preload += [module for module in modules if module not in self._preload]
        if not self._workers:
            self._add_worker()

    def submit(
        self, function: Callable[..., T], *arguments: object, size: int = 0
    ) -> "asyncio.Future[T]":
        """The future fails with CallFailedError, or with CrawlerError if no worker can start."""
        if self._loop is None:
            import asyncio  # an export need not wait for it

            self._loop = asyncio.get_running_loop()
        task = self._enqueue(function, arguments, size)
        task.future = self._loop.create_future()
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._step_in_loop)
        return task.future

    def map(
        self, function: Callable[..., T], calls: Iterable[tuple[K, Call | R]]
    ) -> Iterator[tuple[K, T | R | CallFailedError]]:
        """Each key with its call's result or failure, in order. What is no `Call` is its own result."""
        started: deque[tuple[K, PendingCall]] = deque()
        held = 0
        try:
            for key, call in calls:
                task = (
                    self.start(function, *call.arguments, size=call.size)
                    if isinstance(call, Call)
                    else PendingCall.done(call)
                )
                started.append((key, task))
                held += task.size
                while self._is_far_ahead(len(started), held):
                    key, task = started.popleft()
                    held -= task.size
                    yield key, self.result(task)
            while started:
                key, task = started.popleft()
                yield key, self.result(task)
        finally:
            for _, unwanted in started:
                unwanted.settle(None)

    def _is_far_ahead(self, calls: int, size: int) -> bool:
        """Large documents may take more memory, so that they too keep every core busy."""
        most_bytes = _AHEAD_BYTES if calls > 3 * self._size else _MOST_BYTES
        return calls > _AHEAD_CALLS * self._size or size > most_bytes

    def start(self, function: Callable[..., Any], *arguments: object, size: int = 0) -> PendingCall:
        task = self._enqueue(function, arguments, size)
        self._keep_going()
        return task

    def result(self, task: PendingCall) -> Any:
        """Wait for what it returns, or for its CallFailedError, which is not raised."""
        self._keep_going()
        while not task.is_done:
            self._dispatch()
            if self._should_gather():
                time.sleep(_GATHER_FOR)
            self._step(0 if task.is_done else _TICK)
        if isinstance(task.value, _NoWorkerError):
            raise task.value
        return task.value

    def close(self) -> None:
        """Open calls are never answered. Workers get a moment to close what `prepare` has opened."""
        if self._is_closed:
            return
        self._is_closed = True
        self._listen(False)
        ready = [worker for worker in self._workers if self._prepare and worker.memory is not None]
        for worker in ready:
            worker.child.send_signal(protocol.SKIP)
            with suppress(OSError):
                worker.child.socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _EXIT_WITHIN
        for connection in (worker.child.socket for worker in ready):
            with suppress(OSError):
                connection.settimeout(max(0, deadline - time.monotonic()))
                while connection.recv_into(self._buffer):
                    pass
        for worker in list(self._workers):
            self._remove(worker)
        self._selector.close()

    def _enqueue(self, function: object, arguments: tuple[object, ...], size: int) -> PendingCall:
        seconds, most_bytes = 0.0, 0
        if self._memory is not None:
            seconds, most_bytes = TIME_LIMIT + (size >> 20), self._memory + (size >> 20 << 25)
        self._queue.append(task := PendingCall((function, arguments, seconds, most_bytes), size))
        return task

    def _keep_going(self) -> None:
        if time.monotonic() - self._stepped > _GATHER_FOR:
            self._step(0)

    def _step_in_loop(self) -> None:
        if self._is_closed or self._loop is None:
            return
        self._step(0)
        self._is_due = self._should_gather()
        self._listen(not self._is_due)
        if self._timer is not None:
            self._timer.cancel()
        if self._queue or any(worker.tasks for worker in self._workers):
            delay = _GATHER_FOR if self._is_due else _TICK
            self._timer = self._loop.call_later(delay, self._step_in_loop)

    def _listen(self, is_on: bool) -> None:
        if self._loop is not None and is_on != self._is_listening:
            self._is_listening = is_on
            if is_on:
                self._loop.add_reader(self._selector.fileno(), self._step_in_loop)
            else:
                self._loop.remove_reader(self._selector.fileno())

    def _should_gather(self) -> bool:
        return (
            2 * self._mean < _GATHER_FOR
            and any(worker.tasks and not worker.ticks for worker in self._workers)
            and not any(worker.outgoing or worker.incoming for worker in self._workers)
        )

    def _step(self, timeout: float) -> None:
        for key, events in self._selector.select(timeout):
            if events & selectors.EVENT_WRITE:
                self._flush(key.data)
            if events & selectors.EVENT_READ:
                self._receive(key.data)
        self._stepped = time.monotonic()
        if self._stepped - self._ticked >= _TICK:
            self._ticked = self._stepped
            for worker in [each for each in self._workers if each.tasks or each.memory is None]:
                self._watch(worker)
        self._dispatch()

    def _dispatch(self) -> None:
        """A worker has up to two batches, so that it need not wait for us."""
        if not self._queue:
            return
        # In a `map`, all results wait for a slow call anyway, so it keeps its core.
        busy = sum(w.is_slow and not w.waited for w in self._workers) if self._loop is None else 0
        free = [worker for worker in self._workers if not worker.is_slow]
        del free[max(0, self._size - busy) :]
        if (
            len(free) + busy < self._size
            and len(self._workers) < self._size + _MOST_SLOW
            and len(self._queue) > sum(not worker.tasks for worker in free)
        ):
            self._add_worker()
        most = max(1, int(_BATCH_SECONDS / max(self._mean, _BATCH_SECONDS / _BATCH_CALLS)))
        for worker in 2 * sorted(free, key=lambda worker: len(worker.tasks)):
            # The last calls go to whichever worker is free first.
            has_room = len(worker.tasks) <= most and len(self._queue) >= self._size
            if worker.memory is not None and (has_room or len(worker.tasks) < most):
                self._send_batch(worker, min(most, len(self._queue) // self._size + 1))

    def _send_batch(self, worker: _Worker, most: int) -> None:
        batch: list[PendingCall] = []
        size = 0
        while self._queue and len(batch) < most and size < _BATCH_BYTES:
            if batch and (batch[0].is_suspect or self._queue[0].is_suspect):
                break
            task = self._queue.popleft()
            if not (task.is_done or (task.future is not None and task.future.cancelled())):
                batch.append(task)
                size += task.size
        if not batch:
            return
        try:
            worker.send((not worker.tasks, [task.request for task in batch]))
        except Exception as error:
            for task in batch:
                self._retry_or_fail(task, protocol.described(error))
        else:
            worker.tasks += batch
            self._flush(worker)

    def _add_worker(self) -> None:
        if len(self._failed_starts) >= _MOST_FAILED_STARTS:
            if not self._workers:  # that is no fault of any call, so it is not a CallFailedError
                error = _NoWorkerError(f"can't start a worker process: {self._failed_starts.pop()}")
                while self._queue:
                    self._queue.popleft().settle(error, has_failed=True)
            return
        # The server imports these once, for all workers.
        modules = [getattr(task.request[0], "__module__", None) for task in islice(self._queue, 1)]
        try:
            worker = _Worker(Child(protocol.__name__, filter(None, [*self._preload, *modules])))
        except OSError as error:
            self._failed_starts.append(error.strerror)
            return
        worker.child.socket.setblocking(False)
        self._workers.append(worker)
        self._selector.register(worker.child.socket, selectors.EVENT_READ, worker)
        worker.send(self._prepare)
        self._flush(worker)

    def _flush(self, worker: _Worker) -> None:
        outgoing, connection = worker.outgoing, worker.child.socket
        with suppress(OSError):  # it is full, or reading shows that the worker is gone
            while outgoing:
                outgoing[0] = outgoing[0][connection.send(outgoing[0]) :]
                if not outgoing[0]:
                    outgoing.popleft()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if outgoing else 0)
        self._selector.modify(connection, events, worker)

    def _receive(self, worker: _Worker) -> None:
        count = 0
        with suppress(ConnectionError):
            count = worker.child.socket.recv_into(self._buffer)
        if not count:
            self._handle_exit(worker)
            return
        worker.ticks = worker.waited = 0
        data, start = worker.incoming, 0
        data += self._buffer[:count]
        while (body := start + protocol.HEADER.size) <= len(data):
            kind, length, seconds = protocol.HEADER.unpack_from(data, start)
            if body + length > len(data):
                break
            start = body + length
            self._take_reply(worker, kind, data[body:start], seconds)
        del data[:start]
        worker.is_slow &= bool(worker.tasks)

    def _take_reply(self, worker: _Worker, kind: int, reply: bytearray, seconds: float) -> None:
        try:
            value = pickle.loads(reply)
        except Exception as error:
            kind, value = protocol.RAISED, protocol.described(error)
        if kind == protocol.READY:
            worker.memory, self._failed_starts = value, []
            return
        task = worker.tasks.popleft()
        if kind == protocol.SKIPPED:
            self._queue.appendleft(task)
            return
        self._mean += (min(seconds, _TICK) - self._mean) / 4
        if kind == protocol.RETURNED:
            task.settle(value)
        else:
            task.fail(value)

    def _watch(self, worker: _Worker) -> None:
        """The calls behind a slow one go to other workers."""
        worker.ticks += 1
        if worker.memory is None:
            if worker.ticks > _STARTS_WITHIN and (why := worker.passed_limit()):
                self._failed_starts.append(why)
                self._remove(worker)
            return
        if worker.ticks > _SLOW_AFTER and not worker.is_slow:
            worker.is_slow = True
            worker.child.send_signal(protocol.SKIP)
            for place in range(len(worker.tasks) - 1, 0, -1):
                self._queue.appendleft(worker.tasks[place])
                worker.tasks[place] = PendingCall.done(None)  # for the reply that is still to come
        if worker.ticks > 1 and self._memory is not None and (why := worker.passed_limit()):
            worker.tasks.popleft().fail(why)
            self._remove(worker)

    def _handle_exit(self, worker: _Worker) -> None:
        task = worker.tasks.popleft() if worker.tasks else None
        code = self._remove(worker)
        if worker.memory is None:
            self._failed_starts.append(f"it ended at once ({_ending(code)})")
        elif task is not None:
            task.is_suspect |= code == -signal.SIGPROF
            self._retry_or_fail(task, _cause(code, task))

    def _retry_or_fail(self, task: PendingCall, why: str) -> None:
        """A worker can be killed from outside, or by what an earlier call did, so it takes two."""
        if task.is_suspect:
            task.fail(why)
        else:
            task.is_suspect = True
            self._queue.appendleft(task)

    def _remove(self, worker: _Worker) -> int:
        self._workers.remove(worker)
        self._selector.unregister(worker.child.socket)
        self._queue.extendleft(reversed(worker.tasks))
        with worker.child.socket:
            return worker.child.end()


class _NoWorkerError(CrawlerError):
    pass


def _cause(code: int, task: PendingCall) -> str:
    _, _, seconds, most_bytes = task.request
    memory = f"more than {most_bytes >> 20} MiB of memory"
    if code == -signal.SIGPROF:
        return f"it took more than {seconds:.3g} seconds of CPU time"
    if code == protocol.OUT_OF_MEMORY:
        return f"it needs {memory}"
    is_abort = -code in (signal.SIGABRT, signal.SIGTRAP, signal.SIGILL)  # as C does without memory
    return f"it crashed its process ({_ending(code)})" + is_abort * f", and may need {memory}"


def _ending(code: int) -> str | None:
    return signal.strsignal(-code) if code < 0 else f"exit code {code}"
