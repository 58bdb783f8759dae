"""One spelling for each URL: WHATWG normalisation, with no credentials.

It has no fragment either, unless that is a hash route of a source that renders.
"""

import re
from fnmatch import translate
from functools import lru_cache
from urllib.parse import unquote

import ada_url

MAX_URL_LENGTH = 8192

_HTTP = ("http://", "https://")
# An origin, then a path and a query that normalising would leave as they are.
_PLAIN = re.compile(
    r"(https?://[\w.:-]++)(?:/(?!\.|%2[eE])[\w!$%&'()*+,.:;=@~-]*+)++(?:\?[\w!$%&()*+,./:;=?@~-]*+)?",
    re.ASCII,
)
_ROUTE = re.compile(r"#!?/[^#]+|#![^#/][^#]*")
_ESCAPED_TEXT = re.compile(r"(?:%[89A-Fa-f][0-9A-Fa-f])+")
_PUNYCODE_HOST = re.compile(r"\A(https?://)([\w.-]*xn--[\w.-]*)")


class InvalidUrlError(ValueError):
    """The text is not an http(s) URL. The message says why."""


class UnsupportedSchemeError(InvalidUrlError):
    """The text is a URL, but of a scheme that we don't speak."""


def looks_like_url(text: str) -> bool:
    return text[:8].lower().startswith(_HTTP)


def parse(text: str) -> tuple[str, str, str | None]:
    """Return the normalised URL, its origin, and the `user:password` taken out of it."""
    plain = _PLAIN.fullmatch(text) if len(text) < MAX_URL_LENGTH else None
    if plain and _is_normal(origin := plain[1]):
        return text, origin, None
    return _parse(text)


def route_of(reference: str) -> str:
    """Its hash route, such as `#/guide` or `#!/guide`, as a browser spells it; or else nothing."""
    if "#" not in reference:
        return ""
    href: str = ada_url.join_url("http://host/", reference[reference.index("#") :])
    found = _ROUTE.match(href, len("http://host/"), MAX_URL_LENGTH)
    return found[0] if found else ""


def without_route(url: str) -> str:
    return url.partition("#")[0]


@lru_cache(maxsize=4096)
def _is_normal(origin: str) -> bool:
    return _parse(origin)[1] == origin


def _parse(text: str) -> tuple[str, str, str | None]:
    if not looks_like_url(text):
        raise InvalidUrlError("it does not start with http:// or https://")
    try:
        href: str = ada_url.URL(text).href
    except ValueError:
        raise InvalidUrlError("its host or port is malformed") from None
    return _split(href)


def resolve(base: str, reference: str) -> str:
    """Resolve a link or a Location as a browser would. Credentials in it are dropped."""
    try:
        href: str = ada_url.join_url(base, reference)
    except ValueError:
        raise InvalidUrlError("its host or port is malformed") from None
    if not href.startswith(_HTTP):
        raise UnsupportedSchemeError(f"{href.partition(':')[0]}: is not http or https")
    return _split(href)[0]


def _split(href: str) -> tuple[str, str, str | None]:
    if "#" in href:
        href = href.partition("#")[0]
    if len(href) > MAX_URL_LENGTH:
        raise InvalidUrlError(f"it is longer than {MAX_URL_LENGTH} characters")
    origin = href[: href.index("/", 8)]
    if "@" not in origin:
        return href, origin, None
    scheme, _, authority = origin.partition("://")
    userinfo, _, host = authority.rpartition("@")
    user, _, password = userinfo.partition(":")
    bare_origin = f"{scheme}://{host}"
    return bare_origin + href[len(origin) :], bare_origin, f"{unquote(user)}:{unquote(password)}"


def origin_of(url: str) -> str:
    """`scheme://host[:port]` of a normalised URL."""
    return url[: url.index("/", 8)]


def is_at_home(origin: str, home: str) -> bool:
    """Whether what is meant for the origin `home` may go to `origin`: itself, or its https twin."""
    return origin in (home, home.replace("http:", "https:", 1))


def path_of(url: str) -> str:
    return url[url.index("/", 8) :].partition("?")[0].partition("#")[0]


def place_of(url: str) -> str:
    """The host, port and path, which are the same over http and https."""
    return url.partition("://")[2].partition("?")[0].partition("#")[0]


def authority_of(origin: str) -> str:
    return origin.partition("://")[2]


def hostname_of(origin: str) -> str:
    authority = authority_of(origin)
    if authority.startswith("["):
        return authority[1 : authority.index("]")]
    return authority.partition(":")[0]


def is_address(hostname: str) -> bool:
    """Normalising rewrites, or refuses, every host that ends in a number."""
    return ":" in hostname or hostname.rpartition(".")[2].isdigit()


def is_possible_hostname(hostname: str) -> bool:
    """Whether DNS could hold this name at all (RFC 1035, 2.3.4)."""
    name = hostname.removesuffix(".")
    return len(name) <= 253 and all(0 < len(label) <= 63 for label in name.split("."))


def readable(url: str) -> str:
    """As a browser's address bar shows it: with its letters in place of their escapes."""

    def letters(run: re.Match[str]) -> str:
        text = unquote(run[0])
        return text if text.isprintable() and "\ufffd" not in text else run[0]

    url = _PUNYCODE_HOST.sub(lambda found: found[1] + ada_url.idna_to_unicode(found[2]), url)
    return _ESCAPED_TEXT.sub(letters, url)


def matcher(patterns: tuple[str, ...]) -> re.Pattern[str] | None:
    """`*` is the only wildcard. A pattern fits the start of a URL or of its path, or any part."""
    parts = []
    for pattern in patterns:
        text = translate(re.sub(r"([?\[])", r"[\1]", pattern if "*" in pattern else f"{pattern}*"))
        if pattern.startswith("/"):
            text = f"https?://[^/]*{text}"
        elif "://" not in pattern:
            text = f".*{text}"
        parts.append(text)
    return re.compile("|".join(parts)) if parts else None
