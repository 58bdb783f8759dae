"""The path that a URL would like to have, safe on Linux, macOS and Windows."""

import hashlib
import mimetypes
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from urllib.parse import unquote

from crawler.errors import UsageError
from crawler.export import disposition
from crawler.model.classify import is_html, media_type
from crawler.store.db.database import to_json

_NAME_BYTES = 150
_FOLDER_BYTES = 500
_DEEPEST = 24
_UNSAFE = re.compile(r'[<>:"/\\|?*\ufffd]|^[.\- ~]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9¹²³]|lpt[0-9¹²³]|conin\$|conout\$) *(\.|$)", re.I)
_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z0-9]{1,12}$")
_FIELD = re.compile(r"\{([^{}]+)\}")
BUILT_IN_FIELDS = ("host", "name", "hash", "ext")

# Servers give these to files of any kind, so the URL's own extension knows better.
_VAGUE = ("", "text/plain", "application/octet-stream", "binary/octet-stream")
_SCRIPTS = (".php", ".asp", ".aspx", ".jsp", ".cgi", ".do", ".ashx", ".cfm")
# A query on these is only a version, and a page opened from disk looks for the bare name.
_VERSIONED = (".css", ".js", ".mjs", ".woff", ".woff2", ".ttf", ".otf", ".eot", ".ico", ".svg")
# A browser opens these from disk only under the right extension. The first is the usual one.
_STRICT = {
    "text/html": (".html", ".htm"),
    "application/xhtml+xml": (".xhtml", ".html", ".htm"),
    "text/css": (".css",),
    "application/pdf": (".pdf",),
    "image/jpeg": (".jpg", ".jpeg"),
    "image/png": (".png",),
    "image/apng": (".png", ".apng"),
    "image/gif": (".gif",),
    "image/webp": (".webp",),
    "image/avif": (".avif",),
    "image/svg+xml": (".svg", ".svgz"),
}
_USUAL = {
    "text/javascript": ".js",
    "application/x-javascript": ".js",
    "application/gzip": ".gz",
    "application/x-gzip": ".gz",
    "application/xml": ".xml",
    "text/markdown": ".md",
    "font/woff": ".woff",
    "font/woff2": ".woff2",
    "audio/ogg": ".ogg",
    "audio/wav": ".wav",
}


@cache
def _known_types() -> mimetypes.MimeTypes:
    return mimetypes.MimeTypes()  # Python's own table, so that names don't depend on the machine


@cache
def _sniffer(*, is_strict: bool) -> Callable[[bytes], str | None]:
    import filetype

    types = [each for each in filetype.TYPES if each.mime in _STRICT or not is_strict]
    return lambda start: getattr(filetype.match(start, types), "mime", None)


def _usual_extension(kind: str) -> str | None:
    if kind in _STRICT:
        return _STRICT[kind][0]
    if kind.endswith(("+xml", "+json")):
        return "." + kind.rpartition("+")[2]
    return _USUAL.get(kind) or _known_types().guess_extension(kind, strict=False)


def _own_extension(name: str) -> str:
    found = _EXTENSION.search(name)
    own = found[0].lower() if found and found[0].lower() not in _SCRIPTS else ""
    return "" if own[1:].isdecimal() else own  # a version or an id, such as 2101.00001


def telling_bytes(content_type: str | None) -> int:
    """How much of a body's start `extension` goes by. Only office files need more than a picture."""
    return 8192 if media_type(content_type) in _VAGUE else 512


def extension(name: str, content_type: str | None, start: bytes) -> str:
    """The right extension for a body that starts with `start`, and whose URL ends in `name`."""
    own, kind = _own_extension(name), media_type(content_type)
    if start and (
        kind.startswith("image/") or (kind in _VAGUE and kind != "text/plain" and not own)
    ):
        # Many formats are TIFF inside, so for one with a name of its own only a few types count.
        kind = _sniffer(is_strict=bool(own))(start) or kind
    if own and (kind not in _STRICT or own in _STRICT[kind]):
        return own
    return _usual_extension(kind) or ".bin"


def tag(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


def fold(name: str) -> str:
    """Names with the same result are one name on some disk."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).upper().casefold())


@lru_cache(maxsize=4096)
def safe(name: str) -> str:
    if not name.isprintable():
        name = "".join(char if char.isprintable() else "_" for char in name)
    name = _UNSAFE.sub("_", name.encode()[:_NAME_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or _DEVICE.match(name) else name


def tagged(name: str, suffix: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return f"{stem}~{suffix}.{ending}" if dot else f"{name}~{suffix}"


def url_parts(url: str) -> tuple[list[str], str]:
    """The host and the decoded segments of the path, and the query with its mark."""
    if "#" in url:  # a hash route's segments go on below the app's folder
        app, _, route = url.partition("#")
        app, mark, query = app.partition("?")
        url = f"{app.removesuffix('/')}/{route.lstrip('!/')}{mark}{query}"
    address, mark, query = url.partition("?")
    host, *segments = address.split("/")[2:]
    parts = [host.replace(":", "_"), *map(unquote, segments)]
    parts[-1] = parts[-1] or "index"
    return parts, mark + query


def wanted_path(parts: list[str], ending: str, suffix: str | None) -> list[str]:
    """`parts` made safe. The last gets `ending`, and `suffix` if that is given."""
    *folders, name = map(safe, parts)
    del folders[_DEEPEST:]
    while len("/".join(folders).encode()) > _FOLDER_BYTES:
        folders.pop()
    if not name.lower().endswith(ending):
        name += ending
    return [*folders, tagged(name, suffix) if suffix else name]


def path_for_url(url: str, content_type: str | None, start: bytes) -> list[str]:
    """A name that has lost part of its URL gets a tag, so that it does not depend on others."""
    parts, query = url_parts(url)
    is_exact = (not query or parts[-1].endswith(_VERSIONED)) and safe(parts[-1]) == parts[-1]
    ending = extension(parts[-1], content_type, start)
    return wanted_path(parts, ending, None if is_exact else tag(url))


def suggested_path(
    url: str, headers: str | None, content_type: str | None, start: bytes
) -> list[str] | None:
    """With the server's name for the file. A page, or a URL that names its file, keeps its own."""
    offer = disposition.suggestion(headers)
    if offer is None or (is_html(content_type) and not offer.is_attachment):
        return None
    parts, query = url_parts(url)
    if _own_extension(parts[-1]) and (not query or parts[-1].endswith(_VERSIONED)):
        return None
    ending = extension(offer.name, content_type, start)
    return wanted_path([*parts[:-1], offer.name], ending, None)


class NameTemplate:
    """Such as `{label}/{id}`. A value never adds a folder; the extension is added if absent."""

    def __init__(self, text: str) -> None:
        self._segments = text.removesuffix(".{ext}").removesuffix("{ext}").split("/")
        self.fields = _FIELD.findall(text)
        bare = _FIELD.sub("x", text)
        if not self.fields or "{" in bare or "}" in bare:
            raise UsageError(f"the name {text!r} needs fields in braces, such as {{label}}/{{id}}")
        if {"", ".", ".."} & set(self._segments) or "{ext}" in "/".join(self._segments):
            raise UsageError(
                f"the name {text!r} must be a relative path, with {{ext}} at most last"
            )

    def fill(self, url: str, row: Mapping[str, object]) -> list[str]:
        parts, _ = url_parts(url)
        values = {"host": parts[0], "name": _EXTENSION.sub("", parts[-1]), "hash": tag(url), **row}
        return [
            _FIELD.sub(lambda field: as_text(values.get(field[1])), segment)
            for segment in self._segments
        ]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else to_json(value)
