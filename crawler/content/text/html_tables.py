"""Tell data tables from layout, and set data out in a grid."""

from collections.abc import Callable

from turbohtml import Element

Cell = tuple[str, str]  # Markdown and text

_EMPTY = ("", "")
_SPAN_ALLOWANCE = 200  # characters that each cell may add to the grid by being merged


def children(node: Element, *tags: str) -> list[Element]:
    return [child for child in node.children if type(child) is Element and child.tag in tags]


def data_rows(table: Element) -> list[list[Element]] | None:
    """The cells of each row, or None if the table only lays the page out."""
    if table.attr("role") in ("presentation", "none") or table.select_one("table, h1, h2"):
        return None
    rows = [children(row, "td", "th") for row in table.select("tr")]
    return rows if len(rows) > 1 and max(map(len, rows)) > 1 else None


def write_table(rows: list[list[Element]], write_cell: Callable[[Element], Cell]) -> Cell:
    """A pipe table, and lines with tabs between their cells."""
    grid = _grid(rows, write_cell)
    if not any(markdown for row in grid for markdown, _ in row):
        return _EMPTY
    first = rows[0]
    has_header = first and (
        all(cell.tag == "th" for cell in first[1:] or first) or first[0].closest("thead")
    )
    header = grid.pop(0) if has_header else []
    grid = [row for row in grid if any(markdown for markdown, _ in row)]
    width = max(map(len, [header, *grid]))
    padded = header + [_EMPTY] * (width - len(header))
    markdown = "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell, _ in row) + " |"
        for row in [padded, [("---", "")] * width, *grid]
    )
    lines = ("\t".join(text for _, text in row).rstrip() for row in [header, *grid])
    return markdown, "\n".join(filter(None, lines))


def _grid(rows: list[list[Element]], write_cell: Callable[[Element], Cell]) -> list[list[Cell]]:
    """Every cell stays in its column. One that spans rows leaves a ditto mark in the later ones.

    The text view has no columns for the eye to follow, so there the cell is repeated.
    """
    allowance = _SPAN_ALLOWANCE * (sum(map(len, rows)) + 100)
    grid: list[list[Cell]] = []
    above: dict[int, tuple[int, Cell]] = {}  # by column: the row after the span, and the cell
    for number, nodes in enumerate(rows):
        row: list[Cell] = []
        for node in [*nodes, None]:
            while allowance > 0 and (span := above.get(len(row))) and span[0] > number:
                row.append(span[1])
                allowance -= len(span[1][1]) + 3
            if node is None:
                break
            columns = _span(node, "colspan") if allowance > 0 else 1
            allowance -= 3 * (columns - 1)
            end = number + _span(node, "rowspan")
            for cell in [write_cell(node), *[_EMPTY] * (columns - 1)]:
                above[len(row)] = (end, (cell[0] and "〃", cell[1]))
                row.append(cell)
        grid.append(row)
    return grid


def _span(cell: Element, name: str) -> int:
    value = (cell.attr(name) or "").strip()[:9]
    return min(max(int(value), 1), 1000) if value.isdecimal() else 1
