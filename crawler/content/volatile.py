"""What a page shows that changes while its content does not: relative times and counters."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turbohtml import Element, Text

_MONTH = (
    r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
    r"(?:uary?|ruary?|ch|z|il|e|i|y|ust|tember|ober|ember)?\b\.?"
)
_DATE = re.compile(
    r"\b(?=[\dadfjmnos])"  # which most places in a text fail at once
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b|\d\d?:\d\d(?::\d\d)?(?: ?[ap]\.?m\b\.?)?"
    rf"|(?:\d\d?\.? )?{_MONTH}(?: \d\d?(?:st|nd|rd|th)?\b,?)?(?: \d{{4}}\b)?)",
    re.IGNORECASE,
)
_UNIT = (
    r"(?:seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|weeks?|months?|years?|[smhdwy]|mo"
    r"|sekunden?|minuten|stunden?|tag(?:en)?|wochen?|monat(?:en)?|jahr(?:en)?"
    r"|secondes?|heures?|jours?|semaines?|mois|ans?"
    r"|segundos?|minutos?|horas?|d[ií]as?|semanas?|mes(?:es)?|años?|anos?"
    r"|секунд\w?|минут\w?|час\w{0,2}|день|дн\w\w?|недел\w|месяц\w{0,2}|года?|лет)"
)
_SPAN = (
    r"(?:(?:about|over|almost|less than|etwa|environ)\s+)?"
    rf"(?:(?:\d{{1,3}}\s*|(?:an?|one|a few|half a|eine[mr]|une?|una)\s+){_UNIT}\b(?:,?\s+(?=\d))?){{1,3}}"
)
_RELATIVE = re.compile(
    rf"\b(?:{_SPAN}\s+(?:ago|назад|atrás)|(?:vor|il y a|hace|há)\s+{_SPAN}|just now|moments ago)\b"
    r"|\d{1,3} ?(?:秒|分钟?|時間|小时|日|天|週間|周|[かヶ个]月|年)前",
    re.IGNORECASE,
)
# Each of those has one of these words, which are far quicker to look for.
_MAY_BE_RELATIVE = re.compile("ago|назад|atrás|vor|l y a|hace|há|just now|前")
SAYS_WHEN = re.compile(
    r"\b(?:by|von|par|por|posted|published|updated|added|edited|modified|changed|created|opened"
    r"|closed|asked|answered|commented|replied|wrote|joined|started|last|aktualisiert|erstellt|geändert)\b",
    re.IGNORECASE,
)
_TELLS = re.compile(r"\b(?:I|[Ww]e|[Mm]y|[Oo]ur|[Ii]t|was|were|ha[sd]|have)\b")
_COUNTED_STEMS = (
    "post", "messages", "topics", "threads", "view", "visits", "hits", "like", "reputation", "karma",
    "followers", "reaction score", "beiträge", "aufrufe", "mensajes", "vues", "сообщени", "просмотр", "投稿",
)  # fmt: skip
# "Post 3" names a post, and "Posts: 3" counts them.
_COUNTED = (
    r"(?:total )?(?:(?:post|view|like)(?:s|(?!.))|messages|topics|threads|visits|hits|reputation|karma"
    r"|followers|reaction score|beiträge|aufrufe|mensajes|vues|сообщени[йя]|просмотр\w+|投稿数)"
)
_NUMBER = r"\d[\d,.]{0,12}[km]?"
_COUNTER = re.compile(
    rf"[\s|·•,(]*(?:{_COUNTED} ?:? ?{_NUMBER}|{_NUMBER} {_COUNTED}|(?:viewed|read) {_NUMBER} times)"
    r"[\s|·•,.)]*",
    re.IGNORECASE,
)
# In lower case. Each begins with fixed letters, so that a long page without any is passed quickly.
_HINTS = [
    re.compile(hint)
    for hint in (
        *(
            r"ago\b",
            "just now",
            r"vor (?:\d|eine|etwa)",
            "il y a ",
            "hace ",
            "há ",
            "atrás",
            "назад",
            "前",
            rf"read\s+{_NUMBER}\s+times",
        ),
        *(
            rf"{stem}(?<!\w{stem})"
            rf"(?:\w{{0,3}}[\s:]{{0,9}}\d|(?<=[\d\xa0]\s{stem})|(?<=\d[km]\s{stem}))"
            for stem in _COUNTED_STEMS
        ),
    )
]
_KEYWORD = re.compile(  # in lower case
    rf"\b(?:ago|now|vor|il y|hace|há|atrás|назад|read|{'|'.join(_COUNTED_STEMS)})|前"
)
_LONGEST_LINE = 100  # characters
_MOST_NODES = 3  # that a phrase is spread over
_WRITTEN = "pre, code, h1, blockquote"
_LINES = "p, div, li, td, th, dd, dl, h2, h3, h4, h5, h6, header, footer, body"


def without_dates(text: str) -> str:
    text = _DATE.sub(" ", text)
    return _RELATIVE.sub(" ", text) if _MAY_BE_RELATIVE.search(text.casefold()) else text


def remove_from(root: "Element") -> None:
    """A relative time gives way to the date that its element names, if any. Prose is left alone."""
    from turbohtml import Text

    root.remove("[class*=comment] img.avatar")  # their hosts take turns
    short = [text for text in root.stripped_strings if len(text) <= _LONGEST_LINE]
    if not _has_hint(" ".join(short)):
        return
    texts = [node for node in root.descendants if type(node) is Text and not node.data.isspace()]
    for place, node in enumerate(texts):
        if len(text := node.data.strip()) > _LONGEST_LINE or not _KEYWORD.search(text.lower()):
            continue
        if (line := _line_of(node)) is not None and not node.closest(_WRITTEN):
            near = texts[max(place - _MOST_NODES + 1, 0) : place + _MOST_NODES]
            if not _remove_counter(node, near, line):
                _replace_time([each for each in near if _line_of(each) == line], line)


def _has_hint(text: str) -> bool:
    text = text.lower()
    return any(hint.search(text) for hint in _HINTS)


def _line_of(node: "Text") -> "Element | None":
    return node.closest(_LINES)


def _remove_counter(label: "Text", near: list["Text"], line: "Element") -> bool:
    """Its number stands in the same text, or in the next one on either side. In a table it is data."""
    place = near.index(label)
    for nodes in ([label], near[place : place + 2], near[max(place - 1, 0) : place + 1]):
        if _COUNTER.fullmatch(" ".join(" ".join(node.data for node in nodes).split())):
            lines = {_line_of(node) for node in nodes}
            if len(lines) > 1 and line.tag in ("td", "th"):
                continue
            if _is_prose(" ".join(line.stripped_strings)):
                return False
            for node in nodes:
                node.data = ""
            return True
    return False


def _is_prose(line: str) -> bool:
    return bool(re.search(r"[.!?。]\s*\Z", line)) and len(line.split()) > 3


def _replace_time(nodes: list["Text"], line: "Element") -> None:
    if (found := _RELATIVE.search(" ".join(node.data for node in nodes))) is None:
        return
    start, covered = 0, []
    for node in nodes:
        if start < found.end() and start + len(node.data) > found.start():
            covered.append((node, found.start() - start, found.end() - start))
        start += len(node.data) + 1
    date = _date_named_by(covered[0][0])
    first, begin, end = covered[0]
    stands_alone = not (first.data[:begin] + first.data[end:]).strip(" \n\t()·|-,")
    said = " ".join(line.stripped_strings)
    is_byline = len(said) < 2 * _LONGEST_LINE and SAYS_WHEN.search(said) and not _TELLS.search(said)
    if date or is_byline or (stands_alone and not _is_prose(said)):
        for node, begin, end in covered:
            node.data = node.data[: max(begin, 0)] + date + node.data[end:]
            date = ""


def _date_named_by(node: "Text") -> str:
    element = node.closest("[datetime], [title]")
    if element is None or len(element.text.strip()) > _LONGEST_LINE:
        return ""
    named = element.attr("datetime") or element.attr("title") or ""
    dates = list(_DATE.finditer(re.sub(r"(?<=\d)T(?=\d)", " ", named)))
    has_year = dates and re.search(r"\d{4}|\d/\d+/\d", named)
    return " ".join(each[0] for each in dates) if has_year else ""
