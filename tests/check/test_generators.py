"""Each site has its files, and the links of one page by the verdict that they should get."""

from typing import NamedTuple

import pytest

from tests.check.conftest import checked, links_to, verdicts


class Case(NamedTuple):
    files: dict[str, str]
    page: str
    good: str
    broken: str
    unsure: str = ""


def front(*lines):
    return "\n".join(["---", *lines, "---", "# Part\n"])


SITES = {
    "mdbook": Case(
        {
            "book.toml": '[book]\nsrc = "text"\n[output.html]\nsite-url = "/b/"\n'
            '[output.html.redirect]\n"/old.html" = "a/x.html"',
            "text/a/x.md": "# Part\n# Part\n# Own {#name .big}",
            "text/a/README.md": "# Part",
            "text/whole.md": "{{#include a/x.md}}",
            "text/i.png": "",
        },
        "text/a/page.md",
        "x.html x.html#part-1 x.html#name index.html#part index.md ./ /a/x.html /b/a/x.md /i.png "
        "../print.html#part ../old.html ../index.html",
        "y.html y.md x.html#none /b/a/y.html i.png /b/none.png ../x.html",
        "../../std/index.html ../../other/a.md /std/ README.html ../whole.html#part",
    ),
    "mkdocs": Case(
        {
            "mkdocs.yml": "site_name: A\nplugins:\n  - redirects:\n      redirect_maps:\n"
            "        'old.md': a/x.md",
            "docs/a/x.md": "# Café & tea :star:\n# Part\n# Part\n# 中文\ntext\n{: #listed }\n\n[^1]: b",
            "docs/a/index.md": "# Part",
            "docs/api.md": "::: package.module",
            "docs/i.png": "",
        },
        "docs/a/page.md",
        "../x/ ../x /a/x/#part_1 x.md#cafe-tea x.md#_1 x.md#listed x.md#fn:1 /a/x.md x.md/#part "
        "../#part /a/#part / /i.png ../../i.png /old/",
        "y.md ../x.md ../y/ /a/y/ /y/ /a/y.md x.md#none /a/#none /none.png ../../../up.md",
        "x.html x/ ../api.md#package.module /sitemap.xml ../../../up/",
    ),
    "mkdocs, without folders": Case(
        {"mkdocs.yaml": "docs_dir: 'text'\nuse_directory_urls: false", "text/a/x.md": "# Part"},
        "text/a/page.md",
        "x.html x.html#part /a/x.html /index.html",
        "y.html x.html#none",
        "/a/x/",
    ),
    "mkdocs, with plugins": Case(
        {
            "en/mkdocs.yml": "",
            "en/docs/a/only.md": "",
            "fr/mkdocs.yml": "INHERIT: ../en/mkdocs.yml\nplugins:\n  - blog",
        },
        "fr/docs/a/page.md",
        "/a/page/",
        "y.md /a/y/",
        "only.md /blog/2020/post/ /img/a.png",
    ),
    "jekyll": Case(
        {
            "docs/_config.yml": "collections:\n  guides:\n    output: true\n"
            "    permalink: /g/:path/\n  notes:\n    output: true",
            "docs/a/x.md": front(),
            "docs/moved.md": front("permalink: /here/", "redirect_from:", "  - /old/"),
            "docs/_guides/b/c.md": front(),
            "docs/_notes/n.md": front(),
            "docs/_posts/2020-01-02-hello.md": front("categories: [News, a]"),
            "docs/_posts/2020-01-03-late.md": front("date: 2020-02-04 10:00"),
            "docs/list.html": front("permalink: /all/"),
        },
        "docs/a/page.md",
        "x.html x x.html#part /a/x.html /a/x /here/#part /here /old/ /g/b/c/ /notes/n.html /all/ "
        "/news/a/2020/01/02/hello.html /2020/02/04/late.html",
        "y.html /y /a/y.html /g/b/d/ /2020/01/03/late.html /here/#none",
        "/moved.html /a/x/ /feed.xml /assets/main.css /all/#from-the-layout",
    ),
    "jekyll, pretty": Case(
        {"_config.yml": "permalink: pretty\nbaseurl: /base", "x.md": front()},
        "page.md",
        "../x/ /x/ /x /base/x/#part",
        "../y/ /base/y/",
        "x.html /beside/",
    ),
    "hugo": Case(
        {
            "hugo.toml": "",
            "content/a/_index.md": front(),
            "content/a/Big Name.md": front(),
            "content/a/x.md": front("slug: other", "aliases: [/old/]"),
            "content/a/bundle/index.md": front(),
            "content/a/bundle/i.png": "",
            "content/u.md": '+++\nurl = "/own/place/"\n+++',
            "static/i.png": "",
        },
        "content/a/page.md",
        "/a/#part /a/big-name/ ../other/#part /old/ /a/bundle/i.png /i.png /own/place/ /a/x.md",
        "/a/y/ ../y/ y.md /a/other/#none y.png",
        "/tags/a/ /a/x/ /index.xml",
    ),
    "hugo, with its older anchors": Case(
        {
            "hugo.json": '{\n  "parser": {\n    "autoHeadingIDType": "blackfriday"',
            "content/x.md": "# --config=CONFIG_FILE",
        },
        "content/page.md",
        "/x/#config-config-file",
        "/x/#config-file",
    ),
    "docusaurus": Case(
        {
            "website/docusaurus.config.ts": "docs: {\n path: '../docs', routeBasePath: 'd',\n},",
            "docs/01-a/02-x.mdx": "# Part",
            "docs/01-a/named.md": front("id: other"),
            "docs/top.md": front("slug: /start"),
            "docs/b/index.md": "",
            "website/src/pages/help.md": "",
            "website/static/img/i.png": "",
        },
        "docs/01-a/page.mdx",
        "x ./x#part /d/a/x/ other /d/start /d/b /help /img/i.png /top.md top.md "
        "@site/static/img/i.png",
        "y /d/a/y y.mdx x#none",
        "/blog/tags /d/category/a named",
    ),
    "vitepress": Case(
        {
            "docs/.vitepress/config.mts": "export default { srcDir: 'src' }",
            "docs/src/a/x.md": "# 1. config.name",
            "docs/src/a/index.md": "",
            "docs/src/public/i.png": "",
        },
        "docs/src/a/page.md",
        "x ./x.html /a/x#_1-config-name /a/x.md /a/ /i.png",
        "y /a/y.html /y x#none /none.png",
    ),
    "one whose rules we don't know": Case(
        {"astro.config.mjs": "", "src/content/x.md": "", "public/i.png": ""},
        "src/content/page.md",
        "x.md /i.png",
        "y.md y.png",
        "/x/ ../x/ /none/ x.md#none",
    ),
    "none": Case({"docs/x.md": ""}, "docs/page.md", "x.md", "x.html x /x.md x.md#none"),
}


@pytest.mark.parametrize("name", SITES)
def test_links_are_found_as_the_generator_would(write, name):
    case = SITES[name]
    expected = {"good": case.good, "broken": case.broken, "unsure": case.unsure}
    links = [(link, verdict) for verdict, some in expected.items() for link in some.split()]
    write(case.files | {case.page: "".join(f"[{link}]({link})\n" for link, _ in links)})
    result = checked(".")
    found = {finding.text: finding.verdict for finding in result.findings}
    assert [(link, found.get(link, "good")) for link, _ in links] == links
    assert ["check the built" in note for note in result.notes] == [True] * bool(case.unsure)


@pytest.mark.parametrize("ending", ["toml", "yaml", "yml", "json"])
def test_hugo_is_known_by_a_plain_config_beside_its_content(write, ending):
    write({f"config.{ending}": "", "content/a.md": "[b](/b/)", "content/b.md": ""})
    assert verdicts(checked(".")) == {}


def test_a_config_counts_only_for_its_sources(write):
    write({"mkdocs.yml": "", "docs/a.md": "[a](/b/#c-d)", "docs/b.md": "# C & D"})
    write({"README.md": "[a](/b/)", "site/index.html": links_to("/b/")})
    assert verdicts(checked("README.md")) == {"b/": "broken not_found"}
    assert verdicts(checked("site")) == {"site/b/": "broken not_found"}
    assert verdicts(checked("docs")) == verdicts(checked("docs/a.md")) == {}


def test_a_config_far_above_is_someone_elses(write, monkeypatch):
    write({"_config.yml": "", "a/b/page.md": "[a](x.html)", "a/b/x.md": ""})
    assert verdicts(checked("a/b")) == {}
    monkeypatch.chdir("a")
    assert verdicts(checked("b")) == {"b/x.html": "broken not_found"}


def test_links_to_where_the_site_is_served_are_found_too(write):
    text = "[a](https://a.test/b/x.html) [c](/b/x.html) [d](https://a.test/b/y.html)"
    write({"book.toml": "", "src/page.md": text, "src/x.md": ""})
    assert verdicts(checked("src", base_url="https://a.test/b/")) == {
        "src/y.html": "broken not_found"
    }


@pytest.mark.parametrize("config", [b"\xff\0[", b"src = '/'\nsrc", b"src = '..'", b"src = '\0'"])
def test_a_config_need_not_be_well_formed(write, config):
    write({"a/book.toml": config, "a/src/page.md": "[a](none.html)"})
    assert [f.reason for f in checked("a").findings] == ["not_found"]
