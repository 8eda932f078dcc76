"""A success reward, and a frozen process reward model's at each step, bounded by Clip and Delta (arXiv 2410.15115)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.actor import Actor, PolicyGradient
from cooper_jax.actors.reward import scores_beside_rule
from cooper_jax.errors import require
from cooper_jax.nn.steps import step_ends
from cooper_jax.records import Metrics, Problem, Rollout
from cooper_jax.rewards.specs import load_scorer
from cooper_jax.roles import Model, ProcessRM
from cooper_jax.runs.settings import Setup
from cooper_jax.training.advantages import Advantage
from cooper_jax.training.shaping import Shaping, shape_steps


@dataclass(frozen=True)
class Dense:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    restores_reward_model: ClassVar[bool] = True

    success: str = "rule"  # Any scorer.
    success_weight: float = 5.0
    step_weight: float = 1.0  # 0 rewards success alone.
    shaping: Shaping = "clip-delta"
    policy: PolicyGradient = field(default_factory=lambda: PolicyGradient(advantage=Advantage("gae")))

    def __post_init__(self) -> None:
        for name in ("success_weight", "step_weight"):
            require(getattr(self, name) >= 0, f"Dense.{name} must not be negative.")

    def start(self, setup: Setup) -> "DenseRecipe":
        return DenseRecipe(self, setup)


class DenseRecipe:
    def __init__(self, config: Dense, setup: Setup) -> None:
        require(setup.run.reward_model, "This run needs a process reward model. Pass --reward-model; @Prm trains one.")
        self.config, self.setup = config, setup
        self.success = load_scorer(config.success, setup.rule, setup.placement)
        self.prm = ProcessRM.load(setup.run.reward_model, setup.placement)
        require(
            self.prm.steps.separator or config.shaping in ("raw", "clip"),
            "An outcome reward model has one step, which Delta does not reward. Use Dense.shaping 'raw' or 'clip'.",
        )
        self.actor = Actor(config.policy, setup)
        self.models: Mapping[str, Model] = self.actor.models | {"reward": self.prm}
        self.state: dict[str, Any] = {}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, rollouts = self.config, self.actor.sample(problems, seed)
        attempts = [rollout.attempt for rollout in rollouts]
        judgements = self.setup.rule.submit(attempts)  # Runs on the host while the device scores.
        token_rewards = self.pay_steps(rollouts) if config.step_weight else []
        success = scores_beside_rule(self.success, attempts, judgements)
        metrics = self.actor.improve(rollouts, config.success_weight * success, token_rewards)

        earned = np.array([row.sum() for row in token_rewards] or [0.0] * len(rollouts))
        scored = np.isfinite(earned)
        metrics["reward/steps"] = float(earned[scored].sum() / max(scored.sum(), 1))
        shown, separator = np.where(scored, success, np.nan), self.prm.steps.separator or "\n"
        return metrics | self.setup.watcher.observe(rollouts, shown, judgements.result(), separator)

    def pay_steps(self, rollouts: Sequence[Rollout]) -> list[np.ndarray]:
        """A reward for each token. The two models' tokenizers may differ, and only the number of a step is shared."""
        scores = self.prm.step_scores([rollout.attempt for rollout in rollouts])
        rewards = shape_steps(scores, [rollout.group for rollout in rollouts], self.config.shaping)
        tokenizer, separator, paid = self.actor.policy.tokenizer, self.prm.steps.separator, []
        for rollout, row in zip(rollouts, rewards, strict=True):
            ends = step_ends(tokenizer, rollout.tokens, rollout.text, separator, rollout.opening)
            paid.append(np.bincount(ends, self.config.step_weight * row, len(rollout.tokens)))
        return paid

    def evaluate(self) -> Metrics:
        return self.setup.evaluator.evaluate(self.actor.policy, self.config.policy.sampling, self.prm)
