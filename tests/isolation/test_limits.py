"""What a document may cost, and what does not count against it."""

import signal
import subprocess
import sys
import time
import zlib

import psutil
import pytest

from tests.conftest import wait_for
from tests.support.site import Reply

STOPPED = """from crawler.isolation import pool
pool.TIME_LIMIT = 0.8
code = '''import os, time
open("begun", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)'''
print(*pool.Pool().map(exec, [("result", pool.Call((code, {})))]))"""


@pytest.mark.parametrize("who", ["the crawler", "all"])
def test_a_stop_that_is_longer_than_the_time_limit_fails_no_call(tmp_path, who):
    """Ctrl-Z stops only the crawler, and a laptop's sleep stops all."""
    command = [sys.executable, "-c", STOPPED]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        wait_for((tmp_path / "begun").exists)
        stopped = [psutil.Process(process.pid)]
        stopped += stopped[0].children(recursive=True) if who == "all" else []
        for each in stopped:
            each.send_signal(signal.SIGSTOP)
        time.sleep(1.2)
        for each in stopped:
            each.send_signal(signal.SIGCONT)
        time.sleep(0.1)
        (tmp_path / "go").touch()
        assert process.communicate()[0] == "('result', None)\n"


def pdf_bomb():
    """Its one content stream is 1 GiB, deflated twice."""
    packer, blanks = zlib.compressobj(), b" " * (1 << 20)
    first = packer.compress(blanks) + packer.flush(zlib.Z_FULL_FLUSH)
    again = packer.compress(blanks) + packer.flush(zlib.Z_FULL_FLUSH)
    stream = zlib.compress(first + again * 1023 + packer.flush(), 9)
    return b"""%%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R>> endobj
4 0 obj <</Length %d/Filter[/FlateDecode/FlateDecode]>> stream
%b
endstream endobj
trailer <</Root 1 0 R>>""" % (len(stream), stream)


def test_a_small_pdf_that_unpacks_to_a_gibibyte_is_refused(job, serve):
    site = serve({"/a.pdf": Reply(pdf_bomb(), headers={"Content-Type": "application/pdf"})})
    site.routes["/b.txt"] = "Plain words."
    job.sync(site.urls(["/a.pdf", "/b.txt"]))

    result = job.crawler.export("jsonl", job.folder / "out", view="text")

    assert result.written == 1
    assert "more than 768 MiB of memory" in result.unreadable_urls[site.url("/a.pdf")]


def test_markdown_that_repeats_a_long_link_reference_is_refused(job, serve):
    text = "[a] " * 30_000 + f"\n\n[a]: b.md#{'x' * 50_000}\n"
    site = serve({"/a.md": Reply(text, headers={"Content-Type": "text/markdown"})})
    job.sync(site.urls(["/a.md"]))

    result = job.crawler.export("jsonl", job.folder / "out", view="text")

    assert "more than 16 MiB" in result.unreadable_urls[site.url("/a.md")]
