"""PDFs and office files, from a server to every way of reading them."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from crawler.content.parsed_page import ParsedPage
from crawler.content.text import extract
from tests.content.test_text_pdfs import FILES, body
from tests.support.pdfs import SCAN, drawn
from tests.support.site import Reply

OFFICE = "application/vnd.openxmlformats-officedocument."
OPEN = "application/vnd.oasis.opendocument."
UNTYPED = "application/octet-stream"
YIELD = "| Cox | 7 |  | Eat first |"
TEXT = ["## Planting", "- Water well", YIELD]
SHEETS = ["## Yield", "| Boskoop | 12 | 2024-09-30 | 25% | 19 |", "| Cox \\| Orange | 7 |"]
SLIDES = ["## Pruning\n\nCut in winter\n\n## Tools\n\nA sharp saw\n"]
KINDS = {
    "garden.docx": (OFFICE + "wordprocessingml.document", TEXT),
    "garden.odt": (OPEN + "text", TEXT),
    "garden.doc": ("application/msword", TEXT),
    "garden.rtf": ("text/rtf", TEXT[1:]),
    "garden.epub": ("application/epub+zip", TEXT[2:]),
    "garden.pdf": ("application/pdf", TEXT),
    "yield.xlsx": (OFFICE + "spreadsheetml.sheet", SHEETS),
    "yield.ods": (OPEN + "spreadsheet", SHEETS),
    "yield.xls": ("application/vnd.ms-excel", SHEETS),
    "talk.pptx": (OFFICE + "presentationml.presentation", SLIDES),
    "talk.odp": (OPEN + "presentation", SLIDES),
}


def typed(content, kind=UNTYPED):
    content = content if isinstance(content, bytes) else (FILES / content).read_bytes()
    return Reply(content, headers={"Content-Type": kind})


def edited(name, part, old, new):
    result = io.BytesIO()
    with zipfile.ZipFile(FILES / name) as source, zipfile.ZipFile(result, "w", 8, True, 1) as copy:
        for each in source.namelist():
            content = source.read(each)
            copy.writestr(each, content.replace(old, new) if each == part else content)
    return result.getvalue()


@pytest.mark.parametrize("name", KINDS)
def test_a_file_is_read_whatever_the_server_calls_it(name):
    own, parts = KINDS[name]
    labels = [(own, "get"), (UNTYPED, name), ("application/zip", name), ("text/plain", name)]
    labels += [(UNTYPED, "get.php?id=7"), ("application/zip", "7"), ("application/msword", "a.doc")]
    for kind, path in labels:
        page = ParsedPage((FILES / name).read_bytes(), kind, f"https://example.com/{path}")
        assert [part for part in parts if part not in extract(page).markdown] == [], kind


def test_formulas_stay_tex_and_prices_stay_text():
    x = b"<m:sSub><m:e><m:r><m:t>x</m:t></m:r></m:e><m:sub><m:r><m:t>i</m:t></m:r></m:sub></m:sSub>"
    formula = b'<m:oMath xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math">'
    new = b"<w:body><w:p><w:r><w:t>$5-$6:</w:t></w:r>%b%b</m:oMath></w:p>" % (formula, x)
    content = edited("garden.docx", "word/document.xml", b"<w:body>", new)
    found = extract(ParsedPage(content, UNTYPED, "https://example.com/a.docx")).markdown
    assert found.startswith("$5-$6:$x_{i}$\n")


def test_office_files_are_documents_everywhere(job, serve):
    routes = {"/a.docx": typed("garden.docx"), "/b.xlsx": typed("yield.xlsx", "application/zip")}
    site = serve(routes | {"/get?id=7": typed("talk.pptx")})
    url = site.url("/a.docx")

    done = job.cli("sync", job.list(site.urls()), "--out", "corpus", "--as", "markdown")

    written = sorted((job.folder / "corpus").rglob("*.md"))
    assert (done.code, len(written)) == (0, 3)
    assert 'title: "Orchard notes"' in written[0].read_text()
    assert YIELD in job.cli("cat", url, "--as", "markdown").text
    assert {page.title for page in job.crawler.pages()} == {"Orchard notes", "Yield", "Pruning"}
    rows = job.cli("export", "jsonl", "-", "--as", "text", "--chunk", "500").stdout.splitlines()
    headings = {row["content"]: row["headings"] for row in map(json.loads, rows)}
    assert headings["Costs\n\nItem\tPrice\nStakes\t19.9"] == ["Costs"]

    changes = "changes", "--as", "text", "--cursor", "c", "--chunk", "500", "--json"
    job.cli(*changes)
    site.routes["/a.docx"] = typed(edited("garden.docx", "word/document.xml", b"Sweet", b"Sour"))
    job.cli("sync", "--force")
    found = map(json.loads, job.cli(*changes).stdout.splitlines())
    assert [(row["url"], row["content"][-4:]) for row in found if row.get("content")] == [
        (url, "Sour")
    ]


def test_files_that_cannot_be_read_are_counted_and_named(job, serve):
    row, far = b"<table:table-row ", b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    many = row + b'table:number-rows-repeated="1000000" '
    blanks = b"<w:body>" + b" " * (130 << 20)
    bad = {
        "/locked.docx": ("locked.docx", "it is locked with a password"),
        "/cut.docx": ((FILES / "garden.docx").read_bytes()[:3000], "it is broken"),
        "/cut.xls": ((FILES / "yield.xls").read_bytes()[:3000], "it is broken"),
        "/empty.pptx": (b"", "it is broken"),
        "/bomb.docx": (
            edited("garden.docx", "word/document.xml", b"<w:body>", blanks),
            "it is too large",
        ),
        "/rows.ods": (edited("yield.ods", "content.xml", row, many), "it is too large"),
        "/far.xlsx": (
            edited(
                "yield.xlsx", "xl/worksheets/sheet1.xml", b"</sheetData>", far + b"</sheetData>"
            ),
            "it is too large",
        ),
    }
    routes = {path: typed(content) for path, (content, _) in bad.items()}
    site = serve(routes | {"/good.odt": typed("garden.odt")})

    done = job.cli("sync", job.list(site.urls()), "--out", "corpus", "--as", "text")

    assert (done.code, [p.name for p in (job.folder / "corpus").rglob("*.txt")]) == (
        0,
        ["good.txt"],
    )
    assert "7 documents could not be read" in done.text
    for path, (_, why) in bad.items():
        assert f"No text from {site.url(path)}: {why}" in done.text


def test_scanned_pages_and_types_without_a_reader_are_reported(job, serve):
    routes = {f"/{n}.png": typed(b"\x89PNG%d" % n, "image/png") for n in range(2)}
    routes |= {"/blob": typed(b"\0\1"), "/all.zip": typed(b"PK\3\4", "application/zip")}
    site = serve(routes | {"/a.pdf": typed(drawn(body(0), SCAN))})
    url, why = site.url("/a.pdf"), "page 2 is scanned and left out"
    # A list with columns has the folder look at each URL a second time.
    (job.folder / "l.csv").write_text("url,note\n" + "".join(f"{u},a\n" for u in site.urls()))

    done = job.cli("sync", "l.csv", "--out", "corpus", "--as", "markdown")

    assert f"Only a part of {url}: {why}" in done.text
    assert "4 files have no reader: 2 image/png, 1 application/" in done.text
    result = job.crawler.export("jsonl", job.folder / "out.jsonl", view="text")
    assert (result.written, result.unreadable, result.incomplete_urls) == (1, 0, {url: why})
    assert result.no_reader == {"image/png": 2, "application/zip": 1, UNTYPED: 1}
    assert job.cli("cat", url, "--as", "text").stderr == f"{url}: {why}\n"
    logged = job.cli("changes", "--as", "text").stderr
    assert (why in logged, "png" in logged) == (True, False)
    with pytest.warns(UserWarning, match=why):
        assert [page.url for page in job.crawler.pages() if page.text] == [url]


def test_new_rules_give_a_cursor_the_files_that_the_old_ones_passed_over(job, serve, monkeypatch):
    site = serve({"/a.docx": typed("garden.docx")})
    job.sync(site.urls())
    with monkeypatch.context() as older:
        older.setattr("crawler.content.text.can_be_document", lambda *_: False)
        assert list(job.crawler.changes(cursor="c", view="text")) == []

    rules = '--set=host=[{match="*", drop=[".ad"]}]'
    changes = "changes", "--cursor", "c", "--as", "text", "--json", rules

    assert json.loads(job.cli(*changes).stdout)["title"] == "Orchard notes"
    assert job.cli(*changes).text == ""


READ_ALL = """import sys
from pathlib import Path
from crawler.content.documents import ParseError
from crawler.content.parsed_page import ParsedPage
from crawler.content.text import extract
for name in sys.argv[1:]:
    try:
        print(bool(extract(ParsedPage(Path(name).read_bytes(), "application/zip", "http://a/b")).text))
    except ParseError:
        print(False)"""


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_readers_open_no_socket(tmp_path, serve):
    """Traced in the kernel, since they are native code. A scan is what anydoc could upload."""
    service = serve({})
    (tmp_path / "scan").write_bytes(drawn(SCAN))
    (tmp_path / "late").write_bytes(b"PK\3\4" + drawn(SCAN))
    names = [*(FILES / name for name in KINDS), tmp_path / "scan", tmp_path / "late"]
    trace = ["strace", "-f", "-qq", "-e", "trace=socket,connect", "-e", "signal=none"]
    env = os.environ | {"FIRECRAWL_API_URL": service.url(""), "FIRECRAWL_API_KEY": "key"}

    done = subprocess.run(
        [*trace, sys.executable, "-c", READ_ALL, *names], env=env, capture_output=True, text=True
    )

    assert done.stdout.split() == ["True"] * len(KINDS) + ["False"] * 2
    assert (done.stderr, service.log) == ("", [])
