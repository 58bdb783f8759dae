"""What a page says, in any language: its names, its visible words, and the logins that it asks for.

Fetchers need this too, so nothing is parsed. Each pattern reads a character once.
"""

import re
from functools import cached_property
from html import unescape
from itertools import pairwise

from crawler.model.settings import PRODUCT_TOKEN

_TITLE = re.compile(r"<title\b[^<>]*+>([^<]*+)", re.IGNORECASE)
_HEADING = re.compile(r"<h1\b[^<>]*+>((?:[^<]++|<(?!/?h[1-6]\b))*+)", re.IGNORECASE)
_FORM = re.compile(r"<form\b(?:[^<]++|<(?!/?form\b))*+", re.IGNORECASE)
_UNSEEN = re.compile(
    r"<(script|style|noscript|template|svg)\b.*?(?:</\1[^<>]*+>|\Z)|<!--.*?(?:-->|\Z)",
    re.IGNORECASE | re.DOTALL,
)
_TAG = re.compile(r"<[a-zA-Z/!?][^<>]*+>?")
_LINK = re.compile(r"<a\s(?:[^<]++|<(?!/?a\b))*+", re.IGNORECASE)
# Chinese and Japanese have no blanks, so each of their characters is a word.
_CJK = r"\u3040-\u30ff\u3400-\u9fff"
# These are slow to compile, so that waits for their first use.
_WORD, _IDEOGRAPH = rf"[{_CJK}]|[^\W{_CJK}]++", f"[{_CJK}]"
# A long run of ASCII, or one of five or more with a digit or a slash.
_TOKEN = re.compile(r"(?<![!-~])(?:[!-~]{21,}+|(?=[!-~]{5})[!-~]*?[0-9/][!-~]*+)")
_SPACED_WORD = re.compile(r"\w\S*+")
_SIGNS = re.sub(r"[\w\s]", "", bytes(range(128)).decode()).encode()
_LABEL = re.compile(
    r"<(label|legend)\b[^<>]*+>((?:[^<]++|<(?!/?(?:label|legend|select)\b))*+)", re.IGNORECASE
)
_DIRECTIVE = re.compile(r"<(?:meta|link)\b([^<>]*+)", re.IGNORECASE)
_NOINDEX = re.compile(r"(?:^|,|[^:]\s)\s*(?:noindex|none)\b", re.IGNORECASE)
_END_OF_CONTENT = re.compile(r"</(?:main|article)\b|<(?:aside|footer)\b", re.IGNORECASE)
_INPUT = re.compile(r"<(form|input)\b([^<>]*+)", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""([\w-]++)(?:\s*+=\s*+(?:"([^"]*+)|'([^']*+)|([^\s"']++)))?""")


class Digest:
    """Each part is worked out when it is first needed."""

    def __init__(self, markup: str) -> None:
        self._markup = markup

    @cached_property
    def title(self) -> str:
        found = _TITLE.search(self._markup)
        return _text(found[1]) if found else ""

    @cached_property
    def heading(self) -> str:
        found = _HEADING.search(self._seen)
        return _text(found[1]) if found else ""

    @cached_property
    def _seen(self) -> str:
        return _UNSEEN.sub(" ", self._markup)

    @cached_property
    def text(self) -> str:
        """With the title and the links."""
        return _text(self._seen)

    @cached_property
    def prose(self) -> str:
        """Without the links."""
        return _text(_LINK.sub(" ", self._seen))

    @cached_property
    def runs(self) -> frozenset[tuple[str, str]]:
        """Each two words in a row. Few of those are common to pages by chance."""
        return frozenset(pairwise(["", *words(self.text), ""]))

    @property
    def has_form(self) -> bool:
        return bool(_INPUT.search(self._seen))

    @property
    def has_login_in_content(self) -> bool:
        """Whether one lies between the main heading and the end of what that heads."""
        if not self.logins:
            return False
        start = heading.end() if (heading := _HEADING.search(self._seen)) else 0
        end = _END_OF_CONTENT.search(self._seen, start)
        return bool(_logins(self._seen[start : end.start() if end else None]))

    @cached_property
    def _directives(self) -> list[dict[str, str]]:
        """The attributes of the tags that speak to robots."""
        tags = _DIRECTIVE.findall(self._markup.partition("<body")[0])
        return [_attributes(tag) for tag in tags if re.search("(?i)noindex|none|canonical", tag)]

    @cached_property
    def says_noindex(self) -> bool:
        return any(
            tag.get("name", "").lower() in ("robots", PRODUCT_TOKEN)
            and _NOINDEX.search(tag.get("content", ""))
            for tag in self._directives
        )

    @property
    def canonical(self) -> str | None:
        """As it is written."""
        named = (tag for tag in self._directives if tag.get("rel", "").lower() == "canonical")
        return next((unescape(tag.get("href", "")) for tag in named), None)

    @property
    def labels(self) -> list[str]:
        """Of its forms' fields."""
        return [_text(label) for _, label in _LABEL.findall(self._markup)]

    @property
    def in_forms(self) -> list[str]:
        return list(map(_text, _FORM.findall(self._seen)))

    @cached_property
    def logins(self) -> frozenset[tuple[str, str]]:
        """Each field for a password, or for the name before it: where it goes, and its name."""
        may_have = any(word in self._markup for word in ("assword", "ASSWORD", "username"))
        return _logins(self._seen) if may_have else frozenset()


def main_heading(title: str, headings: list[tuple[int, str]]) -> int | None:
    """Its place among these levels and texts. The first `h1` may only name the site or a section."""
    if not headings:
        return None
    first = next((place for place, (level, _) in enumerate(headings) if level == 1), 0)
    starts = [title.find(text) if text else -1 for _, text in headings[first : first + 4]]
    named = [
        (start, first + place) for place, start in enumerate(starts) if 0 <= start <= starts[0]
    ]
    return min(named)[1] if named else first


def _logins(markup: str) -> frozenset[tuple[str, str]]:
    found, action = set(), ""
    for tag, rest in _INPUT.findall(markup):
        said = _attributes(rest)
        is_name = "username" in said.get("autocomplete", "")
        if tag.lower() == "form":
            action = said.get("id") or said.get("action", "").partition("?")[0]
        elif is_name or said.get("type", "").lower() == "password":
            found.add((action, said.get("name", "")))
    return frozenset(found)


def _attributes(tag: str) -> dict[str, str]:
    return {name.lower(): "".join(value) for name, *value in _ATTRIBUTE.findall(tag)}


def _text(markup: str) -> str:
    return " ".join(unescape(_TAG.sub(" ", markup)).split())


def words(text: str) -> list[str]:
    return re.findall(_WORD, text.casefold())


def length(text: str) -> int:
    """In words, of which a Chinese or Japanese one has about two characters."""
    if not text:
        return 0
    if text.isascii():
        if len(text) >= 60:
            return text.count(" ") + 1
        return len(text.encode().translate(None, _SIGNS).split())
    spaced, ideographs = re.subn(_IDEOGRAPH, " ", text)
    return (ideographs + 1) // 2 + len(_SPACED_WORD.findall(spaced))


def without_tokens(text: str) -> str:
    """Without what differs from one request to the next: ids, times and addresses."""
    return _TOKEN.sub(" ", text)
