import pytest

from crawler.check import check
from tests.conftest import QUICK


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into the working folder."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if type(content) is bytes else content.encode())

    return write


def checked(*targets, settings=None, **options):
    return check(*targets, settings=QUICK | (settings or {}), **options)


def verdicts(result, origin=""):
    return {f.target.removeprefix(origin): f"{f.verdict} {f.reason}" for f in result.findings}


def links_to(*targets):
    return "".join(f'<a href="{target}">link</a>\n' for target in targets)
