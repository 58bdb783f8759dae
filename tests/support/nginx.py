"""A real nginx on loopback that serves a folder.

with Nginx(folder, tmp_path) as server:
    ...server.url("/index.html")..., server.requests()
"""

import getpass
import http.client
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pytest

from tests.conftest import wait_for
from tests.support import tls

PROGRAM = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
PYTHON_DOCS = Path("/usr/share/doc/python3.11/html")

needs_python_docs = pytest.mark.skipif(
    PROGRAM is None or not PYTHON_DOCS.is_dir(), reason="needs nginx and Debian's python3.11-doc"
)

_CONFIG = """
daemon off;
master_process off;
user {user};
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    types {{
        text/html html; text/css css; text/plain txt py; text/javascript js; text/xml xml;
        application/json json; image/png png; image/svg+xml svg;
    }}
    default_type application/octet-stream;
    log_format brief '$status $request_uri';
    access_log access.log brief;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} reuseport {ssl};
        root "{root}";
        location = /.ready {{ access_log off; return 204; }}
        {directives}
    }}
}}
"""


class Logged(NamedTuple):
    status: int
    target: str


class Nginx:
    def __init__(self, root, scratch, directives="", secure=False):
        """`directives` go into the server block, as in "gzip on;". For `secure`, see tests/tls.py."""
        self.root = Path(root)
        self._folder = Path(scratch) / "nginx"
        self._directives = directives
        self._secure = secure

    def __enter__(self):
        self._folder.mkdir()
        directives = self._directives
        if self._secure:
            tls.CERTIFICATE.private_key_and_cert_chain_pem.write_to_path(self._folder / "tls.pem")
            directives += "ssl_certificate tls.pem; ssl_certificate_key tls.pem;"
            directives += "ssl_protocols TLSv1.2 TLSv1.3;"
        # Bound but not listening, it keeps the port ours until nginx has it.
        with socket.socket() as reservation:
            reservation.bind(("127.0.0.1", 0))
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            self.port = reservation.getsockname()[1]
            self.origin = f"{'https' if self._secure else 'http'}://127.0.0.1:{self.port}"
            config = _CONFIG.format(
                user=getpass.getuser(),
                port=self.port,
                root=self.root,
                ssl="ssl" if self._secure else "",
                directives=directives,
            )
            (self._folder / "nginx.conf").write_text(config)
            self._process = subprocess.Popen(
                [PROGRAM, "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"]
            )
            try:
                wait_for(self._answers)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, "nginx has exited"
        connect = http.client.HTTPConnection
        if self._secure:
            context = ssl.create_default_context(cadata=tls.AUTHORITY.cert_pem.bytes().decode())
            connect = partial(http.client.HTTPSConnection, context=context)
        with closing(connect("127.0.0.1", self.port, timeout=30)) as connection:
            try:
                connection.request("GET", "/.ready")
            except ConnectionRefusedError:
                return False
            return connection.getresponse().status == 204

    def url(self, path):
        return self.origin + path

    def files(self):
        """Each file that is served, by its URL."""
        paths = sorted(path for path in self.root.rglob("*") if path.is_file())
        return {self.url(quote(f"/{path.relative_to(self.root)}")): path for path in paths}

    def requests(self):
        """The access log so far, oldest first."""
        self._answers()  # its one process has logged all earlier answers by the time it gives this
        lines = (self._folder / "access.log").read_text().splitlines()
        return [Logged(int(line[:3]), line[4:]) for line in lines]
