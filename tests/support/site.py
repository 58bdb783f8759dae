"""A real HTTP server on loopback, which a test describes in a line or two.

    site = serve({"/a": b"body", "/gone": 410, "/flaky": [500, b"fine"]})

A route is bytes or str (a 200), a status, a Reply, a list of those (one for each request, the last
for ever), or a function from the Request to any of them. An async function gets the raw stream too.
"""

import asyncio
import inspect
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def in_server_thread(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop).result(30)


@dataclass
class Request:
    target: str
    headers: dict  # by lower-case name; values are the bytes read as Latin-1
    method: str = "GET"
    at: float = field(default_factory=time.time)
    status: int | None = None
    body: bytes = b""


@dataclass
class Reply:
    body: bytes | str = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    cut: int | None = None  # close after this many bytes of the body

    def encode(self):
        body = self.body.encode() if isinstance(self.body, str) else self.body
        headers = {"Content-Length": len(body)} | self.headers
        lines = "".join(
            f"{name}: {value}\r\n" for name, value in headers.items() if value is not None
        )
        return f"HTTP/1.1 {self.status} X\r\n{lines}\r\n".encode("latin-1") + body[: self.cut]


def html(text, **more):
    return Reply(text, headers={"Content-Type": "text/html"} | more.pop("headers", {}), **more)


def redirect(to, status=302, **headers):
    return Reply(status=status, headers={"Location": to} | headers)


def tagged(body, etag):
    """A body with an ETag, and a 304 for whoever sends that back."""

    def route(request):
        if request.headers.get("if-none-match") == etag:
            return Reply(status=304, headers={"ETag": etag})
        return Reply(body, headers={"ETag": etag})

    return route


async def reset(request, writer):
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


async def hang(request, writer):
    await asyncio.sleep(100)


def raw(data):
    """These very bytes, and then the end of the connection."""

    async def route(request, writer):
        writer.write(data)

    return route


def without_close_notify(data):
    """Like `raw`, but TCP ends while TLS has not said that this is all."""

    async def route(request, writer):
        writer.write(data)
        # The TLS transport does not tell how much still waits in the one below it.
        tcp = writer.transport._ssl_protocol._transport
        while writer.transport.get_write_buffer_size():
            await asyncio.sleep(0.005)
        tcp.close()
        await writer.wait_closed()

    return route


class Site:
    def __init__(self, routes=None, default=404, address="127.0.0.1", tls=None, name=None):
        self.routes = {"/robots.txt": 404} | (routes or {})
        self.default = default
        self.log = []  # every request, also those for robots.txt
        self.in_flight = self.most_in_flight = self.connections = 0
        self._address, self._tls, self._tasks, self._server = address, tls, set(), None
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        # Bound but not listening, it keeps the port ours while the site is down.
        self._reservation = socket.socket(family)
        self._reservation.bind((address, 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.port = self._reservation.getsockname()[1]
        host = name or (f"[{address}]" if ":" in address else address)
        self.origin = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self.up()

    def url(self, path):
        return self.origin + path

    def urls(self, paths=None):
        paths = [path for path in self.routes if path != "/robots.txt"] if paths is None else paths
        return [self.url(path) for path in paths]

    @property
    def requests(self):
        return [request for request in self.log if request.target != "/robots.txt"]

    @property
    def targets(self):
        return [request.target for request in self.requests]

    def hits(self, target):
        return sum(request.target == target for request in self.log)

    def up(self):
        listen = asyncio.start_server(
            self._serve, self._address, self.port, ssl=self._tls, reuse_port=True, backlog=1024
        )
        self._server = in_server_thread(listen)

    def down(self):
        """Refuse connections, and drop those that are open."""
        in_server_thread(self._stop())

    def close(self):
        self.down()
        self._reservation.close()

    async def _stop(self):
        self._server.close()
        await asyncio.sleep(0.002)  # a connection that was just accepted has no task yet
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._tasks.add(task := asyncio.current_task())
        self.connections += 1
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while await self._answer(await reader.readuntil(b"\r\n\r\n"), reader, writer):
                    pass
        finally:
            writer.close()
            self._tasks.discard(task)

    async def _answer(self, head, reader, writer):
        first, *lines = head.decode("latin-1").split("\r\n")[:-2]
        method, target, _ = first.split(" ")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        self.log.append(request := Request(target, headers, method))
        request.body = await reader.readexactly(int(headers.get("content-length", 0)))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            route = self.routes.get(target, self.default)
            while not isinstance(route, Reply):
                if inspect.iscoroutinefunction(route):
                    await route(request, writer)
                    return False
                route = _step(route, request)
            if route.delay:
                await asyncio.sleep(route.delay)
        finally:
            self.in_flight -= 1
        request.status = route.status
        writer.write(route.encode())
        await writer.drain()
        return route.cut is None


def _step(route, request):
    if isinstance(route, list):
        return route.pop(0) if len(route) > 1 else route[0]
    if isinstance(route, int):
        return Reply(status=route)
    return route(request) if callable(route) else Reply(route)
