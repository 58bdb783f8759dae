"""What reading a list yields."""

from msgspec import Struct


class Row(Struct, gc=False):
    """One URL of a list. `url`, `origin` and `login` are what `urls.parse` returns."""

    url: str
    origin: str
    login: str | None = None
    data: str | None = None  # the other columns, as the text of a JSON object
    checksum: str | None = None  # "sha256:HEX" or "md5:HEX", in lower case


class BadLine(Struct, gc=False):
    file: str
    line: int
    why: str
    text: str  # the start of the line, enough to recognise it


class Batch(Struct):
    rows: list[Row]
    bad: list[BadLine]
