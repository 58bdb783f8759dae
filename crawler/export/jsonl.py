"""`export jsonl`: the objects that `urls --json` or `events --json` print."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

import msgspec


def write(file: BinaryIO, pages: Iterable[Sequence[object]]) -> int:
    encode, written = msgspec.json.Encoder().encode_lines, 0
    for page in pages:
        file.write(encode(page))
        written += len(page)
    return written
