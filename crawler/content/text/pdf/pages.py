"""Get a page's words from PDFium, each with its place and its style."""

import ctypes
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import lru_cache, partial
from itertools import groupby

import pypdfium2
from pypdfium2 import raw

from crawler.content.text.pdf import layout
from crawler.content.text.pdf.layout import RIGHT_TO_LEFT, Page, Style, Word

Box = tuple[float, float, float, float]  # left, bottom, right, top

# PDFium writes \x02 for a hyphen that ends a line. TeX's bitmap fonts name none of their ligatures.
_WORD = re.compile(r"(?:[^\s\x00-\x1a\x7f-\x9f\ufffe\uffff]|[\x1c-\x1f])+\x02?|\x02")
_SPELLINGS = {2: "-", 0x1B: "ff", 0x1C: "fi", 0x1D: "fl", 0x1E: "ffi", 0x1F: "ffl"}
_SPELLINGS |= {
    code: unicodedata.normalize("NFKC", chr(code))  # ligatures, and the shapes of Arabic letters
    for code in (*range(0xFB00, 0xFE00), *range(0xFE70, 0xFEFF))
}
_ACCENTS = dict(
    zip(
        "`´ˆ˜¯˘˙¨˚˝ˇ¸˛",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_ACCENT = re.compile(f"[{''.join(_ACCENTS)}]")
_BEFORE_VOWEL = re.compile(r"(?<!\b[cdjlmnostCDJLMNOST])[´ˆ¨][aeiou]")  # but not for an apostrophe
# In a line that runs from the right, PDFium's blanks and signs may lie beside the wrong word.
_LINE = re.compile(r"[^\r\n]+")
_OTHER = rf"(?:(?!{RIGHT_TO_LEFT.pattern})\w)"
_PART = re.compile(rf"{RIGHT_TO_LEFT.pattern}+|{_OTHER}+(?:[.,:/@-]+{_OTHER}+)*|[^\s\x00-\x1f]")
_ARABIC_LIGATURES = {_SPELLINGS[code] for code in (0xFDF2, *range(0xFEF5, 0xFEFD))}
_BOLD = re.compile(rb"(?i:bold|black|heavy|demi)|-Medi(?!um)|BX|CMB\d")
_MONOSPACED = re.compile(
    rb"(?i:mono(?!type)|courier|consol|menlo|typewriter|code)|MonL|TT\d\d?$|xb?tt"
)
_NO_TITLE = re.compile(r"(?i)^untitled$|\.(?:dvi|docx?|indd|pdf|ps|qxd|rtf|tex)$")
_SMALLEST_SIZE, _USUAL_SIZE = 2, 10  # bitmap fonts state a size in units of their own
_LONGEST_STAMP = 100  # characters that a scanner or an archive adds to a picture of a page
_LARGEST_STAMP = 14  # points; a title over a picture is larger


def title(pdf: pypdfium2.PdfDocument) -> str:
    with suppress(UnicodeError):
        stated = " ".join(pdf.get_metadata_value("Title").split())
        return "" if _NO_TITLE.search(stated) else stated
    return ""


def read(pdf: pypdfium2.PdfDocument, index: int) -> Page:
    try:
        with closing(pdf[index]) as page, closing(page.get_textpage()) as text:
            by_angle = defaultdict(list)
            for word in _Characters(text).words():
                by_angle[word.style.angle].append(word)
            angle = max(by_angle, key=lambda each: len(by_angle[each]), default=0)
            top, bottom = _extent(page.get_bbox(), angle - 90)
            result = Page(
                layout.lines(by_angle.pop(angle, [])),
                top,
                bottom,
                bottom - top < max(page.get_size()) - 1,
            )
            result.turned = [layout.lines(words) for words in by_angle.values()]
            if angle == 0:
                layout.add_bullets(result.lines, _dots(page))
            is_small = all(line.size <= _LARGEST_STAMP for line in result.lines)
            if (
                text.count_chars() <= _LONGEST_STAMP
                and is_small
                and _is_picture(page, bool(result.lines))
            ):
                result.fault = "scanned"
            return result
    except pypdfium2.PdfiumError:
        return Page([], fault="broken")


def _is_picture(page: pypdfium2.PdfPage, has_text: bool) -> bool:
    boxes = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(area > has_text * 0.8 * math.prod(page.get_size()))


def _dots(page: pypdfium2.PdfPage) -> Iterator[tuple[float, float]]:
    """The middles of small shapes, since browsers draw their bullets."""
    sides = [ctypes.c_float() for _ in range(4)]
    for index in range(raw.FPDFPage_CountObjects(page.raw)):
        shape = raw.FPDFPage_GetObject(page.raw, index)
        if raw.FPDFPageObj_GetType(shape) == raw.FPDF_PAGEOBJ_PATH:
            raw.FPDFPageObj_GetBounds(shape, *sides)
            left, bottom, right, top = (side.value for side in sides)
            if 2 < right - left < 7 and abs(right - left - top + bottom) < 0.5:
                yield (left + right) / 2, -(top + bottom) / 2


def _extent(box: Box, angle: int) -> tuple[float, float]:
    """Where a box starts and ends in a direction."""
    if angle == 0:
        return box[0], box[2]
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    corners = [x * cos + y * sin for x in box[::2] for y in box[1::2]]
    return min(corners), max(corners)


@lru_cache(maxsize=1024)
def _style(font: bytes, size: float, angle: int, is_unseen: bool) -> Style:
    name = font.rpartition(b"+")[2]
    size = size if size >= _SMALLEST_SIZE else _USUAL_SIZE
    return Style(size, angle, bool(_BOLD.search(name)), bool(_MONOSPACED.search(name)), is_unseen)


class _Characters:
    """Each question to PDFium is slow, so most words are known by their first and last letter."""

    def __init__(self, page: pypdfium2.PdfTextPage) -> None:
        self._page = page.raw
        codes = map(partial(raw.FPDFText_GetUnicode, self._page), range(page.count_chars()))
        self._text = "".join([chr(min(code, 0x10FFFF)) for code in codes])
        self._styles: dict[bytes, Style] = {}  # by the address of a text object
        self._rect, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._font = ctypes.create_string_buffer(256)

    def words(self) -> Iterator[Word]:
        for line in _LINE.finditer(self._text):
            pattern = _PART if RIGHT_TO_LEFT.search(line[0]) else _WORD
            for found in pattern.finditer(self._text, *line.span()):
                start, end = found.span()
                style = self._style(start)
                follows_blank = pattern is _WORD and self._text[start - 1] == " "
                if end - start == 1 or (style is self._style(end - 1) and found[0].isascii()):
                    yield self._word(start, end, style, follows_blank)
                    continue
                for style, run in groupby(range(start, end), self._style):
                    at = list(run)
                    yield self._word(at[0], at[-1] + 1, style, follows_blank and at[0] == start)

    def _origin(self, index: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._page, index, self._x, self._y)
        return self._x.value, self._y.value

    def _style(self, index: int) -> Style:
        address = bytes(drawn := raw.FPDFText_GetTextObject(self._page, index))
        if address not in self._styles:
            m, self._font.value = self._matrix, b""
            raw.FPDFText_GetMatrix(self._page, index, m)
            raw.FPDFText_GetFontInfo(self._page, index, self._font, len(self._font), None)
            scale = abs(m.a * m.d - m.b * m.c) / (math.hypot(m.a, m.b) or 1)
            size = round(abs(raw.FPDFText_GetFontSize(self._page, index)) * scale, 1)
            angle = 15 * round(math.degrees(math.atan2(m.b, m.a)) / 15)  # a scan may be askew
            is_unseen = (
                raw.FPDFTextObj_GetTextRenderMode(drawn) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
            )
            self._styles[address] = _style(self._font.value, size, angle % 360, is_unseen)
        return self._styles[address]

    def _extent(self, index: int, style: Style) -> tuple[float, float]:
        box = self._rect
        raw.FPDFText_GetLooseCharBox(self._page, index, box)
        return _extent((box.left, box.bottom, box.right, box.top), style.angle)

    def _word(self, start: int, end: int, style: Style, follows_blank: bool) -> Word:
        text, first, last = self._text[start:end], start, end - 1
        if not text.isascii() and RIGHT_TO_LEFT.search(text):
            order = self._from_the_right(start, end, style)
            text, first, last = "".join(self._text[i] for i in order), order[-1], order[0]
        elif not style.is_code and _ACCENT.search(text):
            text = self._with_accents(start, end, style)
        if not (text.isascii() and text.isprintable()):
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            text = unicodedata.normalize("NFC", text.translate(_SPELLINGS))
        x, y = self._origin(start)
        if not (style.angle or text.isascii()):
            last_x, last_y = self._origin(end - 1)
            if (
                y - last_y > abs(x - last_x) + 0.8 * style.size
            ):  # upright letters, written downwards
                style = style._replace(angle=270)
        y = _extent((x, y, x, y), style.angle - 90)[0] if style.angle else -y
        left, right = self._extent(first, style)[0], self._extent(last, style)[1]
        return Word(text, left, right, y, style, start, follows_blank)

    def _from_the_right(self, start: int, end: int, style: Style) -> list[int]:
        """PDFium turns only some words round, and the letters of only some ligatures."""

        def place(index: int) -> float:
            left, right = self._extent(index, style)
            return (left + right) / 2 if unicodedata.combining(self._text[index]) else right

        order = []
        for _, glyph in groupby(sorted(range(start, end), key=place, reverse=True), place):
            letters = list(glyph)
            is_right = "".join(self._text[index] for index in letters) in _ARABIC_LIGATURES
            order += letters if is_right else letters[::-1]
        return order

    def _with_accents(self, start: int, end: int, style: Style) -> str:
        """TeX draws an accent as a character of its own, over or under the letter."""
        letters = dict(enumerate(self._text[start:end], start))
        for found in _ACCENT.finditer(self._text, start, end):
            at = found.start()
            middle = sum(self._extent(at, style)) / 2
            for base in (i for i in (at + 1, at - 1) if letters.get(i, "").isalpha()):
                left, right = self._extent(base, style)
                if left < middle < right or _BEFORE_VOWEL.match(self._text, at):
                    letters[base] = letters[base].replace("ı", "i") + _ACCENTS[letters.pop(at)]
                    break
        return "".join(letters.values())
