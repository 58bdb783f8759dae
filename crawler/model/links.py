"""Links, and the reasons for which a source holds a URL."""

from enum import IntEnum


class Role(IntEnum):
    """Why a source holds a URL that no list names. Where there are several, the highest counts."""

    CHECK = 1  # only asked whether it answers
    ASSET = 2  # stored, and read only if it is a style sheet
    PAGE = 3
    START = 4
    SITEMAP = 5
    FEED = 6
