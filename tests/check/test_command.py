import subprocess
import sys
from xml.etree import ElementTree

import yaml

from crawler.check.reports import FORMATS
from crawler.cli import arguments
from crawler.model.findings import CheckResult, Finding, Skipped
from tests.check.conftest import links_to
from tests.conftest import wait_for
from tests.support.paths import ROOT
from tests.support.site import hang

HOSTILE = "::error::x ##[error]y </failure> & %0A \x1b[2J \uffff"


def test_the_output_and_the_exit_codes(job, write, serve):
    other = serve({"/": 403})
    write({"a.md": f"# Usage\n[See](#usge) <{other.url('/')}>", "b.md": "\n[x](a.md#usge)"})
    done = job.cli("check", "a.md", "--offline", "b.md")
    assert (done.code, done.stderr) == (3, "")
    assert done.text == (
        "broken: a.md#usge (missing_anchor); did you mean a.md#usage?\n"
        '  a.md:2 "See"\n  b.md:2 "x"\n\n'
        "3 links in 2 pages: 2 broken. Skipped: 1 to other sites.\n"
    )
    done = job.cli("check", "a.md", "--exclude", "#usge", "--json")
    assert (done.code, done.stderr, done.json["pages"], done.json["links"]) == (0, "", 1, 2)
    (finding,) = done.json["findings"]
    assert finding.items() >= {"page": "a.md", "line": 2, "verdict": "unsure"}.items()
    assert job.cli("check", "a.md", "--exclude", "#usge", "--strict").code == 3
    assert job.cli("check", "none").code == 2


def test_nothing_is_left_behind_even_after_a_signal(tmp_path, write, serve, monkeypatch):
    other, unused = serve({"/": hang}), serve()
    config = f"store = 's'\nout = 'o'\n[[source]]\nurl = '{unused.url('/')}'\n"
    config += "[network]\nallow_private = ['127.0.0.1/32']"
    write({"a.html": links_to(other.url("/")), "crawler.toml": config, "tmp/x": ""})
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    command = [sys.executable, "-m", "crawler", "check", "a.html"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        wait_for(lambda: other.requests)
        process.terminate()
        assert (process.stderr.read(), process.wait()) == (b"", 143)
    assert (sorted(tmp_path.rglob("*")), unused.log) == (before, [])


def formatted(name):
    findings = [
        Finding("::a,b:c.md", 3, HOSTILE, 'x"<\n.md', "broken", "not_found"),
        Finding("http://a.test/", 1, "", "http://b.test/", "unsure", "timeout"),
    ]
    result = CheckResult(pages=1, links=2, skipped=Skipped(), findings=findings, notes=[])
    return list(FORMATS[name](result, strict=False))


def test_hostile_text_stays_text():
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in formatted("text"))
    error, warning, *_ = formatted("github")
    assert error.startswith('::error file=%3A%3Aa%2Cb%3Ac.md,line=3,title=broken link::x"<%0A.md ')
    assert "%250A" in error
    assert warning.startswith("::warning title=unsure link::http://b.test/ (timeout)")
    suite = ElementTree.fromstring("\n".join(formatted("junit")).encode())[0]
    assert [case[0].tag for case in suite] == ["system-out", "failure", "skipped"]
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "</failure> & %0A \\x1b[2J" in suite[1][0].text


def test_the_pre_commit_hook_is_a_command():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    args = arguments.parse(hook["entry"].split()[1:] + hook["args"])
    assert (args.command, args.offline, args.targets) == ("check", True, ["."])
