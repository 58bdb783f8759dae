"""Hiding the secrets that URLs hold, in any text that is shown or logged."""

import re
from functools import lru_cache
from urllib.parse import unquote

MASK = "***"

_USERINFO = re.compile(r"(?<=://)[^/\s?#]*@")
_NAME = re.compile(r"[?&;#]([\w.%\[\]-]++)=", re.ASCII)
_VALUE = re.compile(r"""[^&;#\s"']+""")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# These are matched against the end of a name's words, which are joined by blanks.
_SECRET = re.compile(
    r"""(?: (?<!page\ )(?<!page)(?<!next\ )(?<!continuation\ )token | secret | signature | jwt | hmac
      | pass\ ?(?:word|wd|phrase|code) | pwd | credentials? | authorization | sess(?:ion)?\ ?id
      | (?:api|app|access|auth|client|license|private|secret|session|subscription)\ ?key
      | (?:access|auth|authorization)\ ?code | \b(?:sig|pass|pw|auth|otp|hdnts) ) (?:\ (?:id|hash))?\Z""",
    re.VERBOSE,
)
# As often these name a sort order or a country, so their values decide.
_MAY_BE_SECRET = re.compile(r"(?:\b(?:key|policy|session|sid|ticket)|\Acode)\Z")
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{6}|[^_]{16}")


@lru_cache(maxsize=1024)
def _words(name: str) -> str:
    return " ".join(_WORD.findall(unquote(name))).lower()


def _is_secret(name: str, value: str) -> bool:
    words = _words(name[-200:])
    return bool(
        _SECRET.search(words) or (_MAY_BE_SECRET.search(words) and _LOOKS_RANDOM.match(value[:64]))
    )


def mask_secrets(text: str) -> str:
    """Hide the logins of URLs, and the values of parameters such as `api_key` or `X-Amz-Signature`."""
    if "@" in text:
        text = _USERINFO.sub(f"{MASK}@", text)
    if "=" not in text:
        return text
    parts, done = [], 0
    for name in _NAME.finditer(text):
        start = name.end()
        if start > done and _is_secret(name[1], _value_at(text, start, start + 64)):
            value = _value_at(text, start, len(text))
            parts += [text[done:start], value and MASK]
            done = start + len(value)
    return "".join(parts) + text[done:]


def _value_at(text: str, start: int, end: int) -> str:
    found = _VALUE.match(text, start, end)
    return found[0] if found else ""
