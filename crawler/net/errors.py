"""From exceptions to outcomes. One that is not known here is a bug, and aborts the run."""

import errno
import os
import ssl

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from crawler.model.events import Blame, Disallowed, Failed, Outcome, Rejected

_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}
# These are local too, but may concern only one address family or one destination.
_NO_ROUTE = {errno.ENETUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL}


class PrivateAddressError(OSError):
    """An OSError, because aiohttp's connector passes only those on from a socket factory."""

    def __init__(self, address: str) -> None:
        super().__init__(errno.EACCES, f"{address} is not a public address")


class FetchError(Exception):
    """A fault that our own code noticed, with the reason it is recorded under."""

    def __init__(self, reason: str, detail: str, blame: Blame = "url") -> None:
        super().__init__(detail)
        self.reason = reason
        self.blame = blame


class UnansweredError(FetchError):
    """No response began. On a connection that was used before, that says nothing about the URL."""


class UnprovenEndError(FetchError):
    """All that arrived has been read, and nothing shows that it is all that was sent."""

    def __init__(self) -> None:
        super().__init__("truncated", "the body has no length, and TLS ended without close_notify")


# StoreError is no OSError, so a failing disk is never caught as the network's doing.
NETWORK_ERRORS = (FetchError, OSError, aiohttp.ClientError, HttpProcessingError)


def connect_failure(error: Exception, now: float, *, proxied: bool) -> tuple[Outcome, bool]:
    """The outcome of failing to reach a host, and whether there was no route to it."""
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    if isinstance(cause, PrivateAddressError):
        return Disallowed(at=now, reason="private_address", detail=cause.strerror), False
    code = getattr(cause, "errno", None)
    reason, detail = "connection", describe(cause)
    blame: Blame = "us" if code in _OUT_OF_RESOURCES else "host"
    if isinstance(error, FetchError):
        reason, blame = error.reason, error.blame
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        # str(error) would show the proxy's URL, with its password.
        detail = f"the proxy answered {error.status}"
        blame = "us" if error.status == 407 else "host"
    elif isinstance(error, aiohttp.ClientConnectorCertificateError):
        certificate_error = error.certificate_error
        reason, detail = "tls", getattr(certificate_error, "verify_message", str(certificate_error))
    elif isinstance(cause, ssl.SSLError):
        reason = "tls"
    elif isinstance(cause, TimeoutError):
        reason, detail = "timeout", "no connection within fetch.timeout"
    elif isinstance(error, aiohttp.ClientResponseError):
        detail, blame = "the proxy's answer is not HTTP", "us"
    elif isinstance(error, aiohttp.ClientProxyConnectionError):
        detail, blame = f"can't reach the proxy: {detail}", "us"
    no_route = code in _NO_ROUTE and not proxied
    return Failed(at=now, reason=reason, detail=detail, blame=blame), no_route


def transfer_failure(error: Exception, now: float, status: int | None) -> Outcome:
    """The outcome of a fault after the request was sent. `status` is set once the head arrived."""
    if isinstance(error, FetchError):
        kind = Rejected if error.reason == "too_large" else Failed
        detail = str(error)
        return kind(at=now, reason=error.reason, status=status, detail=detail, blame=error.blame)
    return Failed(at=now, reason="connection", status=status, detail=describe(error))


def describe(error: BaseException) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)  # asyncio would say only "Connect call failed"
    return _printable(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()[:300]
