"""Comparing what URLs answer: with what each gave before, and with each other.

Bodies are compared as sets of words, markup included, so no parser and no language is needed.
The English phrases only make the crawler look closer. No body is refused for them alone.
"""

import re
from array import array
from typing import Literal
from urllib.parse import quote
from zlib import crc32

from msgspec import Struct

from crawler.model import classify, urls
from crawler.model.events import SPELL_STATUS_REASONS, Outcome

COMPARED_BYTES = 256 << 10
_SHORT_PAGE_BYTES, _SHORT_PAGE_WORDS = 32 << 10, 120
_BARE_FORM_WORDS = 30
_EDITED_WORDS, _REWRITTEN_WORDS, _GUTTED_WORDS = 5, 20, 40

_SEPARATORS = bytes.maketrans(b"<>\"'=,;", b" " * 7)
_HIDDEN = re.compile(rb"<(script|style|svg|noscript)\b.*?(?:</\1|\Z)|<[^<>]*>", re.DOTALL)
_PHRASES = (
    b"maintenance", b"unavailable", b"error", b"went wrong", b"try again", b"right back",
    b"back soon", b"back shortly", b"bad gateway", b"for sale",
)  # fmt: skip
_PHRASE = re.compile(rb"\b(?:%s)\b" % b"|".join(_PHRASES))
_PASSWORD_FIELD = re.compile(rb"""<input\s[^<>]{0,500}type\s*=\s*["']?password""")
_HEADING = re.compile(rb"<(?:title|h1)\b[^<>]*>([^<]*)")
_SIGN_IN = re.compile(rb"(?<![a-z])(?:(?:log|sign)[ _-]?[io]n|sso|o?auth(?:orize)?)(?![a-z])")

Kind = Literal["missing", "empty", "login", "notice", "other"]
Words = array  # of the hashes of distinct words; a set would take ten times the memory


class Content(Struct, gc=False):
    """What is kept of an answer in order to compare it."""

    kind: Kind
    sha256: str | None = None
    words: "Words[int]" = Words("I")
    is_page: bool = False
    is_file: bool = False  # binary, or labelled as something other than a page
    path_words: frozenset[int] = frozenset()  # those that name its own path, as an error page may

    @classmethod
    def of(cls, url: str, outcome: Outcome, start: bytes | None) -> "Content":
        """`start` is the first `COMPARED_BYTES` of a body that is text."""
        if outcome.reason in SPELL_STATUS_REASONS:
            return cls("missing", outcome.sha256)
        label, is_page = outcome.content_type, classify.is_html(outcome.content_type)
        if outcome.size == 0 or outcome.reason == "empty_body" or (start or b"x").isspace():
            return cls("empty", outcome.sha256, is_page=is_page)
        if start is None or (not classify.is_text(label) and b"\0" in start[:1024]):
            return cls("other", outcome.sha256, is_page=is_page, is_file=not is_page)
        text = start.lower()
        is_page |= text.lstrip()[:14].startswith((b"<!doctype html", b"<html"))
        kind: Kind = "other"
        if outcome.reason == "login_page" or (
            is_page and _is_login_form(url, outcome.final_url, text)
        ):
            kind = "login"
        elif _is_notice(text, outcome.content_type):
            kind = "notice"
        words, path = set(text.translate(_SEPARATORS).split()), urls.path_of(url).lower()
        names = [name for name in (path.encode(), quote(path, "").lower().encode()) if name in text]
        own = [word for name in names for word in words if name in word] if len(path) > 1 else []
        is_file = label is not None and not is_page
        hashes = Words("I", map(crc32, words))  # `hash` differs from one process to the next
        return cls(kind, outcome.sha256, hashes, is_page, is_file, frozenset(map(crc32, own)))


class Answer(Struct, gc=False):
    new: Content
    old: Content | None  # the URL's last good body, if it has one

    @property
    def loss(self) -> float:
        """The share of the old body's words that are gone."""
        if self.old is None or not self.old.words:
            return 1.0
        return len(set(self.old.words).difference(self.new.words)) / len(self.old.words)

    @property
    def is_gutted(self) -> bool:
        """Whether much of the old body is gone and little has come, as in a notice within a frame."""
        old, new = set(self.old.words if self.old else ()), set(self.new.words)
        return len(old - new) >= max(_GUTTED_WORDS, len(old) // 10, 4 * len(new - old))

    @property
    def stands_in(self) -> bool:
        """Whether it is of a kind that stands in for real content, and the old body was not."""
        return self.new.kind != "other" and (self.old is None or self.old.kind != self.new.kind)


class Comparison(Struct, array_like=True, gc=False):
    """An answer, held against its URL's last good body."""

    answer: Answer
    loss: float
    is_gutted: bool
    was_refused: bool  # this same answer, in an earlier pass

    @classmethod
    def of(cls, new: Content, old: Content | None, refused: Content | None) -> "Comparison":
        answer = Answer(new, None if new.kind == "missing" else old)
        was_refused = refused is not None and are_same(Answer(refused, answer.old), answer)
        return cls(answer, answer.loss, answer.is_gutted, was_refused)


def has_words(outcome: Outcome) -> bool:
    """Whether its body is compared by more than its hash."""
    if not outcome.sha256 or outcome.reason in SPELL_STATUS_REASONS:
        return False
    label = outcome.content_type
    return outcome.reason == "wrong_type" or label is None or classify.is_text(label)


def may_stand_in(url: str, outcome: Outcome, body: bytes) -> bool:
    """A quick test for a fetcher, which sees every new page: might it be a notice or a login form?"""
    if len(body) <= _SHORT_PAGE_BYTES and _is_notice(body.lower(), outcome.content_type):
        return True
    return outcome.final_url is not None and _is_login_form(
        url, outcome.final_url, body[:COMPARED_BYTES].lower()
    )


def _is_notice(text: bytes, content_type: str | None) -> bool:
    if classify.media_type(content_type) not in ("text/html", "text/plain", ""):
        return False
    if text.count(b"</a>") > _SHORT_PAGE_WORDS or not any(phrase in text for phrase in _PHRASES):
        return False
    visible = _HIDDEN.sub(b" ", text)
    return len(visible.split()) <= _SHORT_PAGE_WORDS and bool(_PHRASE.search(visible))


def _is_login_form(url: str, final_url: str | None, text: bytes) -> bool:
    """A page that is there to log in. One that has a login box beside its content is not."""
    if is_login_itself(url):
        return False  # that is what was asked for
    is_moved = final_url is not None and urls.path_of(final_url).rstrip("/") != urls.path_of(
        url
    ).rstrip("/")
    if is_moved and names_login(final_url or url) and b"<form" in text:
        return True  # many ask for the password only in a second step
    if b"password" not in text or not _PASSWORD_FIELD.search(text):
        return False
    if any(_SIGN_IN.search(heading) for heading in _HEADING.findall(text)):
        return True
    return len(_HIDDEN.sub(b" ", text).split()) <= _BARE_FORM_WORDS and text.count(b"<a ") <= 3


def names_login(url: str) -> bool:
    return bool(_SIGN_IN.search(urls.path_of(url).lower().encode()))


def is_login_itself(url: str) -> bool:
    """Whether its last segment says so. Many pages lie below a folder such as `/auth/`."""
    name = urls.path_of(url).lower().rstrip("/").rpartition("/")[2]
    return bool(_SIGN_IN.search(name.encode()))


def are_same(one: Answer, other: Answer) -> bool:
    """Whether two URLs give the same answer, but for a request id, a time or the like."""
    a, b = one.new, other.new
    if a.sha256 is not None and a.sha256 == b.sha256:
        return True
    if a.kind != "other" and one.stands_in and other.stands_in:
        return a.kind == b.kind
    if not a.words or not b.words or (one.old is None and other.old is None):
        return False
    allowed = max(4, len(a.words) // 10)
    if abs(len(a.words) - len(b.words)) > allowed:
        return False
    return _is_absorbed(one, other, allowed) and _is_absorbed(other, one, allowed)


def _is_absorbed(answer: Answer, other: Answer, allowed: int) -> bool:
    """Whether what told a URL's body from another's is gone. Pages of one template keep theirs."""
    new = set(answer.new.words)
    own = new.difference(other.new.words, answer.new.path_words)
    if answer.old is None:
        return len(own) <= 2
    old = set(answer.old.words)
    lost = len(old - new)
    if answer.new.path_words and answer.old.path_words and lost < _REWRITTEN_WORDS:
        return False  # its own path may be all that told it from the others
    if len(own) > allowed or max(2 * len(own), _EDITED_WORDS) > max(len(new - old), lost):
        return False  # it is no nearer to the other than to its own past
    was_own = old.difference(other.old.words if other.old else ())
    return 5 * len(own & old) <= len(was_own or old - new)
