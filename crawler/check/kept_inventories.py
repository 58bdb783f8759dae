"""The inventories that a crawl's workers make while they have a page parsed for its links."""

import hashlib
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from crawler.check import inventories
from crawler.check.inventories import CheckRules, FileOrPage, Inventory
from crawler.content.parsed_page import ParsedPage


class KeptInventories(NamedTuple):
    """A file for each, in a private folder. A page that has none is read from the store."""

    folder: Path
    rules: CheckRules

    def keep(self, page: ParsedPage, sha256: str | None) -> None:
        document = FileOrPage(page.url, page.content_type, sha256=sha256)
        data = pickle.dumps(inventories.inventory(document, page, self.rules))
        with suppress(OSError):
            (unfinished := self.folder / str(os.getpid())).write_bytes(data)
            unfinished.replace(self._file(document))

    def get(self, document: FileOrPage) -> Inventory | None:
        with suppress(FileNotFoundError):
            found = pickle.loads(self._file(document).read_bytes())
            return found if isinstance(found, Inventory) else None
        return None

    def _file(self, document: FileOrPage) -> Path:
        # A start that redirects adds a site, which changes only what `offline` leaves out.
        sites = sorted(self.rules.sites) if self.rules.offline else None
        return self.folder / hashlib.sha256(ascii((document, sites)).encode()).hexdigest()
