"""What a shell offers when Tab is pressed."""

import argparse
from typing import Any

import argcomplete
from argcomplete.completers import FilesCompleter


def shell_code(shell: str) -> str:
    return str(argcomplete.shellcode(["crawler"], shell=shell))


def answer(parser: argparse.ArgumentParser) -> None:
    """Ends the process."""
    options: Any = {"always_complete_options": False, "default_completer": _values}
    argcomplete.autocomplete(parser, **options)


def _values(action: argparse.Action, **others: Any) -> Any:
    if choices := getattr(action.type, "choices", None):  # it takes several, with commas between
        given = "".join(others["prefix"].rpartition(",")[:2])
        return [given + choice for choice in choices]
    return FilesCompleter()(**others)
