import csv
import datetime
import decimal
import gzip
import io
import json
import os
import re
import subprocess
import sys
import threading
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as arrow
import pyarrow.parquet as parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawler.errors import SourceError
from crawler.lists.list_files import expand
from crawler.lists.list_reading import BATCH_CHARACTERS, BATCH_ROWS, check_list, read_list
from crawler.lists.open_list import CHUNK_BYTES, MAX_LINE_LENGTH
from tests.conftest import wait_for
from tests.support.dns import name_server  # noqa: F401

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

A, B, C = (f"http://a.test/{name}" for name in "abc")
TABLE = [["url", "caption"], [A, "Café, “crème” – 5 €"], [B, 'a "b"\nc']]
CAPTIONED = [(url, {"caption": caption}) for url, caption in TABLE[1:]]
quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


class Result:
    def __init__(self, batches):
        batches = list(batches)
        self.rows = [row for batch in batches for row in batch.rows]
        self.bad = [bad for batch in batches for bad in batch.bad]
        self.urls = [row.url for row in self.rows]
        self.pairs = [(row.url, json.loads(row.data or "{}")) for row in self.rows]
        self.bad_lines = [bad.line for bad in self.bad]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")

    def write(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


@pytest.fixture(scope="module")
def read(write):
    def read(name, content, column=None):
        path = write(name, content)
        check_list(path, column)
        return Result(read_list(path, column))

    return read


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_parquet(columns, **options):
    file = io.BytesIO()
    parquet.write_table(arrow.table(columns), file, **options)
    return file.getvalue()


def as_xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def urls(count):
    return [f"{A}{number}" for number in range(count)]


FORMATS = {
    "csv": as_csv(TABLE).encode(),
    "tsv": as_csv(TABLE, delimiter="\t").encode(),
    "jsonl": "\n".join(json.dumps({"url": url, **data}) for url, data in CAPTIONED).encode(),
    "json": json.dumps([{"url": url, **data} for url, data in CAPTIONED], indent=1).encode(),
    "parquet": as_parquet({name: values for name, *values in zip(*TABLE, strict=True)}),
    "xlsx": as_xlsx(only=TABLE),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress])
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_rows_from_a_file_and_a_fifo(read, tmp_path, kind, pack):
    content = pack(FORMATS[kind])
    assert read(f"list.{kind}", content).pairs == CAPTIONED
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    check_list(fifo, None)  # with no writer yet, opening it would hang
    threading.Thread(target=fifo.write_bytes, args=[content], daemon=True).start()
    assert Result(read_list(fifo, None)).pairs == CAPTIONED


def test_an_untidy_text_list(read):
    result = read(
        "list.txt",
        b"\xef\xbb\xbfhttp://a.test/a\r\n\n# note\r  http://a.test/w_1,h_2 \t\n"
        b"http://a.test/\xff\xfe\nhttp://a.test/caf\xc3\xa9\nnot a url\n"
        b"http://a.test/b  # why\nhttp://a.test/x\ty\nhttp://a.test/x y\nhttp://u:p@a.test/c",
    )
    assert result.urls == [
        A,
        "http://a.test/w_1,h_2",
        "http://a.test/caf%C3%A9",
        B,
        "http://a.test/x%20y",
        C,
    ]
    assert result.bad_lines == [5, 7, 9]
    assert result.rows[-1].login == "u:p"


@pytest.mark.parametrize("bad", [b"\xe9", b"\xff\xfe"])
def test_a_bad_byte_before_any_utf8_spoils_only_its_line(read, bad):
    result = read("list.txt", A.encode() + b"\n" + bad + b"x\n" + f"{A}é\n".encode())
    assert (result.urls, result.bad_lines) == ([A, f"{A}%C3%A9"], [2])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.txt", "\t")])
def test_spreadsheet_encodings(read, encoding, name, separator):
    assert read(name, as_csv(TABLE, delimiter=separator).encode(encoding)).pairs == CAPTIONED


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_the_first_accent_may_come_late_and_be_the_last_byte(read, encoding, offset):
    text = f"url,caption\n{A},a\n{B},".ljust(CHUNK_BYTES + offset, "x") + "é"
    assert read("a.csv", text.encode(encoding)).pairs[1][1]["caption"].endswith("xé")


@pytest.mark.parametrize(
    ("name", "text", "column", "pairs", "bad_lines"),
    [
        ("a.csv", f"{A},cat\n", None, [(A, {"2": "cat"})], []),
        ("a.csv", f"7;{A};1,5\n", None, [(A, {"1": "7", "3": "1,5"})], []),
        ("a.csv", f"sep=|\nsrc|n\n{A}|1\n", None, [(A, {"n": "1"})], []),
        ("a.csv", f'url, n\n{A}, "1, 2"\n', None, [(A, {"n": "1, 2"})], []),
        ("a.csv", f"Report\n\n# by me\nsrc,n\n{A},1\n,\n", None, [(A, {"n": "1"})], [1]),
        ("a.csv", f"Image links\n{A},1\n", None, [(A, {"2": "1"})], [1]),
        ("a.csv", f"ftp://a.test/,0\n{A},1\n", None, [(A, {"2": "1"})], [1]),
        ("a.csv", f"url\n{A},b\n{B} c\n", None, [(f"{A},b", {}), (f"{B}%20c", {})], []),
        ("a.csv", f"{A}\n{B}\n{C},cat\n", None, [(A, {}), (B, {})], [3]),
        ("a.csv", f"{A};id=1\n", None, [(f"{A};id=1", {})], []),
        ("a.csv", f"url,n\n{A},b,1\n{B},2,\n{C}\n", None, [(B, {"n": "2"}), (C, {})], [2]),
        ("a.csv", f'url,n\n"{A}\nb",1\n{A} {B},2\n,3\n', None, [], [2, 4, 5]),
        ("a.csv", f"url,n\n{A},1\n{A},2\n", None, [(A, {"n": "1"}), (A, {"n": "2"})], []),
        ("a.csv", f",n,n,url\n0,1,2,{A}\n", None, [(A, {"1": "0", "n": "1", "n_2": "2"})], []),
        ("a.csv", f"colour,url\n#fff,{A}\n#000,\n", None, [(A, {"colour": "#fff"})], [3]),
        ("a.csv", f"page,URL\n{A},{B}\n", None, [(B, {"page": A})], []),
        ("a.csv", f"page,Image\n{A},{B}\n", "image", [(B, {"page": A})], []),
        ("a.csv", f"{A},{B}\n", "2", [(B, {"1": A})], []),
        ("a.csv", f'n,src\n"0\t0\n0",{A}\n', None, [(A, {"n": "0\t0\n0"})], []),
        ("a.csv", f"url,n,n\n{A},1,\n", None, [(A, {"n": "1", "n_2": ""})], []),
        ("a.csv", "url,caption\n", None, [], []),
        ("a.csv", "", None, [], []),
        ("a.tsv", f'"Best" cat\t{A}\n', None, [(A, {"1": '"Best" cat'})], []),
        ("a.txt", f"{A},b\n{B},c\n", None, [(f"{A},b", {}), (f"{B},c", {})], []),
        ("a.txt", f"{A},b\n1,{B}\n", None, [(f"{A},b", {})], [2]),
        ("a.txt", f"{A},b\n", "1", [(A, {"2": "b"})], []),
        ("a.txt", f"src,n\n{A},1\n", None, [(A, {"n": "1"})], []),
        ("a.txt", f"URL\n{A}\n", None, [(A, {})], []),
        ("a.txt", f"not a url\n{A}\n", None, [(A, {})], [1]),
        ("a.txt", f'"{A}"\n"{B}"\n', None, [(A, {}), (B, {})], []),
        ("a.jsonl", f'{{"a":"{A}","b":"{B}"}}', "b", [(B, {"a": A})], []),
    ],
)
def test_layouts(read, name, text, column, pairs, bad_lines):
    result = read(name, text, column)
    assert (result.pairs, result.bad_lines) == (pairs, bad_lines)


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.csv", f"page,image\n{A},{B}\n", None, 'more than one .*"page", "image".*--column'),
        ("a.csv", f"page,n\n{A},1\n", "src", 'no column "src".*"page", "n"'),
        ("a.csv", f"page,n\n{A},1\n", "3", 'no column "3"'),
        ("a.csv", "a,b\n1,2\n", None, "no column .* holds URLs"),
        ("a.json", f'[{{"url": "{A}"', None, "line 1: .*cut short"),
        ("a.json", json.dumps({"urls": [A, B]}, indent=1), None, "not JSON Lines"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\xff", None, "not a list"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", None, "plain xlsx or CSV"),
        ("a.parquet", b"", None, "empty"),
        ("a.parquet", FORMATS["parquet"][:-20], None, "damaged"),
        ("a.xlsx", FORMATS["xlsx"][:-40], None, "damaged"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_the_check_names_file_and_cause(write, name, content, column, message):
    with pytest.raises(SourceError, match=f"{name}: .*{message}"):
        check_list(write(name, content), column)


@pytest.mark.parametrize("last", ["c", '"c"', '5 inch"'])
def test_an_unclosed_quote_costs_one_line(read, last):
    result = read("a.csv", f'url,caption\n{A},"open\n{B},b\n{C},{last}\n')
    assert (result.urls, result.bad_lines) == ([B, C], [2])


def test_a_quoted_value_may_span_chunks_and_quote_a_url(read):
    caption = f"see\n{C}, and more\n" + ("x" * 999 + "\n") * 300
    result = read("a.csv", as_csv([TABLE[0], [B, "b"], [A, caption], ["oops", "c"]]))
    assert (result.pairs[1:], result.bad_lines) == ([(A, {"caption": caption})], [306])


def test_checksums(read):
    rows = [[A, "AB" * 32, "c" * 32], [B, "", "d" * 32], [C, "", ""], [A, "ab", ""]]
    result = read("a.csv", as_csv([["url", "SHA256", "md5"], *rows]))
    assert [row.checksum for row in result.rows] == ["sha256:" + "ab" * 32, "md5:" + "d" * 32, None]
    assert result.pairs[0][1]["SHA256"] == "AB" * 32
    assert [(bad.line, "sha256" in bad.why) for bad in result.bad] == [(5, True)]


def test_json_lines(read):
    lines = [
        f'{{"url":"{A}","n":NaN,"s":"\\ud83d","o":{{"k":[1]}},"MD5":"{"a" * 32}"}}',
        "",
        f'"{B}"',
        '{"url":',
        '{"other":1}',
        '{"url":3}',
        f'{{"url":"{C}","deep":{"[" * 100_000}',
    ]
    result = read("a.jsonl", "\n".join(lines))
    assert result.pairs == [
        (A, {"n": None, "s": "\ufffd", "o": {"k": [1]}, "MD5": "a" * 32}),
        (B, {}),
    ]
    assert (result.rows[0].checksum, result.bad_lines) == ("md5:" + "a" * 32, [4, 5, 6, 7])


@pytest.mark.parametrize(
    ("path", "read_as"),
    [
        ("/annual report.pdf", "/annual%20report.pdf"),
        ("/my files/a b  # a note", "/my%20files/a%20b"),
        ("/v1.final draft.pdf", "/v1.final%20draft.pdf"),
        ("/node.js docs/intro", "/node.js%20docs/intro"),
        ("/find?q=a b", "/find?q=a%20b"),
        ("/a.pdf Annual report", None),
        ("/ The start page", None),
        (" the start page", None),
        (f"/a {B}", None),
    ],
)
def test_a_blank_is_part_of_a_url_unless_the_url_is_whole_before_it(read, path, read_as):
    result = read("a.txt", f"http://a.test{path}\n")
    expected = ([f"http://a.test{read_as}"], []) if read_as else ([], [1])
    assert (result.urls, result.bad_lines) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "found", "bad_lines"),
    [
        (f'["{A}", "{B} é"]', [A, f"{B}%20%C3%A9"], []),
        (f'\r\n[\r\n"{A}",\r\nnull,\r\n{{"url":\r\n"{B}"}},\r\n12\r\n]\r\n', [A, B], [4, 7]),
        (f'[{{"src": "{A}"}}][{{"src": "{B}"}},]', [A, B], []),
        ("[ ]", [], []),
    ],
)
def test_json_arrays(read, encoding, text, found, bad_lines):
    result = read("list", text.encode(encoding))
    assert (result.urls, result.bad_lines) == (found, bad_lines)


@pytest.mark.parametrize("end", ["", ",", ', "http://a', f' "{B}"]', "] and more", ", oops]"])
def test_a_broken_json_array_is_an_error_after_its_good_items(write, end):
    batches = []
    with pytest.raises(SourceError, match="line 2: "):
        batches.extend(read_list(write("a.json", f'["{A}",\n"{C}"{end}'), None))
    assert Result(batches).urls[0] == A


def test_a_json_array_on_one_line_is_read_in_bounded_memory(write):
    rows = [{"url": url, "text": "x" * 3000} for url in urls(10_000)]
    path = write("a.json", json.dumps(rows))
    tracemalloc.start()
    found = [row.url for batch in read_list(path, None) for row in batch.rows]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == urls(10_000)
    assert peak < path.stat().st_size / 2


def test_parquet_values_become_json(read):
    columns = {
        "src": [A.encode(), None, B.encode()],
        "day": [datetime.date(2024, 1, 2)] * 3,
        "times": arrow.array([[1]] * 3, arrow.list_(arrow.timestamp("ns"))),
        "score": [float("nan")] * 3,
        "price": [decimal.Decimal("1.50")] * 3,
        "md5": [b"\xff" * 16] * 3,
        "text": arrow.array([b"a", b"b", b"\xff"]).view(arrow.string()),
    }
    result = read("a.parquet", as_parquet(columns))
    data = {
        "day": "2024-01-02",
        "times": ["1970-01-01 00:00:00.000000001"],
        "score": None,
        "price": "1.50",
        "md5": "/////////////////////w==",
        "text": "a",
    }
    assert (result.pairs, result.bad_lines) == ([(A, data)], [2, 3])
    assert result.rows[0].checksum == "md5:" + "ff" * 16


def test_every_sheet_with_urls_is_read(read):
    first = [["Title"], [], ["src", "day"], [A, datetime.date(2024, 1, 2)], [B]]
    result = read("a.xlsx", as_xlsx(notes=[["read me"], ["first"]], one=first, two=[[C]]))
    assert result.pairs == [(A, {"day": "2024-01-02"}), (B, {"day": None}), (C, {})]
    assert [(bad.file[-11:], bad.line) for bad in result.bad] == [("a.xlsx[one]", 1)]


def cut_xlsx(rows):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(as_xlsx(only=rows))) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[: -200 if "sheets/" in name else None])
    return file.getvalue()


@pytest.mark.parametrize(
    "damaged",
    [
        lambda: gzip.compress("\n".join(urls(20_000)).encode())[:-30],
        lambda: zstd.compress("\n".join(urls(20_000)).encode())[:-30],
        lambda: cut_xlsx([[url] for url in urls(50)]),
    ],
)
def test_good_rows_come_before_the_damage(write, damaged):
    batches = []
    with pytest.raises(SourceError, match="damaged or cut short") as raised:
        batches.extend(read_list(write("list", damaged()), None))
    found = Result(batches).urls
    assert len(found) > 40
    assert found == urls(len(found))
    assert not raised.value.permanent


def test_which_errors_are_permanent(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for name in [".", "file/x", "loop", "x" * 300, "missing"]:
        for attempt in [check_list, lambda *arguments: list(read_list(*arguments))]:
            with pytest.raises(SourceError) as raised:
                attempt(tmp_path / name, None)
            assert raised.value.permanent == (name != "missing")


@pytest.mark.parametrize(("kind", "module"), [("parquet", "pyarrow.parquet"), ("xlsx", "openpyxl")])
def test_a_missing_extra_gives_the_install_command(write, monkeypatch, kind, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SourceError, match=rf'pip install "\.\[{kind}\]"'):
        check_list(write("list", FORMATS[kind]), None)


def test_limits_and_what_a_bad_line_shows(read):
    lines = [A, "x" * (3 * MAX_LINE_LENGTH), A + "x" * 9000, "ftp://u:secret@a.test/\x1b[2J", B]
    result = read("a.txt", "\n".join(lines))
    assert (result.urls, result.bad_lines) == ([A, B], [2, 3, 4])
    assert all("longer than" in bad.why and len(bad.text) < 200 for bad in result.bad[:2])
    assert result.bad[2].text == r"ftp://***@a.test/\x1b[2J"


def test_batches_are_bounded(write):
    sizes = [len(batch.rows) for batch in read_list(write("a.txt", "\n".join(urls(9000))), None)]
    assert sizes[0] <= 100 < max(sizes) <= BATCH_ROWS
    wide = write("a.csv", f"url,{'n' * 100_000}\n" + f"{A},1\n" * 100)
    for batch in read_list(wide, None):
        assert sum(len(row.data) for row in batch.rows[:-1]) <= BATCH_CHARACTERS


def test_an_endless_line_takes_little_memory(write):
    path = write("a.gz", gzip.compress(f"{A}\n".encode() + b"x" * (32 << 20), 1))
    tracemalloc.start()
    result = Result(read_list(path, None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.bad_lines == [2]
    assert peak < 8 << 20


@pytest.mark.parametrize("header", ["", "url,n\n"])
def test_stdin_yields_what_has_arrived_and_can_be_abandoned(header):
    program = """if True:
        import sys, threading
        from pathlib import Path
        from crawler.lists.list_reading import read_list
        batches = read_list(Path("-"), None)
        for _ in range(2):
            print(next(batches).rows[0].url, flush=True)
        threading.Thread(target=next, args=[batches], daemon=True).start()
        print({"pyarrow", "openpyxl", "turbohtml"} & set(sys.modules))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        for text, url in [(header + A, A), (B, B)]:
            print(text + ",1" * bool(header), file=process.stdin, flush=True)
            assert process.stdout.readline() == url + "\n"
        assert (process.stdout.read(), process.wait()) == ("set()\n", 0)


def test_expand(tmp_path):
    wanted = ["[x].txt", "a.csv", "sub/part-0", "x.txt"]
    skipped = [".hidden/a", "a.csv~", "~$a.xlsx", "README.md", "sub/_SUCCESS", "sub/a.crc", "a.bak"]
    for name in wanted + skipped:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "sub/fifo")

    def found(spec):
        return [str(path.relative_to(tmp_path)) for path in expand(f"{tmp_path}/{spec}")]

    assert found("") == wanted
    assert found("[x].txt") == ["[x].txt"]
    assert found("a.*") == ["a.csv"]
    assert found("*.bak") == ["a.bak"]
    assert found("README.md") == ["README.md"]
    for spec in ["missing", "*.none", "*.xlsx"]:
        with pytest.raises(SourceError, match=spec.lstrip("*")):
            found(spec)
    with pytest.raises(SourceError):
        expand("")


def test_a_glob_works_in_a_folder_with_brackets_in_its_name(tmp_path):
    listed = tmp_path / "job [2]" / "a.csv"
    listed.parent.mkdir()
    listed.touch()
    assert expand(f"{listed.parent}/*.csv") == [listed]


def test_the_first_request_does_not_wait_for_the_end_of_the_list(job, serve):
    site = serve(default="a")
    lines = [f"{url}\n".encode() for url in site.urls(f"/{n}" for n in range(400))]
    process = job.start("sync", "-", "--json", stdin=subprocess.PIPE)
    process.stdin.writelines(lines[:300])
    process.stdin.flush()
    wait_for(lambda: site.requests)
    out, _ = process.communicate(b"".join(lines[300:]))
    assert json.loads(out)["fetched"] == 400


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("hosts", [1, 5000])
def test_a_longer_list_takes_much_the_same_memory(job, serve, dns, hosts):
    dns.silent = True  # so that the URLs pile up
    job.settings["fetch.processes"] = 1
    port, padding = serve().port, "x" * 4000

    def peak_mib(lines):
        job.store = job.folder / f"store{lines}"
        rows = (f"http://h{n % hosts}.test:{port}/{n},{padding}" for n in range(lines))
        listed = job.list(["url,caption", *rows], "list.csv")
        with job.start("sync", listed) as process:
            wait_for(lambda: lines in [line["urls"] for line in job.logs("source.read")])
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.kill()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    # Long lines fill the database's cache early. The 10,000 more of them are 38 MiB.
    assert peak_mib(16_000) - peak_mib(6_000) < 20


@pytest.mark.parametrize("spec", ["", "*", "**/*.txt"])
def test_a_store_and_an_export_among_the_lists_are_not_read_as_lists(job, serve, spec):
    site = serve({"/b": "b"})
    site.routes["/a.txt"] = site.url("/b")
    listed = job.list([site.url("/a.txt")])
    (job.folder / "crawler.toml").write_text("[fetch]")
    job.crawler.sync(job.folder / spec)
    job.crawler.export("files", job.folder / "out")

    summary = job.sync()

    assert (summary.invalid, summary.source_errors, site.targets) == (0, {}, ["/a.txt"])
    assert expand(str(job.folder / spec)) == [listed]
    assert [path.name for path in expand(f"{job.folder}/out/**/*.txt")] == ["a.txt"]
    with pytest.raises(SourceError, match="a store or an export"):
        expand(str(job.store))


CAPTIONS = st.text(
    st.sampled_from('ab ,;|\t"\n#é€') | st.characters(codec="utf-8", min_codepoint=32)
)


@quick
@given(
    captions=st.lists(CAPTIONS.map(str.strip), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    step=st.sampled_from([1, -1]),
)
def test_a_written_table_reads_back(read, captions, separator, quoting, encoding, step):
    pairs = list(zip(urls(len(captions)), captions, strict=True))
    rows = [row[::step] for row in [("src", "caption"), *pairs]]
    result = read("a.csv", as_csv(rows, delimiter=separator, quoting=quoting).encode(encoding))
    assert (result.pairs, result.bad) == ([(url, {"caption": text}) for url, text in pairs], [])


@quick
@given(st.lists(st.text('a," ', max_size=5).map(str.lstrip), min_size=1, max_size=8))
def test_stray_quotes_lose_no_line(read, cells):
    lines = [f"{url},{cell}" for url, cell in zip(urls(len(cells)), cells, strict=True)]
    result = read("a.csv", "\n".join(["url,caption", f"{B},b", *lines]))
    assert len(result.rows) + len(result.bad) == len(lines) + 1


@quick
@given(
    name=st.sampled_from(["a.txt", "a.csv", "a.jsonl"]),
    pieces=st.lists(
        st.sampled_from([A.encode(), b"url", b"md5", b"sep=", *map(str.encode, ',;\t"\n\r {}[:#é')])
        | st.binary(max_size=1),
        max_size=30,
    ),
)
def test_any_text_gives_rows_or_a_specific_message(read, name, pieces):
    try:
        result = read(name, b"".join(pieces))
    except SourceError as error:
        texts = [str(error)]
    else:
        texts = [bad.why + bad.text for bad in result.bad] + result.urls
    # "damaged" is the message for an unexpected exception, which here would be a bug.
    assert all(text.isprintable() and "damaged" not in text for text in texts)


@settings(quick, max_examples=25)
@given(
    captions=st.lists(CAPTIONS, min_size=1, max_size=6),
    indent=st.sampled_from([None, 1]),
    shift=st.integers(0, 120),
)
def test_a_json_array_reads_back_wherever_a_chunk_ends(read, captions, indent, shift):
    pairs = [(A, {"caption": caption}) for caption in captions]
    text = json.dumps([{"url": A, **data} for _, data in pairs], indent=indent, ensure_ascii=False)
    result = read("a.json", " " * (CHUNK_BYTES - shift) + text)
    assert (result.pairs, result.bad) == (pairs, [])


def test_a_pipe_that_was_left_non_blocking_is_read_to_its_end(job, serve):
    site = serve(default="a")
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with os.fdopen(reading, "rb") as stdin, os.fdopen(writing, "w") as pipe:
        process = job.start("sync", "-", "--json", stdin=stdin)
        print(site.url("/1"), file=pipe, flush=True)
        wait_for(lambda: site.requests)
        print(site.url("/2"), file=pipe)
    assert json.loads(process.communicate()[0])["fetched"] == 2
