import ast
import json
import os
import re
from pathlib import Path

import crawler
from crawler.model.events import KINDS
from crawler.observe.logs import BackgroundSink, Log
from tests.support.paths import ROOT

PACKAGE = Path(crawler.__file__).parent
EVENT_NAME = re.compile(r"[a-z]+\.[a-z_]+")
# Scheduling does no logging, so it returns notices that the engine writes.
WRITERS = {"debug", "info", "warning", "error", "admits", "Notice", "_announce"}


def names_in_source():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if (
                isinstance(node, ast.Call)
                and getattr(node.func, "attr", getattr(node.func, "id", "")) in WRITERS
                and node.args
            ):
                first = node.args[:1]
                for value in (part.value for part in first if isinstance(part, ast.Constant)):
                    if EVENT_NAME.fullmatch(str(value)):
                        yield value


def test_the_catalogue_lists_exactly_the_events_that_the_source_writes():
    catalogue = (ROOT / "docs/reference/logs.md").read_text()
    documented = re.findall(rf"^\| `({EVENT_NAME.pattern})` \|", catalogue, re.MULTILINE)
    assert sorted(documented) == sorted({*names_in_source(), *(f"url.{kind}" for kind in KINDS)})


def test_lines_that_a_slow_pipe_loses_are_counted_and_the_last_line_gets_through():
    reading, writing = os.pipe()
    sink = BackgroundSink(writing)
    log = Log(sink)
    for _ in range(15_000):
        sink('{"event": "filler", "padding": "................................"}')
    log.report_suppressed()
    with os.fdopen(reading) as pipe:
        arrived = 0
        while (line := json.loads(pipe.readline()))["event"] == "filler":
            arrived += 1
    sink.close()
    os.close(writing)
    assert line["event"] == "log.dropped"
    assert line["lines"] + sink.dropped + arrived == 15_000
