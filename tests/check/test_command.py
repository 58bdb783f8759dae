import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from crawler.check import check
from crawler.check.reports import FORMATS, step_summary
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
        "3 links in 2 pages: 2 broken. Skipped: 1 to another site.\n"
    )
    done = job.cli("check", "a.md", "--exclude", "#usge", "--json")
    assert (done.code, done.stderr, done.json["pages"], done.json["links"]) == (0, "", 1, 2)
    (finding,) = done.json["findings"]
    assert finding.items() >= {"page": "a.md", "line": 2, "verdict": "unsure"}.items()
    assert job.cli("check", "a.md", "--exclude", "#usge", "--strict").code == 3
    assert job.cli("check", "none").code == 2


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_nothing_is_left_behind_even_after_a_signal(tmp_path, write, serve, monkeypatch, number):
    other, unused = serve({"/": hang}), serve()
    config = f"store = 's'\nout = 'o'\n[[source]]\nurl = '{unused.url('/')}'\n"
    config += "[network]\nallow_private = ['127.0.0.1/32']"
    write({"a.html": links_to(other.url("/")), "crawler.toml": config, "tmp/x": ""})
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    command = [sys.executable, "-m", "crawler", "check", "a.html"]
    heeding = partial(signal.signal, number, signal.SIG_DFL)  # the suite may run under nohup
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heeding) as process:
        wait_for(lambda: other.requests)
        for _ in range(3):
            process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + number)
    assert (sorted(tmp_path.rglob("*")), unused.log) == (before, [])


def formatted(name):
    findings = [
        Finding("::a,b:c.md", 3, HOSTILE, 'x"<\n.md', "broken", "not_found"),
        Finding("http://a.test/", 1, "", "http://b.test/", "unsure", "timeout"),
    ]
    result = CheckResult(pages=1, links=2, skipped=Skipped(), findings=findings, notes=[])
    return list(FORMATS[name](result))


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


def test_github_gets_paths_from_the_repository_and_every_finding(job, write, tmp_path, monkeypatch):
    text = "".join(f"[<b>{n}](none{n}.md)\n" for n in range(30))
    write(
        {".git/HEAD": "", "docs/a.md": text, "README.md": "[`</pre>`](docs/b.md)", "summary": "a\n"}
    )
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    command = [sys.executable, "-m", "crawler", "check", ".", "../README.md", "--format=github"]
    done = subprocess.run(command, cwd="docs", capture_output=True, text=True)
    places = re.findall(r"(?m)^::error file=(.*?),line=(\d+),.*::(\S+)", done.stdout)
    expected = [("docs/a.md", str(n + 1), f"docs/none{n}.md") for n in range(30)]
    assert (done.returncode, set(places)) == (3, {*expected, ("README.md", "1", "docs/b.md")})
    summary = (tmp_path / "summary").read_text()
    assert all(
        f"broken: {target} " in summary and f"{a}:{b} " in summary for a, b, target in places
    )
    assert (summary[:2], summary.count("</pre>"), "--baseline" in summary) == ("a\n", 1, True)


@pytest.mark.parametrize("room", [0, 30, 200, 1000])
def test_a_summary_is_cut_to_what_github_takes(room):
    findings = [Finding("a.md", n, "é", f"{n}.md", "broken", "not_found") for n in range(99)]
    result = CheckResult(pages=1, links=99, skipped=Skipped(), findings=findings, notes=[])
    summary = step_summary(result, room)
    assert len(summary) <= room
    assert room < 100 or summary.decode().endswith("The rest is in the log.\n</pre>\n")


def test_the_config_has_the_same_options(job, write, serve):
    other = serve({"/": 403})
    config = "[check]\nexclude = ['/old/*']\nroot = 'docs'\nbaseline = 'known.jsonl'\n"
    config += "offline = true\nstrict = true\nbase_url = 'https://a.test/'\n"
    text = f"[a](/b.md) [c](old/d) [e](https://a.test/none) <{other.url('/')}> [f](g.zip)"
    write({"check.toml": config, "docs/b.md": "", "a.md": text})
    run = partial(job.cli, "check", ".", "-c", "check.toml", "--exclude", "*.zip", "--json")
    done = run("--update-baseline")
    assert (done.code, done.json["skipped"]["excluded"], other.log) == (0, 2, [])
    assert Path("known.jsonl").read_text() == '{"page":"a.md","target":"none"}\n'
    online = ("--no-offline", "--set", "network.allow_private=['127.0.0.1/32']")
    assert (run(*online).code, run(*online, "--no-strict").code) == (3, 0)
    result = check(".", config_file="check.toml")
    assert ([f.target for f in result.failures()], result.baseline.known) == (["g.zip"], 1)
    assert not check(
        ".", config_file="check.toml", settings={"check.exclude": ["*.zip", "/old"]}
    ).findings


def test_the_guides_workflow_and_hook_use_real_options():
    guide = (ROOT / "docs/guides/checking.md").read_text()
    workflow, hooks = map(yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", guide))
    assert (
        arguments.parse(workflow["jobs"]["links"]["steps"][-1]["run"].split()[1:]).format
        == "github"
    )
    (ours,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (hook,) = hooks["repos"][0]["hooks"]
    assert hook["id"] == ours["id"]
    assert arguments.parse(ours["entry"].split()[1:] + hook["args"]).targets
