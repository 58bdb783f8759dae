"""Keeping a host's unchanging headers once.

A template is a response's headers as a format string, with a field for each value that varies.
Equal templates are one row, also across hosts. A template is used only if filling it in gives the
very text that was sent, so a bad prediction costs room and never a byte of the headers.
"""

import hashlib
import re
from collections.abc import Iterable
from itertools import takewhile
from operator import eq

from crawler.errors import StoreError
from crawler.store.db.connection import Connection
from crawler.store.db.json_text import from_json, to_json

# These differ between a host's responses, so nothing has to be learned about them.
_VARYING = frozenset(("date", "content-length", "etag", "last-modified", "expires", "age"))
# A template's first fields are values that an event has anyway.
_OWN_FIELDS = {"content-length": 0, "etag": 1, "last-modified": 2}
# A header that changed once, with a new release of its site, becomes a constant again.
_LEARN_AGAIN_AFTER = 1000
_SHORTEST_AFFIX = 24
_MOST_CACHED = 4 << 20  # characters of headers, for writing and for reading each
_OVERHEAD = 500  # what the objects of one template count for
_FIRST_WORD = re.compile(r"[\w+/=%.-]*")

OwnValues = tuple[int | None, str | None, str | None]  # size, ETag and Last-Modified


class HeaderTemplate:
    __slots__ = ("content_type", "fields", "id", "text")

    def __init__(self, content_type: str | None, text: str, fields: list[tuple[int, slice]]):
        self.content_type = content_type
        self.text = text
        self.fields = fields  # for each further field, its line and its place in that
        self.id = 0  # until it is saved


class _Host:
    """What has been learned about one host's headers."""

    __slots__ = ("affixes", "responses", "templates", "values")

    def __init__(self, earlier: str = "") -> None:
        self.values = dict(_named(earlier.split("\r\n")))  # the latest of each header
        self.affixes: dict[str, tuple[str, str]] = {}  # how each varying value begins and ends
        self.templates: dict[tuple[str | None, int], HeaderTemplate] = {}
        self.responses = 0

    def learn(self, lines: list[str], content_type: str | None, own: OwnValues) -> HeaderTemplate:
        parts: list[str] = []
        fields: list[tuple[int, slice]] = []
        for number, (line, (name, value)) in enumerate(zip(lines, _named(lines), strict=True)):
            head = line[: len(line) - len(value)]
            if name in _OWN_FIELDS and value == str(own[_OWN_FIELDS[name]]):
                parts.append(f"{_escaped(head)}{{{_OWN_FIELDS[name]}}}")
            elif affixes := self._affixes(name, value):
                start, end = head + affixes[0], affixes[1]
                parts.append(f"{_escaped(start)}{{{len(own) + len(fields)}}}{_escaped(end)}")
                fields.append((number, slice(len(start), -len(end) or None)))
            else:
                parts.append(_escaped(line))
        return HeaderTemplate(content_type, "\r\n".join(parts), fields)

    def _affixes(self, name: str, value: str) -> tuple[str, str] | None:
        """None for a value that has not varied. Of a long one, only a nonce may differ."""
        if name in _VARYING:
            return "", ""
        before, self.values[name] = self.values.get(name, value), value
        if name == "content-type" or (before == value and name not in self.affixes):
            return None
        start, end = self.affixes.get(name, (before, before))
        if not value.startswith(start):
            start = _whole_words(_common_start(start, value)[::-1])[::-1]
        rest = value[len(start) :]
        if not rest.endswith(end):
            end = _whole_words(_common_start(end[::-1], rest[::-1])[::-1])
        self.affixes[name] = start, end
        return start, end


def _named(lines: list[str]) -> Iterable[tuple[str, str]]:
    """Each line's name and value. A name that is repeated counts as another one."""
    seen: dict[str, int] = {}
    for line in lines:
        name, _, value = line.partition(": ")
        repeats = seen[name] = seen.get(name, -1) + 1
        yield f"{name.lower()}:{repeats}" if repeats else name.lower(), value


def _common_start(one: str, other: str) -> str:
    return one[: len(list(takewhile(bool, map(eq, one, other))))]


def _whole_words(common: str) -> str:
    """Without its first word, which two random values may share in part."""
    rest = _FIRST_WORD.sub("", common, count=1)
    return rest if len(rest) >= _SHORTEST_AFFIX else ""


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


class Templates:
    """One connection's view of the table. It holds no longer once a transaction is rolled back."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._hosts: dict[int | str, _Host] = {}
        self._unsaved: list[HeaderTemplate] = []
        self._stored: dict[int, tuple[str | None, str]] = {}
        self._learned_size = self._cached_size = 0

    def knows(self, host: int) -> bool:
        return host in self._hosts

    def recall(self, host: int, headers: str) -> None:
        """Start from an earlier response of the host, so that the next one shows what varies."""
        self._hosts[host] = _Host(headers)
        self._learned_size += len(headers)

    def split(
        self, host_key: int | str, headers: str, content_type: str | None, own: OwnValues
    ) -> tuple[HeaderTemplate, list[str]]:
        """A template, and the values that give `headers` when they follow the `own` ones."""
        host = self._hosts.get(host_key) or self._hosts.setdefault(host_key, _Host())
        host.responses += 1
        if host.responses % _LEARN_AGAIN_AFTER == 0:
            host.affixes.clear()
            host.templates.clear()
        lines = headers.split("\r\n")
        key = content_type, len(lines)
        if template := host.templates.get(key):
            values = [lines[line][part] for line, part in template.fields]
            if template.text.format(*own, *values) == headers:
                return template, values
        self._learned_size += len(headers) + _OVERHEAD
        template = host.templates[key] = host.learn(lines, content_type, own)
        self._unsaved.append(template)
        return template, [lines[line][part] for line, part in template.fields]

    def save(self) -> None:
        """Give each template that `split` has made its id."""
        if not self._unsaved:
            return
        unsaved, self._unsaved = self._unsaved, []
        texts = [to_json((template.content_type, template.text)) for template in unsaved]
        digests = {text: hashlib.sha256(text.encode()).digest()[:16] for text in texts}
        self._db.write_rows(
            "INSERT OR IGNORE INTO templates(data, digest) {rows}", list(digests.items())
        )
        sql = """SELECT json_array(key, templates.id) AS item
            FROM json_each(?) CROSS JOIN templates ON digest = unhex(value)"""
        wanted = to_json([digests[text].hex() for text in texts])
        for index, template_id in self._db.decoded(tuple[int, int], sql, (wanted,)):
            unsaved[index].id = template_id
        if self._learned_size > _MOST_CACHED:
            self._hosts, self._learned_size = {}, 0

    def load(self, ids: set[int]) -> dict[int, tuple[str | None, str]]:
        """The content type and the text of these templates, among others."""
        if self._cached_size > _MOST_CACHED:
            self._stored, self._cached_size = {}, 0
        if missing := ids.difference(self._stored):
            text = self._db.value(
                """SELECT json_group_object(templates.id, json(data))
                FROM json_each(?) CROSS JOIN templates ON templates.id = value
                WHERE json_valid(data)""",
                (to_json(missing),),
            )
            self._stored |= from_json(text, dict[int, tuple[str | None, str]])
            self._cached_size += len(text)
            if not missing <= self._stored.keys():
                raise StoreError("the store is damaged: an event's headers are missing")
        return self._stored
