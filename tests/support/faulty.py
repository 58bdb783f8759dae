"""Parsers that misbehave on one page, or tell what they parse. Workers import this, so it imports little."""

import os
import signal
import time
from importlib import import_module

from tests.support.processes import hold_the_gil


def misbehave(how, folder):
    """It notes each process that it does so in."""
    with (folder / "tries").open("a") as tries:
        print(os.getpid(), file=tries)
    if how == "raise":
        raise IndexError("\ud800")
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "eat":
        bytearray(b"x") * (2 << 30)
    if how == "hang":
        hold_the_gil()
    while how == "slow" and not (folder / "go on").exists():
        time.sleep(0.01)


def break_parser(module, how, folder, ending="/bad"):
    """The `extract` of `crawler.content.links` or of `crawler.content.text`, on URLs that end so."""
    parser = import_module(f"crawler.content.{module}")
    extract = parser.extract

    def parse(page, *more):
        if page.url.endswith(ending):
            misbehave(how, folder)
        return extract(page, *more)

    parser.extract = parse


def note_parses(file):
    """Write down the title of each page that is parsed."""
    turbohtml = import_module("turbohtml")
    parse = turbohtml.parse

    def noting(*arguments, **options):
        tree = parse(*arguments, **options)
        if (title := tree.select_one("title")) is not None:
            with file.open("a") as parses:
                print(title.text, file=parses)
        return tree

    turbohtml.parse = noting
