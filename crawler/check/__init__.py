"""Find the broken links of sites, folders, and HTML and Markdown files."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from crawler.api import Crawler, as_source
from crawler.check import digests
from crawler.check.checker import Checker
from crawler.check.index import Index
from crawler.check.named_files import Files
from crawler.check.requests import Fetching
from crawler.content.readable import LATE_IMPORTS
from crawler.errors import UsageError
from crawler.isolation.cores import cores
from crawler.isolation.pool import Pool
from crawler.lists.stamps import folder_path
from crawler.model import urls
from crawler.model.findings import CheckResult, Finding
from crawler.model.settings import RenderMode, Settings, Source
from crawler.store.db.layout import Layout
from crawler.store.db.lock import StoreLock

__all__ = ["CheckResult", "Finding", "check"]

_MOST_PROCESSES = 8  # one process can't take the results of more


def check(
    *targets: str | PathLike[str] | Source,
    offline: bool = False,
    exclude: str | Iterable[str] = (),
    base_url: str | None = None,
    store: str | PathLike[str] | None = None,
    render: RenderMode = "never",
    settings: Settings | Mapping[str, object] | None = None,
) -> CheckResult:
    """Raises UsageError if no page could be read. `settings` have names such as "fetch.timeout"."""
    if not isinstance(settings, Settings):
        settings = Crawler.open(settings=settings or {}).settings
    rules = digests.CheckRules((exclude,) if isinstance(exclude, str) else tuple(exclude), offline)
    if "" in rules.exclude:
        raise UsageError("an empty --exclude would leave out every link")
    named = [each for each in targets if isinstance(each, Source) or "://" in str(each)]
    sites = [_site(as_source(each), rules, render) for each in named]
    paths = [str(each) for each in targets if each not in named]
    if render != "never" and paths:
        raise UsageError(
            f"only a served page can be rendered. Serve {paths[0]}, as with "
            "`python -m http.server`, and name its URL"
        )
    if base_url is not None and not paths:
        raise UsageError("--base-url says where a folder will be served; name that folder")
    notes: list[str] = []
    files = Files(paths, _folder_url(base_url), notes)
    preload: tuple[str, ...] = LATE_IMPORTS
    if any(document.content_type == digests.MARKDOWN for document in files.documents):
        preload += ("crawler.check.markdown",)
    with ExitStack() as stack:

        def open_store() -> Fetching:
            folder = store or stack.enter_context(TemporaryDirectory(prefix="crawler-check-"))
            own = replace(settings, store=folder_path(folder))
            return Fetching(own, stack.enter_context(StoreLock(Layout(Path(own.store)))), sites)

        pool = stack.enter_context(closing(Pool(min(cores(), _MOST_PROCESSES), preload)))
        checker = Checker(rules, pool, stack.enter_context(closing(Index())), open_store, notes)
        return checker.run(files, has_sites=bool(sites), keeps_store=store is not None)


def _site(source: Source, rules: digests.CheckRules, render: RenderMode) -> Source:
    """The crawl takes the site's own pages. All other links are asked for afterwards."""
    if source.url is None:
        raise UsageError("a Source that is to be checked needs a url")
    exclude = (*source.exclude, *rules.exclude)
    source = replace(source, render=source.render or render)
    return replace(source, follow=True, ignore_nofollow=True, external="ignore", exclude=exclude)


def _folder_url(base_url: str | None) -> str | None:
    if base_url is None:
        return None
    try:
        return f"{urls.parse(base_url)[0].partition('?')[0].rstrip('/')}/"
    except urls.InvalidUrlError as error:
        raise UsageError(f"--base-url {base_url} is not a URL: {error}") from None
