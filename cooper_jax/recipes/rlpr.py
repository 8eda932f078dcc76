"""RLPR (arXiv 2506.18254): with no verifier, reasoning is paid by how likely it makes the reference answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.actor import Actor, PolicyGradient
from cooper_jax.errors import require
from cooper_jax.records import Finish, Metrics, Problem, Rollout
from cooper_jax.roles import Model
from cooper_jax.runs.settings import Setup
from cooper_jax.text.thinking import continuation, reply_start
from cooper_jax.training.losses import Objective
from cooper_jax.training.packing import Example, share_prefix


@dataclass(frozen=True)
class Rlpr:
    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    reads_reward_model: ClassVar[bool] = False

    marks: tuple[str, str] = ("<answer>", "</answer>")  # Around the answer, which ends the reply. The second may be "".
    format_weight: float = 0.1
    filter_share: float = 0.5  # Drop a group whose rewards' deviation is under this share of its moving average.
    filter_after: int = 10  # Steps in which that average forms.
    policy: PolicyGradient = field(
        default_factory=lambda: PolicyGradient(8, objective=Objective(clip_high=0.27, kl=0.0))
    )

    def __post_init__(self) -> None:
        require(self.marks[0], "Rlpr.marks needs an opening mark.")
        require(0 <= self.format_weight <= 1, "Rlpr.format_weight must be between 0 and 1.")
        require(min(self.filter_share, self.filter_after) >= 0, "Rlpr's filter takes no negative number.")

    def scorers_of(self, source: str) -> list[str]:
        return ["rule"]  # Every row needs a reference, though the rule only looks on.

    def start(self, setup: Setup) -> "RlprRecipe":
        return RlprRecipe(self, setup)


def probability_reward(probabilities: np.ndarray, baseline: float) -> float:
    """Their arithmetic mean, which one rare token sways less than it would a product, above the baseline."""
    return float(np.maximum(probabilities.mean() - baseline, 0.0))


def before_answer(text: str, marks: tuple[str, str]) -> str | None:
    """Up to where its one answer begins. None if it is not in the format."""
    start, (opening, closing) = reply_start(text), marks
    if start is None or text.count(opening, start) != 1 or not text.rstrip().endswith(closing.rstrip()):
        return None
    return text.removesuffix(text[text.index(opening, start) + len(opening) :].lstrip())


class RlprRecipe:
    def __init__(self, config: Rlpr, setup: Setup) -> None:
        self.config, self.setup, self.actor = config, setup, Actor(config.policy, setup)
        self.models: Mapping[str, Model] = self.actor.models
        self.state: dict[str, Any] = {}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        config, rollouts = self.config, self.actor.sample(problems, seed)
        judgements = self.setup.rule.submit([rollout.attempt for rollout in rollouts])
        gains, in_format = self.gains(rollouts)
        rewards = (1 - config.format_weight) * gains + config.format_weight * in_format

        spreads = np.nan_to_num(rewards).reshape(len(problems), -1).std(axis=1)
        latest = float(spreads.mean())
        usual = self.state["spread"] = 0.99 * self.state.get("spread", latest) + 0.01 * latest
        dropped = (spreads < config.filter_share * usual) & (self.setup.schedule.step > config.filter_after)
        metrics = self.actor.improve(rollouts, np.where(np.repeat(dropped, config.policy.group_size), np.nan, rewards))
        metrics |= {"reward/format": float(in_format.mean()), "policy/dropped_groups": float(dropped.mean())}
        return metrics | self.setup.watcher.observe(rollouts, rewards, judgements.result())

    def gains(self, rollouts: Sequence[Rollout]) -> tuple[np.ndarray, np.ndarray]:
        """Each rollout's probability reward, and whether it is in the format, without which it has none."""
        marks = self.config.marks
        heads = {row: before_answer(each.attempt.completion, marks) for row, each in enumerate(rollouts)}
        kept = {row: head for row, head in heads.items() if head and rollouts[row].finish is not Finish.LENGTH}
        firsts = {each.group: each for each in rollouts}  # A baseline is its prompt's, so no rollout can lower its own.
        examples = [self.with_reference(each, marks[0]) for each in firsts.values()]
        examples += [self.with_reference(rollouts[row], head) for row, head in kept.items()]
        chances = [np.exp(row) for row in self.actor.policy.log_probs(examples)]
        baselines, gains = dict(zip(firsts, chances, strict=False)), np.zeros(len(rollouts))
        for row, own in zip(kept, chances[len(firsts) :], strict=True):
            gains[row] = probability_reward(own, baselines[rollouts[row].group].mean())
        return gains, np.isin(np.arange(len(rollouts)), list(kept)).astype(float)

    def with_reference(self, rollout: Rollout, head: str) -> Example:
        """The reference's tokens as they would follow `head`, whose last space may merge into the first of them."""
        head, encode = continuation(rollout.opening, head), self.actor.policy.tokenizer.encode_reply
        whole = encode(head + rollout.problem.reference_answer)
        shared = len(share_prefix([whole, np.append(encode(head), -1)])[0].prefix)
        return Example(np.concatenate([rollout.prompt, whole[:shared]]), whole[shared:])

    def evaluate(self) -> Metrics:
        return self.setup.evaluator.evaluate(self.actor.policy, self.config.policy.sampling)
