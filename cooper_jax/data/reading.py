"""Rows to records."""

import contextlib
import json
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from cooper_jax.data import cells
from cooper_jax.data.columns import NO_COLUMN, Columns, Layout, Path, bare, missing_column, recognise, value_at
from cooper_jax.data.formats import rows_of
from cooper_jax.data.stepwise import StepReader, is_stepwise
from cooper_jax.data.table import Cursor, Row, RowError, excerpt
from cooper_jax.errors import InputError
from cooper_jax.records import Attempt, Message, Problem

R = TypeVar("R")
Kind = Literal["problems", "attempts"]
GENERATED = "generated:"
_USUAL = Columns()
_TOTALS = ("Total", "TOTAL", "Totals", "Grand Total")  # What a spreadsheet adds below a table.
_ROWS_PER_UNANSWERED = 1000
_FIELDS: dict[Kind, tuple[str, ...]] = {
    "problems": ("question", "context", "messages", "reference_answer", "solution"),
    "attempts": ("question", "context", "reference_answer", "completion", "label", "truncated"),
}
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


def read_problems(source: str, columns: Columns = _USUAL) -> list[Problem]:
    """The problems in a file, in `hf:NAME[:CONFIG]:SPLIT` or in `generated:...`, in order.

    A file of attempts gives each of its problems once. Any fault raises `InputError` with its file and line.
    """
    return _logged(source, read_records(source, columns, "problems"))


def read_attempts(source: str, columns: Columns = _USUAL) -> list[Attempt]:
    """The completions in a source, in order, each with its question, reference and any label."""
    return _logged(source, read_records(source, columns, "attempts"))


def _logged(source: str, reading: Reading[R]) -> list[R]:
    for note, count in reading.notes.items():
        log.warning("%s: %s: %d", source, note, count)
    return reading.records


def read_records(source: str, columns: Columns = _USUAL, kind: Kind | None = None) -> Reading[Any]:
    """Reads a source as `kind`; by default as attempts if it has completions, and otherwise as problems."""
    source = os.fspath(source)
    if source.startswith(GENERATED):
        from cooper_jax.data import generated

        made: list[Any] = list(generated.attempts(source) if kind == "attempts" else generated.problems(source))
        return Reading(made, kind or "problems", "generated", len(made))

    cursor = Cursor(source)
    reader: _RowReader | StepReader | None = None
    records: list[Problem | Attempt] = []
    count = 0
    try:
        with contextlib.closing(rows_of(source, columns, cursor)) as rows:
            for row in rows:
                row = _unwrapped(row, columns)
                if reader is None:
                    stepwise = kind != "problems" and is_stepwise(row)
                    reader = StepReader(cursor) if stepwise else _RowReader(row, columns, kind, cursor)
                records.extend(reader.records(row))
                count += 1
    except RowError as error:
        raise cursor.fault(error) from None
    if reader is None:
        raise Cursor(source).fault("there are no rows in it.")
    reader.check_unanswered(count)
    return Reading(records, reader.kind, cursor.format, count, *reader.columns_used(), dict(cursor.notes))


def _unwrapped(row: Row, columns: Columns) -> Row:
    """Opens `{"Problem_1": {...}}`, unless a column's dotted name goes through the wrapper."""
    if len(row) == 1:
        ((key, inner),) = row.items()
        if isinstance(inner, dict) and not any(name.startswith(f"{key}.") for name in vars(columns).values()):
            return inner
    return row


def _empty(name: str, paths: list[Path]) -> RowError:
    return RowError(f"the {name} in column {'.'.join(paths[0])!r} is empty. Fill it in, or remove the row.")


class _RowReader:
    """Makes the records of one source's rows. Its first row settles which columns every row must have."""

    def __init__(self, first: Row, columns: Columns, kind: Kind | None, cursor: Cursor) -> None:
        self._columns, self._cursor = columns, cursor
        self._layouts: dict[tuple[object, ...], Layout] = {}
        self._names: dict[str, None] = {}
        self._seen: set[tuple[str, str, str]] = set()
        self._used: defaultdict[str, dict[Path, None]] = defaultdict(dict)
        self._first_unanswered: InputError | None = None
        self._unanswered_note = ""
        self._first = recognise(first, columns)
        self._has_attempts = self._first.has_attempts
        self.kind: Kind = kind or ("attempts" if self._has_attempts or columns.completion else "problems")
        self._needs_reference = self.kind == "problems" or columns.reference_answer != NO_COLUMN
        self._required = ["question", "reference_answer"] if self._needs_reference else ["question"]
        if self.kind == "attempts" and not self._first.nested_attempts:
            self._required.append("completion")
        for name in _FIELDS[self.kind]:
            named = getattr(columns, name, "") not in ("", NO_COLUMN)
            if (named or name in self._required) and not self._first.fields[name]:
                raise missing_column(name, first, columns)

        self._question_of, self._answer_of = cells.question_of, cells.short_answer
        reference_column = bare("".join(next(iter(self._first.fields["reference_answer"]), ())))
        if reference_column == "solution" and not columns.reference_answer:
            self._answer_of = cells.answer_in_solution
        elif reference_column == "referenceanswer" and self.kind == "attempts":
            # A verifier is judged on the row as it stands, and its verdict is written beside the same text.
            self._question_of, self._answer_of = cells.untrimmed_question, cells.untrimmed_answer

    def records(self, row: Row) -> Iterator[Problem | Attempt]:
        layout = self._layout(row)
        fields = layout.fields
        bare_question = self._field("question", row, fields["bare_question"], self._question_of)
        question = bare_question or self._field("question", row, fields["question"], self._question_of)
        if not question or question.isspace():
            raise _empty("question", fields["question"])
        if question in _TOTALS:
            self._cursor.notes["rows of totals skipped"] += 1
            return
        if fields["context"] and (context := self._field("context", row, fields["context"], cells.trimmed)):
            question = question if question.startswith(context) else f"{context} {question}"
        reference = self._field("reference_answer", row, fields["reference_answer"], self._answer_of) or ""
        if self._needs_reference and not reference.strip():
            self._skip_unanswered(_empty("reference_answer", fields["reference_answer"]))
            return
        if self.kind == "attempts":
            yield from self._attempts(row, layout, question, reference)
            return

        messages = self._messages(row, fields["messages"]) if fields["messages"] else None
        if self._has_attempts:
            key = (question, reference, json.dumps(messages, sort_keys=True))
            if key in self._seen:
                self._cursor.notes["rows merged with an earlier attempt at the same problem"] += 1
                return
            self._seen.add(key)
        yield Problem(question, reference, messages, self._solution(row, layout, reference))

    def _attempts(self, row: Row, layout: Layout, question: str, reference: str) -> Iterator[Attempt]:
        fields = layout.fields
        extra = {name: cells.plain(row[name]) for name in layout.unused}
        truncated = bool(self._field("truncated", row, fields["truncated"], cells.label_of))
        if not layout.has_attempts:
            raise missing_column("completion", row, self._columns)
        attempts = layout.nested_attempts or [("", fields["completion"], fields["label"])]
        for name, completion_paths, label_paths in attempts:
            completion = self._field("completion", row, completion_paths, cells.text_of)
            label = self._field("label", row, label_paths, cells.label_of)
            own_extra = extra | {"attempt": name} if name else extra
            yield Attempt(question, reference, completion, label, truncated, own_extra)

    def _messages(self, row: Row, paths: list[Path]) -> tuple[Message, ...] | None:
        messages = self._field("messages", row, paths, cells.messages_of)
        if messages and paths[0][-1].casefold() == "messages":
            # Unlike a prompt, a whole conversation ends with the answer, which the policy must not see.
            while messages and messages[-1]["role"] == "assistant":
                messages = messages[:-1]
        return messages or None

    def _solution(self, row: Row, layout: Layout, reference: str) -> str | None:
        paths = layout.fields["solution"]
        if not paths and not self._columns.solution:
            paths = [path for path in layout.fields["reference_answer"] if cells.is_worked(value_at(row, path))][:1]
        solution = self._field("solution", row, paths, cells.solution_of)
        return solution if solution and solution != reference else None

    def _layout(self, row: Row) -> Layout:
        shape = (*row, *map(type, row.values()))
        if (layout := self._layouts.get(shape)) is None:
            layout = recognise(row, self._columns)
            for name in self._required:
                # Falling back on another column would turn a missing value into a wrong one.
                first = self._first.fields[name][0]
                if bare("".join(first)) not in [bare("".join(path)) for path in layout.fields[name]]:
                    raise RowError(f"the row has no {'.'.join(first)!r}, unlike the first. Add it, or remove the row.")
            if len(self._layouts) < 1000:  # Rows that each have their own column names must not fill the memory.
                self._layouts[shape] = layout
                self._names.update(dict.fromkeys(row))
        return layout

    def _field(self, name: str, row: Row, paths: list[Path], convert: Callable[[Any], Any]) -> Any:
        """The value on which a field's columns agree, or None if it has no column."""
        result = None
        for path in paths:
            try:
                value = convert(row[path[0]] if len(path) == 1 else value_at(row, path))
            except RowError as error:
                cure = " If it is not a label, pass --column label=-." if name == "label" else ""
                raise RowError(f"column {'.'.join(path)!r} {error}{cure}") from None
            if path is not paths[0] and value != result:
                raise RowError(
                    f"both {'.'.join(paths[0])!r} and {'.'.join(path)!r} could be the {name}, and they differ: "
                    f"{excerpt(result)}, {excerpt(value)}. Choose with --column {name}=NAME."
                )
            result = value
            if value is not None and value != "":
                self._used[name][path] = None
        return result

    def _skip_unanswered(self, error: RowError) -> None:
        if self.kind == "attempts":  # Whoever reads attempts writes a row for each.
            raise error
        if self._first_unanswered is None:
            self._first_unanswered = self._cursor.fault(error)
            place = f"{self._cursor.unit} {self._cursor.number}"
            self._unanswered_note = f"rows skipped for an empty reference (the first is {place})"
        self._cursor.notes[self._unanswered_note] += 1

    def check_unanswered(self, rows: int) -> None:
        """Large public sets have a few problems with no answer. More than that is a broken file."""
        count = self._cursor.notes[self._unanswered_note]
        if self._first_unanswered and count * _ROWS_PER_UNANSWERED > rows:
            raise InputError(f"{self._first_unanswered} Such rows: {count:,} of {rows:,}.")

    def columns_used(self) -> tuple[dict[str, str], list[str]]:
        used = {name: ", ".join(".".join(path) for path in paths) for name, paths in self._used.items()}
        taken = {path[0] for paths in self._used.values() for path in paths}
        return used, [name for name in self._names if name not in taken]
