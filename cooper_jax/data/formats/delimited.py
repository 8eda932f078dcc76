"""CSV and TSV. Every cell stays text, so 007, 1/2 and NA arrive as they were typed."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from cooper_jax.data.columns import Columns, find
from cooper_jax.data.formats import grid
from cooper_jax.data.formats.text import Text
from cooper_jax.data.table import MAX_ROW_CHARACTERS, ROW_TOO_LONG, Cursor, RowError, Rows

_FORMATS = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_DECIMAL_COMMA = re.compile(r"\s*-?\d[\d.\s]*,\d+\s*")
_THOUSANDS_COMMA = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")


def rows(text: Text, columns: Columns, cursor: Cursor) -> Rows:
    cursor.unit = "line"
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))  # The module has no per-reader setting.
    lines = text.lines()
    top = list(itertools.islice(lines, grid.HEADER_SEARCH_ROWS))
    # The header decides the delimiter, because mathematics is too full of commas and bars for counting them to work.
    # Each line is split alone, so that a stray quote in a title cannot swallow the header.
    headers = {
        delimiter: grid.find_header([_split(line, delimiter) for line in top], columns) for delimiter in _FORMATS
    }
    delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
    start = headers[delimiter][1]
    if not top:
        return
    cursor.format = _FORMATS[delimiter]
    options = {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in top[start]}
    titles = [_split(line, delimiter) for line in top[:start]]
    cells = itertools.chain(titles, _cells(itertools.chain(top[start:], lines), start, options, cursor))
    cure = f"Put double quotes around a value that holds {delimiter!r}."
    answers = find("reference_answer", [(name.strip(),) for name in _split(top[start], delimiter)], columns)
    for row in grid.rows(cells, start, cursor, cure_for_width=cure):
        answer = row.get(answers[0][0], "") if answers else ""
        if _DECIMAL_COMMA.fullmatch(answer) and (delimiter == ";" or not _THOUSANDS_COMMA.fullmatch(answer)):
            cursor.notes["references kept as typed whose comma may be a decimal point (write 0,5 as 0.5)"] += 1
        yield row


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])


def _cells(lines: Iterable[str], lines_before: int, options: dict[str, Any], cursor: Cursor) -> Iterator[list[str]]:
    reader = csv.reader(lines, strict=True, **options)
    while True:
        cursor.number = lines_before + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise RowError(ROW_TOO_LONG) from None
            raise RowError(
                "a double quote is not closed, or text follows it. Put quotes around the whole value, "
                'and write each quote inside it twice ("").'
            ) from None
        if cells is None:
            return
        yield [] if cells == ["```"] else cells  # The end of a table that was copied from a chat.
