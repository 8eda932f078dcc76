"""A policy gradient with a fixed reward: the rule, a frozen verifier, a judge, your own function, or a weighted sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.actor import Actor, PolicyGradient
from cooper_jax.actors.reward import Reward, names_reward_model
from cooper_jax.errors import require
from cooper_jax.evaluation.payment import Payment
from cooper_jax.gating.gate import Gate
from cooper_jax.records import Metrics, Problem, Rollout
from cooper_jax.rewards.specs import RewardSpec, by_source, specs_in
from cooper_jax.roles import Model
from cooper_jax.runs.settings import Setup
from cooper_jax.seeds import derive_seed


@dataclass(frozen=True)
class Grpo:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    restores_reward_model: ClassVar[bool] = True
    takes_environment: ClassVar[bool] = True

    reward: RewardSpec = "rule"
    threshold: float | None = None  # The reward is 1 for a score above this, and otherwise 0.
    veto: bool = False  # Never reward what the rule calls `incorrect`.
    # Above 1, DAPO's dynamic sampling: drop each group whose rewards agree, and draw up to this many batches of
    # problems to fill the step with others.
    max_draws: int = 1
    gate: Gate = field(default_factory=Gate)
    policy: PolicyGradient = field(default_factory=PolicyGradient)

    def __post_init__(self) -> None:
        require(self.max_draws >= 1, "Grpo.max_draws must be positive.")
        require(self.max_draws == 1 or self.policy.group_size > 1, "Grpo.max_draws needs groups of 2 or more.")

    @property
    def spec(self) -> RewardSpec:
        return self.reward

    def scorers_of(self, source: str) -> list[str]:
        """Those that a source's rows must suit."""
        return specs_in(self.reward, source) + ["rule"] * (self.veto and not by_source(self.reward))

    @property
    def reads_reward_model(self) -> bool:
        return names_reward_model(self.reward)

    def start(self, setup: Setup) -> "GrpoRecipe":
        return GrpoRecipe(self, setup)


class GrpoRecipe:
    def __init__(self, config: Grpo, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self.state: dict[str, Any] = {}
        self.reward = Reward(config, setup, self.state)
        self.actor = Actor(config.policy, setup)
        self.models: Mapping[str, Model] = self.actor.models | self.reward.models

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, size = self.config, self.config.policy.group_size
        rollouts: list[Rollout] = []
        payments, pending = [], []
        for draw in range(config.max_draws):
            drawn = self.actor.sample(self.setup.next_batch() if draw else problems, seed, draw * len(problems))
            attempts = [rollout.attempt for rollout in drawn]
            pending.append(self.setup.rule.submit(attempts))  # Runs on the host while the device scores.
            payments.append(self.reward.pay(attempts, pending[-1], derive_seed(seed, draw)))
            rollouts, payment = rollouts + drawn, Payment.joined(payments)
            groups = mixed_groups(payment.paid.reshape(-1, size))
            if len(groups) >= len(problems):
                break

        kept = groups[: len(problems)] if config.max_draws > 1 else range(len(problems))
        rows = [group * size + sample for group in kept for sample in range(size)]
        metrics = self.actor.improve([rollouts[row] for row in rows], payment.paid[rows])
        if config.max_draws > 1:
            flat = 1 - len(groups) * size / len(rollouts)
            metrics |= {"policy/draws": len(pending), "policy/groups": len(kept), "policy/flat_groups": flat}
        judgements = [judgement for future in pending for judgement in future.result()]
        shaped = self.actor.shaped(rollouts, payment.paid)
        return metrics | self.reward.metrics | self.setup.watcher.observe(rollouts, payment, judgements, shaped=shaped)

    def evaluate(self) -> Metrics:
        sampling, verifier = self.actor.config.sampling, self.reward.gate and self.reward.gate.model
        return self.setup.evaluator.evaluate(self.actor.policy, sampling, self.reward.scorer, verifier)


def mixed_groups(rewards: np.ndarray) -> list[int]:
    """The rows of [groups, samples] whose scores are not all the same."""
    return [group for group, row in enumerate(rewards) if len(set(row[np.isfinite(row)])) > 1]
