"""The errors that have a message for a person. Anything else that escapes is a bug."""

import shlex


class CrawlerError(Exception):
    """The base of every expected error."""


class UsageError(CrawlerError):
    """Bad arguments or configuration."""


class NotGivenError(UsageError):
    """The store's sources need a handler or credentials. `options` would give them to a command."""

    def __init__(self, cause: str, options: list[str]) -> None:
        super().__init__(f"{cause}. Add: {shlex.join(options)}" if options else cause)
        self.cause, self.options = cause, options


class HandlerError(CrawlerError):
    """A handler raised an exception. The message has the URL and the traceback."""


class SourceError(UsageError):
    """A source can't be read. `permanent` says that waiting will not help."""

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


class StoreError(CrawlerError):
    """The store is damaged, too new, or on a disk that fails."""


class StoreBusyError(CrawlerError):
    """Another process is writing this store."""


class NotFoundError(CrawlerError):
    """The store has no such URL, event or body."""


class StorageDownError(StoreError):
    """Shared storage can't be reached, or has `refused` us. Its packs may well be whole."""

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


class PortBusyError(CrawlerError):
    """Another process listens on the status server's port."""


def first_error(error: BaseException) -> BaseException:
    """A task group wraps even a single one."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
