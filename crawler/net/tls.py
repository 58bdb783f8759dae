"""Which servers we agree to talk TLS with, and how such a connection ended."""

import os
import ssl
from pathlib import Path

from crawler.errors import UsageError

# Python's own list, and after it the suites with RSA key exchange or SHA-1 that browsers still offer.
_CIPHERS = (
    "@SECLEVEL=2:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:DHE+AES:kRSA+AESGCM:kRSA+AES"
    ":!aNULL:!eNULL:!aDSS:!AESCCM"
)


def client_context(ca_file: str | None) -> ssl.SSLContext:
    """It trusts the system's authorities, and those in `ca_file` besides."""
    context = ssl.create_default_context()
    if _has_no_authorities():
        import certifi

        context.load_verify_locations(certifi.where())
    # These are curl's flags. Python's differ by version: from 3.13 on they refuse certificates
    # that lack an extension, and before it they refuse a trusted authority that is no root.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_ciphers(_CIPHERS)
    context.set_alpn_protocols(["http/1.1"])
    if ca_file is not None:
        trust(context, ca_file)
    return context


def _has_no_authorities() -> bool:
    """As python.org's Python for macOS. A user who names their place has chosen, also if it is empty."""
    paths = ssl.get_default_verify_paths()
    if paths.cafile or os.environ.keys() & {paths.openssl_cafile_env, paths.openssl_capath_env}:
        return False
    return not (paths.capath and any(Path(paths.capath).glob("*")))


def trust(context: ssl.SSLContext, ca_file: str) -> None:
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        raise UsageError(f"can't use fetch.ca_file {ca_file}: {error.strerror}") from None


def got_close_notify(session: ssl.SSLObject) -> bool:
    """Whether the server said that it had sent all. The event loops don't tell, so we ask OpenSSL."""
    try:
        return not session.read(1)
    except ssl.SSLError as error:
        return isinstance(error, ssl.SSLZeroReturnError)
