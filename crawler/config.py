"""From a TOML file and `--set` options to frozen settings."""

import ipaddress
import os
import re
import time
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from types import UnionType
from typing import Any

import msgspec
from msgspec import inspect

from crawler.errors import UsageError
from crawler.model import urls
from crawler.model.addresses import host_pattern
from crawler.model.settings import (
    DAY,
    HEADER_NAME,
    HOUR,
    MINUTE,
    NEVER,
    NOT_IN_HEADER,
    Login,
    Section,
    Settings,
    Source,
    check_handler,
)

DEFAULT_FILE = Path("crawler.toml")

_SECONDS = {"ms": 0.001, "s": 1.0, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_BYTES = {"": 1, "b": 1} | {
    prefix + unit: base**power
    for power, prefix in enumerate("kmgt", 1)
    for unit, base in (("b", 1000), ("ib", 1024))
}
_AMOUNT = r"(\d{1,15}(?:\.\d+)?)\s*([a-z]*)\s*"
_OWN_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "range"} | {
    f"if-{condition}" for condition in ("range", "none-match", "modified-since")
}
_LONGEST = 36500 * DAY
_TOML_MISTAKES = {
    r"[\xa0\u2000-\u200d\u202f\u3000\ufeff]": "the line holds a non-breaking or invisible space",
    r"[\u2018-\u201f]": "use straight quotes",
    r'"[^"]*\\': "put text with backslashes in 'single quotes'",
    r"=\s*(?:True|False|TRUE|FALSE|yes|no)\b": "write true or false",
    r"^[^=]*=\s*(?!true|false)[\d.]*[A-Za-z*/~$]": 'put text, durations and sizes in "quotes"',
}


def load(file: Path | None = None, overrides: Iterable[tuple[str, object]] = ()) -> Settings:
    """Read `file`, if one is given, and lay values such as ("fetch.timeout", "5s") over it."""
    settings = Settings()
    if file is not None:
        table = {"store": settings.store} | _read(file)
        settings = _Reader(str(file), file.absolute().parent).section(settings, table, "")
    for path, value in overrides:
        for key in reversed(path.split(".")):
            value = {key: value}
        settings = _Reader("--set", Path.cwd()).section(settings, value, "")
    return settings


def store_named_in(file: Path) -> str:
    """The `store` of a file that may have mistakes in its other lines."""
    import tomllib  # which is slow to import, and many commands read no TOML

    store = Settings().store
    for line in re.split(r"(?m)^\s*\[", file.read_text("utf-8-sig", "replace"))[0].splitlines():
        with suppress(ValueError):
            store = tomllib.loads(line).get("store", store)
    reader = _Reader(str(file), file.absolute().parent)
    return str(reader.section(Settings(), {"store": store}, "").store)


def _read(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        content = file.read_text("utf-8-sig")
        return tomllib.loads(content)
    except OSError as error:
        raise UsageError(f"can't read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file}: TOML must be UTF-8; save it again in that encoding") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: not valid TOML: {error}{_hint(content, error)}") from None


def _hint(content: str, error: Exception) -> str:
    """The likely mistake. The line itself is not repeated, as it may hold a secret."""
    place = re.search(r"at line (\d+)", str(error))
    line = content.split("\n")[int(place[1]) - 1] if place else content.rpartition("\n")[2]
    return next(
        (f"; {hint}" for pattern, hint in _TOML_MISTAKES.items() if re.search(pattern, line)), ""
    )


def parse_override(override: str) -> tuple[str, object]:
    """`section.key=VALUE`, where VALUE is TOML or a bare word."""
    import tomllib

    path, equals, text = override.partition("=")
    if not equals:
        raise UsageError(f"--set {override}: write it as section.key=VALUE")
    try:
        return path.strip(), tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return path.strip(), text


class _Reader:
    def __init__(self, where: str, folder: Path) -> None:
        self._where = where
        self._folder = folder
        self._notations: dict[str, Callable[[Any], object]] = _NOTATIONS | {
            "path": self._path,
            "storage": self._storage,
            "handler": self._handler,
        }

    def _path(self, value: object) -> str:
        if value == "-":
            raise ValueError("- stands for standard input or output; name a file or a folder")
        return os.path.normpath(self._folder / os.path.expanduser(_text(value)))  # noqa: PTH111

    def _handler(self, value: object) -> str:
        try:
            check_handler(_text(value))
        except UsageError as error:
            raise ValueError(error) from None
        return self._path(value)

    def _storage(self, value: object) -> str:
        if "://" not in _text(value):
            return self._path(value)
        if not re.fullmatch(r"s3://[\w.-]+(/[\w./=-]*)?", _text(value)):
            raise ValueError('it must be a folder or "s3://bucket/prefix", with no credentials')
        return _text(value).rstrip("/")

    def section(self, base: Any, table: object, name: str) -> Any:
        """`base`, a section or its class, with the values of `table` in place of its own."""
        kind: Any = base if isinstance(base, type) else type(base)
        if not isinstance(table, dict):
            raise UsageError(f"{self._where}: {name} must be a table, as in [{name}]")
        hints = typing.get_type_hints(kind, include_extras=True)
        values = {}
        for key, value in table.items():
            path = f"{name}.{key}" if name else key
            if key not in kind.__struct_fields__:
                raise UsageError(f"{self._where}: unknown key {path}; {_suggest(path)}")
            values[key] = self._value(getattr(base, key), hints[key], value, path)
        if base is not kind:
            return msgspec.structs.replace(base, **values)
        for field in msgspec.structs.fields(kind):
            if field.required and field.name not in values:
                raise UsageError(f"{self._where}: each [[{name}]] needs {field.name}")
        if kind is Source and sum(key in values for key in Source.KINDS) != 1:
            kinds = ", ".join(Source.KINDS)
            raise UsageError(f"{self._where}: each [[source]] needs exactly one of {kinds}")
        return kind(**values)

    def _value(self, current: object, hint: Any, value: object, path: str) -> object:
        if isinstance(current, Section):
            return self.section(current, value, path)
        if typing.get_origin(hint) is tuple:
            if not isinstance(value, list):
                raise UsageError(f"{self._where}: write each {path} as [[{path}]]")
            return tuple(self.section(typing.get_args(hint)[0], item, path) for item in value)
        notation = getattr(hint, "__metadata__", (None,))[0]
        try:
            value = _expand(value)
            if isinstance(notation, str):
                return self._notations[notation](value)
            return _plain(value, hint)
        except ValueError as error:
            raise UsageError(f"{self._where}: bad value for {path}: {error}") from None


def _plain(value: object, hint: Any) -> object:
    """Numbers and flags may come as text, since that is all that ${VAR} can give."""
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    for choice in typing.get_args(hint) if is_union else (hint,):
        with suppress(msgspec.ValidationError):
            if choice is not type(None) or value is None:
                return msgspec.convert(value, choice, strict=not isinstance(value, str))
    raise ValueError(f"it must be {_describe(inspect.type_info(hint))}")


def _describe(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.UnionType):
        return " or ".join(_describe(t) for t in kind.types if not isinstance(t, inspect.NoneType))
    if isinstance(kind, inspect.LiteralType):
        return " or ".join(f'"{word}"' for word in kind.values)
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        name = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
        return name if kind.le is None else f"{name} from {kind.ge or 0:.0f} to {kind.le:.0f}"
    return "true or false" if isinstance(kind, inspect.BoolType) else "text in quotes"


def _suggest(path: str) -> str:
    import difflib

    names = []
    for key, hint in typing.get_type_hints(Settings).items():
        section = (typing.get_args(hint) or (hint,))[0]
        names += [key, *(f"{key}.{name}" for name in getattr(section, "__struct_fields__", ()))]
    last = path.rpartition(".")[2]
    misplaced = [name for name in names if name.rpartition(".")[2] == last]
    nearest = misplaced or difflib.get_close_matches(path.lower(), names, n=1, cutoff=0)
    return f"did you mean {nearest[0]}?"


def _expand(value: object) -> object:
    if isinstance(value, os.PathLike):
        return str(value)
    if isinstance(value, list | tuple):
        return [_expand(item) for item in value]
    if isinstance(value, dict):
        return {key: _expand(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    try:
        return re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], value)
    except KeyError as error:
        raise ValueError(f"the environment has no variable {error.args[0]}") from None


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("it must be text in quotes, and not empty")
    return value


def _texts(value: object) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def parse_moment(text: str) -> float:
    """A date, or a duration before now, as a Unix time."""
    try:
        date = datetime.fromisoformat(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except ValueError:
        pass
    if text[-1:].isalpha():  # a bare number may be a year or a Unix time as well as seconds
        with suppress(ValueError):
            return time.time() - parse_duration(text)
    raise ValueError(f"{text!r} is neither like 2h nor like 2026-03-01")


def parse_duration(value: object) -> float:
    """Seconds, from text such as "90s" or "1h30m", or from a number."""
    if re.search(r"\d\s*M(?!S)", str(value)):
        raise ValueError(f'{value!r} may mean minutes or months; write it like "10m" or "30d"')
    text = str(value).strip().lower()
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT}){{1,6}}", text) else []
    if len(parts) == 1 and not parts[0][1]:
        parts = [(parts[0][0], "s")]
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f'{value!r} is not a duration such as "500ms", "30s", "10m", "2h" or "7d"')
    return min(sum(float(amount) * _SECONDS[unit] for amount, unit in parts), _LONGEST)


def _timeout(value: object) -> float:
    seconds = parse_duration(value)
    if not seconds:
        raise ValueError("it must be longer than zero")
    return seconds


def _interval(value: object) -> float:
    return NEVER if value == "never" else parse_duration(value)


def _size(value: object) -> int:
    found = re.fullmatch(_AMOUNT, str(value).strip().lower())
    if found is None or found[2] not in _BYTES or float(found[1]) * _BYTES[found[2]] < 1:
        raise ValueError(f'{value!r} is not a size such as "500KB", "10MiB" or "2GiB"')
    return int(float(found[1]) * _BYTES[found[2]])


def _url(value: object) -> str:
    urls.parse(_text(value))
    return _text(value)


def _host(value: object) -> str:
    pattern = host_pattern(_text(value))
    if not pattern or re.search(r"[/@,\s]", pattern):
        raise ValueError('it must be one host, such as "*.example.com", with no scheme or path')
    return pattern


def _header_value(value: object) -> str:
    # The value may be a secret, so no message repeats it.
    if not isinstance(value, str) or NOT_IN_HEADER.search(value.strip()):
        raise ValueError("a header's value must be one line of text")
    return value.strip()


def checked_headers(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict):
        raise ValueError('it must be a table such as { Authorization = "Bearer ${TOKEN}" }')
    for name in value:
        if not HEADER_NAME.fullmatch(name) or name.lower() in _OWN_HEADERS:
            shown = repr(name) if HEADER_NAME.fullmatch(name) else "a name with blanks or signs"
            raise ValueError(f"{shown} is not a header that can be set")
    return tuple((name, _header_value(text)) for name, text in value.items())


def parse_headers(table: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return checked_headers(_expand(table))


def _login(value: object) -> Login:
    fields = value.get("fields") if isinstance(value, dict) else None
    if not (
        isinstance(value, dict)
        and value.keys() == {"url", "fields"}
        and isinstance(fields, dict)
        and fields
    ):
        raise ValueError('it must be { url = "...", fields = { user = "...", password = "..." } }')
    for name, text in fields.items():
        if not isinstance(text, str):
            raise ValueError(f"the field {name} must be text in quotes")
    return Login(_url(value["url"]), tuple(fields.items()))


def _fields(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(isinstance(text, str) for text in value.values()):
        raise ValueError('it must be a table such as { name = "h1", "tags[]" = ".tag" }')
    return tuple(value.items())


def _nameserver(text: str) -> str:
    address, colon, port = text.rpartition(":")
    if not colon or (":" in address and not address.startswith("[")) or text.endswith("]"):
        address, port = text, "53"
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f'{text!r} is not "address:port"')
    parsed = ipaddress.ip_address(address.strip("[]"))
    return f"[{parsed}]:{port}" if parsed.version == 6 else f"{parsed}:{port}"


def _patterns(value: object) -> tuple[str, ...]:
    for pattern in _texts(value):
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return tuple(_texts(value))


def _part(value: object) -> str:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", str(value).strip())
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f'{value!r} is not "K/N" with K from 1 to N, such as "2/8"')
    return f"{int(found[1])}/{int(found[2])}"


def _listen(value: object) -> str:
    address, _, port = _text(value).rpartition(":")
    if not address or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f'{value!r} is not "address:port", such as "127.0.0.1:9464"')
    return _text(value)


_NOTATIONS: dict[str, Callable[[Any], object]] = {
    "duration": parse_duration,
    "timeout": _timeout,
    "interval": _interval,
    "auto_interval": lambda value: None if value == "auto" else _interval(value),
    "size": _size,
    "url": _url,
    "host": _host,
    "text": _text,
    "part": _part,
    "texts": lambda value: tuple(_texts(value)),
    "listen": _listen,
    "column": lambda value: str(value) if type(value) is int else _text(value),
    "header_value": _header_value,
    "headers": checked_headers,
    "fields": _fields,
    "login": _login,
    "patterns": _patterns,
    "ranges": lambda value: tuple(
        str(ipaddress.ip_network(text, strict=False)) for text in _texts(value)
    ),
    "nameservers": lambda value: tuple(_nameserver(text) for text in _texts(value)),
}
