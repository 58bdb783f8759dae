"""Exit codes, and ending by a signal."""

import signal
import time

from crawler.errors import PortBusyError, StoreBusyError, UsageError

FINISHED = 0
ABORTED = 1
BAD_USAGE = 2
FAIL_ON = 3
TRY_LATER = 75
BY_SIGNAL = 128
INTERRUPTED = 130

_TIME_TO_UNWIND = 5.0


class SignalledError(KeyboardInterrupt):
    """Its argument is the signal's number. Like Ctrl-C, it passes a handler's `except Exception`."""


def unwind_on_signals() -> None:
    """So that a temporary store is removed. An impatient second signal must not cut that short.

    An event loop has to run in another thread: an exception in its midst could leave a task waiting.
    """
    ignored_until = 0.0

    def stop(number: int, _: object) -> None:
        nonlocal ignored_until
        if time.monotonic() >= ignored_until:
            ignored_until = time.monotonic() + _TIME_TO_UNWIND
            raise SignalledError(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)


def exit_code(error: BaseException) -> int:
    if isinstance(error, UsageError):
        return BAD_USAGE
    return TRY_LATER if isinstance(error, StoreBusyError | PortBusyError) else ABORTED
