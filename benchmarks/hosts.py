"""Host names for the benchmark: a stub DNS server, and addresses that refuse or hang."""

import socket
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from socketserver import BaseRequestHandler, UDPServer

REFUSING = "127.0.2.1"
HANGING = "127.0.2.2"

HEADER_SIZE = 12
TYPE_A = b"\x00\x01"
ANSWER_FLAGS = 0x8580  # A response, authoritative, recursion desired and available.
NO_SUCH_NAME = 3
A_RECORD = struct.pack("!HHHIH", 0xC000 | HEADER_SIZE, 1, 1, 3600, 4)


def _answer(query: bytes, zone: Mapping[str, str]) -> bytes:
    labels, at = [], HEADER_SIZE
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size])
        at += 1 + size
    address = zone.get(b".".join(labels).decode().lower())
    wants_ipv4 = query[at + 1 : at + 3] == TYPE_A
    record = A_RECORD + socket.inet_aton(address) if address and wants_ipv4 else b""
    flags = ANSWER_FLAGS | (0 if address else NO_SUCH_NAME)
    header = query[:2] + struct.pack("!5H", flags, 1, bool(record), 0, 0)
    return header + query[HEADER_SIZE : at + 5] + record


@contextmanager
def nameserver(zone: Mapping[str, str]) -> Iterator[str]:
    """Answer for the names in `zone` and deny all others. Yields "address:port"."""

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            query, channel = self.request
            channel.sendto(_answer(query, zone), self.client_address)

    with UDPServer(("127.0.0.1", 0), Handler) as server:
        # A dropped query would cost the client a whole resolver timeout.
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.socket.getsockname()[1]}"
        finally:
            server.shutdown()


@contextmanager
def bad_addresses(port: int) -> Iterator[None]:
    """Hold REFUSING without listening, and listen on HANGING without ever accepting."""
    with socket.socket() as refusing, socket.create_server((HANGING, port), backlog=4096):
        refusing.bind((REFUSING, port))
        yield
