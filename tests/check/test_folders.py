import os
import subprocess
from pathlib import Path

import pytest

from crawler import UsageError
from crawler.content import documents
from tests.check.conftest import checked, links_to, verdicts
from tests.support.nginx import PYTHON_DOCS
from tests.support.processes import patch_workers


def test_a_folder_is_read_as_a_static_host_serves_it(write):
    good = ["/", "/about", "../about.html?x=1", "/guide", "./", "/caf%C3%A9.html", "/café.html"]
    good += ["../../../about.html", "/linked.html#here", "/a b.png", "/guide//index.html"]
    bad = ["/About.html", "/about/", "/empty/", "/dangling.html", "/..%2Fsecret.txt", "http://["]
    write(
        {
            "site/index.html": "<link rel=canonical href=/old><link rel=preconnect href=/none>"
            "<link rev=made href=docs@lists.test>",
            "site/guide/index.html": links_to(*good, *bad),
            "site/style.css": "\na{b:url(font.woff)}",
            "elsewhere.html": "<p id=here>",
        }
        | dict.fromkeys(["site/about.html", "site/café.html", "site/a b.png"], "")
        | dict.fromkeys(["site/empty/x.txt", "secret.txt"], "")
    )
    Path("site/linked.html").symlink_to("../elsewhere.html")
    Path("site/dangling.html").symlink_to("nothing")
    Path("site/loop").symlink_to(".")
    os.mkfifo("site/pipe.html")
    before = sorted(Path().iterdir())
    result = checked("site")
    missing = ["About.html", "about/", "empty/", "dangling.html", "../secret.txt", "font.woff"]
    assert verdicts(result, "site/") == dict.fromkeys(missing, "broken not_found") | {
        "http://[": "broken invalid_host"
    }
    assert (result.pages, result.links) == (5, len(good + bad) + 1)
    assert sorted(Path().iterdir()) == before


def test_anchors(write):
    good = ["#", "#top", "#TOP", "#own", "b.html#id", "b.html#name", "b.html#%C3%A9", "b.html#é"]
    good += ["b.html#:~:text=a", "b.html#/route", "b.html#!x", "c.pdf#x", "moved.html#id"]
    bad = ["#none", "b.html#ID", "b.html#field", "b.html#instalation", "moved.html#none"]
    write(
        {
            "a.html": "<p id=own>" + links_to(*good, *bad),
            "b.html": "<p id=id><a name=name id=é></a><input name=field><p id=installation>",
            "moved.html": "<meta http-equiv=refresh content='0;url=b.html'>",
            "c.pdf": "",
        }
    )
    result = checked(".")
    assert {f.reason for f in result.findings} == {"missing_anchor"}
    assert {f.target: f.suggestion for f in result.findings} == {
        "a.html#none": None,
        "b.html#ID": "b.html#id",
        "b.html#field": None,
        "b.html#instalation": "b.html#installation",
        "moved.html#none": None,
    }


def test_each_place_is_a_finding_and_a_typo_gets_a_suggestion(write):
    write(
        {
            "a.html": "<a href=gide/instal.html>One</a>\r\n\r\n<a\r\nhref=gide/instal.html#x>Two</a>",
            "guide/install.html": "<form action=find></form><form method=post action=send></form>",
        }
    )
    assert [(f.page, f.line, f.text, f.target, f.suggestion) for f in checked(".").findings] == [
        ("a.html", 1, "One", "gide/instal.html", "guide/install.html"),
        ("a.html", 4, "Two", "gide/instal.html#x", "guide/install.html"),
        ("guide/install.html", 1, "", "guide/find", None),
    ]


def test_base_url_and_exclude(write):
    page = links_to("/docs/b", "http://site.test/docs", "https://site.test/docs/no", "/other")
    page += links_to("old/x", "x.zip", "b#made", "mailto:a@b.test", "https://skip.test/")
    write({"index.html": page, "b.html": "", "old/a.html": links_to("none")})
    exclude = ["/old/*", "*.zip", "#made", "skip.test"]
    result = checked(".", offline=True, base_url="https://site.test/docs", exclude=exclude)
    assert verdicts(result) == {"no": "broken not_found"}
    skipped = result.skipped
    assert (skipped.excluded, skipped.offline, skipped.other_scheme) == (4, 1, 1)


def git(*arguments):
    subprocess.run(["git", *arguments], check=True, capture_output=True)


def test_what_git_ignores_is_skipped_unless_it_is_named(write):
    names = ["a.md", "docs/b.md", "node_modules/c.md", "build/d.html"]
    write(dict.fromkeys(names, "<a href=none>") | {".gitignore": "node_modules\n/build/\n"})
    git("init")
    for target, pages in (".", names[:2]), ("docs", names[1:2]), ("build", names[3:]):
        assert sorted(f.page for f in checked(target).findings) == pages


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        (".gitignore", "*.html"),
        (".gitignore", "site/"),
        (".gitignore", "site/*\n!site/README.md"),
        (".gitignore", "/site/**/*.html"),
        ("site/.gitignore", "*"),
    ],
)
def test_a_named_folders_built_pages_are_read(write, name, rules):
    built = ["site/guide/deep/a.html", "site/index.html"]
    write(dict.fromkeys(built, links_to("none", "/")) | {name: rules, "README.md": ""})
    write({"site/README.md": "", "site/404.html": links_to("/")})
    git("init")
    git("add", "-f", "site/README.md", "site/404.html")
    result = checked("site")
    assert (sorted(f.page for f in result.findings), result.notes) == (built, [])
    from_the_top = checked(".")
    assert not {f.page for f in from_the_top.findings} & set(built)
    assert "Not read (ignored by git): site" in from_the_top.notes[0]


def test_what_is_passed_over_is_named(write):
    names = ["a.html", "node_modules/b.html", "own.md", "module/c.md", "cache/d.bin"]
    write({f"site/{name}": links_to("none") for name in names} | {"other/e.md": ""})
    write({".gitignore": "*.html\nnode_modules\nown.md\ncache/"})
    Path("site/linked").symlink_to("../other")
    git("init")
    git("init", "site/module")
    result = checked("site")
    assert [f.page for f in result.findings] == ["site/a.html"]
    assert result.notes == [
        "Not read (ignored by git): site/node_modules, site/own.md. To check one, name it.",
        "Not read (other repositories): site/module. To check one, name it.",
        "Not read (symbolic links): site/linked. To check one, name it.",
    ]
    named = checked("site", "site/node_modules", "site/own.md", "site/module", "site/linked")
    assert (named.pages, named.notes) == (5, [])


def test_a_link_to_what_git_ignores_is_broken(write):
    bad = ["a.log", "build/", "build/b.md#x", "logs", "docs/index.html"]
    good = ["forced.log", "new.txt", "docs/", "logs/../page.html"]
    write({"README.md": links_to(*bad, *good), "page.html": links_to("a.log")})
    write({"untracked.html": links_to("a.log"), "build/b.md": links_to("../a.log")})
    write(dict.fromkeys(["a.log", "forced.log", "new.txt", "logs/c.log", "docs/index.html"], ""))
    write({".gitignore": "*.log\nbuild/\nindex.html", "docs/d.txt": ""})
    git("init")
    git("add", "-f", "README.md", "page.html", "forced.log")
    for targets in (".", "build"), ("README.md", "page.html"):
        findings = checked(*targets).findings
        assert {f.cause for f in findings} == {"not_found: git ignores it"}
        assert {(f.page, f.target) for f in findings} == {
            *(("README.md", target) for target in bad),
            ("page.html", "a.log"),
        }


def test_without_git_everything_is_read_and_a_note_says_so(write, monkeypatch):
    write({"a.md": "", "b.md": "", ".gitignore": "b.md"})
    git("init")
    monkeypatch.setenv("PATH", "")
    result = checked(".")
    assert result.pages == 2
    assert "git failed" in result.notes[0]


def test_a_folder_that_cannot_be_listed_does_not_pass(write, monkeypatch):
    write({"a.md": "", "closed/b.md": ""})
    scandir = os.scandir

    def refusing(path):  # permissions don't stop root
        if str(path).endswith("/closed"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert verdicts(checked(".")) == {"closed": "broken unreadable"}


def test_an_anchor_is_sought_where_a_refresh_leads(write):
    moves = {"b": "c.html", "c": "d.html", "away": "https://a.test/", "mail": "mailto:a"}
    write({f"{a}.html": f"<meta http-equiv=refresh content='0;url={b}'>" for a, b in moves.items()})
    write({"a.html": links_to("b.html#x", "b.html#no", "away.html#x", "mail.html#x")})
    write({"d.html": "<p id=x>"})
    assert verdicts(checked("a.html", offline=True)) == {
        "b.html#no": "broken missing_anchor",
        "away.html#x": "unchecked missing_anchor",
        "mail.html#x": "broken missing_anchor",
    }


def test_markdown_and_single_files_link_beyond_their_folder(write):
    text = "[a](../README.md#Intro) [b](/README.md) [c](../src/) [d](../#intro) [e](../README.md#x)"
    write({"docs/a.md": text, "README.md": "# Intro\n[not read](none)", "src/x.py": ""})
    write({"docs/b.html": links_to("../src/x.py", "/README.md")})
    git("init")
    expected = {"README.md#x": "broken missing_anchor"}
    assert verdicts(checked("docs/a.md", "docs/b.html")) == expected
    for pattern in ("b.html", "/b.html", "docs/b.html"):
        assert verdicts(checked("docs", exclude=pattern)) == expected


def test_a_page_that_cannot_be_read_does_not_pass(write, monkeypatch):
    patch_workers(monkeypatch, documents, "MAX_HTML_TAGS", 3)
    write({"a.html": "<a href=b.html#x>", "b.html": "<p>" * 9, "\udcff.html": "<a href=none>"})
    assert [(f.page, f.reason) for f in checked(".").findings] == [
        ("b.html", "unreadable"),
        ("\\xff.html", "not_found"),
    ]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (".", {}, "no page could be read"),
        ("example.test", {}, "starts with http"),
        ("a.txt", {}, "no HTML or Markdown file"),
        ("", {}, "path is empty"),
        ("ftp://a.test/", {}, "only http and https"),
        (".", {"base_url": "/docs/"}, "is not a URL"),
        (".", {"exclude": ""}, "empty --exclude"),
        (".", {"root": "none"}, "is no folder"),
        (".", {"update_baseline": True}, "add --baseline"),
        (".", {"baseline": "none"}, "add --update-baseline"),
        (".", {"baseline": "."}, "Is a directory"),
    ],
)
def test_bad_usage(write, target, options, message):
    write({"a.txt": ""})
    with pytest.raises(UsageError, match=message):
        checked(target, **options)


@pytest.mark.skipif(not PYTHON_DOCS.is_dir(), reason="needs Debian's python3.11-doc")
def test_the_python_manual(write):
    found = {f.subject for f in checked(PYTHON_DOCS, offline=True).findings}
    names = "whatsnew/changelog.html", "glossary.html#index-19", "glossary.html#index-20"
    assert found == {f"{PYTHON_DOCS}/{name}" for name in names}


def test_the_picture_of_a_preview_is_checked(write):
    tags = {"og:image": "https://a.test/one.png", "og:image:width": "9", "og:title": "a.png"}
    tags |= {"og:video": "two.mp4", "og:image:secure_url": "/there.png"}
    page = "".join(f'<meta property="{name}" content="{value}">' for name, value in tags.items())
    write({"a.html": f'{page}<meta name="twitter:image" content="three.png">', "there.png": ""})
    write({"b.html": links_to("a.html#none")})
    assert verdicts(checked(".", base_url="https://a.test/")) == {
        **dict.fromkeys(["one.png", "two.mp4", "three.png"], "broken not_found"),
        "a.html#none": "broken missing_anchor",
    }


def test_the_error_says_so_if_every_file_is_excluded(write):
    write({"drafts/a.md": ""})
    with pytest.raises(UsageError, match="every file is excluded"):
        checked("drafts/a.md", exclude="/drafts/*")
