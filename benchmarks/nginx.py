"""A private nginx that listens on loopback addresses only."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trustme

from benchmarks import BenchmarkError
from benchmarks.tools import missing, program

ADDRESSES = [f"127.0.1.{number}" for number in range(1, 201)]
ECHO_MODULE = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")

CONFIG = """
{preamble}
daemon off;
pid nginx.pid;
worker_processes {workers};
events {{ worker_connections 16384; }}
http {{
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    types {{
        image/jpeg jpg; image/png png; image/svg+xml svg; text/html html; text/css css;
        text/javascript js; text/plain txt; text/xml xml;
    }}
    default_type application/octet-stream;
    log_format served '$msec $status';
    access_log {access_log};
    log_not_found off;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 1000000;
    ssl_protocols TLSv1.3;
    root www;
    {servers}
}}
"""
AT_ONCE = """
    location /forbidden/ { return 403; }
    location /echo/ { return 200 $request_uri; }
"""
API = """
    location = /api {
        default_type application/json;
        echo_read_request_body; echo -n '{"product":'; echo_request_body; echo '}';
    }
"""
DELAYED = """
    location / {{ echo_sleep {seconds}; echo_exec /late$uri; }}
    location /late/ {{ internal; alias www/; }}
    location /late/forbidden/ {{ return 403; }}
"""


def free_port() -> int:
    with socket.create_server((ADDRESSES[0], 0)) as probe:
        return int(probe.getsockname()[1])


def _servers(home: Path, port: int, tls: bool, latency: float) -> Iterator[str]:
    locations = DELAYED.format(seconds=latency) if latency else AT_ONCE + API
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    for address in ADDRESSES:
        listen = f"listen {address}:{port} backlog=4096"
        if tls:
            # A certificate each: one with 200 names would make every handshake unusually dear.
            pem = f"{address}.pem"
            authority.issue_cert(address).private_key_and_cert_chain_pem.write_to_path(home / pem)
            listen += f" ssl; ssl_certificate {pem}; ssl_certificate_key {pem}"
        yield f"server {{ {listen}; {locations} }}"


@contextmanager
def serving(home: Path, port: int, *, tls: bool, latency: float, logged: bool) -> Iterator[None]:
    """Serve `home`/www on every address. The certificates' authority is in `home`/ca.pem."""
    nginx = program("nginx", "nginx-light")
    if not ECHO_MODULE.exists():
        raise missing(ECHO_MODULE, "libnginx-mod-http-echo")
    preamble = [f"load_module {ECHO_MODULE};"]
    if os.geteuid() == 0:
        preamble.append("user root;")  # The default, nobody, may not be able to read the checkout.
    config = CONFIG.format(
        preamble="\n".join(preamble),
        workers=max(1, len(os.sched_getaffinity(0)) // 2),
        access_log="access.log served" if logged else "off",
        servers="\n".join(_servers(home, port, tls, latency)),
    )
    (home / "nginx.conf").write_text(config)
    with subprocess.Popen([nginx, "-p", home, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            while not (home / "nginx.pid").exists():  # Written once every address is bound.
                if process.poll() is not None:
                    raise BenchmarkError("nginx did not start; its message is above")
                time.sleep(0.02)
            yield
        finally:
            process.terminate()


def take_body_times(home: Path) -> list[float]:
    """When each 200 was sent since the last call, if requests are logged."""
    with (home / "access.log").open("a+") as log:
        log.seek(0)
        times = [float(at) for at, status in map(str.split, log) if status == "200"]
        log.truncate(0)
    return times
