import os
import shlex
import subprocess
import sys

import pytest

from crawler.cli import arguments


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("snyc urls.txt", "'snyc' is not a command; did you mean sync?"),
        ("fetch", "did you mean get?"),
        ("xyzzy", "'xyzzy' is not a command\n"),
        ("'https://a.test/?a&b'", "crawler get 'https://a.test/?a&b'\nTo store it:  crawler sync"),
        ("--store s a.test/x --follow", "crawler get https://a.test/x\n"),
        ("https://ann:hunter2@a.test/", "crawler get https://***@a.test/\n"),
        (__file__, f"To fetch the URLs in it:  crawler sync {__file__}"),
        ("sync a --folow", "did you mean --follow?"),
        ("sync a -follow", "did you mean --follow?"),
        ("export csv - --feild=a=b", "did you mean --field?"),
        ("get a --max-depth 1", "--max-depth is for sync, run, plan"),
        ("export cvs -", "did you mean csv?"),
        ("urls --state new,faild", "did you mean failed?"),
        ("status '\x1b[2J'", "arguments: \\x1b[2J"),
    ],
)
def test_a_mistake_gets_what_was_probably_meant(capsys, line, advice):
    with pytest.raises(SystemExit, match="2"):
        arguments.parse(shlex.split(line))
    assert advice in capsys.readouterr().err


def test_bash_completes_commands_options_and_values(tmp_path):
    command = tmp_path / "crawler"
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m crawler "$@"\n')
    command.chmod(0o755)
    script = """eval "$(crawler completion bash)"
        function=$(complete -p crawler | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        for COMP_LINE in "crawler ex" "crawler get --ea" "crawler urls --state new,unc"; do
            COMP_POINT=${#COMP_LINE}; $function crawler; echo ${COMPREPLY[@]}
        done"""
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=os.environ | path, capture_output=True)
    assert done.stdout.decode().splitlines() == ["export explain", "--each", "new,unchanged"]
