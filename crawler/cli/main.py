"""The entry point: from arguments to a command, and from errors to exit codes."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from crawler.cli.exits import BY_SIGNAL, FINISHED, INTERRUPTED, SignalledError, exit_code
from crawler.errors import CrawlerError
from crawler.startup import collect_seldom, importing_quickly
from crawler.version import __version__


def main(argv: Sequence[str] | None = None) -> int:
    # A reload may come while `run` is starting. It waits until there is a handler for it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    _open_standard_streams()
    if list(sys.argv[1:] if argv is None else argv) == ["--version"]:  # the parser is slow to build
        print(f"crawler {__version__}")
        return FINISHED
    with importing_quickly():
        from crawler.cli import arguments
        from crawler.model import text
        from crawler.model.secrets import mask_secrets

        args = arguments.parse(argv)
    if args.command != "run":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    code = FINISHED
    try:
        from crawler.cli import commands  # --help and --version need not wait for it

        code = commands.execute(args) or FINISHED
        sys.stdout.flush()
    except BrokenPipeError:
        pass  # the reader, such as `head`, has all it wants
    except (CrawlerError, OSError, UnicodeEncodeError) as error:
        with suppress(OSError):
            print(f"crawler: {text.printable(mask_secrets(_cause(error)))}", file=sys.stderr)
        code = code or exit_code(error)
    except KeyboardInterrupt as error:
        code = BY_SIGNAL + error.args[0] if isinstance(error, SignalledError) else INTERRUPTED
    _drop_closed_streams()
    collect_seldom()  # Python would go over every object several times as it ends
    return code


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object[:200]} can't be written in {error.encoding}"
    return str(error)


def _open_standard_streams() -> None:
    """Left closed, their numbers would go to the store's files, and logs would land in those."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, open(descriptor, "w" if descriptor else "r"))  # noqa: SIM115, PTH123
    os.close(descriptor)


def _drop_closed_streams() -> None:
    """Python would change the exit code to 120 when its own last flush fails."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
