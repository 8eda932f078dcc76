"""The edits that suit each domain. Each gives None where it does not apply, and the checker confirms the rest."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from cooper_jax.records import Attempt, Domain
from cooper_jax.synthesis import edits, styles, text_edits

Edit: TypeAlias = Callable[[Attempt], Attempt | None]
RandomEdit: TypeAlias = Callable[[Attempt, random.Random], Attempt | None]
EditInBatch: TypeAlias = Callable[[Attempt, random.Random, Sequence[Attempt]], Attempt | None]


def _never(*_: object) -> None:
    return None


class Editor(NamedTuple):
    wrong_answer: EditInBatch  # Of a right attempt: the answer changes.
    wrong_twin: EditInBatch  # Of a right attempt: the completion stays.
    right_twin: Edit  # Of a wrong attempt: the completion stays.
    rewritten: RandomEdit = _never  # The same answer in another form.
    restyled: RandomEdit = _never  # The same answer in another sentence.
    answer_alone: Edit = _never


# A new domain also needs its decoys in decoys.py, and an entry in gating/referral.py.
EDITORS: dict[Domain, Editor] = {
    "maths": Editor(
        lambda attempt, rng, others: edits.edit_answer(attempt, rng),
        lambda attempt, rng, others: edits.swap_reference(attempt, rng, [each.reference_answer for each in others]),
        edits.adopt_answer,
        edits.rewrite_answer,
        styles.restyle,
        edits.answer_alone,
    ),
    "text": Editor(text_edits.wrong_answer, text_edits.wrong_twin, text_edits.right_twin),
}
