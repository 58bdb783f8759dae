"""Connections through a SOCKS proxy, and whose fault it is when there is none.

The handshake is our own, since blame depends on how far it has come.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from ipaddress import ip_address

import aiohappyeyeballs

from crawler.model import urls
from crawler.model.events import Blame
from crawler.net.errors import FetchError, describe
from crawler.net.proxies import Proxy

# Sends some bytes, and returns so many of the answer.
Ask = Callable[[bytes, int], Awaitable[bytes]]

_NOT_ADMITTED = (0x5C, 0x5D)  # these replies of SOCKS 4 are about who we are
_REPLIES = {  # RFC 1928, 6
    1: "general failure",
    2: "not allowed by its rules",
    3: "network unreachable",
    4: "host unreachable",
    5: "connection refused",
    6: "TTL expired",
    0x5B: "rejected or failed",
}


async def tunnel(
    proxy: Proxy, proxy_addresses: list[str], target: str, port: int, timeout: float
) -> socket.socket:
    """A connected socket. `target` is an address, or a name that the proxy resolves."""
    loop, found = asyncio.get_running_loop(), []
    for address in proxy_addresses:
        found += socket.getaddrinfo(address, proxy.url.port, type=socket.SOCK_STREAM)

    async def ask(request: bytes, size: int) -> bytes:
        await loop.sock_sendall(tunnelled, request)
        answer = b""
        while len(answer) < size:
            if not (more := await loop.sock_recv(tunnelled, size - len(answer))):
                raise ConnectionError("it closed the connection")
            answer += more
        return answer

    try:
        async with asyncio.timeout(timeout):
            tunnelled = await aiohappyeyeballs.start_connection(found)
    except OSError as error:
        raise FetchError("connection", f"can't reach the proxy: {describe(error)}", "us") from None
    connect = _socks_4 if proxy.url.scheme.startswith("socks4") else _socks_5
    user, _, password = (proxy.login or "").encode().partition(b":")
    try:
        async with asyncio.timeout(timeout):
            await connect(ask, target, port.to_bytes(2), user, password)
    except BaseException:
        tunnelled.close()
        raise
    return tunnelled


async def _socks_4(ask: Ask, target: str, port: bytes, user: bytes, password: bytes) -> None:
    is_address = urls.is_address(target) and ":" not in target
    address = ip_address(target if is_address else "0.0.0.1").packed  # a name follows that
    name = b"" if is_address else target.encode() + b"\0"
    await _connect(ask, b"\4\1" + port + address + user + b"\0" + name, 0, 0x5A)
    await ask(b"", 6)


async def _socks_5(ask: Ask, target: str, port: bytes, user: bytes, password: bytes) -> None:
    if max(len(user), len(password)) > 255:
        raise FetchError("connection", "the proxy's name or password is over 255 bytes", "us")
    try:
        method = await ask(b"\5\2\0\2" if user else b"\5\1\0", 2)
        if method == b"\5\2" and user:  # RFC 1929
            if (await ask(b"\1" + _counted(user) + _counted(password), 2))[1]:
                raise _answered("authentication failure", "us")
        elif method != b"\5\0":
            raise _answered("it wants a login" if method[0] == 5 else "not SOCKS 5", "us")
    except OSError as error:
        raise FetchError("connection", f"can't reach the proxy: {describe(error)}", "us") from None
    if urls.is_address(target):
        address = (b"\4" if ":" in target else b"\1") + ip_address(target).packed
    else:
        address = b"\3" + _counted(target.encode())
    await _connect(ask, b"\5\1\0" + address + port, 5, 0)
    _, kind, first = await ask(b"", 3)  # of the address that it has bound
    await ask(b"", {1: 3, 4: 15}.get(kind, first) + len(port))


async def _connect(ask: Ask, request: bytes, version: int, granted: int) -> None:
    try:
        answer = await ask(request, 2)
    except OSError:  # as OpenSSH does when the host refuses
        raise FetchError("connection", "the proxy gave no connection to it", "host") from None
    if answer[0] != version:
        raise _answered("not SOCKS", "us")
    if (code := answer[1]) != granted:
        raise _answered(
            _REPLIES.get(code, f"code {code}"), "us" if code in _NOT_ADMITTED else "host"
        )


def _counted(text: bytes) -> bytes:
    return bytes([len(text)]) + text


def _answered(what: str, blame: Blame) -> FetchError:
    return FetchError("connection", f"the proxy answered: {what}", blame)
