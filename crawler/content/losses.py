"""Whether an answer has lost what made its URL's last good body its own.

"Own" is what the peers, a few other good bodies of the host, do not have. No rule knows a language.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import cached_property
from typing import TypeVar
from urllib.parse import unquote

import msgspec

from crawler.content import login_forms
from crawler.content.digest import Digest, without_tokens, words
from crawler.content.documents import MAX_BYTES, decode
from crawler.model import classify, urls
from crawler.model.events import Outcome
from crawler.model.losses import COMPARED_BYTES, Kind, Loss, Sketch, Weight

T = TypeVar("T", bound=Hashable)

_LITTLE = 0.2  # of its own text, is all that a loss keeps
_LINE_BYTES, _LINE_RUNS = 200, 10
_NOTICE_BYTES, _NOTICE_WORDS = 16 << 10, 60
_MOST_TOKENS = 20  # more are the content, as in a table of figures
_ODD_SIZE, _FAR_MORE = 2, 4  # times
_NO_HASH = "0" * 64
_CONTROL = re.compile(rb"[\0-\x08\n-\x1a]")
_MARKUP = re.compile(r"</?|>")
_JSON_START = re.compile(rb"\s*[{\[]")


class Body:
    def __init__(self, url: str, outcome: Outcome, content: bytes | Callable[[int], bytes]) -> None:
        """`content` may be a function, which gives up to so many of its first bytes."""
        self.url, self.outcome, self._content = url, outcome, content

    def _read(self, most: int) -> bytes:
        return self._content[:most] if isinstance(self._content, bytes) else self._content(most)

    @cached_property
    def start(self) -> bytes:
        return self._read(COMPARED_BYTES)

    @cached_property
    def page(self) -> Digest:
        return Digest(decode(self.start, self.outcome.content_type)[1])

    @cached_property
    def json(self) -> object:
        """NODEFAULT if it is none."""
        is_labelled = classify.media_type(self.outcome.content_type).endswith("json")
        if not (is_labelled or _JSON_START.match(self.start)):
            return msgspec.NODEFAULT
        try:
            is_whole = len(self.start) < COMPARED_BYTES
            return msgspec.json.decode(self.start if is_whole else self._read(MAX_BYTES))
        except (ValueError, RecursionError):
            return msgspec.NODEFAULT

    @cached_property
    def type(self) -> str:
        """By its bytes, since servers change their labels."""
        import filetype

        if not self.start.strip():
            return "empty"
        if self.json is not msgspec.NODEFAULT:
            return "json " + ("int" if type(self.json) is float else type(self.json).__name__)
        if classify.starts_as_html(self.start):
            return "page"
        label, is_binary = self.outcome.content_type, b"\0" in self.start[:1024]
        # Some signatures are two letters, with which a text may begin too.
        if (is_binary or not classify.is_text(label)) and (
            found := filetype.guess_mime(self.start)
        ):
            return str(found)
        return "page" if classify.is_html(label) and not is_binary else "file"

    @property
    def is_short_line(self) -> bool:
        return len(self.start) <= _LINE_BYTES and not _CONTROL.search(self.start.strip())

    @cached_property
    def said(self) -> frozenset[str]:
        """Its words, without numbers, tokens, links and its own URL."""
        if self.type == "page":
            text = self.page.prose
        elif self.type.startswith("json"):  # without its escapes
            text = (
                msgspec.json.encode(self.json)[:COMPARED_BYTES]
                .decode(errors="ignore")
                .replace('"', " ")
            )
        else:
            text = _MARKUP.sub(" ", decode(self.start, self.outcome.content_type)[1])
        plain = {word for word in words(without_tokens(text)) if word.isalpha()}
        if len(text.split()) - len(without_tokens(text).split()) > _MOST_TOKENS:
            plain = set(words(text))
        return self.without_url(plain)

    def without_url(self, some: Iterable[str]) -> frozenset[str]:
        paths = [url.split("/", 3)[-1] for url in (self.url, self.outcome.final_url) if url]
        return frozenset(some).difference(words(unquote(" ".join(paths))))


def judge(new: Body, old: Body | None, peers: list[Body]) -> Loss | None:
    """None for a plain change. The first answer of a URL has lost nothing, but may be like a loss."""
    if old is None:
        return _first(new, peers)
    hops = new.outcome.redirects
    has_moved = classify.is_move(hops) and new.outcome.final_url != old.outcome.final_url
    if has_moved and _kind(new, old, peers) != "login":
        sketch = Sketch.of_file("", new.outcome.sha256 or _NO_HASH)
        return Loss("other", Weight.NOTHING, sketch, True) if _is_wrong_type(new, old) else None
    if new.type != old.type:
        # As when a file that was empty, or had one line of JSON, gets more.
        has_grown = new.start.startswith(old.start.strip())
        weight: Weight | None = Weight.NOTHING if has_grown else Weight.LOSS
    elif new.type == "page":
        weight = _of_page(new, old, peers)
    elif new.type.startswith("json"):
        weight = _of_json(new.json, old.json, peers)
    else:
        weight = _of_file(new, old)
    if weight is None:
        return _only_an_echo(new, old)
    is_rotating = hops and old.outcome.final_url and _kind(new, old, peers) == "other"  # `/random`
    if weight == Weight.LOSS and (is_rotating or _was_notice(new, old, peers)):
        weight = Weight.ODD
    past = old.outcome.sha256 or ""
    if old.type == "page":  # tokens and views must not make one page count twice
        past = f"{old.page.title} {old.page.heading}"
        past = past if _own_name(old.page, peers)[1] else old.page.text or old.outcome.sha256 or ""
    sketch = _sketch(new, old, past, peers)
    return Loss(
        _kind(new, old, peers), weight, sketch, _is_wrong_type(new, old), old.type == "page"
    )


def _was_notice(new: Body, old: Body, peers: list[Body]) -> bool:
    """Whether the real body may now be taking the place of one that was stored in a first crawl."""
    if old.type != "page" or len(old.said) > _NOTICE_WORDS or _kind(new, old, peers) != "other":
        return False
    if new.type != "page":
        return len(new.start) > len(old.start)
    is_common = 2 * sum(peer.said == old.said for peer in peers) > len(peers)
    has_more = len(new.page.runs) > _FAR_MORE * len(old.page.runs)
    return (is_common or has_more) and not old.outcome.looks_empty


def _is_wrong_type(new: Body, old: Body) -> bool:
    label, is_binary = old.outcome.content_type, b"\0" in old.start[:1024]
    was_file = (
        old.type not in ("empty", "file") or is_binary or not classify.is_html(label or "text/html")
    )
    is_empty_page = new.type == "empty" and classify.is_html(new.outcome.content_type)
    return (new.type == "page" or is_empty_page) and was_file and old.type != "page"


def _first(new: Body, peers: list[Body]) -> Loss:
    """A page is odd if it lacks its site's frame, and says far less than the others."""
    weight = Weight.NOTHING
    if new.type in ("page", "empty") and len(peers) > 1:
        runs, others = new.page.runs, [peer.page.runs for peer in peers]
        frame = _common(others)
        if len(frame & runs) <= _LITTLE * len(frame) and _FAR_MORE * len(runs) < max(
            map(len, others)
        ):
            weight = Weight.ODD
    return Loss(_kind(new, None, peers), weight, _sketch(new, None, "", peers))


def _kind(new: Body, old: Body | None, peers: list[Body]) -> Kind:
    if new.type != "page":
        return "empty" if new.type == "empty" else "other"
    if _is_login(new, old, peers):
        return "login"
    return "shell" if new.outcome.looks_empty else "other"


def _sketch(new: Body, old: Body | None, past: str, peers: list[Body]) -> Sketch:
    if new.type == "page":
        pages = [peer for peer in peers if peer.type == "page"]
        frame = _common(peer.said for peer in pages) if len(pages) > 1 else set()
        is_new = not (old and old.type == "page" and old.page.title == new.page.title)
        title = new.page.title if is_new and _own(new.page.title, pages, "title") else ""
        return Sketch.of_words(past, title, new.said - frame)
    is_text = new.type == "file" and b"\0" not in new.start
    if len(new.start) <= _NOTICE_BYTES and (is_text or new.type.startswith("json")):
        # Tables that keep their header, and JSON that keeps its names, differ in little else.
        had = old.said if old and old.type != "page" and b"\0" not in old.start else frozenset()
        had = had if is_text else had.difference(*(peer.said for peer in peers)) if peers else had
        if new.said and 2 * len(had & new.said) < max(min(len(had), len(new.said)), 1):
            return Sketch.of_words(past, "", new.said)
    return Sketch.of_file(past, (new.type != "empty" and new.outcome.sha256) or _NO_HASH)


def _common(each: Iterable[Collection[T]]) -> set[T]:
    """What more than half of them have."""
    all_ = list(each)
    counts = Counter(item for one in all_ for item in set(one))
    return {item for item, count in counts.items() if 2 * count > len(all_)}


# Pages


def _own(name: str, peers: list[Body], part: str) -> set[str]:
    """The words of a title or a heading that most peers lack. A peer or two may have them by chance."""
    others = [getattr(peer.page, part) for peer in peers]
    own = set(words(name)) - _common(map(words, others))
    return own or (set(words(name)) if len(others) < 3 and name not in others else own)


def _own_name(page: Digest, peers: list[Body]) -> tuple[str, set[str]]:
    """Its title's own words; or its main heading's, on a site that has one title for all."""
    for part in ("title", "heading"):
        if own := _own(getattr(page, part), peers, part):
            break
    return part, own


def _keeps_name(new: Body, old: Body, peers: list[Body]) -> bool:
    part, own = _own_name(old.page, peers)
    before, now = getattr(old.page, part), getattr(new.page, part)
    path = unquote(urls.path_of(new.url)).strip("/")
    for echo in (path, path.rpartition("/")[2]):  # as an error page may name it
        now = now.replace(echo, " ") if echo and echo not in before else now
    before, now = set(words(before)), set(words(now))
    return 2 * len(own & now) >= len(own) > 0 and 2 * len(before & now) > min(len(before), len(now))


def _own_text(old: Body, peers: list[Body]) -> frozenset[tuple[str, str]]:
    own = old.page.runs
    for peer in peers:
        own = own - peer.page.runs or own  # a copy of the page takes nothing from it
    return own


def _is_login(new: Body, old: Body | None, peers: list[Body]) -> bool:
    """The box that the page had before, in the frame that it had before, is no login form."""
    if old is None and len(new.said) < 2 * _NOTICE_WORDS and new.page.has_login_in_content:
        return not (new.outcome.final_url and login_forms.is_login_itself(new.url))
    if old is None or not new.page.logins or login_forms.is_login_itself(new.url):
        return login_forms.is_login_form(new.url, new.outcome.final_url, new.page)
    if old.type != "page" or not new.page.logins <= old.page.logins:
        return new.page.has_login_in_content or len(new.said) <= _NOTICE_WORDS
    frame = old.page.runs - _own_text(old, peers)
    return 2 * len(frame & new.page.runs) < len(frame)


def _of_page(new: Body, old: Body, peers: list[Body]) -> Weight | None:
    keeps_name = _keeps_name(new, old, peers)
    if keeps_name and not (new.page.has_login_in_content and _is_login(new, old, peers)):
        return None
    own = _own_text(old, peers)
    if len(own & new.page.runs) > _LITTLE * len(own) or new.said == old.said != frozenset():
        return None
    if keeps_name:  # a login form under the page's title, or else new text beside a new login box
        return Weight.LOSS if 2 * len(new.said - old.said) < _NOTICE_WORDS else Weight.ODD
    are_lines = all(not b.page.title and len(b.page.runs) <= _LINE_RUNS for b in (old, new))
    return Weight.NOTHING if are_lines and not new.page.logins else Weight.LOSS


# Other files


def _of_json(new: object, old: object, peers: list[Body]) -> Weight | None:
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return None
    had = {key for key, value in old.items() if value is not None}
    kept = {key for key in had if new.get(key) is not None}
    if kept == had:
        return None
    others = [peer.json for peer in peers if isinstance(peer.json, dict)]
    shared = _common({key for key in had if other.get(key) == old[key]} for other in others)
    own = had - shared or had
    if new.keys() - old.keys():  # an error may come in the usual envelope, with a new id and time
        kept = {key for key in kept if not _is_replaced(old[key], new[key])}
    return None if own & kept else Weight.LOSS


def _only_an_echo(new: Body, old: Body) -> Loss | None:
    """An error may repeat the id that was asked for. So may a real change, which is taken at once."""
    if not (new.type == "json dict" and isinstance(new.json, dict) and isinstance(old.json, dict)):
        return None
    kept = [value for key, value in new.json.items() if old.json.get(key) == value]
    has_other_keys = new.json.keys() - old.json.keys() and old.json.keys() - new.json.keys()
    if not has_other_keys or any(new.without_url(words(str(value))) for value in kept):
        return None
    sketch = Sketch.of_file(new.url, new.outcome.sha256 or _NO_HASH)
    return Loss("other", Weight.NOTHING, sketch, is_doubted=True)


def _is_replaced(old: object, new: object) -> bool:
    """Whether only the key is the same: its value has another type, or is a new id or time."""
    is_token = isinstance(old, str | int | float) and not without_tokens(str(old)).strip()
    return old != new and (is_token or isinstance(old, str) != isinstance(new, str))


def _of_file(new: Body, old: Body) -> Weight | None:
    """Only other URLs can show that it is a loss."""
    if new.type == "empty" or (new.is_short_line and old.is_short_line):
        return None
    less, more = sorted((new.outcome.size or 0, old.outcome.size or 0))
    return Weight.ODD if less * _ODD_SIZE < more or new.is_short_line else Weight.NOTHING
