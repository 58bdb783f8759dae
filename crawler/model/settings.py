"""Every setting and its default. Durations are seconds, and "never" is infinity."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, structs

from crawler.errors import UsageError
from crawler.model import domains, urls
from crawler.model.addresses import is_loopback

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = float("inf")
USUAL_RATE = 20.0
_SHORT_PATIENCE = 20.0
PRODUCT_TOKEN = "ledger-crawler"
HIDDEN_VALUE = "..."  # in place of a secret, in a command that is printed
COOKIES_OPTION = "**"  # the `match` of the rule that `--cookies` makes
FOLDER_OPTIONS = ("view", "all_pages", "keep_removed", "scripts")  # which `out` remembers
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
NOT_IN_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# Any other header may be a key, so it counts as a credential.
_PLAIN_HEADER = re.compile(
    r"accept.*|user-agent|referer|origin|from|dnt|cache-control|pragma|sec-.*|x-requested-with"
    r"|content-type|upgrade-insecure-requests",
    re.IGNORECASE,
)
TRACKING_PARAMETERS = (
    "utm_*", "fbclid", "gclid", "dclid", "gbraid", "wbraid", "msclkid", "yclid", "igshid",
    "mc_cid", "mc_eid", "_ga", "_gl", "phpsessid", "jsessionid",
)  # fmt: skip

# The string names the notation that crawler.config reads the value in.
Duration = Annotated[float, "duration"]
Timeout = Annotated[float, "timeout"]
Interval = Annotated[float, "interval"]
AutoInterval = Annotated[float | None, "auto_interval"]
Size = Annotated[int, "size"]
FilePath = Annotated[str | None, "path"]
HttpUrl = Annotated[str | None, "url"]
Texts = Annotated[tuple[str, ...], "texts"]
Count = Annotated[int, Meta(ge=1, le=100_000)]
Rate = Annotated[float, Meta(ge=0, le=1e9)]
TextView = Literal["markdown", "text"]
View = Literal["raw", "markdown", "text", "dom", "offline"]
Scripts = Literal["keep", "off"]  # in an offline copy
RenderMode = Literal["never", "auto", "always"]


def is_secret_header(name: str) -> bool:
    return not _PLAIN_HEADER.fullmatch(name)


def handler_name(handler: str | Callable[..., object]) -> str:
    """What a store remembers a handler by: `/FILE.py:FUNCTION`, or a callable's dotted name."""
    if not isinstance(handler, str):
        named: Any = getattr(handler, "func", handler)  # of a partial
        named = named if hasattr(named, "__qualname__") else type(named)
        return f"{named.__module__}.{named.__qualname__}"
    return handler


def check_handler(handler: object) -> None:
    file, _, function = handler.rpartition(":") if isinstance(handler, str) else ("", "", "")
    if not (callable(handler) or (file and function.isidentifier())):
        raise UsageError(f"a handler is written as FILE.py:FUNCTION, not as {handler!r}")


class Section(Struct, frozen=True, kw_only=True):
    """One table of the configuration."""


class Source(Section, frozen=True):
    KINDS: ClassVar[tuple[str, ...]] = ("list", "url", "sitemap", "feed")
    SCOPE: ClassVar[tuple[str, ...]] = (
        "follow", "include", "exclude", "max_depth", "max_pages", "external", "ignore_nofollow",
    )  # fmt: skip

    list: FilePath = None
    url: HttpUrl = None
    sitemap: HttpUrl = None
    feed: HttpUrl = None
    column: Annotated[str | None, "column"] = None
    revisit: AutoInterval = None
    every: Interval = HOUR
    follow: bool = False
    include: Texts = ()
    exclude: Texts = ()
    max_depth: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    max_pages: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    external: Literal["ignore", "assets", "check"] | None = None  # unless it is set, "ignore"
    ignore_nofollow: bool = False
    drop_params: Texts = TRACKING_PARAMETERS
    traps: bool = True
    # "FILE.py:FUNCTION", or from Python any callable. "" takes away the one that a store remembers.
    handler: Annotated[Any, "handler"] = None
    render: RenderMode | None = None  # unless it is set, "never"
    take: Literal["text", "everything"] | None = None  # see `engine/job.py` for the default

    @property
    def kind(self) -> str:
        return next(kind for kind in self.KINDS if getattr(self, kind) is not None)

    @property
    def location(self) -> str:
        return str(getattr(self, self.kind))

    @property
    def renders(self) -> bool:
        return self.render in ("auto", "always")

    @property
    def takes_text(self) -> bool:
        return self.take == "text"

    @property
    def reads_pages(self) -> bool:
        """Whether its pages can lead to further URLs."""
        return self.follow or bool(self.handler)

    @property
    def options_for_follow(self) -> tuple[str, ...]:
        """Those that are set, of the options that mean nothing unless links are followed."""
        names = ["max_depth", "max_pages", "external", "ignore_nofollow"]
        names += ["include", "exclude"] if self.kind in ("url", "list") else []
        return tuple(name for name in names if getattr(self, name) != getattr(Source(), name))

    def laid_over(self, earlier: "Source") -> "Source":
        """This source, with `earlier`'s options where it sets none. A scope is set as a whole."""
        own = {
            field.name: getattr(self, field.name)
            for field in structs.fields(Source)
            if getattr(self, field.name) != field.default
        }
        if own.keys() & self.SCOPE:
            own |= {name: getattr(self, name) for name in self.SCOPE}
            if earlier.follow and self.options_for_follow:
                own["follow"] = True
        return structs.replace(earlier, **own)


class Fetch(Section, frozen=True):
    concurrency: Count = 256
    processes: Count | Literal["auto"] = "auto"
    timeout: Timeout = 30.0
    deadline: Timeout = HOUR
    max_size: Size = 2 << 30
    bodies: bool = True
    user_agent: Annotated[str | None, "header_value"] = None
    ca_file: FilePath = None


class Politeness(Section, frozen=True):
    robots: bool = True
    per_host: Count = 4
    rate: Rate | Literal["auto"] = "auto"


class Retry(Section, frozen=True):
    attempts: Count = 3
    backoff: Duration = 1.0
    cooldown: Duration = HOUR
    quarantine_after: Count = 5
    max_wait: Duration = 2 * MINUTE


class Revisit(Section, frozen=True):
    fetched: AutoInterval = None
    adaptive: bool = True
    unavailable: Interval = DAY
    quarantined: Interval = 90 * DAY


class Network(Section, frozen=True):
    allow_private: Annotated[tuple[str, ...], "ranges"] = ()
    nameservers: Annotated[tuple[str, ...], "nameservers"] = ()
    patience: Interval = 10 * MINUTE


class Login(Struct, frozen=True):
    url: str
    fields: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return f"Login({self.url!r})"


class HostRule(Section, frozen=True):
    match: Annotated[str, "host"]
    per_host: Count | None = None
    rate: Rate | None = None
    robots: bool | None = None
    screening: bool | None = None
    keep_cookies: bool | None = None
    headers: Annotated[tuple[tuple[str, str], ...], "headers"] = ()
    content: Annotated[str | None, "text"] = None
    drop: Texts = ()
    comments: bool | None = None
    cookies: FilePath = None
    login: Annotated[Login | None, "login"] = None

    @property
    def secret_headers(self) -> list[str]:
        """Their values."""
        return [value for name, value in self.headers if is_secret_header(name)]

    @property
    def has_credentials(self) -> bool:
        return bool(self.cookies or self.login or self.secret_headers)

    @property
    def is_for_one_origin(self) -> bool:
        """Only `--header` makes such a rule."""
        return "://" in self.match

    @property
    def spans_sites(self) -> bool:
        return not self.is_for_one_origin and domains.spans_sites(self.match)

    def matches(self, origin: str) -> bool:
        if self.is_for_one_origin:
            return urls.is_at_home(origin, self.match)
        pattern = self.match.lower()
        authority = urls.authority_of(origin)
        return (
            pattern == authority
            or fnmatchcase(authority, pattern)
            or fnmatchcase(urls.hostname_of(origin), pattern)
        )


def text_choices(rules: tuple[HostRule, ...], url: str) -> tuple[str | None, tuple[str, ...], bool]:
    """The `content`, `drop` and `comments` that hold for a page."""
    own = [rule for rule in rules if rule.matches(urls.origin_of(url))]
    content = next((rule.content for rule in reversed(own) if rule.content), None)
    comments = next((rule.comments for rule in reversed(own) if rule.comments is not None), False)
    return content, tuple(selector for rule in own for selector in rule.drop), comments


class ItemRule(Section, frozen=True):
    fields: Annotated[tuple[tuple[str, str], ...], "fields"] = ()
    match: Texts = ()
    each: Annotated[str | None, "text"] = None
    key: Annotated[str | None, "text"] = None

    @property
    def is_for_handlers(self) -> bool:
        """It only gives their items a key."""
        return self.key is not None and not self.fields and self.each is None


class Items(Struct, frozen=True):
    """What an item is. With nothing set, that is what `[[items]]` and the sources' handlers say."""

    fields: Mapping[str, str] | tuple[tuple[str, str], ...] = ()
    each: str | None = None
    handler: str | Callable[[Any], object] | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        if self.handler is not None:
            check_handler(self.handler)

    @property
    def pairs(self) -> tuple[tuple[str, str], ...]:
        return tuple(self.fields.items() if isinstance(self.fields, Mapping) else self.fields)


class Render(Section, frozen=True):
    browser: Annotated[str | None, "text"] = None
    tabs: Count = 4
    timeout: Timeout = 30.0
    wait_for: Annotated[str | None, "text"] = None
    sandbox: bool = True
    post_with_credentials: bool = False


class Retention(Section, frozen=True):
    versions: Count | Literal["all"] = "all"

    @property
    def kept(self) -> int | None:
        return None if self.versions == "all" else self.versions


class Changes(Section, frozen=True):
    ignore_selectors: Texts = ()
    ignore_patterns: Annotated[tuple[str, ...], "patterns"] = ()


class Check(Section, frozen=True):
    exclude: Texts = ()
    root: FilePath = None
    base_url: HttpUrl = None
    baseline: FilePath = None
    offline: bool = False
    strict: bool = False


class Cluster(Section, frozen=True):
    address: Annotated[str | None, "text"] = None
    fetchers: Count = 8
    packs: Annotated[str | None, "storage"] = None
    grace: Duration = DAY
    part: Annotated[str | None, "part"] = None


class Serve(Section, frozen=True):
    listen: Annotated[str | None, "listen"] = None
    show_private: bool = False


class Logging(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "console"] = "auto"


class Settings(Section, frozen=True):
    store: Annotated[str, "path"] = "crawl-store"
    out: FilePath = None
    view: View | None = None
    all_pages: bool | None = None
    keep_removed: bool | None = None
    scripts: Scripts | None = None
    source: tuple[Source, ...] = ()
    fetch: Fetch = Fetch()
    politeness: Politeness = Politeness()
    retry: Retry = Retry()
    revisit: Revisit = Revisit()
    network: Network = Network()
    host: tuple[HostRule, ...] = ()
    items: tuple[ItemRule, ...] = ()
    render: Render = Render()
    retention: Retention = Retention()
    changes: Changes = Changes()
    check: Check = Check()
    log: Logging = Logging()
    serve: Serve = Serve()
    cluster: Cluster = Cluster()

    def for_one_job(self) -> "Settings":
        """Of a command that brings its own URLs, and that someone waits for.

        A host that is down or throttles, or our own network, gets less time, unless that is set.
        """
        retry, network, replace = self.retry, self.network, structs.replace
        if retry.max_wait == Retry().max_wait:
            retry = replace(retry, max_wait=_SHORT_PATIENCE)
        if network.patience == Network().patience:
            network = replace(network, patience=_SHORT_PATIENCE)
        fetch = replace(self.fetch, bodies=True)
        no_folder = dict.fromkeys(("out", *FOLDER_OPTIONS))
        alone = replace(self, source=(), **no_folder)
        return replace(
            alone, fetch=fetch, retry=retry, network=network, serve=Serve(), cluster=Cluster()
        )

    def politeness_for(self, origin: str) -> Politeness:
        """`[politeness]` with each matching `[[host]]` laid over it, in the file's order."""
        result = self.politeness
        for rule in self.host:
            if rule.matches(origin):
                result = Politeness(
                    robots=result.robots if rule.robots is None else rule.robots,
                    per_host=rule.per_host or result.per_host,
                    rate=result.rate if rule.rate is None else rule.rate,
                )
        return result

    @property
    def text_rules(self) -> tuple[HostRule, ...]:
        """What `[[host]]` says of a page's text, and nothing else."""
        return tuple(
            HostRule(rule.match, content=rule.content, drop=rule.drop, comments=rule.comments)
            for rule in self.host
            if rule.content or rule.drop or rule.comments is not None
        )

    def screens(self, origin: str) -> bool:
        said = [r.screening for r in self.host if r.screening is not None and r.matches(origin)]
        return not said or said[-1]

    def keeps_cookies(self, origin: str, *, has_handler: bool) -> bool:
        rules = [r for r in self.host if r.keep_cookies is not None and r.matches(origin)]
        return bool(rules[-1].keep_cookies) if rules else has_handler

    def rate_for(self, origin: str, *, is_named: bool) -> float:
        """Requests a second, or 0 for no limit. A loopback origin that the user named is their own."""
        rate = self.politeness_for(origin).rate
        if rate != "auto":
            return rate
        return 0.0 if is_named and is_loopback(urls.hostname_of(origin)) else USUAL_RATE
