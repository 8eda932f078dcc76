"""Show how a file of problems or completions is read, and convert it to JSON Lines.

FILE may be JSON Lines, JSON, Parquet, CSV, TSV or xlsx, compressed or not, or hf:NAME[[:CONFIG]:SPLIT].

examples:
  cooper data problems.csv
  cooper data problems.xlsx --column question=Task --column reference_answer=Result
  cooper data hf:openai/gsm8k:main:test --out gsm8k.jsonl
  cooper data train.parquet --model Qwen/Qwen2.5-1.5B-Instruct --max-prompt-tokens 512 --json
"""

import argparse
import json
import os
import random
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cooper_jax.cli.columns import add_column_option, columns_from
from cooper_jax.data import Reading, duplicates, fingerprint, read_records, row_of, write_records
from cooper_jax.data.table import printable
from cooper_jax.errors import require
from cooper_jax.records import Attempt, Problem

if TYPE_CHECKING:
    from cooper_jax.rules import RulePool

T = TypeVar("T")
_SHOWN = 3
_WIDTH = 96  # Of a value that is shown, in characters.
_REFERENCES_CHECKED = 500
_REFERENCES_SHOWN = 5
_PROMPTS_CHECKED = 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the records as JSON Lines")
    parser.add_argument("--overwrite", action="store_true", help="let --out replace an existing file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--model", metavar="MODEL", help="measure prompts with this model's tokenizer")
    parser.add_argument(
        "--max-prompt-tokens", type=int, metavar="N", help="with --model, count prompts longer than this (default 512)"
    )
    add_column_option(parser)


def run(args: argparse.Namespace) -> None:
    from cooper_jax.rules import RulePool

    limit = 512 if args.max_prompt_tokens is None else args.max_prompt_tokens
    require(args.model or args.max_prompt_tokens is None, "--max-prompt-tokens needs --model, for its tokenizer.")
    require(limit > 0, f"--max-prompt-tokens must be at least 1, not {limit}.")
    if args.out:  # Before the reading, which can take a while.
        for source in map(os.path.expanduser, (args.file, args.file.rpartition("#")[0])):  # "#" names a sheet.
            is_input = args.out.exists() and os.path.exists(source) and args.out.samefile(source)
            require(not is_input, f"{args.out} is also the input. Choose another --out.")
        require(
            args.overwrite or not args.out.exists(),
            f"{args.out} already exists. Choose another name, or pass --overwrite.",
        )

    reading = read_records(args.file, columns_from(args))
    report = {"source": args.file, **_describe(reading)}
    with RulePool() as rule:
        report["references"] = _check_references(reading.records, rule)
        report["undecidable"] = _count_undecidable(reading.records, rule)
    if args.model:
        report["prompts"] = _measure_prompts(reading.records, args.model, limit)
    if args.out:
        write_records(reading.records, args.out, overwrite=args.overwrite)
        report["out"] = str(args.out)
    print(json.dumps(report) if args.json else "\n".join(_lines(report)))


def _describe(reading: Reading[Any]) -> dict[str, Any]:
    records = reading.records
    report = {
        "format": reading.format,
        "kind": reading.kind,
        "rows": reading.rows,
        "records": len(records),
        "columns": reading.columns,
        "other_columns": reading.other_columns,
        "notes": reading.notes,
        "duplicates": duplicates(records),
        "fingerprint": fingerprint(records),
        "examples": [row_of(record) for record in records[:_SHOWN]],
    }
    if reading.kind == "attempts":
        labels = [record.label for record in records]
        report["labels"] = {
            "correct": labels.count(True),
            "incorrect": labels.count(False),
            "unlabelled": labels.count(None),
        }
    return report


def _sample(items: Sequence[T], size: int) -> list[T]:
    return [items[index] for index in sorted(random.Random(0).sample(range(len(items)), min(size, len(items))))]


def _check_references(records: Sequence[Problem | Attempt], rule: "RulePool") -> dict[str, Any]:
    distinct = list(dict.fromkeys(record.reference_answer for record in records if record.reference_answer))
    checked = _sample(distinct, _REFERENCES_CHECKED)
    return {"distinct": len(distinct), "checked": len(checked), "unreadable": rule.unreadable_references(checked)}


def _count_undecidable(records: Sequence[Problem | Attempt], rule: "RulePool") -> dict[str, Any]:
    """The problems that the gate leaves to a reward model. Only doubtful ones are sampled, so that a few still show."""
    from cooper_jax.gating.blindness import blind, is_plain_number
    from cooper_jax.rules import is_placeholder

    problems = {(row.question, row.images, row.reference_answer): row for row in records if row.reference_answer}
    doubtful = [row for row in problems.values() if not is_plain_number(row.reference_answer)]
    checked = _sample(doubtful, _REFERENCES_CHECKED)
    answerable = [row for row in checked if not is_placeholder(row.reference_answer)]
    # The rule cannot decide these either, and would warn of each if it were asked.
    unreadable = set(rule.unreadable_references([row.reference_answer for row in answerable]))
    readable = [row for row in answerable if row.reference_answer not in unreadable]
    found = [row.reference_answer for row in compress(readable, blind(readable, rule))]
    found += [row.reference_answer for row in answerable if row.reference_answer in unreadable]
    return {
        "problems": len(problems),
        "count": round(len(found) * len(doubtful) / max(len(checked), 1)),
        "exact": len(checked) == len(doubtful),
        "examples": list(dict.fromkeys(found))[:_REFERENCES_SHOWN],
    }


def _measure_prompts(records: Sequence[Problem | Attempt], model: str, limit: int) -> dict[str, int]:
    from cooper_jax.roles import load_tokenizer

    tokenizer = load_tokenizer(model)
    problems = (
        record if isinstance(record, Problem) else Problem(record.question, "", record.messages, images=record.images)
        for record in _sample(records, _PROMPTS_CHECKED)
    )
    lengths = sorted(len(tokenizer.prompt_ids(problem)) for problem in problems)
    return {
        "checked": len(lengths),
        "median_tokens": lengths[len(lengths) // 2],
        "max_tokens": lengths[-1],
        "limit": limit,
        "over_long": sum(length > limit for length in lengths),
    }


def _brief(value: object) -> str:
    """One line, with no control character that a terminal would obey."""
    text = printable(" ".join(str(value)[: 4 * _WIDTH].split()))
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield printable("{source}: {records:,} {kind} from {rows:,} rows ({format})".format_map(report))
    if report["columns"]:
        yield "\nColumns"
    for field, column in report["columns"].items():
        yield f"  {field:<20} <- {_brief(column)}"
    if report["other_columns"]:
        yield f"  {'other columns':<23} {_brief(', '.join(report['other_columns']))}"
        yield f"  {'':<23} (not shown to the model; your own reward or environment can read them)"
    for number, row in enumerate(report["examples"], 1):
        yield f"\nRecord {number}"
        yield from (f"  {_brief(field):<20} {_brief(value)}" for field, value in row.items())

    yield "\nChecks"
    yield from (f"  {note}: {count:,}" for note, count in report["notes"].items())
    if "labels" in report:
        yield "  labels: " + ", ".join(f"{count:,} {name}" for name, count in report["labels"].items())
    yield f"  duplicates (records that repeat a question): {report['duplicates']:,}"
    references = report["references"]
    yield (
        f"  unreadable references: {len(references['unreadable']):,} of {references['checked']:,} checked "
        f"({references['distinct']:,} distinct)"
    )
    yield from (f"    {_brief(reference)}" for reference in references["unreadable"][:_REFERENCES_SHOWN])
    if (undecidable := report["undecidable"])["problems"]:
        share = "{count:,} of {problems:,}" if undecidable["exact"] else "about {count:,} of {problems:,}, by a sample"
        yield "  problems that the rule cannot decide: " + share.format_map(undecidable)
        yield from (f"    {_brief(reference)}" for reference in undecidable["examples"])
    if prompts := report.get("prompts"):
        yield (
            f"  prompts over {prompts['limit']:,} tokens: {prompts['over_long']:,} of {prompts['checked']:,} checked "
            f"(median {prompts['median_tokens']:,}, longest {prompts['max_tokens']:,})"
        )
    else:
        yield "  over-long prompts: pass --model to count them"
    if "out" in report:
        yield f"\nWrote {report['out']}"
