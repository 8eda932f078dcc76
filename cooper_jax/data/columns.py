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

    def naming(self, field: str, name: str = "NAME") -> str:
        """How whoever gave these names would give one more, for messages."""
        return f"the setting Columns.{field} = {name!r}"


class UsualColumns(Columns):
    """For a source whose columns no option or setting can name."""

    def naming(self, field: str, name: str = "NAME") -> str:
        return f"`cooper data FILE --column {field}={name} --out NEW.jsonl`, and read that file"


# For each field, groups of names from the surest to the least sure. The first group that a row has is used, and
# if the row has several columns of that group, they must agree.
_USUAL_NAMES = {
    "question": (
        "question.stem",
        "question questions problem problems query question_text problem_text problem_statement",
        "prompt prompts",
        "instruction",
        "input inputs",
        "messages",
        "conversations conversation",
        "task q",
    ),
    "bare_question": ("extra_info.question",),  # verl's: the prompt without its instructions.
    "reference_answer": (
        "reference_answer",
        "answer answers final_answer ground_truth reward_model.ground_truth ground_truth_answer reference target "
        "targets gold gold_answer golden_answer correct_answer expected_answer expected_output expected gt gt_answer",
        "golden_answers gold_answers correct_answers possible_answers reference_answers references",
        "solution",
    ),
    "aliases": ("aliases", "answer_aliases", "alternative_answers", "accepted_answers"),
    "right_option": (
        "answer_key answer_letter correct_letter",
        "answer_text",
        "answer_idx answer_index correct_index gold_index correct_option correct_choice correct_answer_num cop",
        "label correct",
    ),
    "completion": ("completion", "response model_response model_output model_answer generation prediction", "output"),
    "label": ("label", "gold_correct is_correct correct correctness"),
    "solution": ("solution", "worked_solution", "reasoning", "rationale", "extra_info.solution", "extra_info.answer"),
    "messages": ("prompt", "messages"),
    "system": ("system system_prompt system_message",),
    "tools": ("tools", "functions"),
    "template_options": ("chat_template_kwargs",),
    "truncated": ("truncated",),
    "finish_reason": ("finish_reason", "stop_reason", "done_reason"),
}
# Columns that are part of the task. Every one that stands beside the question is read, in this order.
_COMPANIONS = {
    "history": "history chat_history",
    "instruction": "instruction instructions prompt",
    "context": "body context contexts passage passages paragraph paragraphs article story document documents premise "
    "premises facts background scenario context_text passage_text reading_passage flores_passage "
    "pre_text table post_text",
    "input": "input inputs starter_code",
    "options": "options choices answer_choices answer_options endings",
    "asserts": "test_list",
}
# These are matched against bare names. An option's column ends in its letter or number.
_OPTION = re.compile(r"(option|choice|opt|op|answer|mcanswer|ans|ending|sol|)([a-z]|\d\d?)")
# These count only where they hold a list, and the second only where the reference is a letter.
_OPTION_LIST = re.compile(r"(?!correct|gold|template|sampling|generation).*(?:option|choice).*")
_MAYBE_OPTION_LIST = re.compile(r".*(?:candidates|alternatives|possibleanswers|answerlist)")
_VERL_OPTIONS = (("extra_info", "options"), ("extra_info", "choices"))
_DISTRACTOR = re.compile(r"distractors?\d?|(?:incorrect|wrong)answer\d")
_FILES = r"(?:question|input|decoded)?(?:{})s?(?:paths?|urls?|files?|(?:file)?name|bytes|base64|data)?\d*"
_IMAGES = re.compile(_FILES.format("image|img|picture|photo") + "|multimodaldata")
_RECORDINGS = re.compile(_FILES.format("video|audio"))
_MAYBE_IMAGES = re.compile(r"(?:figure|diagram|file|attachment)s?(?:paths?|urls?|name)?\d*")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def bare(name: str) -> str:
    """A column's name without its case, spacing and punctuation."""
    return _NOT_ALPHANUMERIC.sub("", name.casefold())


_GROUPS = {field: [set(map(bare, group.split())) for group in groups] for field, groups in _USUAL_NAMES.items()}
_KNOWN = {name for groups in _GROUPS.values() for group in groups for name in group}


def paths_of(row: Row) -> Iterator[Path]:
    for key, value in row.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in paths_of(value))


def value_at(row: Row, path: Path) -> Any:
    if len(path) == 1:
        return row.get(path[0])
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


def names_of(field: str, columns: Columns) -> set[str]:
    """The bare names by which a field is found."""
    return {bare(wanted)} if (wanted := getattr(columns, field)) else set().union(*_GROUPS[field])


def names_a_problem(names: Iterable[str], columns: Columns) -> bool:
    """Whether these could be a table's column names, as opposed to a title or a row of data."""
    present = set(map(bare, names))
    needed = ("question",) if columns.reference_answer == NO_COLUMN else ("question", "reference_answer")
    return all(present & names_of(field, columns) for field in needed)


@dataclass(frozen=True)
class Layout:
    """Where each field is in rows that have the same columns."""

    fields: dict[str, list[Path]]
    nested_attempts: list[tuple[str, dict[str, list[Path]]]]  # Each one's column, and its own fields.
    unused: list[str]
    has_companions: bool  # Whether anything but the question's column makes up the task.

    @property
    def has_attempts(self) -> bool:
        return bool(self.fields["completion"] or self.nested_attempts)


def recognise(row: Row, columns: Columns) -> Layout:
    known = _KNOWN.union(map(bare, filter(None, vars(columns).values())))
    paths = [path for path in paths_of(row) if bare("".join(path)) in known]
    # A column that the user gave to one field is not also guessed to be another.
    named = {field: find(field, paths, columns) for field in _USUAL_NAMES if getattr(columns, field, "")}
    taken = {path for found in named.values() for path in found}
    free = [path for path in paths if path not in taken]
    fields = {field: named[field] if field in named else find(field, free, columns) for field in _USUAL_NAMES}
    if "question" in row and "reference_answer" in row and not named:  # The product's own rows.
        fields.update({field: [(field,)] for field in ("question", "completion", "label") if field in row})
        fields.update(reference_answer=[("reference_answer",)])
    if "question" not in named and not fields["question"] and "text" in row and "test_list" in row:  # MBPP.
        fields["question"] = [("text",)]
    if "checkers" in row:  # In VerIF's files, `functions` holds the checks' code.
        fields["tools"] = [path for path in fields["tools"] if path != ("functions",)]
    if "question" in named or not set(fields["question"]) <= set(fields["messages"] or fields["question"]):
        fields["bare_question"] = []

    companions = _companions(row, fields["question"], taken.union(fields["reference_answer"], fields["aliases"]))
    if "question" in named and fields["question"] == find("question", paths, Columns()):
        # It would have been found anyway, so naming it asks for the question alone.
        companions.update(history=[], instruction=[], context=[], input=[])
        fields["system"] = []
    fields |= companions
    has_options = any(fields[name] for name in ("options", "option_columns", "lettered_columns"))
    only_solutions = fields["reference_answer"] in ([], find("solution", free, Columns()))
    key = [path for path in fields["right_option"] if not (fields["completion"] and path in fields["label"])]
    is_surer = bool(key) and bare(key[0][-1]).endswith(("letter", "text")) and "reference_answer" not in row
    if has_options and key and (only_solutions or is_surer) and "reference_answer" not in named:
        fields["reference_answer"] = key

    nested = [] if fields["completion"] or columns.completion else list(_nested_attempts(row))
    used = {name for name, _ in nested}
    for field in ("question", "reference_answer", "aliases", "completion", "label", "truncated", "context", "options"):
        used.update(path[0] for path in fields[field] if len(path) == 1 and path not in fields["messages"])
    used.update(path[0] for path in fields["images"] if len(path) == 1)
    unused = [name for name in row if name not in used]
    return Layout(fields, nested, unused, bool(fields["system"] or any(companions.values())))


def _companions(row: Row, question: list[Path], taken: set[Path]) -> dict[str, list[Path]]:
    beside: dict[str, list[Path]] = {}
    for parent in dict.fromkeys([(), *(path[:-1] for path in question)]):
        for key in value_at(row, parent):
            if (path := (*parent, key)) not in taken and path not in question:
                beside.setdefault(bare(key), []).append(path)
    found = {
        field: [path for name in names.split() for path in beside.get(bare(name), ())]
        for field, names in _COMPANIONS.items()
    }
    patterns = {"distractors": _DISTRACTOR, "images": _IMAGES, "maybe_images": _MAYBE_IMAGES, "recordings": _RECORDINGS}
    for field, pattern in patterns.items():
        found[field] = [path for name, paths in beside.items() if pattern.fullmatch(name) for path in paths]
    lists = [(name, path) for name, paths in beside.items() for path in paths if _is_list(value_at(row, path))]
    found["options"] = found["options"] or [path for name, path in lists if _OPTION_LIST.fullmatch(name)][:1]
    found["maybe_images"] += [path for _, path in lists if _is_stored_file(value_at(row, path))]
    known = {*found["images"], *found["maybe_images"]}
    others = (path for path in paths_of(row) if path[:1] not in known and path not in {*known, *taken, *question})
    found["other_images"] = [path for path in others if _is_image_path(value_at(row, path))]
    found["maybe_options"] = [path for name, path in lists if _MAYBE_OPTION_LIST.fullmatch(name)]
    found["maybe_options"] += [path for path in _VERL_OPTIONS if value_at(row, path)]
    if "outputs" in beside:  # Then these are a program's tests.
        found["input"] = [path for path in found["input"] if bare(path[-1]) != "inputs"]
    found["instruction"] = [path for path in found["instruction"] if not isinstance(value_at(row, path), list)]

    series: dict[str, dict[str, Path]] = {}
    for name, paths in beside.items():
        if option := _OPTION.fullmatch(name):
            series.setdefault(option[1], {})[option[2]] = paths[0]
    found["lettered_columns"] = _in_sequence(series.pop("", {}), "a")
    runs = [(stem, _in_sequence(each, first)) for stem, each in series.items() for first in "a01"]
    # Two answers are more often two references, or two attempts, than options.
    found["option_columns"] = max((run for stem, run in runs if len(run) > 2 or "ans" not in stem), key=len, default=[])
    return found


def _is_list(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and value.startswith(("[", "{")))


def _is_image_path(value: Any) -> bool:
    return isinstance(value, str) and value[-5:].lower().endswith((".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif"))


def _is_stored_file(value: Any) -> bool:
    """As the datasets library stores an image, under whatever name."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and first.keys() == {"bytes", "path"}


def _in_sequence(columns: dict[str, Path], mark: str) -> list[Path]:
    """The columns marked a, b, c... or 1, 2, 3..., if there are at least two."""
    run = []
    while mark in columns:
        run.append(columns[mark])
        mark = str(int(mark) + 1) if mark.isdigit() else chr(ord(mark) + 1)
    return run if len(run) > 1 else []


def _nested_attempts(row: Row) -> Iterator[tuple[str, dict[str, list[Path]]]]:
    """Columns that each hold one model's attempt: an object with a completion, or with a text and its label."""
    for name, value in row.items():
        if not isinstance(value, dict) or name in ("extra_info", "reward_model", "metadata", "chat_template_kwargs"):
            continue
        keys = [(key,) for key in value]
        own = {field: find(field, keys, Columns()) for field in ("completion", "label", "truncated", "finish_reason")}
        texts: list[Path] = [(key,) for key in value if isinstance(value[key], str) and (key,) not in own["label"]]
        flags: list[Path] = [(key,) for key in value if isinstance(value[key], bool)]
        if len(value) == 2 and len(texts) == len(flags) == 1 and not own["truncated"]:
            own.update(completion=texts, label=flags)
        elif own["label"] and not own["completion"]:
            own["completion"] = find("solution", keys, Columns())
        if own["completion"]:
            yield name, {field: [(name, *path) for path in paths] for field, paths in own.items()}


def missing_column(field: str, row: Row, columns: Columns) -> RowError:
    names = [".".join(path) for path in paths_of(row)]
    present = ", ".join(excerpt(name, 40) for name in names[:20]) + (", ..." if len(names) > 20 else "")
    wanted = getattr(columns, field)
    cause = f"no column is named {wanted!r}" if wanted else f"found no {field} column"
    return RowError(f"{cause}. The columns are: {present or 'none'}. Name the right one with {columns.naming(field)}.")
