"""Which of a row's columns holds which field."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from cooper_jax.data.table import Row, RowError, excerpt

Path: TypeAlias = tuple[str, ...]  # The keys that lead to a value, outermost first.
NO_COLUMN = "-"


@dataclass(frozen=True)
class Columns:
    """Column names, dotted where nested. "" recognises the usual names, and "-" leaves an optional field unread."""

    question: str = ""
    reference_answer: str = ""
    completion: str = ""
    label: str = ""
    solution: str = ""


# For each field, groups of names from the surest to the least sure. The first group that a row has is used, and
# if the row has several columns of that group, they must agree.
_USUAL_NAMES = {
    "question": (
        "question questions problem problems query question_text problem_text problem_statement",
        "prompt prompts input inputs instruction",
        "messages",
        "task q",
    ),
    "bare_question": ("extra_info.question",),  # verl's: the prompt without its instructions.
    "reference_answer": (
        "reference_answer",
        "answer answers final_answer ground_truth reward_model.ground_truth ground_truth_answer reference target "
        "targets gold gold_answer golden_answer correct_answer expected_answer expected_output expected gt gt_answer",
        "solution",
    ),
    "completion": ("completion", "response model_response model_output model_answer generation prediction", "output"),
    "label": ("label", "gold_correct is_correct correct correctness"),
    "solution": ("solution", "worked_solution", "reasoning", "rationale", "extra_info.solution", "extra_info.answer"),
    "context": ("body", "context", "passage"),
    "messages": ("prompt", "messages"),
    "truncated": ("truncated",),
}
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def bare(name: str) -> str:
    """A column's name without its case, spacing and punctuation."""
    return _NOT_ALPHANUMERIC.sub("", name.casefold())


_GROUPS = {field: [set(map(bare, group.split())) for group in groups] for field, groups in _USUAL_NAMES.items()}


def paths_of(row: Row) -> Iterator[Path]:
    for key, value in row.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in paths_of(value))


def value_at(row: Row, path: Path) -> Any:
    value: Any = row
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def find(field: str, paths: Iterable[Path], columns: Columns) -> list[Path]:
    """The columns that hold a field: usually one or none."""
    names = {path: ".".join(path) for path in paths}
    wanted = getattr(columns, field, "")
    if wanted == NO_COLUMN:
        return []
    if exact := [path for path, name in names.items() if wanted and name == wanted]:
        return exact
    for group in [{bare(wanted)}] if wanted else _GROUPS[field]:
        if found := [path for path, name in names.items() if bare(name) in group]:
            return found
    return []


def names_a_problem(names: Iterable[str], columns: Columns) -> bool:
    """Whether these could be a table's column names, as opposed to a title or a row of data."""
    paths = [(name,) for name in names]
    return bool(find("question", paths, columns) and find("reference_answer", paths, columns))


@dataclass(frozen=True)
class Layout:
    """Where each field is in rows that have the same columns."""

    fields: dict[str, list[Path]]
    nested_attempts: list[tuple[str, list[Path], list[Path]]]  # Column, and the paths of its completion and label.
    unused: list[str]

    @property
    def has_attempts(self) -> bool:
        return bool(self.fields["completion"] or self.nested_attempts)


def recognise(row: Row, columns: Columns) -> Layout:
    paths = list(paths_of(row))
    # A column that the user gave to one field is not also guessed to be another.
    named = {field: find(field, paths, columns) for field in _USUAL_NAMES if getattr(columns, field, "")}
    free = [path for path in paths if not any(path in taken for taken in named.values())]
    fields = {field: named[field] if field in named else find(field, free, columns) for field in _USUAL_NAMES}
    if "question" in named:
        fields["context"] = []
    elif "question" in row and "reference_answer" in row and not named:
        # The product's own rows: the question is whole, and other columns only come along.
        fields.update({field: [(field,)] for field in ("question", "completion", "label") if field in row})
        fields.update(reference_answer=[("reference_answer",)], context=[])
    if not fields["messages"]:
        fields["messages"] = [path for path in fields["question"] if isinstance(value_at(row, path), list)]
    if "question" in named or fields["question"] != fields["messages"]:
        fields["bare_question"] = []

    nested = [] if fields["completion"] or columns.completion else list(_nested_attempts(row))
    used = {name for name, _, _ in nested}
    for field in ("question", "context", "reference_answer", "completion", "label", "truncated"):
        used.update(path[0] for path in fields[field] if len(path) == 1 and path not in fields["messages"])
    return Layout(fields, nested, [name for name in row if name not in used])


def _nested_attempts(row: Row) -> Iterator[tuple[str, list[Path], list[Path]]]:
    """Columns that each hold one model's attempt: an object with a completion, or with a text and its label."""
    for name, value in row.items():
        if not isinstance(value, dict) or name in ("extra_info", "reward_model", "metadata"):
            continue
        keys = [(key,) for key in value]
        completion, label = find("completion", keys, Columns()), find("label", keys, Columns())
        texts: list[Path] = [(key,) for key in value if isinstance(value[key], str) and (key,) not in label]
        flags: list[Path] = [(key,) for key in value if isinstance(value[key], bool)]
        if len(value) == 2 and len(texts) == len(flags) == 1:
            completion, label = texts, flags
        elif label and not completion:
            completion = find("solution", keys, Columns())
        if completion:
            yield name, [(name, *path) for path in completion], [(name, *path) for path in label]


def missing_column(field: str, row: Row, columns: Columns) -> RowError:
    names = [".".join(path) for path in paths_of(row)]
    present = ", ".join(excerpt(name, 40) for name in names[:20]) + (", ..." if len(names) > 20 else "")
    wanted = getattr(columns, field)
    cause = f"no column is named {wanted!r}" if wanted else f"found no {field} column"
    return RowError(f"{cause}. The columns are: {present or 'none'}. Name the right one with --column {field}=NAME.")
