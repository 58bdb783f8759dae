"""The manual's sessions with the shop are typed in as they stand, and print what they show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.render.conftest import program  # noqa: F401
from tests.support.paths import ROOT

SHOP = "127.0.0.1:8000"
# Times, sizes and the order in which pages arrived.
VARYING = re.compile(
    r"20\d\d-\d\d-\d\d[T ][\d:.]+|\(in \w+\)|in [\d.]+s|Stored \d+ B|^ +\d+(?=  20)"
)


@pytest.fixture
def shop():
    command = [sys.executable, "-m", "demo.shop", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        yield re.search(r"127[\d.:]+", server.stdout.readline())[0]
        server.kill()


def type_in(page, shop, folder):
    """Writes each block that opens with a file's name, and runs each `$` line. Returns their number."""
    text, count = (ROOT / page).read_text().replace(SHOP, shop), 0
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if name := re.match(r"# (\w+\.(?:toml|py))\n", block):
            (folder / name[1]).write_text(block)
        for step in re.split(r"(?m)^\$ ", block)[1:] if language == "console" else ():
            command, *shown = step.splitlines()
            done = subprocess.run(
                command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
            )
            printed = {VARYING.sub("", line) for line in (done.stdout + done.stderr).splitlines()}
            missing = [line for line in shown if VARYING.sub("", line) not in {"", *printed}]
            assert (missing, done.returncode in (0, 3)) == ([], True), done.stdout + done.stderr
            count += 1
            if "--out files/" in command:  # the next job begins in a folder of its own
                (folder := folder / "next").mkdir()
    return count


def test_the_readme(shop, tmp_path):
    assert type_in("README.md", shop, tmp_path) == 9


@pytest.mark.parametrize(("page", "steps"), [("scraping", 11), ("logins", 2)])
def test_a_guide(shop, tmp_path, page, steps):
    assert type_in(f"docs/guides/{page}.md", shop, tmp_path) == steps


@pytest.mark.usefixtures("program")
def test_the_guide_to_rendering(shop, tmp_path):
    assert type_in("docs/guides/rendering.md", shop, tmp_path) == 3
