"""A look-up that waits for its answer as long as the caller likes.

c-ares gives a query 5 s at most, or as little as 250 ms after quick answers, and it drops an answer
that comes later. But it looks at the clock only when it is called, and it reads answers first. So
each query here has a channel of its own, which is called only when its socket has something to read.
"""

import asyncio
import socket

import aiodns
import pycares


async def look_up(name: str, nameservers: tuple[str, ...]) -> list[pycares.AddrInfoNode]:
    """Raises DNSError, as aiodns does."""
    (code, nodes), (_, more) = await asyncio.gather(
        _ask(name, socket.AF_INET, nameservers), _ask(name, socket.AF_INET6, nameservers)
    )
    if code and not more:
        raise aiodns.error.DNSError(code, pycares.errno.strerror(code))
    return nodes + more


async def _ask(
    name: str, family: socket.AddressFamily, nameservers: tuple[str, ...]
) -> tuple[int | None, list[pycares.AddrInfoNode]]:
    loop = asyncio.get_running_loop()
    answer: asyncio.Future[tuple[int | None, list[pycares.AddrInfoNode]]] = loop.create_future()
    watched: set[int] = set()

    def watch(descriptor: int, readable: bool, _writable: bool) -> None:
        if readable and not answer.done():
            watched.add(descriptor)
            loop.add_reader(descriptor, channel.process_read_fd, descriptor)
        elif descriptor in watched:
            watched.remove(descriptor)
            loop.remove_reader(descriptor)

    def finish(result: pycares.AddrInfoResult | None, code: int | None) -> None:
        if not answer.done():
            answer.set_result((code, result.nodes if result else []))

    try:
        channel = pycares.Channel(servers=nameservers, tries=1, sock_state_cb=watch)
    except pycares.AresError as error:  # out of descriptors, say
        raise aiodns.error.DNSError(aiodns.error.ARES_ENOTINITIALIZED, str(error)) from None
    try:
        channel.getaddrinfo(name, None, family=family, type=socket.SOCK_STREAM, callback=finish)
        return await answer
    finally:
        while watched:  # pycares closes sockets on another thread, which may not touch the loop
            loop.remove_reader(watched.pop())
        channel.cancel()
        channel.close()
