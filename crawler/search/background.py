"""Searching for a server, whose client can't wait for a long first build."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from crawler.errors import StoreBusyError
from crawler.model.passage import Passage
from crawler.model.settings import Settings
from crawler.search.index import SearchIndex
from crawler.store.query.selector import Selector


class BackgroundSearch:
    """Any thread may call it. The arguments are those of `SearchIndex`."""

    def __init__(
        self,
        settings: Settings,
        *,
        private: bool,
        on_unreadable: Callable[[str, str], None] = lambda *_: None,
    ) -> None:
        self._index = SearchIndex(
            settings, private=private, on_progress=self._note, on_unreadable=on_unreadable
        )
        self._thread = ThreadPoolExecutor(1, "search")
        self._state, self._is_closed = "busy", False

    def close(self) -> None:
        """Ends a build, which the next search goes on with."""
        self._is_closed = True
        self._thread.shutdown(cancel_futures=True)
        self._index.close()

    def _note(self, done: int, total: int) -> None:
        if self._is_closed:
            raise StoreBusyError("the server is stopping")
        self._state = f"being built ({done / total:.0%})" if total else "in use by another search"

    def search(
        self,
        query: str,
        selector: Selector,
        limit: int,
        *,
        wait: float,
        whole: bool = False,
    ) -> list[Passage]:
        """After `wait` seconds, StoreBusyError says how far the index is. Its build goes on."""
        result = self._thread.submit(self._index.search, query, selector, limit, whole=whole)
        try:
            found = result.result(wait)
        except TimeoutError:
            result.cancel()  # if it has not begun
            raise StoreBusyError(f"the search index is {self._state}; ask again shortly") from None
        self._state = "busy"
        return found
