"""JSON Lines and JSON, read a row at a time so that a large file is never held whole."""

import json
import re
from decimal import Decimal
from typing import Any

from cooper_jax.data.columns import Columns, names_a_problem
from cooper_jax.data.formats.text import Text
from cooper_jax.data.table import MAX_NESTING, MAX_ROW_CHARACTERS, ROW_TOO_LONG, Cursor, Row, RowError, Rows, excerpt

MAX_DOCUMENT_CHARACTERS = 256_000_000  # One object that holds all the rows has to be parsed at once.
_COMMENT_STARTS = "#/`"  # Of comment lines, and of the fence around JSON that was copied from a chat.
# Not just any bracket, since the title above a table may be "[Draft] Problems".
OPENING = re.compile(rf'(?:\s*+[{_COMMENT_STARTS}].*+)*+\s*+(\{{|\[\s*([\[\]{{"\d]|$))')
_CHUNK = 1 << 20
_BETWEEN_ROWS = re.compile("[ \t\n,\ufeff\x1a]*")  # Joined files leave byte-order marks inside.
_TOO_DEEP = f"the row is nested more deeply than the limit of {MAX_NESTING} levels. Flatten it."


def _object(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        for key, value in pairs:
            if row[key] is not value and row[key] != value:
                raise RowError(f"the key {excerpt(key)} appears twice, with different values. Remove one.")
    return row


class _Scanner:
    """Takes JSON values off the front of a stream, and keeps the cursor at the line where each begins."""

    def __init__(self, text: Text, cursor: Cursor) -> None:
        self._text, self._cursor = text, cursor
        self._buffer, self._at, self._line = "", 0, 1
        self._decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=Decimal).raw_decode
        self.size = 0  # Of the last value.

    def peek(self) -> str:
        """The first character of the next value, or "" at the end."""
        while (character := self._skip_gap()) and character in _COMMENT_STARTS:
            self._cursor.notes["comment lines skipped"] += 1
            while (end := self._buffer.find("\n", self._at)) < 0:
                self._at = len(self._buffer)
                if not self._read_more():
                    return ""
            self._at = end
        return character

    def _skip_gap(self) -> str:
        while True:
            gap = _BETWEEN_ROWS.match(self._buffer, self._at)
            self.skip(len(gap[0]) if gap else 0)
            if self._at < len(self._buffer) or not self._read_more():
                self._cursor.number = self._line
                return self._buffer[self._at : self._at + 1]

    def skip(self, count: int) -> None:
        self._line += self._buffer.count("\n", self._at, self._at + count)
        self._at += count

    def value(self, limit: int) -> Any:
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
                break
            except json.JSONDecodeError as error:
                # Only a fault in an open string or at the buffer's end can be cured by what follows.
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if cut_short and len(self._buffer) - self._at > limit:
                    raise RowError(ROW_TOO_LONG) from None
                if not (cut_short and self._read_more()):
                    raise self._syntax_error(error) from None
            except RecursionError:
                raise RowError(_TOO_DEEP) from None
            except RowError:
                raise
            except (ValueError, ArithmeticError):
                raise RowError("a number has too many digits. Put it in quotes.") from None
        self.size = end - self._at
        self.skip(self.size)
        return value

    def _syntax_error(self, error: json.JSONDecodeError) -> RowError:
        line = self._line + self._buffer.count("\n", self._at, error.pos)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        cure = "Write each backslash twice." if "escape" in cause else "Mend or remove the row."
        if cause == "Invalid control character" and self._buffer[error.pos] == "\n":
            cause = "The line ends inside a string"
        where = f" on line {line}" if line != self._line else ""
        return RowError(f"not valid JSON. {cause}{where}, at {excerpt(self._buffer[error.pos :][:31], 30)}. {cure}")

    def _read_more(self) -> bool:
        more = self._text.read(max(_CHUNK, len(self._buffer) - self._at))  # Doubling keeps the retries linear.
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


def rows(text: Text, columns: Columns, cursor: Cursor) -> Rows:
    cursor.format, cursor.unit = "JSON Lines", "line"
    scanner = _Scanner(text, cursor)
    if scanner.peek() == "{":
        line = cursor.number
        first = scanner.value(MAX_DOCUMENT_CHARACTERS)
        if not scanner.peek() and (inner := _rows_inside(first, columns)) is not None:
            cursor.format, cursor.unit = "JSON", "record"
            for cursor.number, row in enumerate(inner, 1):
                yield from _checked(row, 0, cursor)
            return
        cursor.number = line
        yield from _checked(first, scanner.size, cursor)
    in_array = False
    while character := scanner.peek():
        if character == ("]" if in_array else "["):
            cursor.format, in_array = "JSON", not in_array
            scanner.skip(1)
        else:
            row = scanner.value(MAX_ROW_CHARACTERS)
            yield from _checked(row, scanner.size, cursor)
    if in_array:
        raise RowError("the file ends before its closing ]. Was it cut short?")


def _checked(row: Any, size: int, cursor: Cursor) -> list[Row]:
    if size > MAX_ROW_CHARACTERS:
        raise RowError(ROW_TOO_LONG)
    _check_nesting(row, MAX_NESTING)
    if not isinstance(row, dict):
        raise RowError(f'a row must be an object, such as {{"question": ..., "answer": ...}}, not {excerpt(row)}.')
    if all(value is None or value == "" for value in row.values()):
        cursor.notes["blank rows skipped"] += 1
        return []
    return [row]


def _check_nesting(value: Any, levels: int) -> None:
    if levels == 0:
        raise RowError(_TOO_DEEP)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(item, (dict, list)):
            _check_nesting(item, levels - 1)


def _rows_inside(document: Row, columns: Columns) -> list[Any] | None:
    """The rows of a file that is one object, or None if that object is itself the only row."""
    values = list(document.values())
    if names_a_problem(document, columns):  # Column by column, as pandas and datasets write by default.
        if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            return [{name: column[key] for name, column in document.items()} for key in values[0]]
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
        if not any(isinstance(value, list) and value and isinstance(value[0], dict) for value in values):
            return None
    names, table = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(table, list) and all(isinstance(cells, list) for cells in table):
        if any(len(cells) != len(names) for cells in table):
            raise RowError('a row of "data" is not as long as "columns". Mend or remove it.')
        return [dict(zip(map(str, names), cells, strict=True)) for cells in table]
    lists = {
        name: value
        for name, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict) and "role" not in value[0]
    }
    tables = {name: value for name, value in lists.items() if names_a_problem(value[0], columns)}
    if len(tables) > 1:
        raise RowError(f"there are several lists of rows: {', '.join(tables)}. Save each in a file of its own.")
    if tables or (len(lists) == 1 and not names_a_problem(document, columns)):
        return next(iter((tables or lists).values()))
    by_id = len(values) > 1 and all(isinstance(value, dict) and value.keys() & values[0].keys() for value in values)
    return values if by_id else None
