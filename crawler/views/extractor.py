"""From stored bodies to documents: in child processes, on all cores, a bounded number at a time.

A site's frame is learned when one of its pages is first read. It is learned anew when the site has
doubled. When a tenth of the site has changed, it is checked, and kept if it still fits.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import starmap

from crawler.content import text
from crawler.content.documents import check_selector
from crawler.content.text import Frame
from crawler.errors import UsageError
from crawler.isolation.pool import Call, Pool
from crawler.model import urls
from crawler.model.classify import is_html
from crawler.model.settings import Settings, TextView, text_choices
from crawler.store.db.database import Database
from crawler.store.query import versions
from crawler.store.query.versions import Version
from crawler.views import text_parsing
from crawler.views.cache import Cache, StoredFrame, TextDigests
from crawler.views.calls import OnUnreadable, Unreadable, in_order, read_bodies
from crawler.views.text_parsing import Parsed, TextRules

_LARGEST_IN_A_SAMPLE = 2 << 20
_FEWEST_PAGES = 3
_TOO_FEW = Unreadable("too few pages")


class Extractor:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        on_unreadable: OnUnreadable,
        whole: TextView | None = None,
        *,
        in_worker: bool = False,
    ) -> None:
        """A caller that needs no chunks, and only one view, names that as `whole`."""
        self.db = db
        self._on_unreadable, self._whole = on_unreadable, whole
        self._host_rules = settings.text_rules
        check_selectors(settings)
        self.cache = Cache(db)
        self._pool = None if in_worker else Pool(preload=text_parsing.LATE_IMPORTS)

    @property
    def fingerprint(self) -> str:
        return text_parsing.digest(
            [(rule.match, rule.content, rule.drop, rule.comments) for rule in self._host_rules],
            TextRules(None, None, (), all_named=versions.are_all_named(self.db)).fingerprint(),
        )

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self.cache.close()

    def rules(self, wanted: Sequence[Version]) -> list[TextRules]:
        frames = self._frames({urls.origin_of(v.url) for v in wanted if is_html(v.content_type)})
        result, all_named = [], versions.are_all_named(self.db)
        for version in wanted:
            if not is_html(version.content_type):
                result.append(TextRules(None, None, ()))
                continue
            choices = text_choices(self._host_rules, version.address)
            # What all routes of an app repeat may be all that its own page has to say.
            is_app = version.is_dom and versions.has_routes(self.db, version.url)
            frame = None if is_app else frames.get(urls.origin_of(version.url))
            result.append(TextRules(frame, *choices, all_named))
        return result

    def documents(self, wanted: Sequence[Version]) -> Iterator[text.Document | Unreadable]:
        calls = self._calls(list(zip(wanted, self.rules(wanted), strict=True)))
        results = in_order(self._pool, text_parsing.read, calls)
        return (text.unpack(each) if isinstance(each, bytes) else each for each in results)

    def _calls(self, wanted: Sequence[tuple[Version, TextRules]]) -> Iterator[Call | Unreadable]:
        bodies = read_bodies(self.db, [version.sha256 or "" for version, _ in wanted])
        return (
            Call((body, v.content_type, v.address, rules, self._whole), len(body))
            if isinstance(body, bytes)
            else body
            for (v, rules), body in zip(wanted, bodies, strict=True)
        )

    def parse(
        self, wanted: Sequence[tuple[Version, TextRules]], *, digests_suffice: bool = False
    ) -> Iterator[Parsed | Unreadable]:
        """A result for each, in order."""
        keys = [
            text_parsing.digest(v.sha256, v.content_type, v.address, rules.fingerprint())
            for v, rules in wanted
        ]
        known = self.cache.digests(keys) if digests_suffice else {}
        unknown = [pair for pair, key in zip(wanted, keys, strict=True) if key not in known]
        results = in_order(self._pool, text_parsing.parse, self._calls(unknown))
        new: dict[str, TextDigests] = {}
        for number, key in enumerate(keys, 1):
            result = Parsed(known[key]) if key in known else next(results)
            if isinstance(result, Parsed) and key not in known:
                new[key] = result.digests
            if number == len(keys):  # the caller need not ask for more than there is
                self.cache.save_digests(new)
            yield result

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
        found_frames = in_order(self._pool, text_parsing.frame_for, starmap(self._learning, calls))
        for origin, found in zip(due, found_frames, strict=True):
            old = stored.get(origin)
            if isinstance(found, Unreadable) and found != _TOO_FEW:
                why = f"its pages may keep their menus, as its frame was not learned: {found.why}"
                self._on_unreadable(origin, Unreadable(why))
            frame = found if isinstance(found, Frame) else old.frame if old else Frame()
            learned = old.learned if old and old.frame == frame else time.time()
            stored[origin] = StoredFrame(frame, learned, due[origin])
        self.cache.save_frames({origin: stored[origin] for origin in due})
        return {origin: each.frame for origin, each in stored.items() if each.frame != Frame()}

    def _learning(self, origin: str, old: StoredFrame | None, count: int) -> Call | Unreadable:
        pages = versions.sample(self.db, origin, text.SAMPLE_SIZE)
        bodies = read_bodies(self.db, [sha256 for sha256, _ in pages], _LARGEST_IN_A_SAMPLE)
        pairs = zip(bodies, pages, strict=True)
        sample = [(body, kind) for body, (_, kind) in pairs if isinstance(body, bytes)]
        if len(sample) < _FEWEST_PAGES:
            return _TOO_FEW
        has_grown = old is not None and count > old.bodies
        return Call((sample, old and old.frame, has_grown), sum(len(body) for body, _ in sample))


def check_selectors(settings: Settings) -> None:
    for rule in settings.host:
        for selector in filter(None, (rule.content, *rule.drop)):
            try:
                check_selector(selector)
            except ValueError as error:
                raise UsageError(f"[[host]] {rule.match}: {error}") from None
