"""Saying what was probably meant, when a command line is refused."""

import argparse
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NoReturn

from crawler.model.secrets import mask_secrets
from crawler.model.text import printable

_BAD_CHOICE = re.compile(r"argument (\S+): invalid choice: ['\"](.*)['\"] \(choose from (.*)\)")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)+(?::\d+)?(?:/.*)?")
# What other tools call them.
_SAME = {"crawl": "sync", "download": "sync", "fetch": "get", "scrape": "get", "help": "--help"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, which is so long that it would hide the cause."""
        if bad := _BAD_CHOICE.fullmatch(message):
            word, choices = bad[2], re.findall(r"[\w-]+", bad[3])
            is_command = bad[1] == "COMMAND"
            message = _no_command(word, choices) if is_command else message + nearest(word, choices)
        lines = f"{self.prog}: error: {message}\nSee `{self.prog} --help`.".split("\n")
        self.exit(2, "".join(f"{printable(mask_secrets(line))}\n" for line in lines))


def nearest(word: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    bare = {choice.lstrip("-"): choice for choice in choices}
    found = get_close_matches(word.lower().lstrip("-"), bare, n=1)
    return f"; did you mean {bare[found[0]]}?" if found else ""


def _no_command(word: str, commands: list[str]) -> str:
    message = f"{word!r} is not a command"
    if word in _SAME:
        return f"{message}; did you mean {_SAME[word]}?"
    if os.path.isfile(word):  # noqa: PTH113 (pathlib raises for a long name)
        return f"{message}. To fetch the URLs in it:  crawler sync {shlex.quote(word)}"
    if "://" not in word and not _HOST.fullmatch(word):
        return message + nearest(word, commands)
    url = shlex.quote(word if "://" in word else f"https://{word}")
    return f"{message}.\nTo print it:  crawler get {url}\nTo store it:  crawler sync {url}"


def unrecognized(
    words: list[str], command: str, all_: Mapping[str, argparse.ArgumentParser]
) -> str:
    """With advice on the first option among them."""
    message = f"unrecognized arguments: {' '.join(words)}"
    option = next((word.partition("=")[0] for word in words if re.match("--?[a-zA-Z]", word)), None)
    if option is None:
        return message
    known = {name: re.findall(r"--[\w-]+", parser.format_usage()) for name, parser in all_.items()}
    if takers := [name for name, options in known.items() if option in options]:
        return f"{message}; {option} is for {', '.join(takers)}"
    return message + nearest(option, ["--help", *known[command]])
