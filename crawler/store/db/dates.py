"""HTTP dates as numbers, which take 5 bytes in place of 29. Any other text stays as it is."""

from datetime import date
from functools import lru_cache

_WEEKDAYS = "MonTueWedThuFriSatSun"
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_EPOCH = date(1970, 1, 1).toordinal()
_MINUTES = [f"{minute // 60:02}:{minute % 60:02}:" for minute in range(24 * 60)]
_SECONDS = [f"{second:02} GMT" for second in range(60)]
_MINUTE_NUMBERS = {text: number for number, text in enumerate(_MINUTES)}
_SECOND_NUMBERS = {text: number for number, text in enumerate(_SECONDS)}

PackedDate = str | int | None


@lru_cache(maxsize=8192)
def _day_text(number: int) -> str:
    day = date.fromordinal(number + _EPOCH)
    weekday, month = _WEEKDAYS[3 * day.weekday() :][:3], _MONTHS[3 * day.month - 3 :][:3]
    return f"{weekday}, {day.day:02} {month} {day.year} "


@lru_cache(maxsize=8192)
def _day_number(text: str) -> int | None:
    try:
        day = date(int(text[12:16]), _MONTHS.index(text[8:11]) // 3 + 1, int(text[5:7]))
    except ValueError:
        return None
    number = day.toordinal() - _EPOCH
    return number if _day_text(number) == text else None


@lru_cache(maxsize=256)
def pack(text: str | None) -> PackedDate:
    """A Unix time, if `unpack` gives exactly this text for it (RFC 9110, 5.6.7)."""
    if text is None or len(text) != 29:
        return text
    minute, second = _MINUTE_NUMBERS.get(text[17:23]), _SECOND_NUMBERS.get(text[23:])
    if minute is None or second is None or (day := _day_number(text[:17])) is None:
        return text
    return day * 86400 + minute * 60 + second


@lru_cache(maxsize=256)
def unpack(value: PackedDate) -> str | None:
    if not isinstance(value, int):
        return value
    return f"{_day_text(value // 86400)}{_MINUTES[value // 60 % 1440]}{_SECONDS[value % 60]}"


def unpacked(column: str) -> str:
    """`unpack` in SQL."""
    return f"""iif(typeof({column}) != 'integer', {column}, format(
        strftime('%%.3s, %d %%.3s %Y %H:%M:%S GMT', {column}, 'unixepoch'),
        substr('{_WEEKDAYS}', 3 * strftime('%u', {column}, 'unixepoch') - 2),
        substr('{_MONTHS}', 3 * strftime('%m', {column}, 'unixepoch') - 2)))"""
