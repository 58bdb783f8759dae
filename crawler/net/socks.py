"""Connections through a SOCKS proxy, and whose fault it is when there is none."""

import socket

from python_socks import ProxyConnectionError, ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy as Client

from crawler.net.errors import FetchError, describe
from crawler.net.proxies import Proxy

# These replies of SOCKS 4 are about who we are. Any other code is about the destination.
_NOT_ADMITTED = (0x5C, 0x5D)


async def tunnel(
    proxy: Proxy, proxy_addresses: list[str], target: str, port: int, timeout: float
) -> socket.socket:
    """A connected socket. `target` is an address, or a name that the proxy resolves."""
    kind = ProxyType.SOCKS4 if proxy.url.scheme.startswith("socks4") else ProxyType.SOCKS5
    user, _, password = (proxy.login or "").partition(":")
    for address in proxy_addresses:
        client = Client(kind, address, proxy.url.port or 0, user, password, rdns=True)
        try:
            return await client.connect(target, port, timeout)
        except ProxyConnectionError as error:
            cause = describe(error.__cause__ or error)
        except ProxyError as error:
            is_ours = error.error_code is None or error.error_code in _NOT_ADMITTED
            detail = f"the proxy answered: {error}"
            raise FetchError("connection", detail, "us" if is_ours else "host") from None
    raise FetchError("connection", f"can't reach the proxy: {cause}", "us")
