"""Sources to records."""

import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from cooper_jax.data.cells import plain
from cooper_jax.data.columns import Columns, UsualColumns, missing_column, recognise
from cooper_jax.data.formats import rows_of
from cooper_jax.data.images import without_content
from cooper_jax.data.rows import Kind, RowReader
from cooper_jax.data.stepwise import StepReader, is_stepwise
from cooper_jax.data.table import Cursor, Row, RowError
from cooper_jax.errors import InputError
from cooper_jax.records import Attempt, Problem

R = TypeVar("R")
GENERATED = "generated:"
_USUAL = UsualColumns()
log = logging.getLogger(__name__)


@dataclass
class Reading(Generic[R]):
    """A source's records, and how they were understood."""

    records: list[R]
    kind: Kind
    format: str
    rows: int
    columns: dict[str, str] = field(default_factory=dict)  # The column behind each field.
    other_columns: list[str] = field(default_factory=list)
    notes: dict[str, int] = field(default_factory=dict)  # What was skipped or assumed, and how often.


def _always(data_source: str) -> bool:
    return True


def _accept(record: Problem | Attempt) -> None:
    pass


def read_problems(
    source: str,
    columns: Columns = _USUAL,
    keep_rows: bool = False,
    name: str = "",
    needs_reference: Callable[[str], bool] = _always,
    check: Callable[[Problem | Attempt], None] = _accept,
) -> list[Problem]:
    """The problems in a file, in `hf:NAME[:CONFIG]:SPLIT` or in `generated:...`, in order.

    A file of attempts gives each of its problems once. Any fault raises `InputError` with its file and line.
    `name` stands in for a row's data_source, by which `needs_reference` says whether the row must have an answer.
    """
    return log_notes(source, read_records(source, columns, "problems", keep_rows, name, needs_reference, check))


def read_attempts(source: str, columns: Columns = _USUAL) -> list[Attempt]:
    """The completions in a source, in order, each with its question, reference and any label."""
    return log_notes(source, read_records(source, columns, "attempts"))


def log_notes(source: str, reading: Reading[R]) -> list[R]:
    """Warn of what was skipped or assumed, and return the records."""
    for note, count in reading.notes.items():
        log.warning("%s: %s: %d", source, note, count)
    return reading.records


def read_records(
    source: str,
    columns: Columns = _USUAL,
    kind: Kind | None = None,
    keep_rows: bool = False,
    name: str = "",
    needs_reference: Callable[[str], bool] = _always,
    check: Callable[[Problem | Attempt], None] = _accept,
) -> Reading[Any]:
    """Reads a source as `kind`; by default as attempts if it has completions, and otherwise as problems.

    Each record keeps its whole row only if asked to, since that takes far more memory. `check` may refuse a
    record with an `InputError`, to which its file and line are added.
    """
    source = os.fspath(source)
    if source.startswith(GENERATED):
        from cooper_jax.data import generated

        made: list[Any] = list(generated.attempts(source) if kind == "attempts" else generated.problems(source))
        made = [replace(record, source=name) for record in made] if name else made
        _check(made, check, Cursor(source))
        return Reading(made, kind or "problems", "generated", len(made))

    cursor = Cursor(source)
    reader: RowReader | StepReader | None = None
    records: list[Problem | Attempt] = []
    unsettled: list[tuple[int, Cursor]] = []
    count = 0
    try:
        with contextlib.closing(rows_of(source, columns, cursor)) as rows:
            for row in rows:
                row = _unwrapped(row, columns)
                if reader is None:
                    stepwise = kind != "problems" and is_stepwise(row)
                    reader = (
                        StepReader(cursor) if stepwise else RowReader(row, columns, kind, cursor, name, needs_reference)
                    )
                found = [_with_row(each, row) if keep_rows else each for each in reader.records(row)]
                for record in found:
                    try:
                        _check([record], check, cursor)
                    except InputError:
                        if not record.reference_answer.isdecimal():
                            raise
                        # A number may be an option's place, which becomes its letter once the whole file is read.
                        unsettled.append((len(records), replace(cursor)))
                    records.append(record)
                count += 1
    except RowError as error:
        raise cursor.fault(error) from None
    if reader is None:
        raise Cursor(source).fault("there are no rows in it.")
    records = reader.finished(records, count)
    for index, place in unsettled:
        _check([records[index]], check, place)
    return Reading(records, reader.kind, cursor.format, count, *reader.columns_used(), dict(cursor.notes))


def _with_row(record: Problem | Attempt, row: Row) -> Problem | Attempt:
    return replace(record, row=plain(without_content(row) if record.images else row))


def _check(records: list[Problem | Attempt], check: Callable[[Problem | Attempt], None], cursor: Cursor) -> None:
    try:
        for record in records:
            check(record)
    except InputError as error:
        raise cursor.fault(error) from None


def problem_in(row: Row, columns: Columns, where: str) -> Problem | None:
    """A row whose prompt another trainer has shown as it stands, so no other column joins it. None with no answer."""
    cursor = Cursor(where)
    try:
        fields = recognise(row, columns).fields
        if not fields["reference_answer"]:
            raise missing_column("reference_answer", row, columns)
        read = {path[0] for name in ("question", "reference_answer", "aliases") for path in fields[name]}
        row = {name: value for name, value in row.items() if name in read}
        reader = RowReader(row, columns, "problems", cursor, "", _always)
        found = list(reader.records(row))
    except RowError as error:
        raise cursor.fault(error) from None
    problem: Problem | None = reader.finished(found, 1)[0] if found else None
    has_options = fields["options"] or fields["option_columns"]
    if problem and has_options and problem.reference_answer.isdecimal() and not columns.reference_answer:
        raise cursor.fault(
            "a number beside options may be the place of one. Name a column that holds the answer itself."
        )
    return problem


def _unwrapped(row: Row, columns: Columns) -> Row:
    """Opens `{"Problem_1": {...}}`, unless a column's dotted name goes through the wrapper."""
    if len(row) == 1:
        ((key, inner),) = row.items()
        if isinstance(inner, dict) and not any(name.startswith(f"{key}.") for name in vars(columns).values()):
            return inner
    return row
