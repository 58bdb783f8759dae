"""A URL that looks normal is not parsed. It must be one that the parser would leave alone."""

import random

import ada_url

from crawler.model import urls

ORIGINS = [
    "http://a.test",
    "https://a.test:8443",
    "http://A.test",
    "http://a.test:80",
    "http://1.2",
]
ORIGINS += ["http://a.test:", "http://a_b.test", "https://xn--a.test", "http://a.test:99999"]
PIECES = [*map(chr, range(32, 127)), *"////..??aé\t", "%2e", "%2E", "/..", "/.", "%41"]


def test_each_url_is_spelled_as_the_parser_spells_it():
    chance, untouched = random.Random(1), 0
    for _ in range(20_000):
        rest = "".join(chance.choices(PIECES, k=chance.randrange(6)))
        text = f"{chance.choice(ORIGINS)}/{rest}"
        try:
            found = urls.parse(text)
        except urls.InvalidUrlError:
            assert not ada_url.check_url(text)
            continue
        parsed = ada_url.URL(text)
        assert found == (parsed.href.partition("#")[0], parsed.origin, None)
        untouched += found[0] == text
    assert untouched > 2000
