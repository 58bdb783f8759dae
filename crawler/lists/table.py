"""Turn the cells of a table's rows into URLs with their other columns."""

from collections.abc import Sequence

from crawler.lists.columns import (
    Cells,
    checksum_columns,
    find_header,
    find_url_column,
    text_of,
    unique_names,
    usual_width,
)
from crawler.lists.entries import (
    BadRowError,
    ListEntry,
    as_data,
    bad_line,
    parse_checksum,
    parse_url,
)
from crawler.lists.rows import Row


class Table:
    """`exact` refuses a row with too many cells, where a separator may have cut its URL."""

    def __init__(
        self,
        file: str,
        header: Cells,
        sample: Sequence[Cells],
        column: str | None,
        *,
        header_line: int = 0,
        exact: bool = False,
    ) -> None:
        widest = max(map(len, sample), default=0)
        if exact:
            self.width = len(header) or usual_width(sample) or widest
        else:
            self.width = max(len(header), widest)
        self._file = file
        self.header = header
        self._header_line = header_line
        self._exact = exact
        self._names = unique_names(header, self.width)
        self._unnamed = [
            at for at in range(self.width) if at >= len(header) or not text_of(header[at])
        ]
        self._checksums = checksum_columns(header)
        self.url_column = find_url_column(self._names, sample, column)
        self._url_name = self._names[self.url_column]

    @classmethod
    def from_sample(
        cls, file: str, sample: Sequence[tuple[int, Cells]], column: str | None, *, exact: bool
    ) -> "Table":
        """Build it from numbered first rows, among which may be a header."""
        rows = [cells for _, cells in sample]
        at = find_header(rows, column)
        if at is None:
            return cls(file, (), rows, column, exact=exact)
        return cls(file, rows[at], rows[at + 1 :], column, header_line=sample[at][0], exact=exact)

    def item(self, number: int, cells: Cells) -> ListEntry:
        """The row, the reason why it is bad, or None for a header, comment or empty row."""
        try:
            if number <= self._header_line:
                raise BadRowError("it stands above the header")
            columns = dict(zip(self._names, cells, strict=False))
            url, origin, login = parse_url(columns.pop(self._url_name, None))
            if len(cells) > self.width:
                columns |= self._surplus(cells)
            for at in self._unnamed:  # trailing separators make no columns
                if at >= len(cells):
                    break
                if cells[at] in ("", None):
                    del columns[self._names[at]]
            checksum = None
            if self._checksums:
                checksum = parse_checksum(
                    (algorithm, cells[at]) for algorithm, at in self._checksums if at < len(cells)
                )
            return Row(url, origin, login, as_data(columns), checksum)
        except BadRowError as why:
            if number == self._header_line or self._says_nothing(cells):
                return None
            return bad_line(self._file, number, why, ", ".join(map(text_of, cells)))

    def _surplus(self, cells: Cells) -> dict[str, object]:
        filled = [at for at in range(self.width, len(cells)) if text_of(cells[at])]
        if not filled:
            return {}
        if self._exact:
            raise BadRowError(
                f"it has {filled[-1] + 1} cells where the table has {self.width}; "
                "put quotes around a value that holds the separator"
            )
        names = unique_names(self.header, len(cells))
        return {names[at]: cells[at] for at in filled}

    def _says_nothing(self, cells: Cells) -> bool:
        texts = [text_of(cell) for cell in cells]
        if not any(texts):
            return True
        # In a full row, "#" may as well start a colour or a rank.
        is_full = self.url_column > 0 and len(texts) == self.width
        return texts[0].startswith("# " if is_full else "#")
