"""What a worker does to hold a new body against the URL's earlier ones."""

from contextlib import suppress
from pathlib import Path

from crawler.blame.spells.answers import COMPARED_BYTES, Comparison, Content
from crawler.errors import StoreError
from crawler.links.reading import content_of
from crawler.model.events import Outcome
from crawler.model.visit import Location

Side = tuple[Outcome, Location | bytes | None]


def compare(
    folder: Path, url: str, new: Side, old: Side | None, refused: Side | None
) -> Comparison:
    def content(outcome: Outcome, body: Location | bytes | None) -> Content:
        start = None
        with suppress(StoreError):  # a body that can't be read is compared by its hash alone
            start = None if body is None else content_of(folder, body, COMPARED_BYTES)
        return Content.of(url, outcome, start)

    return Comparison.of(content(*new), old and content(*old), refused and content(*refused))
