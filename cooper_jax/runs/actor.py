"""The policy's half of any RL recipe: sample groups, then take a GRPO step on their rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cooper_jax.errors import require
from cooper_jax.records import Metrics, Problem, Rollout
from cooper_jax.roles import Policy
from cooper_jax.runs.settings import Setup
from cooper_jax.sampling import Sampling
from cooper_jax.sampling.scheduler import check_room
from cooper_jax.training.advantages import Advantage, group_advantages
from cooper_jax.training.learner import Optimizer
from cooper_jax.training.losses import Objective, PolicyLoss
from cooper_jax.training.packing import Example, without_repeats


@dataclass(frozen=True)
class PolicyGradient:
    group_size: int = 16
    updates_per_step: int = 1  # A step's groups are split between this many optimiser updates.
    sampling: Sampling = field(default_factory=Sampling)
    advantage: Advantage = field(default_factory=Advantage)
    objective: Objective = field(default_factory=Objective)
    optimizer: Optimizer = field(default_factory=Optimizer)

    def __post_init__(self) -> None:
        require(self.group_size >= 2, "PolicyGradient.group_size must be at least 2: advantages compare samples.")
        require(self.updates_per_step >= 1, "PolicyGradient.updates_per_step must be positive.")
        require(
            self.sampling.temperature > 0, "Sampling.temperature must be above 0 for RL, or a group's samples agree."
        )


class Actor:
    def __init__(self, config: PolicyGradient, setup: Setup) -> None:
        run = setup.run
        require(
            config.updates_per_step <= run.batch_size, "PolicyGradient.updates_per_step must not exceed Run.batch_size."
        )
        self.config = config
        self.policy = Policy.load(run.model, setup.placement, optimizer=config.optimizer, prompt=run.prompt)
        check_room(self.policy.network, config.sampling)
        self.reference: Policy | None = None
        if config.objective.kl:  # A resumed run starts from the base weights too, so this needs no checkpoint.
            lora = config.optimizer.lora
            if lora.rank and lora != self.policy.origin.lora:
                self.reference = self.policy.without_adapters()
            else:  # Adapters that go on from another run are part of the starting model.
                self.reference = self.policy.snapshot(exact=bool(lora.rank))

    def sample(self, problems: Sequence[Problem], seed: int) -> list[Rollout]:
        return self.policy.sample(problems, self.config.group_size, self.config.sampling, seed)

    def improve(self, rollouts: Sequence[Rollout], rewards: np.ndarray) -> Metrics:
        advantages = group_advantages(rewards, [rollout.group for rollout in rollouts], self.config.advantage)
        scored = np.flatnonzero(np.isfinite(advantages)).tolist()
        return self.update([rollouts[row] for row in scored], list(advantages[scored]))

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float | np.ndarray]) -> Metrics:
        """An advantage is one number for a rollout, or one for each of its tokens."""
        temperature, parts = self.config.sampling.temperature, self.config.updates_per_step
        if self.reference is None:
            rollouts, advantages = _without_idle(rollouts, advantages, parts)
        # A rollout that repeats another, advantage and all, is computed once and counted twice.
        given = [
            Example(r.prompt, r.tokens, {"advantage": a, "part": r.group % parts})
            for r, a in zip(rollouts, advantages, strict=True)
        ]
        distinct, copy_of = without_repeats(given)
        columns: dict[str, Any] = {
            "mask": np.bincount(copy_of).astype(float) if copy_of else [],
            "sampled": {number: rollout.log_probs for number, rollout in zip(copy_of, rollouts, strict=True)},
        }
        plain = [Example(example.prefix, example.tokens) for example in distinct]
        if self.reference:
            columns["reference"] = self.reference.log_probs(plain, temperature)
        if parts > 1:
            columns["old"] = self.policy.log_probs(plain, temperature)

        examples = [
            replace(example, fields={**example.fields, **{name: column[row] for name, column in columns.items()}})
            for row, example in enumerate(distinct)
        ]
        batches = [[example for example in examples if example.fields["part"] == part] for part in range(parts)]
        updates = [self.policy.update(PolicyLoss(self.config.objective, temperature), batch) for batch in batches]
        names = sorted({"kl"}.union(*updates))
        means = {f"policy/{name}": float(np.mean([update.get(name, 0.0) for update in updates])) for name in names}
        return means | {"policy/skipped": updates[-1]["skipped"]}


def _without_idle(
    rollouts: Sequence[Rollout], advantages: Sequence[float | np.ndarray], parts: int
) -> tuple[list[Rollout], list[float | np.ndarray]]:
    """With no KL term, a rollout whose advantage is 0 has no gradient, and only counts in the mean over tokens.

    The loss is proportional to the advantages, so scaling the others keeps that mean. An update with no other rollout
    keeps one, since Adam's momentum must still take its step.
    """
    kept: dict[int, float | np.ndarray] = {}
    for part in range(parts):
        tokens = {row: len(rollout.tokens) for row, rollout in enumerate(rollouts) if rollout.group % parts == part}
        active = [row for row in tokens if np.any(advantages[row])] or list(tokens)[:1]
        share = sum(tokens[row] for row in active) / max(sum(tokens.values()), 1)
        kept |= {row: advantages[row] * share for row in active}
    return [rollouts[row] for row in kept], list(kept.values())
