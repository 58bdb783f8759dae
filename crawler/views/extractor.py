"""From stored bodies to documents: in child processes, on all cores, a bounded number at a time.

A site's frame is learned when one of its pages is first read. It is learned anew when the site has
doubled. When a tenth of the site has changed, it is checked, and kept if it still fits.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import starmap
from typing import NamedTuple, TypeVar

from crawler.content import text
from crawler.content.text import Frame, lone
from crawler.errors import UsageError
from crawler.isolation.blocking_pool import BlockingPool
from crawler.isolation.cores import cores
from crawler.isolation.process_pool import CallFailedError
from crawler.model import urls
from crawler.model.classify import is_html
from crawler.model.settings import Settings, TextView
from crawler.store.bodies.packs import DamagedBodyError
from crawler.store.db.database import Database
from crawler.store.query import versions
from crawler.store.query.scan import Scan
from crawler.store.query.selector import Selector
from crawler.store.query.versions import Version
from crawler.views import parsing
from crawler.views.cache import Cache, Digests, StoredFrame
from crawler.views.parsing import Parsed, Rules

T = TypeVar("T")

TIME_LIMIT = 30.0  # and a second for each MiB
LARGEST_BODY = 200 << 20
_LARGEST_IN_A_SAMPLE = 2 << 20
_FEWEST_PAGES = 3
_CALLS_EACH, _MOST_BYTES = 16, 64 << 20


class Unreadable(NamedTuple):
    why: str


MISSING = Unreadable("its body was removed by retention or a repair")
DAMAGED = Unreadable("its body is damaged")
_TOO_LARGE = Unreadable(f"it is larger than {LARGEST_BODY >> 20} MiB")

# A function's arguments and their size; or the result, where it is known without a call.
_Call = tuple[tuple[object, ...], int] | Unreadable


class Extractor:
    def __init__(self, db: Database, settings: Settings, whole: TextView | None = None) -> None:
        """A caller that needs no chunks, and only one view, names that as `whole`."""
        self.db = db
        self._whole = whole
        self._host_rules = [rule for rule in settings.host if rule.content or rule.drop]
        self.fingerprint = parsing.digest(
            [(rule.match, Rules(None, rule.content, rule.drop)) for rule in self._host_rules],
            Rules(None, None, ()).fingerprint(),
        )
        check_selectors(settings)
        self.cache = Cache(db)
        self._pool = BlockingPool(cores(), parsing.LATE_IMPORTS)

    def close(self) -> None:
        self._pool.close()
        self.cache.close()

    def rules(self, wanted: Sequence[Version]) -> list[Rules]:
        frames = self._frames({urls.origin_of(v.url) for v in wanted if is_html(v.content_type)})
        result = []
        for version in wanted:
            if not is_html(version.content_type):
                result.append(Rules(None, None, ()))
                continue
            own = [r for r in self._host_rules if r.matches(urls.origin_of(version.address))]
            content = next((rule.content for rule in reversed(own) if rule.content), None)
            drop = tuple(selector for rule in own for selector in rule.drop)
            result.append(Rules(frames.get(urls.origin_of(version.url)), content, drop))
        return result

    def documents(self, wanted: Sequence[Version]) -> Iterator[Parsed | Unreadable]:
        return self.parse(list(zip(wanted, self.rules(wanted), strict=True)))

    def parse(
        self, wanted: Sequence[tuple[Version, Rules]], *, digests_suffice: bool = False
    ) -> Iterator[Parsed | Unreadable]:
        """A result for each, in order."""
        keys = [parsing.digest(v.sha256, v.content_type, v.address, rules) for v, rules in wanted]
        known = self.cache.digests(keys) if digests_suffice else {}
        unknown = [pair for pair, key in zip(wanted, keys, strict=True) if key not in known]
        if any(is_html(v.content_type) and not (r.frame or r.content) for v, r in unknown):
            lone.load()  # once here, and not in each child
        bodies = self._bodies([version.sha256 or "" for version, _ in unknown], LARGEST_BODY)
        calls = (
            ((body, v.content_type, v.address, rules, self._whole), len(body))
            if isinstance(body, bytes)
            else body
            for (v, rules), body in zip(unknown, bodies, strict=True)
        )
        results = self._map(parsing.parse, calls)
        new: dict[str, Digests] = {}
        for number, key in enumerate(keys, 1):
            result = Parsed(known[key]) if key in known else next(results)
            if isinstance(result, Parsed) and key not in known:
                new[key] = result.digests
            if number == len(keys):  # the caller need not ask for more than there is
                self.cache.save_digests(new)
            yield Unreadable(result) if isinstance(result, str) else result

    def _bodies(self, hashes: list[str], largest: int) -> Iterator[bytes | Unreadable]:
        for pieces in Scan(self.db, Selector()).read(hashes):
            yield MISSING if pieces is None else _whole(pieces, largest)

    def _map(self, function: Callable[..., T], calls: Iterable[_Call]) -> Iterator[T | Unreadable]:
        started: deque[tuple[Future[T] | Unreadable, int]] = deque()
        most, in_flight = _CALLS_EACH * cores(), 0
        for call in calls:
            if isinstance(call, Unreadable):
                started.append((call, 0))
                continue
            arguments, size = call
            limit = TIME_LIMIT + (size >> 20)
            started.append((self._pool.submit(function, *arguments, time_limit=limit), size))
            in_flight += size
            while len(started) >= most or in_flight > _MOST_BYTES:
                first, size = started.popleft()
                in_flight -= size
                yield _result(first)
        yield from (_result(each) for each, _ in started)

    def _frames(self, origins: set[str]) -> dict[str, Frame]:
        if not origins:
            return {}
        self.cache.count_changes()
        stored = self.cache.frames(origins)
        due: dict[str, int] = {}  # with the number of bodies that the frame is to count from
        for origin in origins:
            old, bodies = stored.get(origin), versions.body_count(self.db, origin)
            if bodies >= max(_FEWEST_PAGES, 2 * old.bodies if old else 0):
                due[origin] = bodies
            elif old and bodies >= _FEWEST_PAGES and 10 * old.changed >= bodies:
                due[origin] = old.bodies
        calls = [(origin, stored.get(origin), bodies) for origin, bodies in due.items()]
        for origin, found in zip(
            due, self._map(parsing.frame_for, starmap(self._learning, calls)), strict=True
        ):
            old = stored.get(origin)
            frame = found if isinstance(found, Frame) else old.frame if old else Frame()
            learned = old.learned if old and old.frame == frame else time.time()
            stored[origin] = StoredFrame(frame, learned, due[origin])
        self.cache.save_frames({origin: stored[origin] for origin in due})
        return {origin: each.frame for origin, each in stored.items() if each.frame != Frame()}

    def _learning(self, origin: str, old: StoredFrame | None, count: int) -> _Call:
        pages = versions.sample(self.db, origin, text.SAMPLE_SIZE)
        bodies = self._bodies([sha256 for sha256, _ in pages], _LARGEST_IN_A_SAMPLE)
        pairs = zip(bodies, pages, strict=True)
        sample = [(body, kind) for body, (_, kind) in pairs if isinstance(body, bytes)]
        if len(sample) < _FEWEST_PAGES:
            return Unreadable("too few pages")
        has_grown = old is not None and count > old.bodies
        return (sample, old and old.frame, has_grown), sum(len(body) for body, _ in sample)


def check_selectors(settings: Settings) -> None:
    for rule in settings.host:
        for selector in filter(None, (rule.content, *rule.drop)):
            try:
                text.check_selector(selector)
            except ValueError as error:
                raise UsageError(f"[[host]] {rule.match}: {selector!r}: {error}") from None


def _whole(pieces: Iterable[bytes], largest: int) -> bytes | Unreadable:
    kept, size = [], 0
    try:
        for piece in pieces:
            kept.append(piece)
            if (size := size + len(piece)) > largest:
                return _TOO_LARGE
    except DamagedBodyError:
        return DAMAGED
    return b"".join(kept)


def _result(call: Future[T] | Unreadable) -> T | Unreadable:
    try:
        return call if isinstance(call, Unreadable) else call.result()
    except CallFailedError as error:
        return Unreadable(str(error))
