"""What every file format has in common: rows with a place, limits, and faults that say where they are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from cooper_jax.errors import InputError

MAX_ROW_CHARACTERS = 16_000_000
MAX_NESTING = 64
ROW_TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Is a line break missing?"

Row: TypeAlias = dict[str, Any]
Rows: TypeAlias = Iterator[Row]


class RowError(ValueError):
    """What is wrong with the current row. The reader adds the file and line."""


@dataclass
class Cursor:
    """Where reading has got to, and what it has noticed on the way."""

    file: str
    format: str = ""
    unit: str = "line"
    number: int = 0
    notes: Counter[str] = field(default_factory=Counter)

    def fault(self, cause: object) -> InputError:
        place = f"{self.file}, {self.unit} {self.number}" if self.number else self.file
        return InputError(f"{place}: {cause}")


def excerpt(value: object, limit: int = 60) -> str:
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")
