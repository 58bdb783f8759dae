"""Find the broken links of sites, folders, and HTML and Markdown files."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from crawler import config
from crawler.errors import UsageError
from crawler.isolation.cores import cores
from crawler.isolation.pool import Pool
from crawler.lists.stamps import absolute, folder_path, given_path
from crawler.model import urls
from crawler.model.findings import CheckResult, Finding
from crawler.model.settings import Check, RenderMode, Settings, Source

if TYPE_CHECKING:
    from crawler.check.requests import Fetching

__all__ = ["CheckResult", "Finding", "check"]

_MOST_PROCESSES = 8  # one process can't take the results of more
_IN_WORKERS = ("crawler.check.fates", "turbohtml", "w3lib.encoding")

AnyPath = str | PathLike[str]


def check(
    *targets: AnyPath | Source,
    offline: bool | None = None,
    strict: bool | None = None,
    exclude: str | Iterable[str] = (),
    base_url: str | None = None,
    root: AnyPath | None = None,
    baseline: AnyPath | None = None,
    update_baseline: bool = False,
    store: AnyPath | None = None,
    render: RenderMode = "never",
    config_file: AnyPath | None = None,
    settings: Settings | Mapping[str, object] | None = None,
) -> CheckResult:
    """Raises UsageError if no page could be read. `settings` have names such as "fetch.timeout".

    The options are laid over those of `[check]`, and `exclude` adds to its patterns.
    """
    if not isinstance(settings, Settings):
        settings = config.load(Path(config_file) if config_file else None, (settings or {}).items())
    given = {"offline": offline, "strict": strict, "base_url": base_url}
    given |= {
        k: absolute(given_path(v))
        for k, v in (("root", root), ("baseline", baseline))
        if v is not None
    }
    options = replace(settings.check, **{k: v for k, v in given.items() if v is not None})
    patterns = (exclude,) if isinstance(exclude, str) else exclude
    options = replace(options, exclude=(*options.exclude, *patterns))
    named = [each for each in targets if isinstance(each, Source) or "://" in str(each)]
    sites = [_site(each, options, render) for each in named]
    paths = [str(each) for each in targets if each not in named]
    if render != "never" and paths:
        raise UsageError(
            f"only a served page can be rendered. Serve {paths[0]}, as with "
            "`python -m http.server`, and name its URL"
        )
    if base_url is not None and not paths:
        raise UsageError("--base-url says where a folder will be served; name that folder")
    if update_baseline and not options.baseline:
        raise UsageError("--update-baseline needs a file; add --baseline FILE")
    if "" in options.exclude:
        raise UsageError("an empty --exclude would leave out every link")
    if options.root and not Path(options.root).is_dir():
        raise UsageError(f"--root {options.root} is no folder")
    with ExitStack() as stack:
        pool = stack.enter_context(closing(Pool(min(cores(), _MOST_PROCESSES), _IN_WORKERS)))
        pool.warm_up()  # so that its imports go on beside ours
        from crawler.check.baseline import Baseline
        from crawler.check.checker import Checker
        from crawler.check.index import Index
        from crawler.check.inventories import CheckRules
        from crawler.check.named_files import Files
        from crawler.check.paths import repository_of

        notes: list[str] = []
        files = Files(paths, _folder_url(options.base_url), options.root, notes)
        accepted = None
        if file := options.baseline:
            top = repository_of(paths[0]) if paths else None
            accepted = Baseline(
                file, top, _origin(sites), is_updated=update_baseline, strict=options.strict
            )
        rules = CheckRules(options.exclude, options.offline, options.strict)
        opening = partial(_open_store, stack, store, settings, sites)
        checker = Checker(
            rules, pool, stack.enter_context(closing(Index())), opening, notes, accepted
        )
        return checker.run(files, has_sites=bool(sites), keeps_store=store is not None)


def _open_store(
    stack: ExitStack, store: AnyPath | None, settings: Settings, sites: list[Source]
) -> "Fetching":
    # A check that makes no request need not wait for these.
    from tempfile import TemporaryDirectory

    from crawler.check.requests import Fetching
    from crawler.store.db.layout import Layout
    from crawler.store.db.lock import StoreLock

    folder = store or stack.enter_context(TemporaryDirectory(prefix="crawler-check-"))
    own = replace(settings, store=folder_path(folder))
    return Fetching(own, stack.enter_context(StoreLock(Layout(Path(own.store)))), sites)


def _site(target: AnyPath | Source, options: Check, render: RenderMode) -> Source:
    """The crawl takes the site's own pages. All other links are asked for afterwards."""
    from crawler.api import as_source

    source = as_source(target)
    if source.url is None:
        raise UsageError("a Source that is to be checked needs a url")
    exclude = (*source.exclude, *options.exclude)
    source = replace(source, render=source.render or render)
    return replace(source, follow=True, ignore_nofollow=True, external="ignore", exclude=exclude)


def _origin(sites: list[Source]) -> str:
    """That of the first site. The crawl refuses a malformed one, and says why."""
    with suppress(urls.InvalidUrlError):
        return urls.parse(sites[0].url or "")[1] if sites else ""
    return ""


def _folder_url(base_url: str | None) -> str | None:
    if base_url is None:
        return None
    try:
        return f"{urls.parse(base_url)[0].partition('?')[0].rstrip('/')}/"
    except urls.InvalidUrlError as error:
        raise UsageError(f"--base-url {base_url} is not a URL: {error}") from None
