"""The files that CSS refers to, found by the token rules of CSS Syntax Level 3."""

import re
from collections.abc import Iterator

_ESCAPE = r"\\(?:[0-9a-fA-F]{1,6}+[ \t\n]?+|.|\Z)"
_NAME = rf"(?:[\w-]++|[^\x00-\x7f]|{_ESCAPE})++"
# It is slow to compile, so that waits for its first use.
_TOKEN = rf"""(?xs)
    (?: [^-\w\x80-\U0010ffff\\/"'@();{{] | {_NAME}(?!\() | /\*.*?(?:\*/|\Z) | / )*+
    (?: (?P<quote>["']) (?P<string>(?:{_ESCAPE}|(?!(?P=quote))[^\n])*+) (?P<end>.?)
      | (?P<function>{_NAME})?\(
      | @(?P<rule>{_NAME})
      | (?P<mark>.|\Z) )
    """
_MAY_REFER = re.compile(r"""["'\\]|url\(""", re.IGNORECASE)
_UNQUOTED = re.compile(rf"""[ \t\n]*+(?!["'])((?:{_ESCAPE}|[^)])*+)\)?""", re.DOTALL)
_GOOD_URL = re.compile(rf"""((?:{_ESCAPE}|[^\x00-\x20\x7f"'(])*+)[ \t\n]*""", re.DOTALL)
_ESCAPED = re.compile(_ESCAPE, re.DOTALL)
_HEX = re.compile(r"[0-9a-fA-F]+")
_NEWLINE = re.compile(r"\r\n?|\f")
_TAKE_STRINGS = ("url", "src", "image-set", "-webkit-image-set")


Span = tuple[int, int]


def with_plain_newlines(css: str) -> str:
    return _NEWLINE.sub("\n", css)


def references(css: str) -> Iterator[tuple[str, Span]]:
    """Each URL, and where it stands, without its quotes, in `with_plain_newlines(css)`."""
    if not _MAY_REFER.search(css):  # a drawing has thousands of styles such as `fill:rgb(0,0,0)`
        return iter(())
    # An empty URL loads nothing, and `#id` is a part of the page that uses the style.
    return (found for found in _urls(with_plain_newlines(css)) if found[0][:1] not in ("", "#"))


def _urls(css: str) -> Iterator[tuple[str, Span]]:
    rule = ""
    takes_strings: list[bool] = []  # for each open bracket
    position, tokens = 0, re.compile(_TOKEN)
    while position < len(css) and (token := tokens.match(css, position)):
        position = token.end()
        if token["quote"]:
            is_url = takes_strings[-1] if takes_strings else rule == "import"
            if is_url and rule != "namespace" and token["end"] != "\n":
                yield _unescape(token["string"]), token.span("string")
        elif token["rule"]:
            rule = _unescape(token["rule"]).lower()
        elif token["mark"] is None:
            function = _unescape(token["function"] or "").lower()
            if function == "url" and (unquoted := _UNQUOTED.match(css, position)):
                position = unquoted.end()
                if rule != "namespace" and (good := _GOOD_URL.fullmatch(unquoted[1])):
                    yield _unescape(good[1]), (unquoted.start(1), unquoted.start(1) + good.end(1))
            else:
                takes_strings.append(function in _TAKE_STRINGS)
        elif token["mark"] == ")":
            del takes_strings[-1:]
        else:
            rule = ""


def _unescape(text: str) -> str:
    return _ESCAPED.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    if digits := _HEX.match(escape[0], 1):
        code = int(digits[0], 16)
        return chr(code) if 0 < code < 0xD800 or 0xDFFF < code <= 0x10FFFF else "\ufffd"
    return escape[0][1:].strip("\n")
