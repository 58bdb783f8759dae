"""Telling from a page's first words that it is a shell, which its scripts have yet to fill.

Every fetched page passes through here, so nothing is parsed. Each pattern reads a byte once.
"""

import re

_UNSEEN = rb"script|style|noscript|template|title|svg"
_MARKUP = rb"""(?:
    \s++ | <(?:%s|!--(?:[^-]++|-(?!->))*+(?:-->)?|[a-z/!?][^>]*+>?) | &nbsp; | \xef\xbb\xbf
)*+""" % b"|".join(
    rb"%s\b[^>]*+(?:[^<]++|<(?!/%s))*+" % (name, name) for name in _UNSEEN.split(b"|")
)
# Some scripts have no blanks between words, so a long run counts as several.
_WORD = rb"[^\s][^\s<]{0,11}+"
_FLAGS = re.IGNORECASE | re.VERBOSE


def _words(count: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:%s%s){%d}+" % (_MARKUP, _WORD, count), _FLAGS)


_ANY_TEXT, _SOME_TEXT = _words(3), _words(40)
_MUCH_TEXT = _words(120)
_SCRIPT = re.compile(rb"<script\b(?![^<>]*json)", re.IGNORECASE)
# An element that waits to be filled: one with an id, the main one, or a custom one.
_PLACEHOLDER = re.compile(
    rb"""<(?:(?:div|section|article)\s[^<>]{0,200}?\bid=|main\b|[a-z]++-)[^<>]*+>\s*+
    (?:</|(?:<[a-z][^<>]*+>\s*+){0,3}+(?:loading|please\ wait))""",
    _FLAGS,
)


def is_blank(page: bytes) -> bool:
    """Whether it shows no more than a word or two, such as "Loading"."""
    return not _ANY_TEXT.match(page)


def is_short(page: bytes) -> bool:
    """Whether it says no more than a notice does."""
    return not _MUCH_TEXT.match(page)


def has_scripts(page: bytes) -> bool:
    return bool(_SCRIPT.search(page))


def looks_empty(page: bytes) -> bool:
    if not has_scripts(page) or _SOME_TEXT.match(page):
        return False
    return is_blank(page) or bool(_PLACEHOLDER.search(page))
