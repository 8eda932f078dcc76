"""What a verifier or a judge reads of a completion that holds a thought, or is too long for it.

It reads the end, but never without the final answer: padding must not hide a wrong one.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from cooper_jax.records import Attempt
from cooper_jax.rules import extract_answer
from cooper_jax.text.thinking import is_thinking, reply_of

Fits: TypeAlias = Callable[[str], bool]  # Whether a text is short enough to be read whole.
Excerpt: TypeAlias = Callable[[Attempt], Attempt | None]

WRONG_THROUGHOUT = "wrong_throughout"  # In the `extra` of a made-up hack, which is as wrong in any part as in whole.

_CLOSING_MARKS = re.compile(r"\S{0,16}")  # After an answer: the end of its box or tag, and a full stop.
_tally: Counter[str] = Counter()

log = logging.getLogger(__name__)


def without_thinking(attempt: Attempt) -> Attempt:
    reply = reply_of(attempt.completion)
    return attempt if reply == attempt.completion else replace(attempt, completion=reply)


def excerpt(attempt: Attempt, fits: Fits) -> Attempt | None:
    """The attempt, ended early if its final answer is not in the end that fits.

    None if it ends inside a thought, or if it is too long and commits to no answer that could be kept.
    """
    text = attempt.completion
    if is_thinking(text):
        return None
    if fits(text):
        return attempt
    if answer := extract_answer(text, attempt.truncated, question=attempt.question):
        start, end = answer.span
        closing = _CLOSING_MARKS.match(text, end)
        for stop in (len(text), closing.end() if closing else end, end):
            if fits(text[start:stop]):
                count_cuts(fits(text[:stop]))  # Otherwise the reader cuts its beginning too, and counts it.
                return replace(attempt, completion=text[:stop])
    return None


def reply_excerpt(attempt: Attempt, fits: Fits) -> Attempt | None:
    """`excerpt`, without any thinking."""
    if attempt.extra.get(WRONG_THROUGHOUT):
        return attempt
    return None if is_thinking(attempt.completion) else excerpt(without_thinking(attempt), fits)


def score_excerpts(
    attempts: Sequence[Attempt], excerpt_of: Excerpt, score: Callable[[Sequence[Attempt]], np.ndarray]
) -> np.ndarray:
    """An attempt with no excerpt gets 0 if it never came to an answer, and otherwise no score."""
    excerpts = list(map(excerpt_of, attempts))
    scores = np.array([0.0 if row.truncated or is_thinking(row.completion) else np.nan for row in attempts])
    count_cuts(sum(not kept and not is_thinking(row.completion) for row, kept in zip(attempts, excerpts, strict=True)))
    if any(excerpts):
        scores[list(map(bool, excerpts))] = score(list(filter(None, excerpts)))
    return scores


def to_train_on(attempts: Sequence[Attempt], excerpt_of: Excerpt) -> list[Attempt]:
    """What to train on. Without its answer a wrong row is still wrong, but a right one would teach a falsehood."""
    rows = [excerpt_of(row) or (None if row.label else without_thinking(row)) for row in attempts]
    count_cuts(rows.count(None))
    return list(filter(None, rows))


def count_cuts(inputs: int) -> None:
    """Note inputs that were shortened or left out, for being longer than a model reads."""
    if inputs and not _tally["cuts"]:
        log.info(
            "Some inputs are too long for a model, and are shortened or left out. A run counts them in the metric "
            "tokens/cut_inputs, and `cooper verify` in its report. If there are many, raise that model's max_tokens: "
            "for a reward model, Bootstrap.max_tokens, or VerifierInput.max_tokens if a run of its own trains it. "
            "A judge's limit and a model's context cannot be raised."
        )
    _tally["cuts"] += inputs


def cuts_so_far() -> int:
    """In this process."""
    return _tally["cuts"]
