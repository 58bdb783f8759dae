"""What a fetcher is made from. A crawl whose fetchers run elsewhere imports no more of them."""

from msgspec import Struct

from crawler.model.settings import Settings

LOCAL = "local"  # the node that the crawler runs on


class FetcherConfig(Struct, frozen=True):
    """All that a fetcher needs to know, wherever it runs."""

    settings: Settings
    trusted: frozenset[str]  # origins that the user typed, which the address guard lets through
    most_idle: int
    storage: str | None = None  # the URL that packs are uploaded to
    # On the store's machine, where its batches are taken in step with the commits.
    is_local: bool = True
