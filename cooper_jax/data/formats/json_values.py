"""JSON Lines and JSON, read a row at a time so that a large file is never held whole."""

import json
import re
import tempfile
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from cooper_jax.data.columns import Columns
from cooper_jax.data.formats.json_documents import is_one_row, rows_inside
from cooper_jax.data.formats.text import Text
from cooper_jax.data.table import (
    MAX_COLUMNS,
    MAX_ROW_CHARACTERS,
    ROW_TOO_LONG,
    TOO_DEEP,
    TOO_WIDE,
    Cursor,
    Row,
    RowError,
    Rows,
    check_nesting,
    excerpt,
    is_blank,
)

MAX_DOCUMENT_CHARACTERS = 256_000_000  # One object that holds all the rows has to be parsed at once.
_COMMENT_STARTS = "#/`"  # Of comment lines, and of the fence around JSON that was copied from a chat.
# Not just any bracket, since the title above a table may be "[Draft] Problems".
OPENING = re.compile(rf'(?:\s*+[{_COMMENT_STARTS}].*+)*+\s*+(\{{|\[\s*([\[\]{{"\d]|$))')
_CHUNK = 1 << 20
_BETWEEN_ROWS = re.compile("[ \t\n,\ufeff\x1a]*")  # Joined files leave byte-order marks inside.
_NEXT_ROW = re.compile(r"\}[ \t]*+\n\s*+\{")  # Valid only between values, and never inside one.
# Finds where a value ends while building next to nothing of it.
_SKIM = json.JSONDecoder(object_pairs_hook=len, parse_float=len, parse_int=len).raw_decode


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
        if self._buffer.startswith("\n{", self._at):  # As between nearly all rows.
            self._at += 1
            self._cursor.number = self._line = self._line + 1
            return "{"
        while (character := self._skip_gap()) and character in _COMMENT_STARTS:
            self._cursor.notes["comment lines skipped"] += 1
            while (end := self._buffer.find("\n", self._at)) < 0:
                self._at = len(self._buffer)
                if not self._read_more(_CHUNK):
                    return ""
            self._at = end
        return character

    def _skip_gap(self) -> str:
        while True:
            gap = _BETWEEN_ROWS.match(self._buffer, self._at)
            self.skip(len(gap[0]) if gap else 0)
            if self._at < len(self._buffer) or not self._read_more(_CHUNK):
                self._cursor.number = self._line
                return self._buffer[self._at : self._at + 1]

    def skip(self, count: int) -> None:
        self._line += self._buffer.count("\n", self._at, self._at + count)
        self._at += count

    def value(self) -> Any:
        if not (found := self._within_row_limit()):
            raise RowError(ROW_TOO_LONG)
        return self._taken(*found)

    def first_value(self, columns: Columns) -> Any:
        """This one may be longer than a row, if it is the only one and has the rows inside it."""
        if found := self._within_row_limit():
            return self._taken(*found)
        head, tail = self._buffer[self._at :][:_CHUNK], ""
        chunk, size = self._buffer[self._at :], 0
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as rest:  # In memory it may take a GiB.
            while chunk and size <= MAX_DOCUMENT_CHARACTERS:
                if "\n" in chunk and _NEXT_ROW.search(tail + chunk):
                    raise RowError(ROW_TOO_LONG)
                size, tail = size + rest.write(chunk), (tail + chunk[-4096:])[-4096:]
                chunk = self._text.read(_CHUNK)
            if is_one_row(head, "" if chunk else tail, columns):
                raise RowError(ROW_TOO_LONG)
            if size > MAX_DOCUMENT_CHARACTERS:
                raise RowError(
                    f"the file is one JSON object, and longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters "
                    "for such a file. Save its rows as JSON Lines, or as a list with nothing around it."
                )
            rest.seek(0)
            self._buffer, self._at = rest.read(), 0
        return self._taken(*self._parsed(self._decode, is_whole=True))

    def _within_row_limit(self) -> tuple[Any, int] | None:
        decode = self._decode
        while True:
            try:
                found = self._parsed(decode)
                return found if decode is self._decode else self._parsed(self._decode)
            except EOFError:
                held = len(self._buffer) - self._at
            if held > MAX_ROW_CHARACTERS:
                return None
            decode = self._decode if held < _CHUNK else _SKIM
            if not self._read_more(_CHUNK if held < _CHUNK else MAX_ROW_CHARACTERS + 32 - held):
                return self._parsed(decode, is_whole=True)

    def _parsed(self, decode: Callable[[str, int], tuple[Any, int]], is_whole: bool = False) -> tuple[Any, int]:
        """The next value and its end. `EOFError` says that more text may complete it."""
        try:
            return decode(self._buffer, self._at)
        except json.JSONDecodeError as error:
            # Only a fault in an open string or at the buffer's end can be cured by what follows.
            if not is_whole and (error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16):
                raise EOFError from None
            raise self._syntax_error(error) from None
        except RecursionError:
            raise RowError(TOO_DEEP) from None
        except RowError:
            raise
        except (ValueError, ArithmeticError):
            raise RowError("a number has too many digits. Put it in quotes.") from None

    def _taken(self, value: Any, end: int) -> Any:
        self.size = end - self._at
        self._line += self._buffer.count("\n", self._at, end)
        self._at = end
        return value

    def _syntax_error(self, error: json.JSONDecodeError) -> RowError:
        line = self._line + self._buffer.count("\n", self._at, error.pos)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        cure = "Write each backslash twice." if "escape" in cause else "Mend or remove the row."
        if cause == "Invalid control character" and self._buffer[error.pos] == "\n":
            cause = "The line ends inside a string"
        where = f" on line {line}" if line != self._line else ""
        return RowError(f"not valid JSON. {cause}{where}, at {excerpt(self._buffer[error.pos :][:31], 30)}. {cure}")

    def _read_more(self, size: int) -> bool:
        more = self._text.read(size)
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


def rows(text: Text, columns: Columns, cursor: Cursor) -> Rows:
    cursor.format, cursor.unit = "JSON Lines", "line"
    scanner = _Scanner(text, cursor)
    if scanner.peek() == "{":
        line = cursor.number
        first = scanner.first_value(columns)
        if not scanner.peek() and (inner := rows_inside(first, columns)) is not None:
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
            row = scanner.value()
            yield from _checked(row, scanner.size, cursor)
    if in_array:
        raise RowError("the file ends before its closing ]. Was it cut short?")


def _checked(row: Any, size: int, cursor: Cursor) -> list[Row]:
    if size > MAX_ROW_CHARACTERS:
        raise RowError(ROW_TOO_LONG)
    check_nesting(row)
    if not isinstance(row, dict):
        raise RowError(f'a row must be an object, such as {{"question": ..., "answer": ...}}, not {excerpt(row)}.')
    if len(row) > MAX_COLUMNS:
        raise RowError(TOO_WIDE)
    if is_blank(row):
        cursor.notes["blank rows skipped"] += 1
        return []
    return [row]
