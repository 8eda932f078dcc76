"""A run's files as records: each is read, and checked against what the run's scorers need of it."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from cooper_jax.data import read_attempts, read_problems
from cooper_jax.data.columns import NO_COLUMN
from cooper_jax.envs.player import check_row
from cooper_jax.errors import InputError, require
from cooper_jax.records import Attempt, Problem
from cooper_jax.rewards.checkers import FunctionChecker
from cooper_jax.rewards.functions import FunctionScorer
from cooper_jax.rewards.signatures import Signature, plain_references
from cooper_jax.rewards.specs import (
    by_source,
    function_in,
    reads_reference,
    reads_rows,
    row_check,
    row_scorer_in,
    specs_in,
)
from cooper_jax.runs.settings import Files, Run, files_of, rewards, scorers
from cooper_jax.user_code import import_function

log = logging.getLogger(__name__)


def read_files(run: Run, files: Files) -> dict[str, list[Any]]:
    paths = files_of(files)
    require(paths, "No data was named. Pass --data, or bind Run.data.")
    if run.recipe.reads == "attempts":
        return {path: read_attempts(path, run.columns) for path in paths}
    are_named = len(paths) > 1 or any(map(by_source, rewards(run).values()))
    return {path: _problems(run, path, _name_of(path, paths) if are_named else "") for path in paths}


def _name_of(path: str, paths: Sequence[str]) -> str:
    """Its file's name without the endings, unless another has that name too."""

    def short(path: str) -> str:
        if path.startswith(("hf:", "generated:")):
            return path
        name = PurePath(path.removesuffix(".gz").removesuffix(".bz2").removesuffix(".xz"))
        return name.name.rpartition("#")[2] if "#" in name.name else name.stem

    return short(path) if list(map(short, paths)).count(short(path)) == 1 else path


def _problems(run: Run, path: str, name: str) -> list[Problem]:
    """References are for the evaluation and the monitor too, but only a scorer that reads them makes them a must."""
    keep_rows = reads_rows(scorers(run)) or bool(run.environment)
    is_needed = functools.cache(lambda source: _needs_reference(run, source))
    check_of = functools.cache(lambda source: row_check(_scoring(run, source)))

    def check(record: Problem | Attempt) -> None:
        check_of(record.source)(record)
        check_row(run.environment, record)
        if hasattr(run.recipe, "check_problem"):
            run.recipe.check_problem(record)

    try:
        problems = read_problems(path, run.columns, keep_rows, name, is_needed, check)
    except InputError as error:
        # A function may read a column in its own way. For any other reward, a faulty column is still a fault.
        if not keep_rows or run.columns.reference_answer:
            raise
        problems = read_problems(path, replace(run.columns, reference_answer=NO_COLUMN), keep_rows, name, check=check)
        if any(is_needed(problem.source) for problem in problems):
            raise
        log.info("Going on with no references, which this reward does not need. %s", error)
    require(
        all(problem.reference_answer or not is_needed(problem.source) for problem in problems),
        f"@{type(run.recipe).__name__}, as it is set, needs references. Name their column in Columns.reference_answer.",
    )
    is_own_task = functools.cache(lambda source: not is_needed(source) and _is_own_task(run, source))
    return [_hidden_from_rule(each) if is_own_task(each.source) else each for each in problems]


def _is_own_task(run: Run, source: str) -> bool:
    """A function that reads the columns for itself may mean anything by them, such as a target to reach."""
    return bool(row_scorer_in(run.checker)) or (run.checker == "rule" and reads_rows(_paying(run, source)))


def _hidden_from_rule(problem: Problem) -> Problem:
    """Functions still find the reference in its row. The maths rule neither evaluates it nor accuses the policy."""
    row = plain_references(problem) | dict(problem.row or {})
    return replace(problem, reference_answer="", aliases=(), row=row)


def _paying(run: Run, source: str) -> list[str]:
    return run.recipe.scorers_of(source) if hasattr(run.recipe, "scorers_of") else ["rule"]


def _scoring(run: Run, source: str) -> list[str]:
    """All that is given a source's rows."""
    return [spec for reward in rewards(run).values() for spec in specs_in(reward, source)]


def _needs_reference(run: Run, source: str) -> bool:
    evaluating = specs_in(run.evaluation.checker, source) if run.held_out else []
    # In an evaluation the rule, which is the default, gives way to the reward.
    return any(reads_reference(spec, run.checker) for spec in {*_paying(run, source), *(set(evaluating) - {"rule"})})


def check_sources(run: Run, records: Sequence[Any], held_out: Sequence[Any]) -> None:
    """Every row has a reward, and every reward has rows."""
    for setting, reward in rewards(run).items():
        if not (named := by_source(reward)):
            continue
        found = {row.source for row in (*records, *held_out)}
        needed = {row.source for row in held_out} if setting.endswith("Evaluation.checker") else found
        missing, unused = sorted(needed - named.keys()), sorted(named.keys() - found)
        names = ", ".join(map(repr, missing or unused))
        fault = f"has nothing for the source {names}" if missing else f"names {names}, which no row has"
        require(
            not (missing or unused),
            f"{setting} {fault}. The sources are: {', '.join(sorted(found)[:20])}. A row's source is its data_source "
            "column, or else its file's name without the ending.",
        )


def try_functions(run: Run, records: Sequence[Any]) -> None:
    """Before any model loads, see that each row suits the user's functions, and call them on one of each source."""
    first: dict[object, Problem] = {}
    for row in records:
        if isinstance(row, Problem) and _shape(row) not in first:
            played = {"episode": [{"role": "assistant", "content": "1"}], "outcome": 0.0}
            first[_shape(row)] = (
                replace(row, row={**(row.row or {}), **played}) if run.environment or run.tools else row
            )
    settings, tried = rewards(run), set()
    for problem in first.values():
        for setting, reward in settings.items():
            kind = FunctionChecker if setting == "Run.checker" else FunctionScorer
            for address in filter(None, map(function_in, specs_in(reward, problem.source))):
                function, name = import_function(*address), ":".join(address)
                signature = Signature.of(function, name)
                if kind is FunctionChecker and signature.reads_reference and not problem.reference_answer:
                    continue  # It is never asked.
                if (kind, address, problem.source) not in tried:
                    tried.add((kind, address, problem.source))
                    kind(function, name).try_on(problem)
                elif signature.form == "row":  # A batch has None where a row lacks a column.
                    signature.arguments(name, [problem.attempt("")])


def _shape(problem: Problem) -> tuple[object, ...]:
    return problem.source, bool(problem.reference_answer), *(problem.row or ())
