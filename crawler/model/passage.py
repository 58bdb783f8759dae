"""What a search gives."""

from msgspec import Struct


class Passage(Struct, kw_only=True):
    url: str
    anchor_url: str  # with the fragment that leads to it
    title: str | None
    headings: tuple[str, ...]  # those over it, from the outermost
    snippet: str
    score: float  # greater is better. It compares only the results of one search
    fetched_at: str
