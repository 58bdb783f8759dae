"""Reading a body within the limits on time and size."""

import asyncio
from collections.abc import AsyncGenerator

from aiohttp.http_parser import RawResponseMessage
from aiohttp.streams import StreamReader

from crawler.core.settings import NEVER, Fetch
from crawler.net import response
from crawler.net.connections import Link
from crawler.net.decoding import decoder_for
from crawler.net.errors import FetchError

SLOWEST_BYTES_A_SECOND = 128
_SHORTEST_DRIP_WINDOW = 5.0


def too_large(limit: int) -> FetchError:
    return FetchError("too_large", f"larger than fetch.max_size, {limit} bytes")


async def pieces(
    link: Link,
    head: RawResponseMessage,
    body: StreamReader,
    limits: Fetch,
    *,
    decode: bool = True,
) -> AsyncGenerator[bytes]:
    """The decoded body. It ends without an error only if the body is whole."""
    decoder = None
    if decode and "content-encoding" in head.headers:
        decoder = decoder_for(",".join(head.headers.getall("content-encoding")))
    clock = asyncio.get_running_loop().time
    window = max(limits.timeout, _SHORTEST_DRIP_WINDOW)
    deadline = clock() + limits.deadline
    # Only time spent waiting for the server counts, not time spent on our own disk.
    waited, received = 0.0, 0
    while True:
        asked = clock()
        link.deadline = min(asked + limits.timeout, deadline)
        data = await body.readany()
        link.deadline = NEVER
        if not data:
            break
        now = clock()
        waited, received = waited + now - asked, received + len(data)
        if decoder is None:
            yield data
        else:
            for piece in decoder.feed(data):
                yield piece
        if body.is_eof():
            continue
        if now >= deadline:
            raise FetchError("timeout", "not finished within fetch.deadline")
        if waited >= window:
            if received < waited * SLOWEST_BYTES_A_SECOND:
                raise FetchError("timeout", f"slower than {SLOWEST_BYTES_A_SECOND} bytes a second")
            waited, received = 0.0, 0
    if link.was_reset and not head.chunked and response.content_length(head) is None:
        raise FetchError("truncated", "the connection was reset before the body ended")
    if decoder is not None:
        decoder.finish()
