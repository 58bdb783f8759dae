"""Which bodies can lead anywhere, as far as their headers tell."""

import re

from crawler.content import links
from crawler.model import classify, urls
from crawler.model.links import Role

# The parsers import these only when they are first used, which keeps other commands quick.
LATE_IMPORTS = ("turbohtml", "w3lib.encoding")
_LINK_HEADER = re.compile(r"^link:(.*)", re.IGNORECASE | re.MULTILINE)
_LINK = re.compile(r"""<([^<>]*)>((?:[^,"<]|"[^"]*")*)""")
_IS_NEXT = re.compile(r""";\s*rel\s*=\s*(?:"(?:[^"]*\s)?)?next(?![^\s";])""", re.IGNORECASE)


def next_page(headers: str | None) -> str | None:
    """The target of `Link: <...>; rel="next"` (RFC 8288) in a response's header text."""
    if not headers or ("ink:" not in headers and "INK:" not in headers):
        return None
    for value in _LINK_HEADER.findall(headers):
        for target, parameters in _LINK.findall(value):
            if _IS_NEXT.search(parameters):
                return str(target).encode("latin-1").decode(errors="replace").strip() or None
    return None


def is_readable(
    role: int | None, content_type: str | None, url: str, next_page: str | None = None
) -> bool:
    """Whether a URL in this role, with a body of this type, can lead anywhere."""
    if role is None or role == Role.CHECK:
        return False
    if role >= Role.SITEMAP or (next_page and role >= Role.PAGE):
        return True
    return links.can_have_links(content_type, url) and (
        role >= Role.PAGE or is_style(content_type, url)
    )


def is_style(content_type: str | None, url: str) -> bool:
    if classify.is_html(content_type):
        return False
    is_labelled = classify.media_type(content_type) == "text/css"
    return is_labelled or urls.path_of(url).lower().endswith(".css")


def memory_for(role: int, size: int) -> int:
    """Roughly what a document and its links take. A small gzip file can list 50,000 URLs."""
    return max(size, 12 << 20) if role >= Role.SITEMAP else size
