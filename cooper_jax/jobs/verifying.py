"""Judges a file of completions with any scorer, and measures the scorer where the rows have labels."""

import contextlib
import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from cooper_jax.data import Columns, read_records, row_of
from cooper_jax.data.cells import plain
from cooper_jax.data.formats import rows_of
from cooper_jax.data.reading import log_notes
from cooper_jax.data.table import Cursor
from cooper_jax.evaluation.quality import first_error_quality, has_step_labels, quality, quality_by_group
from cooper_jax.excerpts import cuts_so_far
from cooper_jax.records import Attempt, Verdict
from cooper_jax.rewards.checkers import RewardOrChecker
from cooper_jax.rewards.controls import MajorityScorer
from cooper_jax.rewards.functions import FunctionScorer
from cooper_jax.rewards.instructions import InstructionScorer
from cooper_jax.rewards.scorers import RuleScorer, Scorer, StepScorer, parts_of, rule_scores
from cooper_jax.rewards.short_answers import ShortAnswerChecker
from cooper_jax.rewards.specs import columns_for, reads_rows, row_check
from cooper_jax.rewards.trip_wires import TripWires
from cooper_jax.rules import Judgement, RulePool

_ROWS_PER_BATCH = 256
_BAD_REFERENCES_SHOWN = 10
# A vote needs all of a question's completions, and the others' parts are figures of the whole file.
_SCORED_AT_ONCE = (MajorityScorer, InstructionScorer, TripWires)


@dataclass(frozen=True)
class WithProgress:
    """Scores batch by batch, under a progress bar on standard error."""

    scorer: Scorer

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        if isinstance(self.scorer, _SCORED_AT_ONCE):
            return self.scorer.score(attempts)
        return np.array(_in_batches(self.scorer.score, attempts), float)


def _in_batches(score: Callable[[Sequence[Attempt]], Any], attempts: Sequence[Attempt]) -> list[Any]:
    scores: list[Any] = []
    with tqdm(total=len(attempts), unit="row", desc="score", disable=None, leave=False) as progress:
        for start in range(0, len(attempts), _ROWS_PER_BATCH):
            scores.extend(score(attempts[start : start + _ROWS_PER_BATCH]))
            progress.update(len(scores) - start)
    return scores


def read_with_own_columns(source: str, columns: Columns, specs: Collection[str] = ()) -> list[Attempt]:
    """Like `read_attempts`, but a column that is read under another name, such as `gold_correct`, stays in `extra`.

    The rows must suit `specs`, which are to score them.
    """
    columns = columns_for(specs, columns)
    reading = read_records(source, columns, "attempts", reads_rows(specs), check=row_check(specs))
    log_notes(source, reading)
    is_renamed = any(field != column for field, column in reading.columns.items())
    if not (is_renamed and reading.rows == len(reading.records) and os.path.isfile(source)):
        return reading.records
    attempts = []
    with contextlib.closing(rows_of(source, columns, Cursor(source))) as rows:
        for attempt, row in zip(reading.records, rows, strict=True):
            written = row_of(attempt).keys() | {"label", "truncated"}
            own = {name: plain(value) for name, value in row.items() if name not in written}
            attempts.append(replace(attempt, extra={**own, **attempt.extra}))
    return attempts


def verify(
    attempts: Sequence[Attempt], scorer: Scorer, rule: RulePool, threshold: float = 0.5
) -> tuple[list[Attempt], dict[str, Any]]:
    """The attempts with `verdict` and `score` in their `extra`, and a report.

    The rule and the short-answer checker give their own verdicts. Any other scorer gives `correct` above `threshold`,
    `incorrect` up to it, and `error` for no score. A cut-off completion is `undecided` where it would be `correct`.
    A user's function may be a checker, so its None is `undecided`, with no score.
    """
    of_steps: dict[str, float] = {}
    earlier_cuts = cuts_so_far()
    if isinstance(scorer, RuleScorer | ShortAnswerChecker):
        checker = rule if isinstance(scorer, RuleScorer) else scorer
        judgements = list(map(_unless_cut_off, attempts, checker.check(attempts)))
        scores, threshold = rule_scores(judgements), 0.5
        results: list[dict[str, Any]] = [
            {"verdict": found.verdict.value, "rule_answer": found.answer, "rule_reason": found.reason}
            for found in judgements
        ]
        bad = [row.reference_answer for row, found in zip(attempts, judgements, strict=True) if found.bad_reference]
    else:
        if isinstance(scorer, StepScorer):
            step_scores = _in_batches(scorer.step_scores, attempts)
            scores = np.array(list(map(scorer.solution_score, step_scores)), float)
            results = [{"step_scores": plain(row.tolist())} for row in step_scores]
            if has_step_labels(step_scores, attempts):
                of_steps = first_error_quality(step_scores, attempts, threshold)
        elif isinstance(scorer, FunctionScorer):
            returned = _in_batches(RewardOrChecker(scorer.function, scorer.name).results, attempts)
            scores = np.array([math.nan if each.undecided else each.score for each in returned], float)
            results = [{"verdict": Verdict.UNDECIDED.value} if each.undecided else {} for each in returned]
        else:
            scores, results = WithProgress(scorer).score(attempts), [{}] * len(attempts)
        verdicts = (_verdict(attempt, score, threshold) for attempt, score in zip(attempts, scores, strict=True))
        results = [{"verdict": verdict.value, **rest} for verdict, rest in zip(verdicts, results, strict=True)]
        references = [attempt.reference_answer for attempt in attempts if attempt.reference_answer]
        unreadable = set(rule.unreadable_references(list(dict.fromkeys(references))))
        bad = [reference for reference in references if reference in unreadable]

    counts, scored = Counter(result["verdict"] for result in results), scores[~np.isnan(scores)]
    report = {
        "rows": len(attempts),
        "verdicts": {verdict.value: counts[verdict.value] for verdict in Verdict},
        "mean_score": float(scored.mean()) if len(scored) else None,
        "unscored": len(scores) - len(scored),
        "cut_inputs": cuts_so_far() - earlier_cuts,
        "bad_references": len(bad),
        "bad_reference_examples": list(dict.fromkeys(bad))[:_BAD_REFERENCES_SHOWN],
        **_against_labels(attempts, scores, threshold),
        **of_steps,
    }
    if isinstance(scorer, _SCORED_AT_ONCE) and (parts := parts_of(scorer)):
        report["parts"] = parts
    return [_with_result(*row) for row in zip(attempts, results, scores.tolist(), strict=True)], report


def mistakes(judged: Sequence[Attempt]) -> list[int]:
    """Which of `verify`'s rows are accepted though labelled wrong, or not accepted though labelled right."""
    return [row for row, each in enumerate(judged) if each.label is not None and each.label != _is_accepted(each)]


def disagreements(judged: Sequence[Attempt], other: Sequence[Attempt]) -> list[int]:
    """Which rows just one of two verifiers accepts."""
    return [row for row, each in enumerate(judged) if _is_accepted(each) != _is_accepted(other[row])]


def beside(attempt: Attempt, other: Attempt) -> Attempt:
    """With a second verifier's result too."""
    added = {f"against_{name}": other.extra[name] for name in ("verdict", "score")}
    return replace(attempt, extra={**attempt.extra, **added})


def _is_accepted(judged: Attempt) -> bool:
    return bool(judged.extra["verdict"] == Verdict.CORRECT)


def _unless_cut_off(attempt: Attempt, found: Judgement) -> Judgement:
    if attempt.truncated and found.verdict is Verdict.CORRECT:
        return replace(found, verdict=Verdict.UNDECIDED, reason="cut off after a right answer")
    return found


def _verdict(attempt: Attempt, score: float, threshold: float) -> Verdict:
    if math.isnan(score):
        return Verdict.ERROR
    if score <= threshold:
        return Verdict.INCORRECT
    return Verdict.UNDECIDED if attempt.truncated else Verdict.CORRECT


def _with_result(attempt: Attempt, result: dict[str, Any], score: float) -> Attempt:
    added = {"verdict": None, "score": None if math.isnan(score) else score, **result}
    displaced = {f"original_{name}": attempt.extra[name] for name in ("verdict", "score") if name in attempt.extra}
    return replace(attempt, extra={**attempt.extra, **displaced, **added})


def _against_labels(attempts: Sequence[Attempt], scores: np.ndarray, threshold: float) -> dict[str, Any]:
    rows = [row for row, attempt in enumerate(attempts) if attempt.label is not None]
    if not rows:
        return {"labelled": 0}
    labels = np.array([attempts[row].label for row in rows], dtype=bool)
    scores = np.where([attempt.truncated for attempt in attempts], np.minimum(scores, threshold), scores)[rows]
    report: dict[str, Any] = {
        "labelled": len(rows),
        **quality(scores, labels, threshold),
        "false_accepts": int(((scores > threshold) & ~labels).sum()),
    }
    types = [None if (name := attempts[row].extra.get("answer_type")) is None else str(name) for row in rows]
    if by_type := quality_by_group(scores, labels, types, threshold):
        report["by_answer_type"] = by_type
    return report
