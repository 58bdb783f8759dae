"""The kind of column that holds all values of an item's field, at any depth."""

from typing import Any

from crawler.export.tables import ColumnKind, kind_of

# Past these, the names are data and no schema, and readers of Parquet give up.
_MOST_NAMES, _DEEPEST = 1000, 20
_TYPES = {str: "text", bool: "boolean", float: "real", list: "list", dict: "object"}


class Types:
    """Those of the values that have stood in one place."""

    def __init__(self, depth: int = 0) -> None:
        self.own: set[str] = set()
        self._inner: dict[str | None, Types] = {}  # by name; None for a list's elements
        self._depth = depth

    def inner(self, name: str | None) -> "Types":
        if name not in self._inner:
            self._inner[name] = Types(self._depth + 1)
        return self._inner[name]

    def add(self, value: Any) -> None:
        if value is None:
            return
        if type(value) is int:
            size = abs(value)
            self.own.add("integer" if size <= 2**53 else "long" if size < 2**63 else "other")
            return
        self.own.add(_TYPES[type(value)])
        if self._depth >= _DEEPEST or len(self._inner) > _MOST_NAMES:
            self.own.add("other")
        elif type(value) is list:
            add = self.inner(None).add
            for each in value:
                add(each)
        elif type(value) is dict:
            for name, each in value.items():
                self.inner(name).add(each)

    def kind(self, path: str, mixed: list[str]) -> ColumnKind:
        """The places that can only be held as text, though not all is text, are added to `mixed`."""
        if self.own == {"list"}:
            return [self.inner(None).kind(f"{path}[]", mixed)]
        if self.own == {"object"} and 0 < len(self._inner) <= _MOST_NAMES:
            return {str(n): types.kind(f"{path}.{n}", mixed) for n, types in self._inner.items()}
        if (kind := kind_of(self.own)) == "text" and self.own - {"text"}:
            mixed.append(path)
        return kind
