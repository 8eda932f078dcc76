"""Whether a run can learn, read from its metrics: signs of trouble, and the point at which going on is waste."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import isnan, nan
from typing import Any, NamedTuple

from cooper_jax.evaluation.monitor import Finding

STEPS_TO_NOTICE = 5
GROUPS_PER_STEP = 4  # A smaller batch may lack a signal by chance, and so gets more steps.


class Sign(NamedTuple):
    shows: Callable[[Mapping[str, float]], bool]
    message: str


# The first that shows is given as the cause, so each comes before those that it brings about.
SIGNS = (
    Sign(
        lambda row: row["rule/bad_references"] > _rollouts(row) / 4 and row["reward/missing"] > 0,
        "The rule cannot read many of the references, so their rollouts get no reward. `cooper data FILE` lists them.",
    ),
    Sign(
        lambda row: row["reward/missing"] > _rollouts(row) / 2,
        "The reward gives most rollouts no score. Try it on the saved rollouts, with `cooper verify`.",
    ),
    Sign(
        lambda row: row["tokens/truncated"] > 0.5,
        "Most completions are cut off before they end. Raise Sampling.max_new_tokens, unless the saved rollouts "
        "ramble and are rewarded for it. In that case, change the reward.",
    ),
    Sign(
        lambda row: row["gate/trusted"] == 0 and row["reward/paid"] < 0.05,
        "The reward model fails its tests, so problems that the rule cannot decide earn nothing. Raise "
        "reward_model/Optimizer.learning_rate, or leave out --reward-model so that the run makes one.",
    ),
    Sign(
        lambda row: 0 <= row["reward/paid"] < row["rule/accuracy"] / 10,
        "Almost none of the answers that the rule accepts are rewarded. If the reward is a model, train it on this "
        "policy's completions, or bind the recipe's threshold to None.",
    ),
    Sign(
        lambda row: row["rule/undecided"] > 0.75 and 0 <= row["reward/paid"] < 0.05 and not row["rule/bad_references"],
        "The rule finds no answer that it can judge in most completions. Ask for a final answer in Prompt.template, "
        "or show some in Prompt.examples.",
    ),
    Sign(
        lambda row: row["policy/flat_groups"] == 1 and row["rule/accuracy"] == 1,
        "The policy solves every problem. Bring harder ones.",
    ),
    Sign(
        lambda row: row["policy/flat_groups"] == 1 and row["rule/accuracy"] == 0 and row["reward/paid"] == 0,
        "The policy solves no problem. Use easier ones, a larger PolicyGradient.group_size, or a warm start with @Sft.",
    ),
    Sign(
        lambda row: row["policy/flat_groups"] == 1,
        "All rollouts of a problem get the same reward. Check the reward on the saved rollouts, or raise "
        "Sampling.temperature or PolicyGradient.group_size.",
    ),
)


class Health:
    """It keeps nothing that the metrics do not hold, so a resumed run catches up by reading them again."""

    def __init__(self, patience: int, batch_size: int, history: Sequence[Mapping[str, Any]] = ()) -> None:
        self._limit = max(patience, patience * GROUPS_PER_STEP // batch_size)
        self._sign: Sign | None = None
        self._streak = self._flat_steps = 0
        self._noticed: set[Sign] = set()
        self.why_stuck = ""  # Set by a step that used up the patience. Resuming grants as much again.
        for row in history:
            self.observe(row)

    def observe(self, metrics: Mapping[str, Any]) -> list[Finding]:
        self.why_stuck = ""
        row = defaultdict(lambda: nan, {name: value for name, value in metrics.items() if value is not None})
        if isnan(row["policy/flat_groups"]):  # This step took no policy gradient.
            return []
        sign = next((sign for sign in SIGNS if sign.shows(row)), None)
        self._sign, self._streak = sign, self._streak + 1 if sign is self._sign else 1
        self._flat_steps = self._flat_steps + 1 if row["policy/flat_groups"] == 1 else 0
        if sign and self._limit and self._flat_steps >= self._limit:
            self._flat_steps = 0
            self.why_stuck = f"No group of rollouts gave the policy a signal for {self._limit} steps. {sign.message}"
            return [Finding("notice", self.why_stuck)]
        if sign and self._streak >= STEPS_TO_NOTICE and sign not in self._noticed:
            self._noticed.add(sign)
            return [Finding("notice", sign.message)]
        return []


def _rollouts(row: Mapping[str, float]) -> float:
    return row["tokens/completion"] / row["tokens/mean_length"]
