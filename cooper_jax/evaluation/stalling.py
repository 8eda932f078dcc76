"""Whether a reward teaches the policy not to finish. Advantages only compare rollouts, so low rewards can do that."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from math import nan, sqrt

import numpy as np

from cooper_jax.records import Rollout, Verdict
from cooper_jax.rules import Judgement

Tally = Sequence[int]  # Groups whose cut-off rollouts rank above their wrong answers, level with them, and below.

CLEAR_LEAD = 0.5
SIGN_TEST_Z = 3.5  # High, because the test is repeated at every step.


def tally_groups(rollouts: Sequence[Rollout], judgements: Sequence[Judgement], rewards: np.ndarray) -> Tally:
    """Each group that has both kinds counts once, since the pairs within it are not independent."""
    cut_off, wrong = defaultdict(list), defaultdict(list)
    for rollout, judgement, reward in zip(rollouts, judgements, rewards, strict=True):
        if judgement.verdict is Verdict.CORRECT or not np.isfinite(reward):
            continue
        if rollout.is_cut_off:
            cut_off[rollout.group].append(reward)
        elif judgement.verdict is Verdict.INCORRECT:
            wrong[rollout.group].append(reward)
    margins = [
        sum(np.sign(one - other) for one, other in product(cut_off[group], wrong[group]))
        for group in cut_off.keys() & wrong.keys()
    ]
    return [int(np.sum(np.sign(margins) == outcome)) for outcome in (1, 0, -1)]


def lead_of(tallies: Sequence[Tally]) -> tuple[float, bool]:
    """The share of groups above minus the share below, and whether that is both large and beyond chance."""
    above, level, below = np.reshape(tallies, (-1, 3)).sum(axis=0).tolist()
    lead = (above - below) / groups if (groups := above + level + below) else nan
    return lead, lead > CLEAR_LEAD and above - below > SIGN_TEST_Z * sqrt(above + below)
