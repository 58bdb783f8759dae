"""Turn the references in one document into URLs."""

import re
from functools import lru_cache
from urllib.parse import quote

from crawler.content.documents import ParseError
from crawler.model import urls

MAX_URLS = 500_000
MAX_URL_TEXT = 64 << 20

_LONGEST_CACHED, _MOST_CACHED = 400, 8192
_ROOTED = ("/", "http://", "https://")
_NAMES_A_PATH = re.compile(r"https?://|[\w./][^:]*\Z")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_UNENCODABLE = re.compile(rb"&#(\d+);")
_SAFE_IN_QUERY = "!$%&()*+,/:;=?@[\\]^`{|}"


class LinkResolver:
    """Resolves against a document's base, and refuses a document that yields too much."""

    def __init__(self, base: str, codec: str = "utf-8") -> None:
        self._base = base = urls.without_route(base)
        self._folder = base[: base.partition("?")[0].rfind("/") + 1]
        self._root = base[: base.find("/", len("https://")) + 1] or base
        self._codec = None if codec.startswith(("utf-", "replacement")) else codec
        self._count = self._length = 0

    def resolve_all(self, references: list[str], base: str | None = None) -> list[str]:
        """The http(s) URLs that these refer to, each once and in order."""
        if not references:
            return []
        known = _site_wide(self._root) if base is None and self._codec is None else {}
        # The `#` stays, because blanks before it are part of the URL and blanks at the end are not.
        texts = [*{(t[: t.find("#") + 1] if "#" in t else t): None for t in references}]
        # A menu is the same on every page, and is looked up here without a call for each link.
        found = list(map(known.get, texts))
        unknown = [n for n, url in enumerate(found) if url is None]
        self._spend(len(found) - len(unknown), 0)
        for position in unknown:
            text = texts[position]
            url = found[position] = self.resolve(text, base)
            if url and len(url) + len(text) <= _LONGEST_CACHED and text.startswith(_ROOTED):
                known[text] = url
        if len(known) > _MOST_CACHED:
            known.clear()
        return list(filter(None, dict.fromkeys(found)))

    def resolve(self, reference: str, base: str | None = None) -> str | None:
        """The http(s) URL that this refers to, if any. `base` overrides the document's."""
        url, length = None, len(base or self._base) + len(reference)
        if len(reference) <= urls.MAX_URL_LENGTH:
            if self._codec and not reference.isascii():
                reference = _with_encoded_query(reference, self._codec)
            if base is None and length <= _LONGEST_CACHED and _NAMES_A_PATH.match(reference):
                # The pages of one folder repeat each other's links, and those of one site its menu.
                is_rooted = reference.startswith(_ROOTED)
                url = _cached_url(self._root if is_rooted else self._folder, reference)
            else:
                url = _url(base or self._base, reference)
        self._spend(1, len(url) if url else min(length, urls.MAX_URL_LENGTH))
        return url

    def _spend(self, count: int, length: int) -> None:
        self._count, self._length = self._count + count, self._length + length
        if self._count > MAX_URLS:
            raise ParseError(f"it has more than {MAX_URLS:,} links")
        if self._length > MAX_URL_TEXT:
            raise ParseError(f"its links add up to more than {MAX_URL_TEXT >> 20} MiB")


@lru_cache(maxsize=2)
def _site_wide(root: str) -> dict[str, str]:
    """The URLs of references that mean the same on each page of a site."""
    return {}


def _url(base: str, reference: str) -> str | None:
    try:
        return urls.resolve(base, reference)
    except urls.InvalidUrlError:
        return None


_cached_url = lru_cache(maxsize=_MOST_CACHED)(_url)


def _with_encoded_query(reference: str, codec: str) -> str:
    """Browsers send a link's query in the page's charset, and the rest in UTF-8."""

    def encode(run: re.Match[str]) -> str:
        encoded = _UNENCODABLE.sub(rb"%26%23\1%3B", run[0].encode(codec, "xmlcharrefreplace"))
        return quote(encoded, _SAFE_IN_QUERY)

    path, mark, query = reference.partition("?")
    return path + mark + _NOT_ASCII.sub(encode, query)
