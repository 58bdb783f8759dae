"""A request that a page makes while it is rendered, and what comes of it."""

from typing import Literal

from msgspec import Struct

Headers = tuple[tuple[str, str], ...]
ResourceKind = Literal["document", "frame", "script", "style", "picture", "data"]


class PageRequest(Struct, frozen=True, array_like=True, gc=False):
    url: str
    kind: ResourceKind
    method: str = "GET"
    headers: Headers = ()  # the page's own
    body: bytes = b""
    # The page whose origin's grants it may use. None once a script has led to another origin.
    page: str | None = None
    has_credentials: bool = False  # it gets those that the user gave for both the page and itself
    time_limit: float = 30.0  # from when it leaves
    login: str | None = None  # the one in the page's own URL


class PageResponse(Struct, frozen=True, array_like=True, gc=False):
    """A server's answer, with its body decoded; or, without a status, why there is none."""

    status: int | None = None
    headers: Headers = ()
    body: bytes = b""
    reason: str | None = None

    def header(self, name: str) -> str:
        return ", ".join(value for key, value in self.headers if key.lower() == name)
