"""A grid of cells to rows: finding the header, and naming the cells below it. CSV and xlsx share this."""

from collections.abc import Iterable, Sequence
from typing import Any

from cooper_jax.data.columns import Columns, find
from cooper_jax.data.table import Cursor, RowError, Rows, excerpt

HEADER_SEARCH_ROWS = 100


def _name(cell: Any) -> str:
    return "" if cell is None else str(cell).strip().lstrip("\ufeff")


def find_header(top: Sequence[Sequence[Any]], columns: Columns) -> tuple[tuple[int, int], int]:
    """How much the likeliest of the top rows looks like a header, and its index.

    Where none names both a question and a reference, the best is still returned, so a message can list its names.
    """
    best, best_index = (0, 0), 0
    for index, cells in enumerate(top):
        paths = [(name,) for name in map(_name, cells[:1000]) if name]
        known = sum(bool(find(field, paths, columns)) for field in ("question", "reference_answer"))
        if known == 2:
            return (known, len(paths)), index
        if (score := (known * (len(paths) > 1), min(len(paths), 2))) > best:
            best, best_index = score, index
    return best, best_index


def rows(grid: Iterable[Sequence[Any]], header_index: int, cursor: Cursor, *, cure_for_width: str = "") -> Rows:
    """The rows below the header. With `cure_for_width`, a value to the right of the header is a fault."""
    header: list[str] = []
    names: list[str] = []
    for index, cells in enumerate(grid):
        if not any(map(_name, cells)):
            cursor.notes["blank rows skipped"] += 1
        elif index < header_index:
            cursor.notes["rows above the header skipped"] += 1
        elif not header:
            header = list(map(_name, cells))
            while not header[-1]:
                header.pop()
            names = _distinct(header)
        elif _name(cells[0]) == header[0] and list(map(_name, cells[: len(header)])) == header:
            cursor.notes["repeats of the header skipped"] += 1
        else:
            if cure_for_width and (stray := next(filter(_name, cells[len(names) :]), None)):
                raise RowError(f"the row has more cells than the header: {excerpt(stray)} is left. {cure_for_width}")
            row = dict.fromkeys(names, "")
            row.update(zip(names, cells, strict=False))
            row.pop("", None)
            yield row


def _distinct(header: list[str]) -> list[str]:
    """Pads a repeated name with spaces: both columns survive, and they must agree if a field is read from them."""
    names: list[str] = []
    for name in header:
        while name and name in names:
            name += " "
        names.append(name)
    return names
