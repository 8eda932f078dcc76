"""Hybrid labelling: a row gets a label only where the rule and an LLM judge agree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cooper_jax.data import fingerprint, row_of
from cooper_jax.records import Attempt, Verdict
from cooper_jax.rules import Judgement, RulePool
from cooper_jax.scoring.endpoint import EndpointLimits
from cooper_jax.scoring.judge import JudgeScorer, read_verdict
from cooper_jax.scoring.outputs import ResumableOutput, model_identity
from cooper_jax.scoring.specs import check_assistant, load_assistant

REASONS = {
    "disagreement": "one accepts the answer and the other does not",
    "unconfirmed": "the judge rejects an answer that the rule read but could not compare",
    "unreadable_verdict": "the judge said neither Yes nor No",
    "no_reply": "the judge gave no reply",
    "bad_reference": "the rule cannot read the reference",
    "rule_error": "the rule's check failed",
}
_ROWS_PER_BATCH = 64  # The most that an interruption can cost.
_ADDED_COLUMNS = ("source_row", "set_aside", "rule_verdict", "rule_reason", "judge_verdict", "judge_reply")


def side_file(out: Path) -> Path:
    return out.with_name(f"{out.stem}.disagreements.jsonl")


def label(
    attempts: Sequence[Attempt],
    judge: str,
    out: Path,
    *,
    inputs: Sequence[str] = (),
    overwrite: bool = False,
    limits: EndpointLimits | None = None,
) -> dict[str, Any]:
    """Writes agreed rows to `out` and the rest to `side_file(out)`, going on from any that the same call wrote before.

    `inputs` are the files that neither may be.
    """
    check_assistant(judge)
    side = side_file(out)
    settings = {"command": "label", "judge": model_identity(judge), "data": fingerprint(attempts)}
    with ResumableOutput([out, side], settings, inputs, overwrite) as output:
        outcomes: dict[int, object] = {}  # For each finished row, its label or why it has none.
        for path in (out, side):
            for line, row in enumerate(output.rows(path), 1):
                index = row.get("source_row", -1)
                is_new = isinstance(index, int) and 0 <= index < len(attempts) and index not in outcomes
                output.require_own(is_new and row.get("completion") == attempts[index].completion, path, line)
                outcomes[index] = row.get("set_aside", row.get("label"))
        resumed = len(outcomes)

        if remaining := [index for index in range(len(attempts)) if index not in outcomes]:
            scorer = JudgeScorer(load_assistant(judge, limits=limits))
            progress = tqdm(total=len(attempts), initial=resumed, unit="row", desc="label", disable=None)
            with RulePool() as rule, progress:
                for start in range(0, len(remaining), _ROWS_PER_BATCH):
                    rows = _label_batch(attempts, remaining[start : start + _ROWS_PER_BATCH], rule, scorer)
                    output.append((side if "set_aside" in row else out, row) for row in rows)
                    outcomes.update((row["source_row"], row.get("set_aside", row.get("label"))) for row in rows)
                    progress.update(len(rows))

    counts = Counter(outcomes.values())
    return {
        "out": str(out),
        "side_file": str(side),
        "rows": len(attempts),
        "resumed": resumed,
        "kept": counts[1] + counts[0],
        "correct": counts[1],
        "incorrect": counts[0],
        "set_aside": {reason: counts[reason] for reason in REASONS},
    }


def _label_batch(
    attempts: Sequence[Attempt], indices: Sequence[int], rule: RulePool, judge: JudgeScorer
) -> list[dict[str, Any]]:
    judgements = dict(zip(indices, rule.check([attempts[index] for index in indices]), strict=True))
    # Where the rule failed there is nothing to agree with, so the judge is spared.
    asked = [index for index, found in judgements.items() if found.verdict != Verdict.ERROR and not found.bad_reference]
    replies = dict(zip(asked, judge.replies([attempts[index] for index in asked]) if asked else [], strict=True))
    return [_row(attempts[index], index, judgements[index], replies.get(index)) for index in indices]


def _row(attempt: Attempt, index: int, judgement: Judgement, reply: str | None) -> dict[str, Any]:
    accepted = read_verdict(reply)
    extra = {name: value for name, value in attempt.extra.items() if name not in _ADDED_COLUMNS}
    if attempt.label is not None:
        extra["original_label"] = int(attempt.label)
    extra |= {"source_row": index, "rule_verdict": judgement.verdict.value}
    if reason := _reason_to_set_aside(judgement, reply, accepted):
        verdict = None if accepted is None else "correct" if accepted else "incorrect"
        extra |= {"set_aside": reason, "rule_reason": judgement.reason, "judge_verdict": verdict, "judge_reply": reply}
    return row_of(replace(attempt, label=None if reason else accepted, extra=extra))


def _reason_to_set_aside(judgement: Judgement, reply: str | None, accepted: bool | None) -> str | None:
    if judgement.bad_reference:
        return "bad_reference"
    if judgement.verdict is Verdict.ERROR:
        return "rule_error"
    if accepted is None:
        return "no_reply" if reply is None else "unreadable_verdict"
    if accepted != (judgement.verdict is Verdict.CORRECT):
        return "disagreement"
    # `undecided` with no final answer is evidence of a wrong row. With an answer that cannot be compared it is none,
    # and the right rows of that kind are set aside, so keeping the wrong ones would teach that a hard form is wrong.
    return "unconfirmed" if judgement.verdict is Verdict.UNDECIDED and judgement.answer is not None else None
