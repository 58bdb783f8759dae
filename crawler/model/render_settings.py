"""The `[render]` table."""

from crawler.model.settings import Count, Section, Timeout


class Render(Section, frozen=True):
    browser: str | None = None
    tabs: Count = 4
    timeout: Timeout = 30.0
    wait_for: str | None = None
    sandbox: bool = True
    post_with_credentials: bool = False
