"""`Request`, which a handler yields. It is checked when it is made, so that a traceback shows where."""

import json
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

from crawler.config import checked_headers
from crawler.model import requests, urls
from crawler.model.requests import Payload, Yielded
from crawler.model.secrets import MASK

LARGEST_DATA = 64 << 10
LARGEST_BODY = 8 << 20

FormFields = Mapping[str, Any] | Iterable[tuple[str, Any]]

_UNSET: Any = object()  # since `null` is a JSON body too


class Request:
    """A URL to fetch, with what to send and what to carry to its page. A body makes it a `POST`."""

    def __init__(
        self,
        url: str,
        *,
        method: str | None = None,
        data: Mapping[str, Any] | None = None,
        form: FormFields | None = None,
        json: Any = _UNSET,
        body: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        handler: Callable[[Any], object] | None = None,
        key: str | int | None = None,
    ) -> None:
        _expect("url", url, str)
        _expect("data", data, Mapping | None, "a dict")
        _expect("headers", headers, Mapping | None, "a dict")
        _expect("body", body, bytes | str | None, "bytes or a string")
        _expect("key", key, str | int | None)
        if handler is not None and not callable(handler):
            raise TypeError("a request's handler is the function itself, as in handler=product")
        if (given := (form is not None) + (json is not _UNSET) + (body is not None)) > 1:
            raise TypeError("a request has one body: give form, json or body")
        self.method = str(method or ("POST" if given else "GET")).upper()
        if self.method not in requests.METHODS:
            raise ValueError(f"a request's method is one of {', '.join(requests.METHODS)}")
        self.url, self.handler, self.key = str(url), handler, None if key is None else str(key)
        self.body, self.headers = body.encode() if isinstance(body, str) else body or b"", {}
        if form is not None and self.method == "GET":
            address = urls.without_route(self.url)
            self.url = f"{address}{'&' if '?' in address else '?'}{_urlencoded(form)}"
        elif form is not None:
            self.body = _urlencoded(form).encode()
            self.headers = {"Content-Type": "application/x-www-form-urlencoded"}
        elif json is not _UNSET:
            self.body, self.headers = _as_json("json", json), {"Content-Type": "application/json"}
        self.headers |= {name.title(): text for name, text in checked_headers(dict(headers or {}))}
        if any(text == MASK or text.endswith(f" {MASK}") for text in self.headers.values()):
            raise ValueError("a request's header is masked, as it repeats a cookie or a credential")
        self._data = _as_json("data", data) if data else b""
        for name, content, most in (
            ("data", self._data, LARGEST_DATA),
            ("body", self.body, LARGEST_BODY),
        ):
            if len(content) > most:
                raise ValueError(
                    f"a request's {name} is {len(content):,} bytes; the most is {most:,}"
                )

    @property
    def data(self) -> dict[str, Any]:
        """As its page will get it."""
        return dict(json.loads(self._data or b"{}"))

    def __repr__(self) -> str:
        return f"Request({self.method} {self.url})"

    def yielded_by(self, page: str, function: str | None) -> Yielded:
        """Raises InvalidUrlError."""
        url = requests.marked(urls.resolve(page, self.url), self.method, self.body, self.key)
        payload = Payload(self.method, tuple(self.headers.items()), self.body)
        is_plain = not (self.headers or "#" in url)
        return Yielded(url, function, self._data.decode() or None, None if is_plain else payload)


def _expect(name: str, value: object, kind: Any, what: str = "a string") -> None:
    if not isinstance(value, kind):
        raise TypeError(f"a request's {name} must be {what}, not {type_with_advice(value)}")


def type_with_advice(value: object) -> str:
    advice = "; take its .text or .attr(name)" if hasattr(value, "attr") else ""
    return f"{type(value).__name__}{advice}"


def _as_json(name: str, value: object) -> bytes:
    def plain(other: object) -> object:
        if isinstance(other, Mapping | PurePath):
            return dict(other) if isinstance(other, Mapping) else str(other)
        raise TypeError(f"it has a value of the type {type_with_advice(other)}")

    try:
        text = json.dumps(
            value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain
        )
        return text.encode()
    except (TypeError, ValueError) as error:
        raise TypeError(f"a request's {name} does not fit in JSON: {error}") from None


def form_values(name: str, value: object) -> list[str]:
    """A list gives its field several times, and None leaves it out."""
    values = [] if value is None else value if isinstance(value, list | tuple) else [value]
    for each in values:
        _expect(f"field {name!r}", each, str | int | float)
    return list(map(str, values))


def _urlencoded(form: FormFields) -> str:
    _expect("form", form, Mapping | list | tuple | Iterator | ItemsView, "a dict or pairs")
    pairs = form.items() if isinstance(form, Mapping) else form
    return urlencode([(name, text) for name, value in pairs for text in form_values(name, value)])
