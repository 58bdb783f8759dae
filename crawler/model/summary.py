"""How a pass stands, or how it ended. Each listed URL is counted once."""

from typing import Literal, NamedTuple

from msgspec import Struct

from crawler.model.events import KINDS
from crawler.model.text import agreeing

Result = Literal["finished", "interrupted", "network_down", "storage_down", "aborted", "restarting"]


class Notice(NamedTuple):
    """A line for the log, from a part that does no logging."""

    event: str
    fields: dict[str, object]


class Reason(Struct):
    """Some URLs that share a state and a reason."""

    state: str
    reason: str | None
    urls: int
    until: str | None = None  # when the first of them falls due
    host_down: bool = False  # they are due when their host works again


class LeftOut(Struct):
    """Why a page is no document."""

    reason: str
    why: str
    document: str | None = None  # the URL that stands for it


class Shape(Struct):
    pattern: str  # as `--exclude` takes it
    documents: int


class Documents(Struct, kw_only=True):
    """Of a text view. The first three count a folder's files, since the pass began."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    total: int = 0
    left_out: dict[str, int] = {}  # pages, by reason
    would_leave_out: dict[str, int] = {}  # where all pages are kept only since they once were
    would_remove: int = 0  # files of pages that are gone, which are kept for that reason
    shapes: list[Shape] = []  # the largest among the documents


_ITEM_NOTES = {
    "repeated": "item[|s] came again, and [is|are] there only once",
    "conflicting": "item[|s] differ[s|] from an earlier one with the same key, and [is|are] left out",
    "without_key": "item[|s] lack[s|] the key, and [is|are] kept without one",
    "unclear_numbers": "value[|s] [is|are] null, as [it has|they have] several numbers or readings "
    "(number(,) or number(.) names the decimal mark)",
    "outdated": "page[|s] now yield[s|] other requests, so `crawler sync` has to renew the carried data",
}


class ItemCounts(Struct, kw_only=True):
    """What a person should know of the items that were read."""

    repeated: int = 0  # equal to an earlier one with the same key
    conflicting: int = 0
    without_key: int = 0
    unclear_numbers: int = 0
    outdated: int = 0  # pages whose requests have changed with the handler
    examples: dict[str, str] = {}  # the first case of each of the four above
    unmatched: list[str] = []  # the fields, and the `each` selectors, that matched on no page

    def add(self, name: str, example: str, count: int = 1) -> None:
        setattr(self, name, getattr(self, name) + count)
        self.examples.setdefault(name, example)

    def item_notes(self) -> list[str]:
        notes = [
            agreeing(count, note)
            + (f", such as {self.examples[name]}" if name in self.examples else "")
            for name, note in _ITEM_NOTES.items()
            if (count := getattr(self, name))
        ]
        if self.unmatched:
            notes.append(f"Matched on no page, so check the selector: {', '.join(self.unmatched)}")
        return notes


class Summary(Struct, kw_only=True):
    fetched: int = 0
    unchanged: int = 0
    unavailable: int = 0
    deferred: int = 0
    failed: int = 0
    rejected: int = 0
    disallowed: int = 0
    quarantined: int = 0
    skipped: int = 0
    pending: int = 0
    invalid: int = 0
    removed: int = 0  # URLs whose bodies this pass took out of exports
    handler_errors: int = 0
    rendered: int = 0
    render_errors: int = 0
    render_doubts: int = 0  # the pages that the browser ran, and that may lack content
    needs_render: int = 0  # the store's pages that look empty, and have no DOM
    result: Result = "finished"
    run: int = 0
    elapsed_s: float = 0.0
    bytes_stored: int = 0
    reasons: list[Reason] = []  # of the URLs observed in this pass
    skipped_reasons: list[Reason] = []
    notes: list[str] = []
    source_errors: dict[str, str] = {}
    session_errors: dict[str, str] = {}  # why each of these origins was stopped
    withheld: list[str] = []  # those of the notes that say who did not get a credential
    failed_handlers: list[str] = []  # those that failed on every page that they were given
    not_asked: dict[str, int] = {}  # the links that sources pass over to take only text, by reason
    documents: Documents | None = None  # of the `out` folder, if it holds text
    out_error: str | None = None  # why the `out` folder is not up to date

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in (*KINDS, "skipped", "pending", "invalid")}

    @property
    def observed(self) -> int:
        return sum(getattr(self, kind) for kind in KINDS)


class Download(Struct, gc=False):
    """A body that is taking a while to arrive. The sizes are in bytes on the wire."""

    url: str
    received: int
    total: int | None
    resumed_at: int = 0  # what an earlier attempt had left
    elapsed_s: float = 0.0
    idle_s: float = 0.0  # since its latest bytes


class Progress(Struct):
    summary: Summary
    rate: float  # URLs a second, lately
    eta_s: float | None
    limited_by: str | None
    in_flight: int
    bytes_per_s: int = 0
    bytes_received: int = 0
    downloads: list[Download] = []  # the largest first
    silent_hosts: dict[str, float] = {}  # how long each has been waited for, the longest first
    to_render: int = 0
    attempts: dict[str, int] = {}  # observations by kind, since the process started
    network_down: bool = False
    may_take_longer: bool = False  # than `eta_s`, as not all the work is known
    stopped_links: dict[str, int] = {}  # by the rule or limit that keeps them out
    is_writing_out: bool = False
