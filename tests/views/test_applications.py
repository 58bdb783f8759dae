"""The README's command on recorded applications."""

import pytest

from benchmarks import documents

POST = "/2026/07/23/for-statements/"


@pytest.mark.parametrize(
    ("name", "most_requests", "edited"),
    [
        ("wordpress", 90, [("removed", POST), ("added", "/2027/01/02/winter-opening-hours/")]),
        ("mediawiki", 170, [("changed", "/index.php/Dictionaries")]),
        ("oscar", 190, [("changed", "/catalogue/walnut-chair_12/")]),
        ("docusaurus", 69, []),
    ],
)
def test_an_application_gives_its_own_pages_for_few_requests(name, most_requests, edited):
    if not (file := documents.RECORDINGS / f"{name}.json.xz").exists():
        pytest.skip("no recording")
    found = documents.measure(file)
    assert found.missed == []
    assert len(found.others) <= found.files / 10, found.others
    assert max(found.requests, found.refresh) <= most_requests
    assert set(edited) <= set(found.changes)
    assert len(found.changes) <= len(edited) + 2, found.changes
    assert found.equals_export
