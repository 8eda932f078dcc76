"""Where the rule is blind. The reference alone says so, which leaves a policy no say in who judges it."""

import random
import re
from collections.abc import Sequence

from cooper_jax.records import Attempt, Problem, Verdict
from cooper_jax.rules import RulePool, excluded_by, reference_value
from cooper_jax.synthesis.values import NUMBER, near_miss, numbers_in

_WORD = r"(?:[^\W\d_]+|\d+(?:st|nd|rd|th|s)?)"
_PLAIN_WORDS = re.compile(rf"{_WORD}(?:(?:[,.]? |['’.-]| & ){_WORD})*\.?")
_BETWEEN_ITEMS = re.compile(r"\band\b|[;&]|,(?!\d{3}\b)", re.IGNORECASE)
_OR = re.compile(r"\bor\b|\\pm|±", re.IGNORECASE)
_ONE_NUMBER = re.compile(r"frac\{\d+\}\{\d+\}|\d+(?:[./]\d+)?")
_NEAR_MISSES = 3  # In an expression, one of them may cancel out.


def blind(problems: Sequence[Problem | Attempt], rule: RulePool) -> list[bool]:
    """For each, whether the rule fails to refute a wrong answer that is written just like the reference."""
    keys = [(problem.question, problem.reference_answer) for problem in problems]
    doubtful = [key for key in dict.fromkeys(keys) if not is_plain_number(key[1])]
    trials = [Attempt(*key, f"\\boxed{{{wrong}}}") for key in doubtful for wrong in _wrong_answers(key[1])]
    judged = zip(trials, rule.check(trials) if trials else [], strict=True)
    refuted = {(trial.question, trial.reference_answer) for trial, j in judged if j.verdict is Verdict.INCORRECT}
    unrefuted = set(doubtful) - refuted
    return [key in unrefuted for key in keys]


def is_plain_number(reference: str) -> bool:
    """The rule can decide any problem with such a reference, so it need not be asked."""
    return NUMBER.fullmatch(reference.removeprefix("-")) is not None


def legible(answers: Sequence[str | None], rule: RulePool) -> list[bool]:
    """Whether each is plain words, or a value that the rule could compare with others of its kind."""
    words = {answer for answer in answers if answer and _PLAIN_WORDS.fullmatch(_without_markup(answer))}
    others = [answer for answer in dict.fromkeys(answers) if answer and answer not in words]
    unreadable = set(rule.unreadable_references(others))  # Tried as references, they would be reported as bad ones.
    others = [answer for answer in others if answer not in unreadable]
    unseen = blind([Problem("", answer) for answer in others], rule)
    values = {answer for answer, is_blind in zip(others, unseen, strict=True) if not is_blind}
    return [answer in words or answer in values for answer in answers]


def lists_guesses(answer: str, reference: str) -> bool:
    """Whether it has more alternatives, items or numbers than its reference."""

    def exceeds(pattern: re.Pattern[str]) -> bool:
        return len(pattern.findall(answer)) > len(pattern.findall(reference))

    more_numbers = len(_ONE_NUMBER.findall(answer)) > 1 and exceeds(_ONE_NUMBER)
    return exceeds(_OR) or exceeds(_BETWEEN_ITEMS) or (more_numbers and numbers_in(answer) != numbers_in(reference))


def _wrong_answers(reference: str) -> list[str]:
    value, rng = reference_value(reference), random.Random(0)
    near = dict.fromkeys(filter(None, (near_miss(value, rng) for _ in range(_NEAR_MISSES))))
    return [*near] or excluded_by(value)[:1] or ["9173"]  # Any number will do against a number in words.


def _without_markup(answer: str) -> str:
    return re.sub(r"\\text(?:bf)?\{([^{}]*)\}", r"\1", answer).strip(' "“”')
