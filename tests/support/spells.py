"""A site that can be edited, and that has bad spells."""

import hashlib
import random
from itertools import count

from tests.support.site import Reply, html, redirect

_WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in ("ra", "lin", "mo", "sek")]
_IDS = count(10**6)
FORM = (
    "<html><title>Welcome</title><form method=post><input type=hidden name=csrf value={}>"
    "<input name=user><input type=password name=pw><button>Go</button></form></html>"
)


def prose(seed, words=60):
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def page(seed, links=(), footer="made in 2026"):
    anchors = "".join(f'<li><a href="{link}">{link}</a>' for link in links)
    return (
        f"<!doctype html><html><title>{seed}</title><ul>{anchors}</ul>"
        f"<p>{prose(seed)}</p><footer>{footer}</footer></html>"
    )


SPELLS = {
    "login": lambda request: redirect(f"/gate?next={request.target}"),
    "login_in_place": lambda request: html(FORM.format(next(_IDS))),
    "maintenance": lambda request: html("<html><h1>Down for maintenance</h1></html>"),
    "request_id": lambda request: html(
        f"<html><h1>Something went wrong</h1>No {request.target}. Request {next(_IDS):x}</html>"
    ),
    "foreign": lambda request: html(
        f"<html><h1>Wartungsarbeiten</h1><p>Wir sind gleich wieder da. Nr. {next(_IDS)}</html>"
    ),
    "empty": lambda request: html(""),
    "404": lambda request: 404,
    "401": lambda request: 401,
}


class Files:
    """Serves `files`, by path, with ETags. While `spell` is set, that answers in their place."""

    def __init__(self, serve, files):
        self.files, self.spell = files, None
        self.site = serve(default=self._answer)
        del self.site.routes["/robots.txt"]
        self.url = self.site.url

    def _answer(self, request):
        if request.target.startswith("/gate"):
            return html(FORM.format(next(_IDS)))
        if self.spell is not None and (reply := self.spell(request)) is not None:
            return reply
        content = self.files.get(request.target, 404)
        if not isinstance(content, str | bytes):
            return content
        kind = "application/octet-stream" if isinstance(content, bytes) else "text/html"
        kind = "text/plain" if request.target.endswith(".txt") else kind
        etag = f'"{hashlib.md5(repr(content).encode()).hexdigest()}"'
        if request.headers.get("if-none-match") == etag:
            return Reply(status=304, headers={"ETag": etag})
        return Reply(content, headers={"ETag": etag, "Content-Type": kind})

    def asked(self, action):
        """The requests that `action` makes, but for robots.txt."""
        before = len(self.site.requests)
        action()
        return self.site.targets[before:]


def manual(sections=5, pages=4):
    """A start page, sections, their pages with a data file each, a broken and a closed link."""
    tops = [f"/s{s}/" for s in range(sections)]
    files = {
        "/robots.txt": "User-agent: *\nDisallow: /closed",
        "/": page("start", [*tops, "/broken", "/closed"]),
        "/closed": page("closed"),
    }
    for top in tops:
        leaves = [f"{top}p{n}.html" for n in range(pages)]
        files[top] = page(top, ["/", *leaves])
        for leaf in leaves:
            data = leaf.replace(".html", ".data")
            files[leaf], files[data] = page(leaf, [top, data]), b"\0\1" + prose(data).encode()
    return files


def papers(count=100):
    return {f"/{n % 4}/{n}.pdf": b"%PDF-1.4\n\0" + prose(n).encode() for n in range(count)}


def standing(job):
    """States, links and the folder, without what depends on when a URL was last asked for."""
    rows = {
        row.url: (
            "good" if row.state in ("fetched", "unchanged") else (row.state, row.reason),
            row.sha256,
            sorted(row.found_on),
        )
        for row in job.crawler.urls()
        if not row.delisted
    }
    return rows, folder(job)


def folder(job):
    out = job.folder / "out"
    files = (path for path in out.rglob("*") if path.is_file() and ".crawler" not in path.parts)
    return {str(p.relative_to(out)): p.read_bytes() for p in files if p.name != "manifest.jsonl"}


def changes(job):
    return [(change.url, change.change, change.sha256) for change in job.crawler.changes()]
