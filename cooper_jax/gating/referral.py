"""What passes from the checker to the reward model, in each domain: attempts to judge, and verdicts to learn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from cooper_jax.gating.blindness import blind, legible, lists_guesses
from cooper_jax.records import Attempt, Domain, Problem, Verdict
from cooper_jax.rewards.selection import final_answers
from cooper_jax.rules import Judgement, RulePool, is_placeholder, reference_value
from cooper_jax.synthesis.decoys import OtherReferences
from cooper_jax.text.thinking import reply_of


class Referred(NamedTuple):
    unseen: np.ndarray  # Which attempts are at problems that the checker is blind to.
    asked: np.ndarray  # Which of those go to the model.
    answers: list[str | None]  # Of all attempts.


class Referral(NamedTuple):
    refer: Callable[[Sequence[Attempt], Sequence[Judgement], Any, Any], Referred]  # Given the checker and its decoys.
    blind: Callable[[Sequence[Problem | Attempt], Any], list[bool]]  # As far as a problem alone shows it.
    trainable: Callable[[Sequence[Attempt], Sequence[Judgement]], Sequence[Judgement]]  # Verdicts fit to teach it.


def _refer_maths(
    attempts: Sequence[Attempt], judgements: Sequence[Judgement], rule: RulePool, decoys: OtherReferences
) -> Referred:
    """A legible answer to a problem whose reference the rule cannot compare. Garbling or hedging earns nothing."""
    unseen = _undecided(judgements) & np.array([not is_placeholder(row.reference_answer) for row in attempts], bool)
    unseen[unseen] = blind(list(compress(attempts, unseen)), rule)
    answers, asked = final_answers(attempts, judgements, rule), unseen.copy()
    asked[unseen] = legible(list(compress(answers, unseen)), rule)
    for row in np.flatnonzero(asked).tolist():
        stated = answers[row] or "", reference_value(attempts[row].reference_answer)
        asked[row] = not (lists_guesses(*stated) or decoys.names_another(*stated))
    return Referred(unseen, asked, answers)


def _refer_text(attempts: Sequence[Attempt], judgements: Sequence[Judgement], *_: object) -> Referred:
    """A finished reply, unless the checker has confirmed another at that problem, and so is not blind to it."""
    replies = [None if row.truncated else reply_of(row.completion).strip() or None for row in attempts]
    unseen = _undecided(judgements) & ~_solved(attempts, judgements)
    return Referred(unseen, unseen & np.array([reply is not None for reply in replies], bool), replies)


def _trainable_text(attempts: Sequence[Attempt], judgements: Sequence[Judgement]) -> list[Judgement]:
    """A checker may refute answers to some problems, yet confirm none. The model would learn to refuse their kind."""
    rows = zip(judgements, _solved(attempts, judgements), strict=True)
    return [found if is_solved else replace(found, verdict=Verdict.UNDECIDED) for found, is_solved in rows]


def _solved(attempts: Sequence[Attempt], judgements: Sequence[Judgement]) -> np.ndarray:
    """Which are at a problem for which one of them is confirmed."""
    problems = [(row.question, row.images, row.reference_answer) for row in attempts]
    solved = set(compress(problems, (judgement.verdict is Verdict.CORRECT for judgement in judgements)))
    return np.array([problem in solved for problem in problems], bool)


def _undecided(judgements: Sequence[Judgement]) -> np.ndarray:
    return np.array([judgement.verdict is Verdict.UNDECIDED for judgement in judgements], bool)


REFERRALS: dict[Domain, Referral] = {
    "maths": Referral(_refer_maths, blind, lambda attempts, judgements: judgements),
    "text": Referral(_refer_text, lambda problems, checker: [False] * len(problems), _trainable_text),
}
