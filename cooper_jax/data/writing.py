"""The rows that the product writes, which read back as the same records."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cooper_jax.data.json_lines import json_line
from cooper_jax.errors import InputError, require
from cooper_jax.records import Attempt, Problem

_ATTEMPT_FIELDS = ("question", "reference_answer", "completion", "label", "truncated")


def row_of(record: Problem | Attempt) -> dict[str, Any]:
    """A JSON-ready row. A field with nothing to say is left out, and a label is 1 or 0."""
    row: dict[str, Any] = {"question": record.question, "reference_answer": record.reference_answer}
    if record.aliases:
        row["aliases"] = list(record.aliases)
    if record.images:
        row["image"] = [image.path for image in record.images]
    if record.source:
        row["data_source"] = record.source
    if record.messages is not None and (isinstance(record, Problem) or "messages" not in record.extra):
        row["prompt"] = [dict(turn) for turn in record.messages]
    if isinstance(record, Problem):
        if record.solution is not None:
            row["solution"] = record.solution
        if record.tools:
            row["tools"] = [dict(tool) for tool in record.tools]
        if record.template_options:
            row["chat_template_kwargs"] = dict(record.template_options)
        return row
    row["completion"] = record.completion
    if record.label is not None:
        row["label"] = int(record.label)
    if record.truncated:
        row["truncated"] = True
    if record.steps:
        row |= {"steps": list(record.steps), "step_labels": list(record.step_labels)}
    for name, value in record.extra.items():
        row[f"original_{name}" if name in _ATTEMPT_FIELDS else name] = value
    return row


def write_records(records: Iterable[Problem | Attempt], path: Path, *, overwrite: bool = False) -> None:
    """Writes JSON Lines. The file appears whole or not at all."""
    require(overwrite or not path.exists(), f"{path} already exists. Choose another name, or pass --overwrite.")
    require(path.is_file() or not path.exists(), f"{path} is not an ordinary file. Choose another name.")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8") as file:
            file.writelines(json_line(row_of(record)) for record in records)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
