"""Where each site generator puts its pages, by its own manual.

A config is searched for a few plain settings. It is never run, and need not be well formed.
"""

# As in folders.py, pathlib would be too slow.
# ruff: noqa: PTH118, PTH123

import re
import unicodedata
from os.path import join

from crawler.check.folders import cached_entries as entries

_NUMBER_PREFIX = re.compile(r"(?<=/)\d+ *[-_.]+ *(?=[^-_.\s\d/])")
_POST = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)-(.*)")
_JEKYLL_STYLES = {
    "date": "/:categories/:year/:month/:day/:title:output_ext",
    "pretty": "/:categories/:year/:month/:day/:title/",
    "none": "/:categories/:title:output_ext",
}


def read(file: str, most: int = 1 << 18) -> str:
    """A config that can't be read leaves the defaults, and a page gets its own finding."""
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as opened:
            return opened.read(most)
    except OSError:
        return ""


def setting(text: str, key: str, indent: str = "") -> str:
    """The first value of a key in YAML, TOML or JavaScript."""
    found = re.search(rf"""(?m)^{indent}"?(?:{key})"? *[:=] *["']?([^\s"',]*)""", text)
    return found[1] if found else ""


def _listed(text: str, key: str) -> list[str]:
    found = re.search(rf"(?m)^(?:{key}) *[:=](.*(?:\n[ \t-].*)*)", text)
    words = re.findall(r"""[^\s"',\[\]]+""", found[1] if found else "")
    return [word for word in words if word.strip("-")]


def _as_folder(address: str) -> str:
    return re.sub(r"/(index|README)(/|\.html)$", "/", address)


class Generator:
    """One whose rules we don't know. A path begins with `/`, and a page's has no extension."""

    marks = (
        r"(astro|next|nuxt|svelte|eleventy)\.config\.\w+|gatsby-config\.\w+|\.eleventy\.js|conf\.py"
        r"|(docfx|book|mint)\.json|_(quarto|toc)\.yml|\.gitbook\.yaml|_sidebar\.md|scaffolds"
    )
    adds_pages = True  # that have no source file
    knows_anchors = False
    reads_front_matter = False
    links_from_root = True  # `a.md` is also sought in the top folder
    renames_links = False  # `a.md` becomes `a.html`, whether or not there is such a source

    def __init__(self, folder: str, config: str) -> None:
        self.folder, self.config = folder, config

    def mounts(self) -> dict[str, str]:
        """The path at which each folder is served."""
        return {".": "/", "public": "/", "static": "/"}

    def addresses(self, page: str, front_matter: str) -> list[str]:
        """The page's own, and then those that lead to it."""
        return []

    def added(self) -> list[str]:
        """The addresses that have no source file."""
        return []

    def slug(self, heading: str) -> str:
        return re.sub(r"\s", "-", re.sub(r"[^\w\s-]", "", heading.strip().lower()))


class _Known(Generator):
    adds_pages = links_from_root = False
    knows_anchors = True


class MdBook(_Known):
    marks = r"book\.toml"
    renames_links = True

    def mounts(self) -> dict[str, str]:
        return {setting(self.config, "src", " *") or "src": "/"}

    def addresses(self, page: str, front_matter: str) -> list[str]:
        return [re.sub("(?i)/readme$", "/index", page) + ".html"]

    def added(self) -> list[str]:
        redirects = re.findall(r"""(?m)^ *["']/?([^"'#]+\.html)["'] *=""", self.config)
        return [f"/{name}" for name in ("print.html", *redirects)]


class MkDocs(_Known):
    marks = r"mkdocs\.ya?ml"

    def __init__(self, folder: str, config: str) -> None:
        super().__init__(folder, config)
        plugins = r"(?m)^(hooks|INHERIT):|^[ -]+(blog|gen-files|i18n|\S*(api|repo|jupyter)\S*):?$"
        self.adds_pages = re.search(plugins, config) is not None
        self._ending = ".html" if setting(config, "use_directory_urls").lower() == "false" else "/"

    def mounts(self) -> dict[str, str]:
        theme = setting(self.config, "custom_dir", " *")
        return dict.fromkeys(filter(None, [theme, setting(self.config, "docs_dir") or "docs"]), "/")

    def addresses(self, page: str, front_matter: str) -> list[str]:
        return [_as_folder(page + self._ending)]

    def added(self) -> list[str]:
        redirects = re.findall(r"""(?m)^ +["']?(\S+)\.md["']?: \S""", self.config)
        return [self.addresses(f"/{page}", "")[0] for page in redirects]

    def slug(self, heading: str) -> str:
        plain = unicodedata.normalize("NFKD", heading).encode("ascii", "ignore").decode()
        return re.sub("-+", "-", super().slug(re.sub(r":[a-z][\w-]*:|[^\w\s-]", "", plain)))


class Jekyll(_Known):
    marks = r"_config\.(ya?ml|toml)"
    reads_front_matter = True

    def __init__(self, folder: str, config: str) -> None:
        super().__init__(folder, config)
        plugins = re.search(r"paginat|archives|polyglot|values:[^-]*permalink", config)
        self.adds_pages = plugins is not None or "_plugins" in entries(folder)
        style = setting(config, "permalink") or "date"
        self._style = _JEKYLL_STYLES.get(style, style)

    def mounts(self) -> dict[str, str]:
        return {setting(self.config, "source") or ".": "/"}

    def addresses(self, page: str, front_matter: str) -> list[str]:
        above, collection, path = re.split("/_([^/]+)(?=/)|$", page, maxsplit=1)
        name = page.rpartition("/")[2]
        ending = "/" if self._style.endswith("/") else ".html"
        values = {"path": path or above, "collection": collection or "", "output_ext": ".html"}
        if collection == "posts" and (post := _POST.fullmatch(name)):
            template, name = self._style, post[4]
            date = _POST.match(f"{setting(front_matter, 'date')[:10]}-") or post
            categories = [above, *_listed(front_matter, "categories|category")]
            values |= {"year": date[1], "month": date[2].zfill(2), "day": date[3].zfill(2)}
            values["categories"] = "/".join(categories).lower()
        elif collection:
            template = f"/:collection/:path{ending}"
        else:  # GitHub Pages takes a README for the index
            template = _as_folder(page + ending)
        if collection and (
            rules := re.search(rf"(?m)^( +){re.escape(collection)}:(\n\1 .*)+", self.config)
        ):
            template = setting(rules[0], "permalink", " +") or template
        slug = setting(front_matter, "slug") or name
        values |= {"name": name.lower(), "basename": name, "title": slug, "slug": slug.lower()}
        template = setting(front_matter, "permalink") or template
        own = re.sub(f":({'|'.join(values)})", lambda key: values[key[1]], template)
        return [own, *_listed(front_matter, "redirect_from")]


class Hugo(_Known):
    """Zola's addresses follow the same rules."""

    marks = r"hugo\.(toml|ya?ml|json)"
    adds_pages = reads_front_matter = True

    def mounts(self) -> dict[str, str]:
        language = setting(self.config, "defaultContentLanguage") or "en"
        content = setting(self.config, "contentDir") or "content"
        return dict.fromkeys(("static", "assets", "layouts", content, join(content, language)), "/")

    def addresses(self, page: str, front_matter: str) -> list[str]:
        folder, _, name = re.sub("/_?index$", "", page).rpartition("/")
        own = f"{folder}/{setting(front_matter, 'slug') or name}/".lower().replace(" ", "-")
        return [setting(front_matter, "url|path") or own, *_listed(front_matter, "aliases")]

    def slug(self, heading: str) -> str:
        if setting(self.config, "(?i:autoHeadingIDType)", " *") == "blackfriday":
            return re.sub(r"[\W_]+", "-", heading.lower()).strip("-")
        return super().slug(heading)


class Docusaurus(_Known):
    marks = r"docusaurus\.config\.\w+"
    adds_pages = reads_front_matter = links_from_root = True

    def __init__(self, folder: str, config: str) -> None:
        super().__init__(folder, config)
        docs = "".join(re.findall(r"\bdocs: *\{([^{}]*)", config)[:1]).replace(",", "\n")
        self._source = setting(docs, "path", " *") or "docs"
        self._docs = join("/", setting(docs, "routeBasePath", " *") or "docs", "")

    def mounts(self) -> dict[str, str]:
        mounts = {"static": "/", "src/pages": "/", "blog": "/blog/", "i18n": "/i18n/"}
        for name in entries(join(self.folder, "versioned_docs")):
            mounts[f"versioned_docs/{name}"] = f"{self._docs}{name.removeprefix('version-')}/"
        return mounts | {self._source: self._docs}

    def addresses(self, page: str, front_matter: str) -> list[str]:
        folder, _, name = _NUMBER_PREFIX.sub("", page).rpartition("/")
        is_index = name.lower() in ("index", "readme", folder.rpartition("/")[2].lower())
        slug = setting(front_matter, "slug") or (
            "" if is_index else setting(front_matter, "id") or name
        )
        top = "/blog/" if page.startswith("/blog/") else self._docs
        own = top + slug[1:] if slug.startswith("/") else f"{folder}/{slug}"
        return [own, f"{own}/"]


class VitePress(_Known):
    """VuePress's addresses follow the same rules."""

    marks = r"\.v(ite|ue)press"

    def __init__(self, folder: str, config: str) -> None:
        super().__init__(folder, config)
        self.adds_pages = "rewrites" in config

    def mounts(self) -> dict[str, str]:
        source = setting(self.config, "srcDir", r".*\b") or "."
        return dict.fromkeys((source, join(source, "public"), ".vuepress/public"), "/")

    def addresses(self, page: str, front_matter: str) -> list[str]:
        return [f"{page}.html", re.sub("/README$", "/index", page) + ".html"]

    def slug(self, heading: str) -> str:
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", heading))
        words = re.sub(r"[\s!-/:-@\[-`{-~“”‘’]+", "-", plain).strip("-")
        return re.sub(r"^(?=\d)", "_", words.lower())


# Jupyter Book and Hexo have a `_config.yml` too, so the unknown ones come before Jekyll.
GENERATORS = (MdBook, MkDocs, Hugo, Docusaurus, VitePress, Generator, Jekyll)
