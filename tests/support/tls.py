"""Certificates for servers on loopback, and a job that trusts them."""

import ssl

import trustme

AUTHORITY = trustme.CA()
CERTIFICATE = AUTHORITY.issue_cert("127.0.0.1")


def server_context(certificate=CERTIFICATE):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


def trusted_by(job, authority=AUTHORITY):
    """Make `job` trust the authority, and return the context for a server."""
    authority.cert_pem.write_to_path(job.folder / "ca.pem")
    job.settings["fetch.ca_file"] = str(job.folder / "ca.pem")
    return server_context()
