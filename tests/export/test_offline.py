import os
import re
import shutil
import subprocess

import pytest

from crawler import Source, UsageError
from crawler.check import check
from tests.support.nginx import PYTHON_DOCS, Nginx, needs_python_docs
from tests.support.paths import ROOT
from tests.support.site import Reply, html, redirect

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


def css(text):
    return Reply(text, headers={"Content-Type": "text/css"})


def mirror(job, url, **options):
    job.settings |= {"out": str(job.folder / "copy"), "view": "offline"}
    assert job.crawler.sync(Source(url=url, follow=True, **options)).out_error is None
    return job.folder / "copy" / url.split("/")[2].replace(":", "_")


def hrefs(file):
    return re.findall(r'href="([^"]*)"', file.read_text())


def in_chromium(page, expression, tmp_path):
    """The value of a JavaScript expression in a page that is opened from disk."""
    script = f"<script>onload = () => document.body.textContent = ({expression})</script>"
    probe = page.with_name("probe.html")
    probe.write_bytes(page.read_bytes() + script.encode())
    command = [
        *("chromium", "--headless", "--disable-gpu", "--no-proxy-server", "--dump-dom"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1400,900"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.search("<body[^>]*>([^<]*)", dom)[1]


def test_links_lead_to_files_or_to_the_web(job, serve):
    targets = ["/a", "/a?x=1#y", "/dir/", "/moved", "/a?utm_source=x", "/bare", "/é f", "/none"]
    site = serve(
        {
            "/": html("".join(f'<a href="{target}">x</a>' for target in targets)),
            "/a": html("A"),
            "/a?x=1": html("X"),
            "/dir/": html("<a href=/>"),
            "/moved": redirect("/deep/er/page"),
            "/deep/er/page": html("<a href=../../a><a href=page>"),
            "/bare": "<a href=a>",
            "/%C3%A9%20f": html("E"),
        }
    )
    copy = mirror(job, site.url("/"), exclude=("/deep/",))
    found = [re.sub("~[0-9a-f]+", "~", href) for href in hrefs(copy / "index.html")]
    assert found == [
        *("a.html", "a~.html#y", "dir/index.html", "moved.html", "a.html", "bare.html"),
        *("%C3%A9%20f.html", site.url("/none")),
    ]
    assert hrefs(copy / "dir/index.html") == ["../index.html"]
    assert hrefs(copy / "moved.html") == ["a.html", "moved.html"]
    assert hrefs(copy / "bare.html") == ["a.html"]
    assert job.crawler.body(site.url("/dir/")) == b"<a href=/>"
    assert [f.reason for f in check(copy, offline=True).findings] == ["missing_anchor"]


def test_only_the_pages_that_link_to_a_changed_target_are_mended(job, serve):
    site = serve({"/": html("<a href=a><a href=b>"), "/a": html("<a href=late>"), "/b": html("B")})
    copy = mirror(job, site.url("/"))
    assert hrefs(copy / "a.html") == [site.url("/late")]
    del job.settings["view"]
    untouched = [(copy / name).stat().st_ino for name in ("index.html", "b.html")]
    for reply, link in (
        (html("Late"), "late.html"),
        (Reply("Late!", headers={"Content-Type": "text/plain"}), "late.txt"),
    ):
        site.routes["/late"] = reply
        job.sync(refresh=True)
        assert hrefs(copy / "a.html") == [link]
    assert [(copy / name).stat().st_ino for name in ("index.html", "b.html")] == untouched
    assert not (copy / "late.html").exists()


def test_a_removed_target_a_deleted_file_and_an_edited_one(job, serve):
    site = serve({"/": html("<a href=a><a href=b>"), "/a": html("A"), "/b": html("B")})
    copy = mirror(job, site.url("/"))
    (copy / "index.html").unlink()
    assert job.crawler.export("files", copy.parent).written == 1
    assert job.crawler.export("files", copy.parent).unchanged == 3
    (copy / "b.html").write_text("Mine")
    site.routes["/b"] = html("New B")
    job.sync(refresh=True)
    job.cli("mark", "soft_404", "--url", site.url("/a"))
    job.crawler.export("files", copy.parent)
    gone, moved = hrefs(copy / "index.html")
    assert (gone, (copy / moved).read_text()) == (site.url("/a"), "New B")
    assert (copy / "b.html").read_text() == "Mine"
    with pytest.raises(UsageError, match="--name"):
        job.crawler.export("files", job.folder / "named", view="offline", name="{hash}")


@needs_chromium
def test_a_copy_is_styled_in_a_browser(job, serve, tmp_path):
    cdn = serve({"/css?family=a": css("@import '/b';"), "/b": css("p{color:rgb(1,2,3)}")})
    page = f"""<base href=/x/><link rel=stylesheet href="{cdn.url("/css?family=a")}" crossorigin
        integrity=sha256-{"A" * 43}=><p>Привет</p>""".encode("cp1251")
    site = serve({"/a": Reply(page, headers={"Content-Type": "text/html; charset=windows-1251"})})
    copy = mirror(job, site.url("/a"))
    code = "(p = document.querySelector('p')).textContent + getComputedStyle(p).color"
    assert in_chromium(copy / "a.html", code, tmp_path) == "Приветrgb(1, 2, 3)"


@needs_chromium
@needs_python_docs
def test_the_python_manual(job, tmp_path):
    with Nginx(PYTHON_DOCS, tmp_path) as site:
        copy = mirror(job, site.url("/index.html"), external="ignore")
    result = check(copy, offline=True)
    assert result.pages > 500
    assert {f.target.rpartition("/")[2] for f in result.findings} == {
        "glossary.html#index-19",
        "glossary.html#index-20",
    }
    code = "getComputedStyle(document.querySelector('body')).marginLeft"
    assert in_chromium(copy / "library/re.html", code, tmp_path) == "16px"  # a bare page has 8px


@needs_chromium
@pytest.mark.skipif(
    not all(map(shutil.which, ("mkdocs", "nginx"))), reason="needs nginx and mkdocs-material"
)
def test_a_mkdocs_material_site(job, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / "docs/index.md").write_text("# Manual")
    (tmp_path / "mkdocs.yml").write_text("site_name: Manual\ntheme: {name: material, font: false}")
    subprocess.run(["mkdocs", "build", "--quiet"], cwd=tmp_path, check=True)
    with Nginx(tmp_path / "site", tmp_path) as site:
        copy = mirror(job, site.url("/"), external="ignore")
    result = check(copy, offline=True)
    assert result.pages == len(list(tmp_path.glob("docs/**/*.md")))
    assert {f.reason for f in result.findings} <= {"missing_anchor"}
    assert "../lists/index.html" in hrefs(copy / "reference/sites/index.html")
    code = "getComputedStyle(document.querySelector('.md-header')).backgroundColor"
    assert in_chromium(copy / "reference/sites/index.html", code, tmp_path) == "rgb(64, 81, 181)"
