"""The parameters of a URL that only say who is visiting, and so make no other page."""

import re
from collections.abc import Iterable

from crawler.model import urls


class Tracking:
    def __init__(self, parameters: Iterable[str]) -> None:
        names = "|".join(re.escape(name).replace(r"\*", "[^=&/;]*") for name in parameters)
        names = names or "(?!)"
        self._dropped = re.compile(f"(?:{names})(?:=|$)", re.IGNORECASE)
        self._dropped_from_path = re.compile(f";(?:{names})=[^/;]*", re.IGNORECASE)

    def removed_from(self, link: str) -> str:
        if "?" not in link and ";" not in link:
            return link
        if "#" in link:
            link, mark, fragment = link.partition("#")
            return self.removed_from(link) + mark + fragment
        address, mark, query = link.partition("?")
        if ";" in address:  # Java servers put the session there
            origin = urls.origin_of(address)
            address = origin + self._dropped_from_path.sub("", address[len(origin) :])
        kept = [pair for pair in query.split("&") if not self._dropped.match(pair)]
        return address + mark + "&".join(kept) if kept else address
