"""The http(s) cases of the URL Standard's test suite."""

import json

import pytest

from crawler.model import urls
from tests.support.paths import PUBLIC

CASES = PUBLIC / "urls/urltestdata.json"

pytestmark = pytest.mark.skipif(not CASES.is_file(), reason="needs the public test files")


def cases():
    return [case for case in json.loads(CASES.read_bytes()) if isinstance(case, dict)]


def expected(case):
    if case.get("protocol") not in ("http:", "https:"):
        return None
    query = "?" + case["search"][1:] if "?" in case["href"].partition("#")[0] else ""
    return f"{case['protocol']}//{case['host']}{case['pathname']}{query}"


def differences(selected, read):
    wrong = []
    for case in selected:
        try:
            url = read(case)
        except urls.InvalidUrlError:
            url = None
        if url != expected(case):
            wrong.append((case["input"], url, expected(case)))
    return wrong


def test_absolute_urls():
    selected = [case for case in cases() if urls.looks_like_url(case["input"])]
    assert len(selected) > 200
    assert differences(selected, lambda case: urls.parse(case["input"])[0]) == []


def test_references():
    selected = [case for case in cases() if urls.looks_like_url(case["base"] or "")]
    assert len(selected) > 100
    assert differences(selected, lambda case: urls.resolve(case["base"], case["input"])) == []
