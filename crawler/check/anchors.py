"""Whether a fragment leads to a place in a page."""

import re
from collections.abc import Set
from urllib.parse import unquote

# The top of any page, a text fragment, and the routes and parameters that a script reads.
_NO_ANCHOR = re.compile(r"top\Z|[/!?]|\w+=|.*:~:", re.IGNORECASE | re.DOTALL)
_ON_ANY_FILE = re.compile(r"readme|L\d+(C\d+)?(-L\d+(C\d+)?)?")
_GITHUB_PREFIX = "user-content-"


def names_one(fragment: str) -> bool:
    return _NO_ANCHOR.match(fragment) is None


def is_among(fragment: str, anchors: Set[str], *, as_on_github: bool) -> bool:
    """By HTML's rule, as written or decoded. GitHub's script also tries lower case and a prefix."""
    if fragment in anchors or (decoded := unquote(fragment)) in anchors:
        return True
    if not as_on_github:
        return False
    names = {name.removeprefix(_GITHUB_PREFIX) for name in (decoded, decoded.lower())}
    names |= {_GITHUB_PREFIX + name for name in names}
    return not names.isdisjoint(anchors) or _ON_ANY_FILE.fullmatch(fragment) is not None
