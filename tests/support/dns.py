"""A name server on loopback. Names under .test are 127.0.0.1, unless a test says otherwise."""

import asyncio
import socket
import struct
from collections import Counter

import pytest

from tests.support.site import in_server_thread

SERVER_FAILURE, NO_SUCH_NAME, SILENCE = 2, 3, None
_A = 1


class NameServer(asyncio.DatagramProtocol):
    def __init__(self):
        self.answers = {}  # name: an address, an error code or SILENCE
        self.silent = False
        self.delay = 0
        self.delays = {}  # for single names
        self.capacity = float("inf")  # queries at once; the rest get SERVFAIL
        self.asked = Counter()  # queries for A records, by name
        self.in_flight = self.most_in_flight = 0
        in_server_thread(self._listen())
        self.address = "{}:{}".format(*self._transport.get_extra_info("sockname"))

    async def _listen(self):
        self._loop = asyncio.get_running_loop()
        self._transport, _ = await self._loop.create_datagram_endpoint(
            lambda: self, ("127.0.0.1", 0)
        )

    def close(self):
        self._loop.call_soon_threadsafe(self._transport.close)

    def datagram_received(self, query, client):
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode().lower())
            end += 1 + length
        name, kind = ".".join(labels), int.from_bytes(query[end + 1 : end + 3])
        self.asked[name] += kind == _A
        usual = "127.0.0.1" if labels[1:] == ["test"] else NO_SUCH_NAME
        answer = self.answers.get(name, usual)
        if self.silent or answer is SILENCE:
            return
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        if self.in_flight > self.capacity:
            answer = SERVER_FAILURE
        code, record = answer if isinstance(answer, int) else 0, b""
        if not code and kind == _A:
            record = struct.pack("!HHHIH", 0xC00C, _A, 1, 300, 4) + socket.inet_aton(answer)
        head = query[:2] + struct.pack("!5H", 0x8180 | code, 1, bool(record), 0, 0)
        delay = self.delays.get(name, self.delay)
        self._loop.call_later(delay, self._reply, head + query[12 : end + 5] + record, client)

    def _reply(self, message, client):
        self.in_flight -= 1
        if not self._transport.is_closing():
            self._transport.sendto(message, client)


@pytest.fixture(name="dns")
def name_server(job):
    server = NameServer()
    job.settings["network.nameservers"] = [server.address]
    yield server
    server.close()
