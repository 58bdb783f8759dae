"""Reading settings, and refusing mistakes in words that lead to the fix."""

import re
from importlib import resources

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from crawler import UsageError, config
from crawler.model.settings import NEVER, Settings

TEMPLATE = resources.files("crawler").joinpath("crawler.toml").read_text()


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        file = tmp_path / "job.toml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return config.load(file, map(config.parse_override, overrides))

    return load


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("[fetch]\ntimout = 3", "unknown key fetch.timout; did you mean fetch.timeout?"),
        ("[fetch]\nrate = 3", "unknown key fetch.rate; did you mean politeness.rate?"),
        ("concurrency = 3", "did you mean fetch.concurrency?"),
        ("[Retry]\nattempts = 3", "unknown key Retry; did you mean retry?"),
        ("[[sources]]\nlist = 'a'", "did you mean source?"),
        ("[[host]]\nmatch = 'a'\nrobot = false", "did you mean host.robots?"),
        ("[source]\nlist = 'a'", "write each source as [[source]]"),
        ("[[fetch]]\ntimeout = 3", "fetch must be a table, as in [fetch]"),
        ("[[source]]\ncolumn = 'a'", "needs exactly one of list, url"),
        ("[[source]]\nlist = 'a'\nurl = 'http://a.test/'", "needs exactly one of"),
        ("[[source]]\nurl = 'a.test'", "source.url: it does not start with http://"),
        ("[[host]]\nrate = 1", "each [[host]] needs match"),
        ("[[host]]\nmatch = 'https://a.test'", "host.match: it must be one host"),
        ("[[host]]\nmatch = 'a.test, b.test'", "host.match: it must be one host"),
        ("[[host]]\nmatch = 'a'\nheaders = { Host = 'b' }", "'Host' is not a header that can"),
        ('[[host]]\nmatch = "a"\nheaders = { A = "b\\r\\nC: d" }', "one line of text"),
        ("fetch.concurrency = 0", "fetch.concurrency: it must be a whole number from 1 to 100000"),
        ("fetch.concurrency = true", "must be a whole number"),
        ("fetch.processes = 'many'", 'from 1 to 100000 or "auto"'),
        ("fetch.bodies = 'no'", "fetch.bodies: it must be true or false"),
        ("politeness.rate = nan", "politeness.rate: it must be a number from 0"),
        ("politeness.rate = -1", "politeness.rate: it must be a number from 0"),
        ("log.level = 'loud'", 'it must be "debug" or "error" or "info" or "warning"'),
        ("fetch.timeout = 0", "fetch.timeout: it must be longer than zero"),
        ("fetch.timeout = '-5s'", "is not a duration"),
        ("fetch.timeout = 'never'", "is not a duration"),
        ("revisit.fetched = '1M'", "may mean minutes or months"),
        ("fetch.max_size = '10M'", "is not a size"),
        ("fetch.max_size = 0.5", "is not a size"),
        ("network.allow_private = ['intranet']", "bad value for network.allow_private"),
        ("network.nameservers = ['dns.test:53']", "bad value for network.nameservers"),
        ("store = '${CRAWLER_UNSET}/a'", "store: the environment has no variable CRAWLER_UNSET"),
        ("store = ''", "bad value for store"),
        ("[fetch]\ntimeout = 30s", "line 2, column 13); put text, durations and sizes in"),
        ("[fetch]\nbodies = False\n", "write true or false"),
        ("store = \u201cdata\u201d", "use straight quotes"),
        ("store =\xa0'data'", "non-breaking"),
        ('store = "C:\\Users\\data"', "'single quotes'"),
        ("[fetch]\n[fetch]", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="nesting"),
        pytest.param("a = " + "9" * 5000, "not valid TOML", id="digits"),
        ("store = 'a'".encode("utf-16"), "must be UTF-8"),
    ],
)
def test_a_mistake_is_refused_with_the_file_and_the_cause(load, content, expected):
    with pytest.raises(UsageError, match=rf"job\.toml: .*{re.escape(expected)}"):
        load(content)


def test_a_bad_header_is_not_repeated_in_the_message(load):
    for line in ('headers = { A = "hunter2\\nb" }', "headers = { A = hunter2 }"):
        with pytest.raises(UsageError) as refusal:
            load(f"[[host]]\nmatch = 'a'\n{line}")
        assert "hunter2" not in str(refusal.value)


def test_values_are_read_as_people_write_them(load, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKERS", "4")
    settings = load(
        "\ufeffstore = '~no-such-user/../data'\r\n"
        "fetch = { timeout = '1h 30m', deadline = 90, max_size = '1.5 MB', processes = '${WORKERS}' }\r\n"
        "revisit.unavailable = 'never'\r\n"
        "network = { allow_private = '10.1.2.3/8', nameservers = ['::1', '127.0.0.1:5353'] }\r\n"
    )
    assert settings.store == str(tmp_path / "data")
    fetch = settings.fetch
    assert (fetch.timeout, fetch.deadline, fetch.max_size, fetch.processes) == (
        5400,
        90,
        1500000,
        4,
    )
    assert settings.revisit.unavailable == NEVER
    assert settings.network.allow_private == ("10.0.0.0/8",)
    assert settings.network.nameservers == ("[::1]:53", "127.0.0.1:5353")


@pytest.mark.parametrize(
    ("match", "origin"),
    [
        ("*.Bücher.test", "https://www.xn--bcher-kva.test"),
        ("a.test/", "http://a.test:8080"),
        ("a.test:8080", "http://a.test:8080"),
        ("[::1]", "http://[::1]:8080"),
    ],
)
def test_a_host_is_matched_however_it_is_spelled(load, match, origin):
    settings = load(f"[[host]]\nmatch = '{match}'\nrate = 1")
    assert settings.politeness_for(origin).rate == 1
    assert settings.rate_for("http://other.test", is_named=True) == 20


def test_set_changes_one_key_and_keeps_the_rest(load):
    settings = load(
        "[retry]\nattempts = 7\nbackoff = '2s'", "retry.backoff=5m", "fetch.bodies=false"
    )
    assert (settings.retry.attempts, settings.retry.backoff) == (7, 300)
    assert settings.fetch.bodies is False
    with pytest.raises(
        UsageError, match=r"--set: unknown key retry.atempts; did you mean retry.att"
    ):
        load("", "retry.atempts=1")
    with pytest.raises(UsageError, match=r"section\.key=VALUE"):
        load("", "retry.attempts")


def test_the_template_shows_the_defaults(load, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "secret")
    (tmp_path / "cookies.txt").write_text("# Netscape HTTP Cookie File\n")
    defaults = replace(Settings(), store=str(tmp_path / "crawl-store"))
    assert load(TEMPLATE) == defaults
    uncommented = load(re.sub(r"(?m)^# (\w+ = |\[\[)", r"\1", TEMPLATE))
    # These have no default, so the template shows an example.
    names = ("out", "view", "source", "host", "items", "serve")
    examples = {name: getattr(uncommented, name) for name in names}
    examples["render"] = replace(defaults.render, browser="chromium", wait_for="main h1")
    examples["fetch"] = replace(defaults.fetch, user_agent=uncommented.fetch.user_agent)
    unset = {key: getattr(uncommented.check, key) for key in ("root", "base_url", "baseline")}
    examples["check"] = replace(defaults.check, **unset)
    examples["cluster"] = replace(defaults.cluster, address="auto", packs="s3://bucket/prefix")
    assert uncommented == replace(defaults, **examples)


KEYS = [
    f"{name}.{key}"
    for name in Settings.__struct_fields__
    for key in getattr(getattr(Settings(), name), "__struct_fields__", ())
] + list(Settings.__struct_fields__)
VALUES = st.recursive(
    st.one_of(st.booleans(), st.integers(), st.floats(), st.dates(), st.text("~${}[]:/.1 ams\0é")),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["match", "list", "url", "headers"]), inner, max_size=2)
    ),
    max_leaves=3,
)


@given(VALUES)
def test_any_value_is_taken_or_refused_by_name(value):
    for key in KEYS:
        try:
            config.load(None, [(key, value)])
        except UsageError as error:
            message = str(error)
        else:
            continue
        assert key in message


@pytest.mark.parametrize(
    ("origin", "is_named", "rate"),
    [
        ("http://127.0.0.1:8000", True, 0),
        ("http://[::1]:8000", True, 0),
        ("http://localhost:3000", True, 0),
        ("https://docs.localhost", True, 0),
        ("http://127.0.0.1:8000", False, 20),
        ("http://192.168.1.4", True, 20),
        ("http://localhost.example.com", True, 20),
    ],
)
def test_only_a_named_loopback_origin_has_no_rate_limit_by_default(origin, is_named, rate):
    assert config.load().rate_for(origin, is_named=is_named) == rate
    assert config.load(None, [("politeness.rate", 20)]).rate_for(origin, is_named=is_named) == 20
