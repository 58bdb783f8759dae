"""Reading a body within the limits on time and size."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from crawler.model.settings import NEVER, Fetch
from crawler.net.decoding import decoder_for
from crawler.net.errors import FetchError, UnprovenEndError
from crawler.net.http_connection import HttpConnection
from crawler.net.response import Head

SLOWEST_BYTES_A_SECOND = 128
_SHORTEST_DRIP_WINDOW = 5.0


def too_large(limit: int) -> FetchError:
    return FetchError("too_large", f"larger than fetch.max_size, {limit} bytes")


async def pieces(
    connection: HttpConnection,
    head: Head,
    limits: Fetch,
    *,
    decode: bool = True,
    on_read: Callable[[int], None] | None = None,
) -> AsyncGenerator[bytes]:
    """The body, less its content codings if `decode`. It ends without an error only if it is whole."""
    codings = head.transfer_codings
    if decode and "content-encoding" in head.headers:
        codings = ",".join([*head.headers.getall("content-encoding"), codings])
    decoder = decoder_for(codings) if codings else None
    clock = asyncio.get_running_loop().time
    window = max(limits.timeout, _SHORTEST_DRIP_WINDOW)
    deadline = clock() + limits.deadline
    # Only time spent waiting for the server counts, not time spent on our own disk.
    waited, received = 0.0, 0
    while True:
        asked = clock()
        connection.deadline = min(asked + limits.timeout, deadline)
        data = await connection.read()
        connection.deadline = NEVER
        if not data:
            break
        if on_read is not None:
            on_read(len(data))
        now = clock()
        waited, received = waited + now - asked, received + len(data)
        if decoder is None:
            yield data
        else:
            for piece in decoder.feed(data):
                yield piece
        if connection.has_whole_body:
            continue
        if now >= deadline:
            raise FetchError("timeout", "not finished within fetch.deadline")
        if waited >= window:
            if received < waited * SLOWEST_BYTES_A_SECOND:
                raise FetchError("timeout", f"slower than {SLOWEST_BYTES_A_SECOND} bytes a second")
            waited, received = 0.0, 0
    if decoder is not None:
        decoder.finish()
        if decoder.has_seen_end:
            return
    if connection.was_reset:
        raise FetchError("truncated", "the connection was reset before the body ended")
    if connection.lacks_close_notify:
        raise UnprovenEndError
