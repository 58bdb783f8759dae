"""The number in a text such as a price, however its country writes it."""

import re

RAISED = "\u2063"  # stands where markup parts two digits, as in 19<sup>99</sup>

_CURRENCY = "$¢£¤¥\u20a0-\u20c0"
_SAME_SIGNS = str.maketrans("٫．٬，’‘ʼ´−－＄￥", "..,,''''--$¥")
_NUMBER = re.compile(
    rf"""(?x)
    (?P<minus> (?<![\w.,]) [-–] (?:[{_CURRENCY}][ ]?)? )?
    (?P<digits> (?: \d{{1,3}} (?:[ ']\d{{3}})++ (?!\d) | (?:(?<![\w.])\.)? \d++ ) (?:[.,{RAISED}]\d++)*+ )
    (?: [ ]?€ (?P<cents> \d\d ) (?![.,]?\d|[ ]?€) )?
    (?P<scale> [ ]? (?: [万萬億亿千] | (?: [kKMB] | (?i: bn|mn|mio|mrd|mil|lakhs?|crores?|тыс|млн|thousand
        | [mb]illi(?:on|ard)\w* ) ) \b ) )?"""
)
_GROUPS = re.compile(r"[1-9]\d{0,2}([., '])(?:(?:\d{3}\1)*|(?:\d\d\1)*)\d{3}")  # India's are of two
# Prices in these have a comma between thousands. Brazil's R$ does not.
_GROUPS_BY_COMMA = re.compile(r"(?<!R)\$|[£¥₹₩円元원]|\b(?:USD|GBP|JPY|INR|CNY|KRW|Rs)\b")
_MOST_DIGITS = 15  # that a float holds


def number_in(text: str, decimal_mark: str | None = None) -> int | float | None:
    """None unless the text holds one number, maybe repeated, that can be read in only one way."""
    text = " ".join(text.translate(_SAME_SIGNS).split())
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = re.sub(r"(?<=\d[.,])[-–—]+", "00", text)  # as in "1.299,-"
    found = {_value(each, decimal_mark) for each in _NUMBER.finditer(text)}
    return found.pop() if len(found) == 1 else None


def _value(found: re.Match[str], decimal_mark: str | None) -> int | float | None:
    digits = found["digits"] + (RAISED + found["cents"] if found["cents"] else "")
    marks = [sign for sign in (decimal_mark or ".,") + RAISED if sign in digits]
    readings = {_read(digits, mark) for mark in marks} - {None}
    if not (decimal_mark and decimal_mark in digits):
        as_whole = _read(digits, None)
        if as_whole and "," in digits and _GROUPS_BY_COMMA.search(found.string):
            readings.clear()
        readings |= {as_whole} - {None}
    if found["scale"] or len(readings) != 1:
        return None
    value = float(f"{'-' if found['minus'] else ''}{readings.pop()}")
    return int(value) if value.is_integer() else value


def _read(digits: str, mark: str | None) -> str | None:
    """In Python's notation, if it is well formed with this decimal mark."""
    whole, _, fraction = digits.partition(mark) if mark else (digits, "", "0")
    is_whole = not whole or whole.isdecimal() or _GROUPS.fullmatch(whole)
    if not (is_whole and fraction.isdecimal()) or (mark == RAISED and len(fraction) != 2):
        return None
    plain = re.sub(r"\D", "", whole) + "." + fraction
    return plain if len(plain.strip("0")) - 1 <= _MOST_DIGITS else None
