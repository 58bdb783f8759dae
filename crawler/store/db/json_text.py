"""JSON, in which many values go to SQLite and come back at once."""

from functools import cache
from typing import Any

import msgspec

from crawler.errors import StoreError

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def from_json(text: str, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(text)
    except msgspec.DecodeError as error:
        raise damaged(error) from error


def damaged(cause: Exception) -> StoreError:
    return StoreError(f"the store is damaged ({cause}); try `crawler verify`")
