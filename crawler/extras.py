"""Libraries that only some jobs need, installed as extras of the package."""

from importlib import import_module
from types import ModuleType

from crawler.errors import UsageError


def require(
    module: str, extra: str, purpose: str, error: type[UsageError] = UsageError
) -> ModuleType:
    """Import `module`, or raise `error` with the command that installs it."""
    try:
        return import_module(module)
    except ImportError as cause:
        raise error(
            f"{purpose} needs the {extra} extra ({cause}). "
            f'Run pip install ".[{extra}]" in a clone of the project.'
        ) from cause
