"""SCoRe (arXiv 2409.12917): one model makes two attempts, and learns to make the second better than the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.actor import Actor, PolicyGradient
from cooper_jax.actors.reward import Success
from cooper_jax.envs.protocol import Episodes, Play
from cooper_jax.envs.rolling import roll_out
from cooper_jax.errors import require
from cooper_jax.records import Metrics, Problem, Rollout
from cooper_jax.roles import Model
from cooper_jax.runs.settings import Setup, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.text.chat import is_prefilled
from cooper_jax.training.advantages import Advantage, group_advantages
from cooper_jax.training.losses import Objective

TEMPLATE_TOKENS = 64  # More than a chat template puts around two turns.


@dataclass(frozen=True)
class Score:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_model: ClassVar[bool] = False

    success: str = "rule"  # Any scorer.
    request: str = (
        "Look over your solution, which may or may not hold a mistake. Then write your final solution in full."
    )
    first_stage_steps: int = 100  # These reward only second attempts, and hold first ones near the start.
    first_stage_kl: float = 0.1  # On first attempts, on top of Objective.kl.
    bonus: float = 10.0  # After that, for the progress from the first attempt to the second.
    credit_first: bool = False  # Give a first attempt its second's reward too.
    policy: PolicyGradient = field(
        default_factory=lambda: PolicyGradient(8, advantage=Advantage("centred"), objective=Objective(kl=0.01))
    )

    def __post_init__(self) -> None:
        require(self.request.strip(), "Score.request must not be empty.")
        for name in ("first_stage_steps", "first_stage_kl", "bonus"):
            require(getattr(self, name) >= 0, f"Score.{name} must not be negative.")
        require(self.policy.objective.kl, "SCoRe holds first attempts near the start, so Objective.kl must be above 0.")
        self.policy.require_plain("SCoRe")

    def start(self, setup: Setup) -> "ScoreRecipe":
        return ScoreRecipe(self, setup)


def with_bonus(first: np.ndarray, second: np.ndarray, bonus: float) -> np.ndarray:
    """Without `credit_first`, the bonus weighs second attempts 1 + bonus times as much."""
    return second + bonus * (second - first)


def revision_figures(first: np.ndarray, second: np.ndarray) -> Metrics:
    """From whether each attempt is right. The second's accuracy is the first's, plus repaired, less broken."""
    figures = {"first_attempt": first, "repaired": second & ~first, "broken": first & ~second}
    return {name: float(values.mean()) for name, values in figures.items()}


def _empty(rollout: Rollout) -> Rollout:
    return replace(rollout, tokens=rollout.tokens[:0], log_probs=rollout.log_probs[:0], text="", opening="", mask=None)


class ScoreRecipe:
    def __init__(self, config: Score, setup: Setup) -> None:
        require(setup.run.prompt.chat, "SCoRe's second attempt is a turn of a chat. Bind Prompt.chat = True.")
        self.config, self.setup, self.success = config, setup, Success(config.success, setup)
        self.actor = Actor(config.policy, setup)
        setup.schedule.arrange([("second stage", 1)], [("first stage", config.first_stage_steps)])
        self.models: Mapping[str, Model] = self.actor.models
        self.state: dict[str, Any] = {}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, policy = self.config, self.config.policy
        firsts, seconds = self.attempts(problems, policy.group_size, policy.sampling, seed)
        first = self.success.scorer.score([rollout.attempt for rollout in firsts])
        second, metrics = self.success.observe(seconds)
        metrics["tokens/completion"] += sum(len(rollout.tokens) for rollout in firsts)
        metrics |= prefixed("reward", revision_figures(first > 0.5, second > 0.5))

        if self.setup.schedule.phase.name == "first stage":
            paid, kl_weight = [np.zeros(len(firsts)), second], 1 + config.first_stage_kl / policy.objective.kl
        else:
            paid, kl_weight = [first, with_bonus(first, second, config.bonus)], 1.0
        if config.credit_first:
            paid[0] = paid[0] + paid[1]
        groups = [rollout.group for rollout in firsts]
        advantages = np.concatenate([group_advantages(rewards, groups, policy.advantage) for rewards in paid])
        rollouts, kl_weights = firsts + seconds, np.repeat([kl_weight, 1.0], len(firsts))
        rows = [row for row, rollout in enumerate(rollouts) if np.isfinite(advantages[row]) and rollout.length]
        return metrics | self.actor.update([rollouts[row] for row in rows], advantages[rows], kl_weights[rows])

    def episode(self, problem: Problem, seed: int) -> Play:
        """The second attempt is a chat of its own, as the template writes it. Its prompt carries no loss."""
        first = yield problem
        before = self.actor.policy.prompt.turns(problem)
        turns = {"role": "assistant", "content": first.whole}, {"role": "user", "content": self.config.request}
        yield replace(problem, messages=(*(before[:-1] if is_prefilled(before) else before), *turns))
        return None

    def attempts(
        self, problems: Sequence[Problem], samples: int, sampling: Sampling, seed: int
    ) -> tuple[list[Rollout], list[Rollout]]:
        """The first and the second of each episode. A second that has no room is empty, and cut off."""
        limits = Episodes(max_tokens=2 * sampling.max_new_tokens + len(self.config.request.encode()) + TEMPLATE_TOKENS)
        episodes = roll_out(self.actor.policy, self.episode, limits, problems, samples, sampling, seed)
        seconds = [replace(each, earlier=()) if each.earlier else _empty(each) for each in episodes]
        return [replace(each.chats[0], episode=None) for each in episodes], seconds

    def evaluate(self) -> Metrics:
        evaluator = self.setup.evaluator
        sampling, seed = evaluator.sampling(self.config.policy.sampling), evaluator.config.seed
        attempts = self.attempts(evaluator.problems, evaluator.config.samples, sampling, seed)
        first, second = (evaluator.mark([rollout.attempt for rollout in row]) for row in attempts)
        return evaluator.summarise(second) | prefixed("eval", revision_figures(first, second))
