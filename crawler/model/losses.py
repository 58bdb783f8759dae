"""An answer that may stand in for its URL's body, and how two of them are found to be the same."""

import struct
from base64 import b64decode, b64encode
from collections.abc import Collection
from enum import IntEnum
from functools import lru_cache
from typing import Literal, NamedTuple
from zlib import crc32

from crawler.model.settings import DAY, HOUR

DOUBTED_FOR = 3 * DAY
GONE_AFTER = 20 * HOUR  # so that the next day's sync finds it, also if that starts a little early
LINKS_KEPT_FOR = HOUR
LONG_AGO = 1.0  # as the time of a loss of links that needs no second reading
COMPARED_BYTES = 1 << 20

_WORDS_KEPT = 64
_ODD_WORDS = 12  # in which two notices may differ, besides their tokens

Kind = Literal["refusal", "empty", "login", "shell", "other"]


class Weight(IntEnum):
    """How much it says by itself."""

    NOTHING = 0  # it matters only if other URLs give it too
    ODD = 1  # worth a witness, but believed unless that gives it too
    LOSS = 2


class Sketch(NamedTuple):
    """Events keep it, as text, so the format is part of the store's."""

    past: int  # a hash of what the URL gave before, or 0. URLs with one past count as one
    title: int  # a hash, or 0 if it has none but its site's
    size: int  # its number of words; 0 for a file, whose hash stands in their place
    words: frozenset[int]  # the lowest of their hashes, which are a fair sample

    @staticmethod
    def hash(text: str) -> int:
        """Python's own differs from one process to the next."""
        return crc32(text.encode(errors="replace"))

    @classmethod
    def of_words(cls, past: str, title: str, words: Collection[str]) -> "Sketch":
        lowest = sorted({cls.hash(word) & 0xFFFF for word in words})[:_WORDS_KEPT]
        return cls(cls.hash(past), cls.hash(title), max(len(words), 1), frozenset(lowest))

    @classmethod
    def of_file(cls, past: str, sha256: str) -> "Sketch":
        return cls(
            cls.hash(past), 0, 0, frozenset(struct.unpack("<8H", bytes.fromhex(sha256)[:16]))
        )

    @staticmethod
    @lru_cache(maxsize=256)
    def read(text: str) -> "Sketch":
        data = b64decode(text)
        past, title, size, *words = struct.unpack(f"<3I{len(data) // 2 - 6}H", data)
        return Sketch(past, title, size, frozenset(words))

    def __str__(self) -> str:
        numbers = self.past, self.title, self.size, *sorted(self.words)
        return b64encode(struct.pack(f"<3I{len(self.words)}H", *numbers)).decode()

    def is_like(self, other: "Sketch") -> bool:
        if not (self.size and other.size):
            return self.words == other.words
        if self.title and other.title:  # unless a token or the URL is all that differs
            return self.title == other.title or self.words == other.words
        samples = [each for each in (self, other) if len(each.words) == _WORDS_KEPT]
        limit = min((max(each.words) for each in samples), default=0xFFFF)
        ours, theirs = ({word for word in each.words if word <= limit} for each in (self, other))
        fewer, more = sorted((len(ours - theirs), len(theirs - ours)))
        scale = max(self.size, other.size) / _WORDS_KEPT if samples else 1
        return more * scale <= _ODD_WORDS and fewer <= len(ours & theirs)


class Loss(NamedTuple):
    kind: Kind
    weight: Weight
    sketch: Sketch
    is_wrong_type: bool = False  # a page, where the URL had another kind of file
    was_page: bool = False
    is_doubted: bool = False  # although it is taken at once

    def with_past(self, past: str) -> "Loss":
        """For a URL that has worked, but has no body to show for it."""
        return self._replace(sketch=self.sketch._replace(past=Sketch.hash(past)))

    @classmethod
    def refusal(cls, good_url: str, weight: Weight) -> "Loss":
        """`good_url` is empty if it has never worked. All refusals are alike."""
        return cls("refusal", weight, Sketch(Sketch.hash(good_url), 0, 0, frozenset()))
