"""Spell text, code and links in CommonMark, so that nothing in them is taken for markup."""

import re
from urllib.parse import quote

# A NUL, which no parsed text holds, stands for markup that is put in after escaping.
MARK = "\0"

_MAY_BE_SPECIAL = re.compile(r"[\\`*\[\]<_&~!]")
_SPECIAL = re.compile(
    r"[\\`*\[\]<_&~!]"
    r"(?:(?<=[\\`*\[\]~])|(?<=<)(?! )|(?<=&)(?=#?\w+;)|(?<=!)(?=\0)"
    r"|(?<=_)(?:(?<![^\W_]_)|(?![^\W_])))"
)
_MAY_OPEN_BLOCK = frozenset("#>+=|:-0123456789")
_OPENS_BLOCK = re.compile(r"(?=[#>+=|:-])|\d{1,9}(?=[.)](?: |$))")
_ESCAPED_NUMBER = re.compile(r"^(\d+)\\(?=[.)])")
_BACKTICKS = re.compile(r"`+")
_NOT_IN_DESTINATION = re.compile(r"[\x00-\x20<>()\\|`]")
_ENTITY = re.compile(r"&(?=#?\w+;)")


def escape(text: str) -> str:
    return _SPECIAL.sub(_with_backslash, text) if _MAY_BE_SPECIAL.search(text) else text


def escape_line(line: str) -> str:
    line = escape(line)
    if line[:1] in _MAY_OPEN_BLOCK and (found := _OPENS_BLOCK.match(line)):
        return f"{found[0]}\\{line[found.end() :]}"
    return line


def in_heading(line: str) -> str:
    """A number can't open a list there, so it needs no escape."""
    return _ESCAPED_NUMBER.sub(r"\1", line)


def code_span(code: str) -> str:
    if "`" not in code:
        return f"`{code}`"
    ticks = _longer_run(code)
    return f"{ticks} {code} {ticks}"


def code_block(code: str, language: str) -> str:
    fence = _longer_run(code).ljust(3, "`")
    return f"{fence}{language}\n{code}\n{fence}"


def code_in_cell(code: str) -> str:
    """A table's row is one line, so only HTML can keep the lines of code in it."""
    return "<pre>" + "<br>".join(map(escape, code.split("\n"))) + "</pre>"


def destination(url: str) -> str:
    url = _NOT_IN_DESTINATION.sub(lambda found: quote(found[0]), url)
    return _ENTITY.sub("&amp;", url) if ";" in url else url


def _with_backslash(found: re.Match[str]) -> str:
    return "\\" + found[0]


def _longer_run(code: str) -> str:
    return max(_BACKTICKS.findall(code), default="") + "`"
