import pytest

from crawler import Source
from tests.support.manual import Manual


@pytest.fixture
def manual(serve):
    return Manual(serve)


@pytest.fixture
def synced(job, manual):
    job.crawler.sync(Source(url=manual.url("/"), follow=True))
    return manual
