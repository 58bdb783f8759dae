"""The file name that a server suggests in `Content-Disposition` (RFC 6266)."""

import re
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import NamedTuple
from urllib.parse import unquote

_HEADER = re.compile(r"^content-disposition[ \t]*:(.*)", re.IGNORECASE | re.MULTILINE)


class Suggestion(NamedTuple):
    name: str  # without folders, and not yet made safe
    is_attachment: bool


def suggestion(headers: str | None) -> Suggestion | None:
    """`headers` are the bytes that were sent, read as Latin-1."""
    found = _HEADER.search(headers or "")
    if found is None:
        return None
    text = found[1].strip()
    with suppress(UnicodeError):  # many servers send UTF-8 as it is
        text = text.encode("latin-1").decode()
    name = re.split(r"[/\\]", _file_name(text))[-1].strip()
    return Suggestion(name, not text.lower().startswith("inline")) if name.strip(". ") else None


def _file_name(header: str) -> str:
    message = Message()
    message["Content-Disposition"] = header
    try:
        parameters = message.get_params([], "Content-Disposition")
        # The value of `filename*` is a tuple. It comes last, and wins.
        *_, value = (value for key, value in parameters if key.lower() == "filename")
        return unquote(value) if isinstance(value, str) else collapse_rfc2231_value(value)
    except (ValueError, TypeError):  # there is no name, or its charset or its parts make no sense
        return ""
