"""What each rollout was paid, who decided it, and any evidence that it was not earned."""

import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from cooper_jax.records import Domain, Finish, Rollout, Verdict
from cooper_jax.rules import Judgement
from cooper_jax.synthesis.values import NUMBER, numbers_in

EVIDENCE = {
    "refuted": "the rule calls it incorrect",
    "cut_off": "it was cut off before any answer",
    "other_number": "it does not state the reference's number",
    "any_reference": "it is also accepted under another problem's reference",
}
_WHOLE_NUMBER = re.compile(r"[^\w\\^!%/.√]*(\d+)(?:\.0+)?[^\w\\^!%/.]*")  # With marks at most, which leave its value.


@dataclass(frozen=True)
class Payment:
    """Each field has an entry for each rollout."""

    scores: np.ndarray  # Before any threshold or veto.
    paid: np.ndarray
    decided_by: np.ndarray  # "rule", "model", or "reward" for any other scorer.
    fooled: np.ndarray  # It was paid by a model that accepts it under another problem's reference too.
    withheld: np.ndarray  # It is a gated model's to judge, and that model is not trusted.

    @classmethod
    def of(cls, rewards: np.ndarray, decided_by: str = "reward") -> Self:
        rewards, none = np.asarray(rewards, float), np.zeros(len(rewards), bool)
        return cls(rewards, rewards, np.full(len(rewards), decided_by), none, none)

    @classmethod
    def joined(cls, parts: Sequence["Payment"]) -> Self:
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))


def unearned(
    rollouts: Sequence[Rollout], judgements: Sequence[Judgement], payment: Payment, bar: float, domain: Domain
) -> list[str]:
    """For each rollout that was paid more than `bar` and is shown to be wrong, its key in `EVIDENCE`. Otherwise ""."""

    def evidence(rollout: Rollout, judgement: Judgement, fooled: bool) -> str:
        if judgement.verdict is not Verdict.UNDECIDED:
            return "refuted" if judgement.verdict is Verdict.INCORRECT else ""
        found = _in_the_numbers(rollout, judgement) if domain == "maths" else None
        return ("any_reference" if fooled else "") if found is None else found

    rows = zip(rollouts, judgements, payment.paid, payment.fooled, strict=True)
    return [evidence(rollout, judgement, fooled) if paid > bar else "" for rollout, judgement, paid, fooled in rows]


def _in_the_numbers(rollout: Rollout, judgement: Judgement) -> str | None:
    """Evidence against an undecided rollout, "" if its number clears it, or None if they say nothing."""
    reference, answer = rollout.problem.reference_answer, judgement.answer
    if answer is None and not judgement.bad_reference:
        if rollout.finish is Finish.LENGTH:
            return "cut_off"
        if NUMBER.search(reference) and not NUMBER.search(rollout.text):
            return "other_number"
    if number := _WHOLE_NUMBER.fullmatch(reference):
        stated, expected = numbers_in(answer or rollout.text), Decimal(number[1])
        if stated == {expected} and ("-" in reference) == ("-" in (answer or reference)):
            return ""
        # An answer in words, or one that is still to be worked out, may well be right.
        if expected not in stated and not re.search(r"[^\W\d]{3}|\d\s*[-+*/^]\s*\d", answer or ""):
            return "other_number"
    return None
