"""Times and amounts as people and other programs read them, and text made safe to show."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from math import floor

from crawler.model.settings import DAY, HOUR, MINUTE

_LAST_MOMENT = 253402300799.0  # the end of the year 9999
_SECONDS = [f"{number:02}" for number in range(60)]
_MILLISECONDS = [f".{number:03}Z" for number in range(1000)]
_FORMS = re.compile(r"\[([^][|]*)\|([^][|]*)\]")
# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


@lru_cache(maxsize=4096)
def _minute(number: int) -> str:
    return datetime.fromtimestamp(number * 60, UTC).isoformat()[:17]


def timestamp(moment: float) -> str:
    """RFC 3339, in UTC."""
    if moment > _LAST_MOMENT:
        moment = _LAST_MOMENT
    whole = floor(moment)
    milliseconds = floor((moment - whole) * 1000 + 0.0005)  # `datetime` rounds to microseconds
    if milliseconds == 1000:
        whole, milliseconds = whole + 1, 0
    return f"{_minute(whole // 60)}{_SECONDS[whole % 60]}{_MILLISECONDS[milliseconds]}"


def optional_timestamp(moment: float | None) -> str | None:
    return timestamp(moment) if moment else None


def duration(seconds: float) -> str:
    for unit, name, fewest in ((DAY, "d", 1.5), (HOUR, "h", 1.5), (MINUTE, "m", 2)):
        if seconds >= fewest * unit:
            return f"{seconds / unit:.0f}{name}"
    return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def rate(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def agreeing(count: int, words: str) -> str:
    """The count before words such as "page[|s] [is|are] gone", which have the forms for one and many."""
    return counted(count, *(_FORMS.sub(form, words) for form in (r"\1", r"\2")))


def printable(text: str) -> str:
    """Text that can't steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
