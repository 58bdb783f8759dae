"""What crosses the fetcher's boundary. All of it is plain data, fit to send to another process.

A visit goes out, and its report comes back as soon as it ends, with what scheduling needs. Outcomes
wait in the fetcher until the writer takes them in a batch, with their bodies made durable.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from crawler.model.cookies import Cookie
from crawler.model.events import Hop, Outcome
from crawler.model.history import GoodBody
from crawler.model.requests import Payload
from crawler.model.summary import Download

# pages: fetch the tasks. robots: read robots.txt. witness: only see whether a URL still answers.
# connect: only see whether the host takes a connection. request: make one task's `request`.
Purpose = Literal["pages", "robots", "witness", "connect", "request"]
# The reason with which a host is stopped for want of a session. No event ever has it.
LOGGED_OUT = "logged_out"
# A new page says no more than a notice; or is also far smaller than usual, or a form elsewhere.
SHORT, SUDDEN = 0, -1


class OwnRequest(Struct, frozen=True, array_like=True, gc=False):
    """A request of our own, whose answer comes back in the report and is not stored."""

    most: int  # bytes of the answer's body that are wanted, whatever its status
    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = ()  # checked by the caller; they replace the usual ones
    body: bytes = b""
    # The rest is for a request of a page that is being rendered.
    number: int = 0
    page: str | None = None  # its origin, if that may lend its cookies
    is_guarded: bool = False  # from private addresses, even if the user has named its origin
    time_limit: float | None = None

    def __repr__(self) -> str:
        return f"OwnRequest({self.method})"  # the rest may be a password


class LoginPage(Struct, frozen=True, array_like=True, gc=False):
    """What is known of the page that a host gives to those who are not logged in."""

    place: str | None = None
    fields: tuple[str, ...] = ()
    title: str | None = None
    name_form: tuple[str, ...] = ()  # its action and fields, if it asks for the name first


class Session(Struct, array_like=True, gc=False):
    """What a visit has of its origin's session."""

    origin: str
    cookies: list[Cookie]
    login_page: LoginPage = LoginPage()
    renewed: list[Cookie] = []  # by the answers of this visit
    doubts_teasers: bool = False  # once any page has offered to log out
    has_member_url: bool = False  # from an earlier visit
    member_url: str | None = None  # a page of this visit that offered to log out
    is_login: bool = True  # if not, it only keeps what the host sets, and can't end


class Task(Struct, array_like=True, gc=False):
    id: int | None  # the URL's row in the store; None for a request of our own
    url: str
    target: str  # where the redirects followed so far lead
    body: GoodBody | None = None  # only while it is in the store
    conditional: bool = True
    login: str | None = None
    checksum: str | None = None
    role: int | None = None  # a scope.Role, if a source that follows links holds it
    retrying: bool = False
    not_before: float = 0.0
    hops: tuple[Hop, ...] = ()
    cookies: tuple[Cookie, ...] = ()  # that this chain of redirects has set
    anonymous: bool = False  # without the headers of any [[host]]
    referer: str | None = None  # a page that links to it
    hides_referer: bool = False  # from other origins
    unproven: str | None = None  # the SHA-256 of what the last attempt got, if that may be short
    witness_for: str | None = None  # the origin that wants to hear the answer, which is not stored
    suspicion: int | None = None  # the suspected soft 404 that this made-up URL is to confirm
    queued_at: float = 0.0  # when the last redirect was seen
    has_waited: bool = False  # for so long since then that a signature may have expired
    restarts: int = 0
    request: OwnRequest | None = None
    is_for_handler: bool = False  # only a handler reads it, so it need not be HTML
    may_be_teaser: bool = False  # it offers to log in although the session is alive
    # An origin, and the `match` of each [[host]] whose secret headers it gets.
    grant: tuple[str, tuple[str, ...]] = ("", ())
    has_handler: bool = False
    parent: int = 0  # the page whose handler gives its payload, if it needs one
    payload: Payload | None = None
    payload_seq: int = 0  # that page's last event then

    @property
    def url_id(self) -> int:
        assert self.id is not None, "a request of our own has no row"
        return self.id

    @property
    def is_signed(self) -> bool:
        """Whether a redirect has given it a new query or a cookie, either of which may expire."""
        if not self.hops:
            return False
        query = self.target.partition("?")[2]
        return bool(self.cookies) or query not in ("", self.url.partition("?")[2])

    @property
    def has_own_method(self) -> bool:
        """Whether it has a payload that its redirects have not made a GET (RFC 9110, 15.4)."""
        return self.payload is not None and all(hop.status in (307, 308) for hop in self.hops)

    @property
    def is_get(self) -> bool:
        return not self.payload or self.payload.method == "GET" or not self.has_own_method

    @property
    def can_be_witness(self) -> bool:
        """Whether a plain GET of its target would get the same answer."""
        return not (self.login or self.payload)

    def restarted(self) -> "Task":
        """The task at its listed URL again."""
        first = {"target": self.url, "hops": (), "cookies": (), "has_waited": False}
        return replace(self, restarts=self.restarts + 1, **first)


class Visit(Struct, array_like=True, gc=False):
    """A short run of one host's URLs, fetched back to back on one connection."""

    origin: str
    purpose: Purpose
    tasks: list[Task]
    started: float
    fetchers: int = 1  # on the machine that makes it
    session: Session | None = None


class UnblamedFailure(Struct, array_like=True, gc=False):
    """An outcome that may say more about the host, or about us, than about the URL."""

    task: Task
    outcome: Outcome
    no_route: bool = False


class RobotsFile(Struct, array_like=True, gc=False):
    at: float
    status: int
    rules: str  # only the lines that apply to us
    is_doubted: bool = False  # the file was found to have none, and these are the earlier ones
    closed_at: float = 0.0  # when it began to close a whole site that was open


class WitnessAnswer(Struct, array_like=True, gc=False):
    """What a witness answered."""

    task: Task
    outcome: Outcome
    start: bytes | None = None  # of its body


class MaybeLoggedOut(Struct, array_like=True, gc=False):
    """An outcome, or a redirect, that may only mean that the session has ended."""

    task: Task
    outcome: Outcome | None
    hop: Task | None


class Report(Struct, array_like=True, gc=False):
    answered: int = 0
    last_asked_after: float = 0.0  # when, into the visit, the last answered request left
    good_url: str | None = None
    unreached: list[Task] = []
    redirected: list[Task] = []
    trouble: UnblamedFailure | None = None  # it ends the visit
    robots: RobotsFile | None = None
    good_via: str | None = None  # a listed URL that led to a good answer here by a signed link
    good_start: str | None = None  # a witness only where there is no other, as a ban may spare it
    witness_answers: list[WitnessAnswer] = []
    cookies: list[Cookie] = []  # that the answers have set, if the visit had a session
    member_url: str | None = None  # as in its session
    doubted: MaybeLoggedOut | None = None  # it ends the visit
    settled: list[tuple[Task, Outcome]] = []  # doubted, and found to be the URL's own


class Location(Struct, array_like=True, gc=False):
    """Where a body's record lies."""

    sha256: str
    pack: str
    offset: int
    length: int


class HandlerFailure(Struct, frozen=True):
    url: str
    error: str
    traceback: str  # empty if it hung, or crashed its process

    def __str__(self) -> str:
        return f"The handler failed on {self.url}:\n{self.traceback.rstrip() or self.error}"


class OutcomeBatch(Struct, array_like=True, gc=False):
    """Outcomes by URL id, and the bodies that were made durable for them."""

    outcomes: list[tuple[int, Outcome]] = []
    bodies: list[Location] = []
    contents: dict[int, bytes] = {}  # of followed pages that are small, not kept, or far away
    # New pages that may be notices: with an earlier URL that said the same, `SHORT` or `SUDDEN`.
    notices: dict[int, int] = {}
    lost: list[int] = []  # tasks whose outcomes went down with a fetcher; they are still due
    more: bool = False  # some outcomes are kept back until their bodies are stored
    storage_error: str | None = None  # why those can't be stored just now
    cpu: float = 0.0  # seconds that the fetcher's process has used
    received: int = 0  # bytes of bodies since the last batch, also of those still under way
    downloads: list[Download] = []

    def add(self, other: "OutcomeBatch") -> None:
        self.outcomes += other.outcomes
        self.bodies += other.bodies
        self.contents |= other.contents
        self.notices |= other.notices
        self.more |= other.more
        self.cpu = max(self.cpu, other.cpu)
        self.received += other.received
        self.downloads += other.downloads
        self.storage_error = self.storage_error or other.storage_error
