"""What a spreadsheet does to a table: rows of totals, fractions turned into dates, and decimal commas."""

import re
from collections.abc import Iterable
from typing import Any

from cooper_jax.data.references import typed_answer
from cooper_jax.data.table import Cursor, Row, RowError, excerpt
from cooper_jax.errors import InputError

_TOTAL = re.compile(r"(?i)\s*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|合计|总计)\s*:?\s*")
_MONTH = (
    "(?:janv?|f[eé][bv]r?|m[aä]rs?|mrz|a[pbv]r|ma[iyg]|jui?n|jui?l|aug|ago|ao[uû]t|sept?|o[ckut]t|nov|d[eéi][cz]|ene)"
)
_NEVER_TYPED = rf"\d\d?(?:-|\. ?|/){_MONTH}\.?(?:-\d{{2,4}})?|{_MONTH}\.?-\d\d|\d{{4}}-\d\d-\d\d[ T]00:00:00(?:\.0+)?Z?"
_YEAR = r"(?:19[3-9]\d|20[0-4]\d)"
_DATE = re.compile(_NEVER_TYPED, re.IGNORECASE)
_DATE_IN_CSV = re.compile(
    rf"{_NEVER_TYPED}|(?:\d\d?([/.-])\d\d?\1(?:{_YEAR}|[23]\d)|{_YEAR}([/.-])\d\d?\2\d\d?)(?: 0?0:00(?::00)?)?"
    rf"|{_MONTH} (?:3[2-9]|[4-9]\d)|\d\d?月\d\d?日",
    re.IGNORECASE,
)
_TIME = re.compile(r"\d+:\d\d:(?:00|\d\d [AP]M)")
_ASKS_FOR_A_DATE = re.compile(
    r"(?i)\b(?:date|datum|fecha|birthday|deadline|timestamp|wann|yyyy|version|(?:what|which) (?:day|month)"
    r"|when (?:was|were|did|will))\b|日期|几月|哪一?天"
)
_ASKS_FOR_A_TIME = re.compile(r"(?i)\b(?:time|how long|duration|clock|hh:mm|uhr|wann|when (?:does|did|will))\b|几点")
_NUMBER = re.compile(r"([-+\u2212]?[$€£]? ?)(\d[\d.,\u00a0\u202f ]*(?<=\d))((?:[eE][-+]?\d+)?[^\d,]{0,12})")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_DECIMAL_COMMA = re.compile(r"[1-9]\d{0,2}(?:[.\u00a0\u202f ]\d{3})+,\d+")
_GROUPED_BY_POINTS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_DECIMAL_POINT = re.compile(r"[\d,]+\.\d+|[1-9]\d{0,2}(?:,\d{3}){2,}")


def is_total(cells: Iterable[Any]) -> bool:
    """Whether the first of these cells that holds anything calls its row a total."""
    first = next((cell for cell in cells if cell is not None and cell != ""), None)
    return isinstance(first, str) and _TOTAL.fullmatch(first) is not None


def is_row_of_totals(row: Row, question: str) -> bool:
    """The word stands in the question's place, or else in an earlier column with at most a sum in that place."""
    return _TOTAL.fullmatch(question) is not None if question.strip("0123456789., ") else is_total(row.values())


def check_not_a_date(reference: str, question: str, in_csv: bool) -> None:
    is_a_date = (_DATE_IN_CSV if in_csv else _DATE).fullmatch(reference) and not _ASKS_FOR_A_DATE.search(question)
    if is_a_date or (in_csv and _TIME.fullmatch(reference) and not _ASKS_FOR_A_TIME.search(question)):
        raise RowError(
            f"the answer {excerpt(reference)} is a date or time, and the question asks for none. Spreadsheets turn "
            "1/2 and 2:30 into these: format the column as text and type the value again. If a date is meant, write "
            "it out, as in 2 January 2026."
        )


class DecimalMark:
    """Settles from all the references of a CSV file whether 2,5 is a decimal or a list, and 1,125 about 1 or 1125."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._seen: set[str] = set()
        self._doubt: InputError | None = None
        self._commas = 0

    def see(self, reference: str) -> None:
        if not self._cursor.delimiter or ("," not in reference and ("." not in reference or "point" in self._seen)):
            return
        digits = found[2] if (found := _NUMBER.fullmatch(reference)) else ""
        semicolons = self._cursor.delimiter == ";"  # Which spreadsheets write where the comma is taken.
        if _EITHER_MARK.fullmatch(digits):
            kind = "either" if "," in digits and semicolons else ""
        elif _GROUPED_DECIMAL_COMMA.fullmatch(digits):
            kind = "comma"
        elif _DECIMAL_COMMA.fullmatch(digits):
            kind = "likely comma" if semicolons else "comma or list"
            self._commas += 1
        elif _DECIMAL_POINT.fullmatch(digits):
            kind = "point"
        else:
            kind = "list" if re.search(r"\d, ?-?\d", reference) else ""
        self._seen.add(kind)
        if kind in ("either", "comma", "likely comma") and self._doubt is None:
            self._doubt = self._cursor.fault(
                f"the file does not settle whether the comma in {excerpt(reference)} is a decimal comma. "
                "Write decimals with a point, thousands with no mark, and lists with a space after each comma."
            )

    def is_comma(self) -> bool:
        seen = self._seen
        if "point" not in seen and ("comma" in seen or ("likely comma" in seen and "list" not in seen)):
            self._cursor.notes["files whose references are read with decimal commas (2,5 as 2.5)"] = 1
            return True
        if self._doubt and ("point" not in seen or "comma" in seen):
            raise self._doubt
        if self._commas:
            note = "references kept as typed whose comma may be a decimal point (write 0,5 as 0.5)"
            self._cursor.notes[note] = self._commas
        return False


def with_decimal_point(reference: str) -> str:
    """A reference of a file whose decimal mark is the comma."""
    found = _NUMBER.fullmatch(reference.strip())
    forms = (_GROUPED_DECIMAL_COMMA, _GROUPED_BY_POINTS, _DECIMAL_COMMA)
    if not (found and any(form.fullmatch(found[2]) for form in forms)):
        return reference
    return typed_answer(found[1] + re.sub(r"[^\d,]", "", found[2]).replace(",", ".") + found[3])
