"""What counts as a word, in a page and in a query, and which part of a passage shows the words best.

FTS5 splits and stems. `folded` first does what its tokenizers can't, to both sides alike.
"""

import re
import unicodedata
from itertools import pairwise
from typing import NamedTuple

from crawler.store.db.connection import Connection

TOKENIZER = '''"porter unicode61 categories 'L* N* Co M*' tokenchars '_'"'''
LONGEST_QUERY = 1000  # characters; the rest is ignored
_SNIPPET_SIZE = 240

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where no blank shows where a word ends.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\U00020000-\U000323af"
)
# Accents, the vowel points of Hebrew and Arabic, and what is not seen, such as a soft hyphen.
_IGNORED = re.compile("[\xad\u0300-\u036f\u05b0-\u05bd\u064b-\u0652\u2060\ufe00-\ufe0f]")
_PLAIN_LETTERS = {"æ": "ae", "đ": "d", "ı": "i", "ł": "l", "ø": "o", "œ": "oe"}
_SIGN = re.compile(r"\+(?<=[a-z]\+)\+|#(?<=[a-z]#)(?!\w)")  # as in C++ and C#
_SIGN_WORDS = {"++": " _plus ", "#": " _sharp "}
_UNDERSCORES = re.compile("(_+)")
_CHARACTER = re.compile(f"([{_UNSPACED}])")
_RUN = re.compile(f"([{_UNSPACED}]+)")
_HIRAGANA = re.compile("[\u3041-\u309f]+")
_QUOTES = re.compile('["“”„«»「」]')
_NO_TEXT = re.compile("[\0\ud800-\udfff]")
_JOINERS = re.compile(r"[-./:,;()=]")
_HAS_WORD = re.compile(r"\w").search
_PIECE = re.compile(r".{1,120}?(?:[.!?] |[。！？]|$)|.{1,120} |.{1,120}")
_COMMON = frozenset(
    "a about an and are as at be by can could did do does for from get has have how i if in into is "  # noqa: SIM905
    "it its me my of on or should so that the their them there these they this to was we were what "
    "when where which who why will with would you your".split()
)


def folded(text: str) -> str:
    """Underscores and each character of an unspaced script become words, which a phrase joins again."""
    if not text.isascii():
        bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
        text = " ".join(_CHARACTER.split(unicodedata.normalize("NFC", bare)))
        for letter, plain in _PLAIN_LETTERS.items():
            text = text.replace(letter, plain)
    text = " ".join(_UNDERSCORES.split(text.lower()))
    return _SIGN.sub(lambda sign: _SIGN_WORDS[sign[0]], text)


class Query(NamedTuple):
    """In FTS5's syntax. Each is empty if there is no word."""

    match: str  # all of the quoted phrases, or without those any word
    any_term: str


def parse(query: str) -> Query:
    text = _NO_TEXT.sub(" ", query[:LONGEST_QUERY])
    parts = _QUOTES.split(unicodedata.normalize("NFKC", text))
    required = _phrases(parts[1:-1:2])  # a quote that is left open begins no phrase
    words = [word for part in parts for word in " ".join(_RUN.split(part)).split()]
    words = list(filter(_HAS_WORD, words))
    telling = [word for word in words if not _is_common(word)] or words
    parts = [part for word in telling for part in _parts(word)]
    if not _HIRAGANA.fullmatch("".join(telling)):
        parts = [part for part in parts if not _is_common(part)]
    # Words count again if they stand close together, and once more in the query's own order.
    near = [f"NEAR({a} {b}, 2)" for a, b in pairwise(_phrases(telling)) if a != b]
    terms = required + near + _phrases([" ".join(words), *telling, *parts])
    any_term = " OR ".join(dict.fromkeys(terms))
    return Query(" AND ".join([*required, f"({any_term})"]) if any_term else "", any_term)


def _is_common(word: str) -> bool:
    """Japanese writes its particles and endings in hiragana."""
    is_ending = len(word) <= 2 and _HIRAGANA.fullmatch(word)
    return bool(is_ending) or word.lower().strip("?.,!") in _COMMON


def _parts(word: str) -> list[str]:
    """A page may say `read_text` for `Path.read_text`. A run of an unspaced script may be a sentence."""
    if _RUN.fullmatch(word):
        return [a + b for a, b in pairwise(word)]
    return [part for part in _JOINERS.split(word) if len(part) > 1 and not part.isdecimal()]


def _phrases(texts: list[str]) -> list[str]:
    """Between double quotes, nothing else is syntax."""
    return ['"' + folded(text).replace('"', " ") + '"' for text in texts if _HAS_WORD(text)]


def snippet(db: Connection, query: Query, text: str) -> str:
    """One line of it, as it is written. FTS5's own snippet would show the folded text."""
    text, size = " ".join(text.split()), _SNIPPET_SIZE
    if len(text) <= size:
        return text
    db.execute(
        f"""CREATE VIRTUAL TABLE IF NOT EXISTS temp.windows USING fts5(first, rest, tokenize = {TOKENIZER});
        DELETE FROM windows"""
    )
    starts = [piece.start() for piece in _PIECE.finditer(text)]
    windows = [
        (start, folded(text[start:end]), folded(text[end : start + size]))
        for start, end in pairwise([*starts, len(text)])
    ]
    db.write_rows("INSERT INTO windows(rowid, first, rest) {rows}", windows)
    best = "SELECT rowid FROM windows(?) ORDER BY bm25(windows, 3, 1), rowid LIMIT 1"
    start = db.value(best, (query.any_term,)) or 0
    if start + size > len(text):  # there is room for what leads up to it
        start = next(at for at in starts if at >= min(start, len(text) - size))
    shown = text[start : start + size].strip()
    if start + size < len(text):
        end = shown.rfind(" ", size - 20)
        shown = f"{shown[:end] if end > 0 else shown}…"
    return f"…{shown}" if start else shown
