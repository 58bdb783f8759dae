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
    telling = [word for word in words if word.lower().strip("?.,!") not in _COMMON] or words
    # These count besides the single words, so that words in the same order rank higher.
    terms = [" ".join(words), *(f"{a} {b}" for a, b in pairwise(words) if {a, b} <= {*telling})]
    for word in telling:
        terms += [word, *_parts(word)]
    any_term = " OR ".join(dict.fromkeys(required + _phrases(terms)))
    return Query(" AND ".join([*required, f"({any_term})"]) if any_term else "", any_term)


def _parts(word: str) -> list[str]:
    """A page may say `read_text` for `Path.read_text`. A run of an unspaced script may be a sentence."""
    if _RUN.fullmatch(word):
        return [a + b for a, b in pairwise(word)]
    parts = _JOINERS.split(word)
    return [part for part in parts if part[:1].isalpha() and part.lower() not in _COMMON]


def _phrases(texts: list[str]) -> list[str]:
    """Between double quotes, nothing else is syntax."""
    return ['"' + folded(text).replace('"', " ") + '"' for text in texts if _HAS_WORD(text)]


def snippet(db: Connection, query: Query, text: str, size: int) -> str:
    """About `size` characters of it, as they are written. FTS5's own would show the folded text."""
    text = " ".join(text.split())
    if len(text) <= size:
        return text
    db.execute(
        f"""CREATE VIRTUAL TABLE IF NOT EXISTS temp.windows USING fts5(first, rest, tokenize = {TOKENIZER});
        DELETE FROM windows"""
    )
    db.write_rows(
        "INSERT INTO windows(rowid, first, rest) {rows}",
        [
            (piece.start(), folded(piece[0]), folded(text[piece.end() : piece.start() + size]))
            for piece in _PIECE.finditer(text)
        ],
    )
    best = "SELECT rowid FROM windows(?) ORDER BY bm25(windows, 3, 1), rowid LIMIT 1"
    start = db.value(best, (query.any_term,)) or 0
    shown = text[start : start + size]
    if start + size < len(text):
        end = shown.rfind(" ", size - 20)
        shown = f"{shown[:end] if end > 0 else shown}…"
    return f"…{shown}" if start else shown
