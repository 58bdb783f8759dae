"""The manual's commands parse, its settings load, and it names it all."""

import re
import shlex

import crawler
from crawler import config
from crawler.cli import arguments, help_text
from crawler.model.settings import HostRule, Section, Settings, Source
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
CONFIGS = sorted(ROOT.glob("config/*.toml"))


def blocks(path, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", path.read_text())


def commands_in(path):
    shell = "\n".join(blocks(path, "sh")) if path.suffix == ".md" else path.read_text()
    for line in re.findall(r"(?m)^(?:#   |\S*/)?crawler (.*)", shell.replace("\\\n", " ")):
        yield shlex.split(re.split(r" (?:\|(?! number)|2?>)", line)[0], comments=True)


def test_each_command_parses():
    found = [words for path in PAGES + CONFIGS for words in commands_in(path)]
    found += [shlex.split(example) for _, example in help_text.COMMANDS.values()]
    assert len(found) > 50
    for words in found:
        args = arguments.parse(words)
        config.load(None, map(config.parse_override, args.set_before + args.set))


def test_each_config_example_loads(tmp_path, monkeypatch):
    for name in ("TOKEN", "SHOP_PASSWORD"):
        monkeypatch.setenv(name, "secret")
    examples = [block for page in PAGES for block in blocks(page, "toml")]
    assert len(examples) > 5
    for number, example in enumerate(examples):
        (tmp_path / f"{number}.toml").write_text(example)
    for file in [*tmp_path.iterdir(), *CONFIGS]:
        assert config.load(file) != Settings()


def test_the_reference_names_every_command_and_setting():
    reference = "".join(
        (ROOT / f"docs/reference/{n}.md").read_text() for n in ("commands", "settings")
    )
    names = list(help_text.COMMANDS)
    for name in Settings.__struct_fields__:
        section = getattr(Settings(), name)
        keys = section.__struct_fields__ if isinstance(section, Section) else ()
        names += [f"{name}.{key}" for key in keys]
    names += [*Source.__struct_fields__, *HostRule.__struct_fields__, "store", "out"]
    assert [name for name in names if f"`{name}" not in reference] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"{page.relative_to(ROOT)})" not in readme] == []


def test_every_public_name_can_be_imported():
    for name in set(crawler.__all__) - {"__version__"}:
        assert getattr(crawler, name).__name__ == name
