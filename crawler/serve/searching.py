"""The search box's results. A worker finds these, as the first search has to build the index."""

import re
from contextlib import closing
from pathlib import Path

from crawler.errors import CrawlerError
from crawler.model.passage import Passage
from crawler.model.secrets import mask_secrets
from crawler.model.settings import HostRule, Settings
from crawler.search.index import SearchIndex
from crawler.store import opening
from crawler.store.db.layout import Layout
from crawler.store.query import event_rows
from crawler.store.query.selector import Selector

_RESULTS = 20
_WORD = re.compile(r"\w{3,}|[^\W\0-\x7f]{2}")  # a shorter one would be marked everywhere

# Its URL's id, the passage, and its snippet in parts, of which every second is a word of the query.
Found = tuple[int, Passage, list[str]]


def search(store: str, rules: tuple[HostRule, ...], private: bool, query: str) -> list[Found] | str:
    """Or why that failed."""
    try:
        with closing(SearchIndex(Settings(store=store, host=rules), private=private)) as index:
            passages = index.search(query, Selector(), _RESULTS)
    except CrawlerError as error:
        return str(error)
    with closing(opening.read(Layout(Path(store)))) as db:
        ids = {url: n for n, url in event_rows.ids_of(db, [each.url for each in passages])}
    words = sorted(set(_WORD.findall(query)), key=len, reverse=True)
    marked = re.compile(f"(?<![a-z])((?:{'|'.join(words) or '(?!)'})[a-z]*)", re.IGNORECASE)
    return [(ids[each.url], each, marked.split(mask_secrets(each.snippet))) for each in passages]
