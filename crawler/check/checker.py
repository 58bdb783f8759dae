"""One check from start to end.

Each document is read once for its targets and anchors, a site's page by the crawl that fetches it.
Then the targets are asked for and judged. Only the documents that have a bad link are read a second
time, for its line and text.
"""

import mimetypes
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from crawler.check import anchors, inventories
from crawler.check.baseline import Baseline, Coverage
from crawler.check.folders import Root
from crawler.check.index import Index
from crawler.check.inventories import (
    MARKDOWN,
    CheckRules,
    FileOrPage,
    Inventory,
    LinkPlace,
    type_of_file,
)
from crawler.check.named_files import Files
from crawler.check.paths import as_text, is_file, shown
from crawler.check.suggestions import Suggestions
from crawler.content import links
from crawler.content.parsed_page import ParsedPage
from crawler.errors import UsageError
from crawler.isolation.pool import Call, Pool
from crawler.model import shapes, urls
from crawler.model.findings import (
    GENERATED,
    VERDICTS,
    CheckResult,
    Finding,
    Problem,
    Skipped,
    Verdict,
)

if TYPE_CHECKING:
    from crawler.check.kept_inventories import KeptInventories
    from crawler.check.requests import Fetching

K = TypeVar("K")
T = TypeVar("T")

_ANY_ROOT = Root("/", None, None, is_served=False)  # of a file that is read only for its anchors


class Checker:
    def __init__(
        self,
        rules: CheckRules,
        pool: Pool,
        index: Index,
        open_store: Callable[[], "Fetching"],
        notes: list[str],
        baseline: Baseline | None,
    ) -> None:
        self._rules, self._pool, self._index, self._notes = rules, pool, index, notes
        self._open_store, self._baseline = open_store, baseline
        self._starts: list[str] = []
        self._files: dict[str, FileOrPage] = {}  # those that were read, if only for their anchors
        self._pages = 0
        self._counts = Counter[str]()
        self._targets: dict[str, bool] = {}  # and whether the target's anchors are wanted
        self._crawled: set[str] = set()
        self._leaving: set[str] = set()  # the targets that redirect to another site
        self._unreadable: set[str] = set()
        self._problems: dict[str, Problem] = {}  # by target
        self._findings: list[Finding] = []
        self._suggestions = Suggestions(index)
        self._anchor_problem = lru_cache(maxsize=1 << 16)(self._judge_anchor)
        self._built_anchors = lru_cache(maxsize=1024)(self._ask_generator)

    @cached_property
    def _store(self) -> "Fetching":
        """A folder that needs no request is checked without one."""
        return self._open_store()

    def run(self, files: Files, *, has_sites: bool, keeps_store: bool) -> CheckResult:
        if not keeps_store:
            return self._check(files, has_sites=has_sites, keeps_store=False)
        store = self._store  # one that can't be used is refused first
        try:
            result = self._check(files, has_sites=has_sites, keeps_store=True)
        except UsageError as error:
            store.save(as_text(str(error)))
            raise
        store.save(result)
        return result

    def _check(self, files: Files, *, has_sites: bool, keeps_store: bool) -> CheckResult:
        self._read((file.name, file) for file in files.documents if not self._is_excluded(file))
        if has_sites:
            from tempfile import TemporaryDirectory

            with TemporaryDirectory(prefix="crawler-check-") as folder:
                self._read_sites(self._store.crawl_sites(self._rules, Path(folder)))
        if not self._pages:
            causes = [f"{finding.page}: {finding.cause}" for finding in self._findings]
            if files.documents and all(map(self._is_excluded, files.documents)):
                causes.append("every file is excluded")
            cause = "; ".join(causes + self._notes) or "found no HTML or Markdown to check"
            raise UsageError(f"no page could be read: {cause}")
        asked = [url for url in self._targets if not (is_file(url) or url in self._crawled)]
        if asked or keeps_store:
            self._ask(asked)
        self._read_anchors()
        self._findings = [each for each in self._findings if not self._is_accepted(each)]
        self._locate_problems(files)
        if asked or has_sites:
            self._notes += dict.fromkeys(self._store.notes)
        return self._result()

    def _is_excluded(self, file: FileOrPage) -> bool:
        rules = self._rules
        return bool(rules.exclude and file.root and rules.excludes_file(file.name, file.root))

    # Reading

    def _each(
        self, function: Callable[..., T | str], wanted: Iterable[tuple[tuple[K, ...], FileOrPage]]
    ) -> Iterator[tuple[K, FileOrPage, T]]:
        """Call it on each document, with the arguments that follow the document's key."""
        calls = (
            ((key, document), Call((document, page, self._rules, *more), size))
            for (key, *more), document, page, size in self._with_bodies(wanted)
        )
        for (key, document), result in self._pool.map(function, calls):
            if isinstance(result, str | Exception):
                self._note_unreadable(document.name, str(result))
            else:
                yield key, document, result

    def _note_unreadable(self, page: str, why: str) -> None:
        """To pass a page that was not looked at would hide its faults."""
        verdict: Verdict = "broken" if self._rules.is_own(page) else "unsure"
        name, problem = shown(page), Problem(verdict, "unreadable", why)
        self._findings.append(_finding(name, 0, "", name, problem))
        self._unreadable.add(page)

    def _with_bodies(
        self, wanted: Iterable[tuple[K, FileOrPage]]
    ) -> Iterator[tuple[K, FileOrPage, ParsedPage | None, int]]:
        stored = []
        for key, document in wanted:
            if document.root is None:
                stored.append((key, document))
            else:
                yield key, document, None, inventories.size_of(document)
        missing = {document.name for _, document in stored}
        for key, document, page in self._store.contents(stored) if stored else ():
            missing.discard(document.name)
            yield key, document, page, len(page.content)
        for name in missing:
            self._note_unreadable(name, "its body is no longer in the store")

    def _inventories(
        self, wanted: Iterable[tuple[str, FileOrPage]], kept: "KeptInventories | None" = None
    ) -> Iterator[tuple[FileOrPage, Inventory]]:
        """Their anchors go into the index."""

        def each() -> Iterator[tuple[str, FileOrPage, Inventory]]:
            unread = []
            for target, document in wanted:
                if kept and (inventory := kept.get(document)):
                    yield target, document, inventory
                else:
                    unread.append(((target,), document))
            yield from self._each(inventories.inventory, unread)

        for target, document, inventory in each():
            self._index.add_anchors(target, inventory)
            if document.root:
                self._files[target] = document
            if not self._rules.is_own(document.name):
                self._leaving.add(target)
            yield document, inventory

    def _read(
        self, wanted: Iterable[tuple[str, FileOrPage]], kept: "KeptInventories | None" = None
    ) -> None:
        seen = set()
        for document, inventory in self._inventories(wanted, kept):
            # `/a`, `/a/` and `/a/index.html` are one page, whose faults are shown once.
            identity = hash((document.name.removesuffix("index.html"), document.sha256))
            if identity in seen or not self._rules.is_own(document.name):
                continue
            seen.add(identity)
            self._index.add_links(document, inventory)
            self._pages += document.is_page
            for fate, count in inventory.counts.items():
                self._counts[fate] += count
            for linked, fragments in inventory.targets.items():
                if fragments or not (is_file(linked) or linked in self._targets):
                    self._targets[linked] = bool(fragments)

    def _read_sites(self, kept: "KeptInventories") -> None:
        self._rules, self._starts = kept.rules, self._store.starts
        for answer in self._store.answers(self._store.starts):
            if answer.reason == "robots":
                raise UsageError(
                    f"robots.txt forbids {answer.url}. If the site is yours, "
                    "add --set politeness.robots=false"
                )
            if problem := self._store.judge(answer, self._rules):
                self._findings.append(_finding(answer.url, 0, "", answer.url, problem))
        documents = []
        for url, document in self._store.crawled():
            self._crawled.add(url)
            documents += [(url, document)] if document else []
        self._read(documents, kept)

    def _read_anchors(self) -> None:
        """Of the targets that were not read for their own links, and of where they refresh to."""
        tried: set[str] = set()
        targets = [target for target, has_fragment in self._targets.items() if has_fragment]
        while targets:
            self._read_anchors_of(targets)
            tried.update(targets)
            targets = sorted({each for t in targets if (each := self._index.refresh(t))} - tried)

    def _read_anchors_of(self, targets: list[str]) -> None:
        wanted = [
            target
            for target in targets
            if target not in self._problems
            and target not in self._unreadable
            and not self._index.has_anchors(target)
        ]
        documents = [
            (path, FileOrPage(path, kind, _ANY_ROOT))
            for path in filter(is_file, wanted)
            if (kind := type_of_file(path)) and Path(path).is_file()
        ]
        if remote := [url for url in wanted if not is_file(url) and url in self._targets]:
            documents += [
                (url, document)
                for url, document in self._store.stored(remote)
                if links.language_of(document.content_type, document.name) == "html"
            ]
        deque(self._inventories(documents), maxlen=0)

    # Judging

    def _ask(self, asked: list[str]) -> None:
        wanted = {url: self._targets[url] and _may_be_a_page(url) for url in asked}
        self._store.ask(wanted, self._rules)
        for answer in self._store.answers(asked):
            if problem := self._store.judge(answer, self._rules):
                self._problems[answer.url] = problem
            elif answer.reason == "too_large" and _may_be_a_page(answer.url):
                self._note_too_large(answer.url, answer.detail or "too large")

    def _note_too_large(self, url: str, why: str) -> None:
        """Its type is not recorded, so only its name can tell a page from a download."""
        if (path := urls.path_of(url)).endswith("/") or type_of_file(path):
            self._note_unreadable(url, why)
        else:
            self._notes.append(f"If {url} is a page, it was not read: {why}.")

    def _judge_anchor(self, target: str, fragment: str) -> Problem | None:
        is_own = self._rules.is_own(target) and target not in self._leaving
        as_on_github = type_of_file(target) == MARKDOWN if is_file(target) else not is_own
        pages, unread = self._index.anchors(target)
        if any(anchors.is_among(fragment, names, as_on_github=as_on_github) for names in pages):
            return None
        if unread is not None:
            if unread == target or not _may_be_a_page(unread):
                return None  # it has no anchors, or has a finding of its own
            return Problem("unchecked", "missing_anchor", f"it refreshes to {shown(unread)}")
        built, may_have_more = self._built_anchors(target)
        if anchors.is_among(fragment, built, as_on_github=False):
            return None
        if may_have_more:
            return Problem("unsure", "missing_anchor", GENERATED)
        if is_own:
            return Problem("broken", "missing_anchor")
        return Problem("unsure", "missing_anchor", "unless a script adds it")

    def _ask_generator(self, target: str) -> tuple[set[str], bool]:
        """Few pages lack an anchor, so only they are read for those that a generator would give."""
        if file := self._files.get(target):
            found = self._pool.result(
                self._pool.start(inventories.built_anchors, file, size=inventories.size_of(file))
            )
            if isinstance(found, tuple):
                return found
        return set(), False

    def _locate_problems(self, files: Files) -> None:
        to_read = []
        for document, (targets, bad, places) in self._index.links():
            bad |= self._bad_targets(document, targets, files)
            if bad and places is None:
                to_read.append(((bad, bad), document))
            elif bad and places:
                self._report(document, bad, places)
        for bad, document, places in self._each(inventories.places, to_read):
            self._report(document, bad, places)

    def _bad_targets(
        self, document: FileOrPage, targets: dict[str, list[str]], files: Files
    ) -> dict[str, Problem]:
        """By target, or by target and fragment."""
        bad = {}
        for target, fragments in targets.items():
            if target in self._problems:
                bad[target] = self._problems[target]
            elif is_file(target) and files.is_left_behind(target, by=document.name):
                bad[target] = Problem("broken", "not_found", "git ignores it")
            else:
                for fragment in fragments:
                    if problem := self._anchor_problem(target, fragment):
                        bad[f"{target}#{fragment}"] = problem
        return bad

    def _report(
        self, document: FileOrPage, bad: dict[str, Problem], places: list[LinkPlace]
    ) -> None:
        page = shown(document.name)
        for line, text, target, fragment in places:
            if problem := bad.get(target) or bad.get(f"{target}#{fragment}"):
                name = target if problem.reason == "invalid_host" else shown(target)
                finding = _finding(
                    page, line, text, f"{name}#{fragment}" if fragment else name, problem
                )
                if not self._is_accepted(finding):
                    anchor = "" if target in bad else fragment
                    meant = self._suggestions.meant(target, anchor, problem, self._rules)
                    self._findings.append(replace(finding, suggestion=meant) if meant else finding)

    def _is_accepted(self, finding: Finding) -> bool:
        return self._baseline is not None and self._baseline.accepts(finding)

    def _coverage(self) -> Coverage:
        roots = {name: file.root for name, file in self._files.items() if file.root != _ANY_ROOT}
        return Coverage(self._rules, roots, self._starts, self._problems, self._unreadable)

    def _result(self) -> CheckResult:
        counts = self._counts
        self._findings.sort(key=lambda f: (VERDICTS.index(f.verdict), f.subject, f.page, f.line))
        if any(finding.detail == GENERATED for finding in self._findings):
            self._notes.append(
                "Some links are unsure because only the site's generator knows where they lead. "
                "Build the site, and check the built folder."
            )
        return CheckResult(
            pages=self._pages,
            links=counts.total(),
            skipped=Skipped(*(counts[name] for name in Skipped.__struct_fields__)),
            findings=self._findings,
            notes=[as_text(note) for note in self._notes],
            baseline=self._baseline.finish(self._coverage()) if self._baseline else None,
            strict=self._rules.strict,
        )


def _finding(page: str, line: int, text: str, target: str, problem: Problem) -> Finding:
    return Finding(page, line, text, target, problem.verdict, problem.reason, problem.detail)


def _may_be_a_page(target: str) -> bool:
    """A fragment is no reason to download a film or a PDF."""
    path = target if is_file(target) else urls.path_of(target)
    suffix = path.rpartition(".")[2].lower()
    kind = mimetypes.types_map.get(f".{suffix}", "text/")
    return kind.startswith("text/") or shapes.PAGE_SUFFIX.fullmatch(suffix) is not None
