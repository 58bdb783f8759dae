"""Which of a batch's links their sources take on, by the traps, the limits and the trials."""

from collections import defaultdict
from collections.abc import Container
from itertools import filterfalse
from typing import NamedTuple

from msgspec import Struct

from crawler.links.limits import LinkLimits
from crawler.links.reading import Context
from crawler.links.scopes import Reach, Scopes
from crawler.links.traps import DEEPEST_INDEX
from crawler.links.trials import Trials
from crawler.model.links import LinkGroups, Reading, Role


class Target(Struct, array_like=True, gc=False):
    place: int  # among those that were looked up
    id: int
    delisted: int
    is_observed: int
    roles: dict[int, int]  # by source


class Grant(NamedTuple):
    role: int
    depth: int
    root: str
    page: int  # that links to it


class Offers:
    """The links of one batch of pages, and those of them that their sources take on."""

    def __init__(
        self, scopes: Scopes, limits: LinkLimits, trials: Trials, targets: dict[str, Target]
    ) -> None:
        self.targets = targets
        self.grants: dict[tuple[str, int], Grant] = {}  # by URL and source
        # By source and role, so that a menu is judged once.
        self.taken = defaultdict[tuple[int, int], set[str]](set)
        self._nearest: dict[int, int] = {}  # the least depth granted, by source; a sitemap's is 0
        self._scopes, self._limits = scopes, limits
        self._trials, self._not_text = trials, defaultdict[int, set[str]](set)
        self._listed = {url for url, target in targets.items() if not target.delisted}

    def take(self, context: Context, found: Reading, reach: Reach) -> None:
        source, role, depth, root = reach
        if (groups := found.links.get(source)) is None:
            return
        wanted: dict[str, tuple[Role, int]] = {}
        offers = self._scopes[source].offers(groups, role, depth, self._scopes.checks_links)
        for its_role, its_depth, named, only_held in offers:
            taken = self.taken[source, its_role]
            for url in filterfalse(taken.__contains__, named):
                if self._role(url, source) >= its_role:
                    taken.add(url)
                elif not only_held:
                    wanted.setdefault(url, (its_role, its_depth))
        if self._scopes[source].source.takes_text:
            self._leave_waiting(context, found, source, wanted)
        if not wanted:
            return
        if trapped := self._trapped(context, groups, reach, wanted):
            found.links[source] = groups.mapped(
                lambda group: [n for n in group if n not in trapped]
            )
        pages = [
            url
            for url, (its_role, _) in wanted.items()
            if its_role == Role.PAGE and url not in trapped
        ]
        most, nearness = self._scopes[source].source.max_pages, depth if role == Role.PAGE else 0
        if most and self._nearest.get(source, nearness) < nearness:
            self._limits.wait_for_sweep(source)
        refused = trapped.union(self._limits.over_limit(source, most, context.id, nearness, pages))
        for url, (its_role, its_depth) in wanted.items():
            if url not in refused:
                self.grants[url, source] = Grant(int(its_role), its_depth, root, context.id)
                self._listed.add(url)
                if most and its_role >= Role.PAGE:
                    near = its_depth if its_role == Role.PAGE else 0
                    self._nearest[source] = min(near, self._nearest.get(source, near))

    def _leave_waiting(
        self, context: Context, found: Reading, source: int, wanted: dict[str, tuple[Role, int]]
    ) -> None:
        """Take out of `wanted` the links of the shapes that have no room."""
        new = set(found.links[source].not_text).difference(self._not_text[source], self._listed)
        self._not_text[source] |= new
        self._trials.note_not_text(source, context.id, new)
        pages = [url for url, (role, _) in wanted.items() if role == Role.PAGE]
        labels = found.gist.links if found.gist else {}
        for url in self._trials.waiting(source, context.id, context.base, pages, labels):
            del wanted[url]

    def _role(self, url: str, source: int) -> int:
        if grant := self.grants.get((url, source)):
            return grant.role
        return target.roles.get(source, 0) if (target := self.targets.get(url)) else 0

    def _trapped(
        self,
        context: Context,
        groups: LinkGroups,
        reach: Reach,
        wanted: dict[str, tuple[Role, int]],
    ) -> set[str]:
        source, _, depth, _ = reach
        if context.role >= Role.SITEMAP or not self._scopes[source].source.traps:
            return set()
        meant: Container[str] = set(groups.yielded)  # a handler knows what it asks for
        suspects = [url for url in wanted if url not in self._listed and url not in meant]
        # A link that is only checked leads nowhere, and one that comes back was paid for.
        new = {url for url in suspects if url not in self.targets and wanted[url][0] != Role.CHECK}
        takes_text = self._scopes[source].source.takes_text
        if (
            takes_text
            and new
            and depth <= DEEPEST_INDEX
            and self._trials.yields.has_new_prose(context.id)
        ):
            new.clear()  # it is a document, so the shapes are left to decide
        return (
            self._limits.trapped(source, context.url, depth, suspects, new) if suspects else set()
        )
