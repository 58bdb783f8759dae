"""Exit codes."""

from crawler.errors import PortBusyError, StoreBusyError, UsageError

FINISHED = 0
ABORTED = 1
BAD_USAGE = 2
FAIL_ON = 3
TRY_LATER = 75
BY_SIGNAL = 128
INTERRUPTED = 130


class SignalledError(KeyboardInterrupt):
    """Its argument is the signal's number. Like Ctrl-C, it passes a handler's `except Exception`."""


def exit_code(error: BaseException) -> int:
    if isinstance(error, UsageError):
        return BAD_USAGE
    return TRY_LATER if isinstance(error, StoreBusyError | PortBusyError) else ABORTED
