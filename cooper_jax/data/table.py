"""What every file format has in common: rows with a place, limits, and faults that say where they are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from cooper_jax.errors import InputError

MAX_ROW_CHARACTERS = 16_000_000
MAX_NESTING = 64
MAX_COLUMNS = 16_384  # As in Excel.
ROW_TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Is a line break missing?"
TOO_DEEP = f"the row is nested more deeply than the limit of {MAX_NESTING} levels. Flatten it."
TOO_WIDE = f"there are more columns than the limit of {MAX_COLUMNS:,}. Keep only those that you need."

Row: TypeAlias = dict[str, Any]
Rows: TypeAlias = Iterator[Row]


class RowError(ValueError):
    """What is wrong with the current row. The reader adds the file and line."""


class NoAnswerError(RowError):
    """The row has no reference. A file of problems may have a few such rows."""


@dataclass
class Cursor:
    """Where reading has got to, and what it has noticed on the way."""

    file: str
    format: str = ""
    unit: str = "line"
    number: int = 0
    notes: Counter[str] = field(default_factory=Counter)
    delimiter: str = ""  # Of a CSV file.

    def fault(self, cause: object) -> InputError:
        place = f"{self.file}, {self.unit} {self.number}" if self.number else self.file
        return InputError(printable(f"{place}: {cause}"))


def excerpt(value: object, limit: int = 60) -> str:
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def printable(text: str) -> str:
    """With every character that a terminal would obey, and not show, spelt out as its escape."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def is_blank(row: Row) -> bool:
    # The first test is the fast one, and settles nearly every row.
    return not any(row.values()) and all(value is None or value == "" for value in row.values())


def check_nesting(value: Any, levels: int = MAX_NESTING) -> None:
    if levels == 0:
        raise RowError(TOO_DEEP)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(item, (dict, list)):
            check_nesting(item, levels - 1)
