"""The policy's half of any RL recipe: sample groups, then take a policy-gradient step on their rewards."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from cooper_jax.errors import require
from cooper_jax.records import Metrics, Problem, Rollout
from cooper_jax.roles import Model, Policy, Review, Reviewer
from cooper_jax.roles.critic import Critic, ValueModel
from cooper_jax.roles.policy import branching
from cooper_jax.runs.settings import Run, Setup, prefixed
from cooper_jax.sampling import Sampling
from cooper_jax.sampling.generation import check_room
from cooper_jax.seeds import derive_seed
from cooper_jax.training.advantages import Advantage, flat_share, gae, group_advantages, group_token_advantages, whiten
from cooper_jax.training.exploration import Exploration
from cooper_jax.training.losses import Loss, Objective, PolicyLoss, ValueLoss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example, without_repeats
from cooper_jax.training.shaping import overlong_penalty


@dataclass(frozen=True)
class PolicyGradient:
    group_size: int = 16
    updates_per_step: int = 1  # A step's groups are split between this many optimiser updates.
    overlong_tokens: int = 0  # Over this many last tokens before the length limit, the reward falls by up to 1.
    shuffled: bool = False  # A control: deal each group's rewards to its rollouts at random.
    sampling: Sampling = field(default_factory=Sampling)
    advantage: Advantage = field(default_factory=Advantage)
    objective: Objective = field(default_factory=Objective)
    optimizer: Optimizer = field(default_factory=Optimizer)
    critic: Critic = field(default_factory=Critic)
    exploration: Exploration = field(default_factory=Exploration)

    def __post_init__(self) -> None:
        require(
            self.group_size >= (1 if self.advantage.estimator == "gae" else 2),
            "PolicyGradient.group_size must be at least 2: advantages compare samples. With a critic, 1 will do.",
        )
        require(self.updates_per_step >= 1, "PolicyGradient.updates_per_step must be positive.")
        require(
            0 <= self.overlong_tokens <= self.sampling.max_new_tokens,
            "PolicyGradient.overlong_tokens must be between 0 and Sampling.max_new_tokens.",
        )
        require(
            self.sampling.temperature > 0, "Sampling.temperature must be above 0 for RL, or a group's samples agree."
        )

    def check(self, run: Run) -> None:
        require(
            self.updates_per_step <= run.batch_size, "PolicyGradient.updates_per_step must not exceed Run.batch_size."
        )

    def require_plain(self, owner: str, shuffles: bool = False) -> None:
        """For a recipe that makes its own advantages, and so would ignore these settings."""
        require(
            self.advantage.estimator != "gae" and not self.objective.kl_in_reward and not self.overlong_tokens,
            f"{owner} cannot use a critic, Objective.kl_in_reward or PolicyGradient.overlong_tokens.",
        )
        require(
            self.exploration == Exploration() and (shuffles or not self.shuffled),
            f"{owner} cannot use Exploration{'' if shuffles else ' or PolicyGradient.shuffled'}.",
        )


class Actor:
    def __init__(
        self, config: PolicyGradient, setup: Setup, policy: Policy | None = None, name: str = "policy"
    ) -> None:
        """It trains `policy`, or else `Run.model`. `name` is the group of its metrics."""
        run = setup.run
        config.check(run)
        self.config, self.name, self.player = config, name, setup.player
        self._schedule, self._seed = setup.schedule, run.seed
        self.policy = policy or Policy.load(run.model, setup.placement, optimizer=config.optimizer, prompt=run.prompt)
        check_room(self.policy.network, config.sampling)
        self.reference: Policy | None = None
        if config.objective.kl:  # A resumed run starts from the base weights too, so this needs no checkpoint.
            lora = config.optimizer.lora
            if lora.rank and lora != self.policy.origin.lora:
                self.reference = self.policy.without_adapters()
            else:  # Adapters that go on from another run are part of the starting model.
                self.reference = self.policy.snapshot(exact=bool(lora.rank))
        uses_critic = config.advantage.estimator == "gae"
        self.critic = ValueModel(self.policy, config.critic, config.optimizer) if uses_critic else None

    @property
    def models(self) -> dict[str, Model]:
        return {"policy": self.policy, **({"critic": self.critic} if self.critic else {})}

    def sample(self, problems: Sequence[Problem], seed: int, first_group: int = 0) -> list[Rollout]:
        return self.player.sample(
            self.policy, problems, self.config.group_size, self.config.sampling, seed, first_group
        )

    def improve(
        self, rollouts: Sequence[Rollout], rewards: np.ndarray, token_rewards: Sequence[np.ndarray] = ()
    ) -> Metrics:
        """`rewards` are paid at each rollout's end, beside any `token_rewards`. A rollout with a NaN is left out.

        Only the tokens that the model wrote count: for the length, the KL term, the critic and the loss.
        """
        config = self.config
        is_by_token = token_rewards or (
            not self.critic and (config.objective.kl_in_reward or config.exploration.position)
        )
        require(
            not (is_by_token and any(rollout.earlier for rollout in rollouts)),
            "Rewards or bonuses for tokens, and Objective.kl_in_reward with no critic, need episodes of one chat.",
        )
        rewards = self.shaped(rollouts, rewards)
        if self.critic:  # It values each chat apart, and each ends in its episode's reward.
            rewards = np.repeat(rewards, [len(rollout.chats) for rollout in rollouts])
            rollouts = [replace(chat, earlier=()) for rollout in rollouts for chat in rollout.chats]
        lengths = [len(rollout.written) for rollout in rollouts]
        paid = list(map(_paid_to_written, rollouts, token_rewards) if token_rewards else map(np.zeros, lengths))
        for row, reward in zip(paid, rewards, strict=True):
            row[-1:] += reward
        scored = [number for number, row in enumerate(paid) if len(row) and np.isfinite(row).all()]
        rollouts, paid = [rollouts[number] for number in scored], [paid[number] for number in scored]

        groups, advantages = [rollout.group for rollout in rollouts], list[Any]()
        # Before the KL term's noise is in them. A critic compares rollouts across groups too.
        compared = [0] * len(groups) if self.critic else groups
        metrics = {f"{self.name}/flat_groups": flat_share(compared, [row.sum() for row in paid])}
        metrics |= self._charge_kl(rollouts, paid) if config.objective.kl_in_reward else {}
        if self.critic:
            advantages, critic_metrics = self._consult_critic(self.critic, rollouts, paid)
            metrics |= prefixed("critic", critic_metrics)
        elif token_rewards:
            advantages = group_token_advantages(paid, groups, config.advantage)
        else:
            advantages = list(group_advantages(np.array([row[-1] for row in paid]), groups, config.advantage))
        log_probs = [each.written_log_probs for each in rollouts]
        advantages = config.exploration.shaped(advantages, log_probs, groups, self._schedule.step)
        wanted = config.exploration.measured
        if measured := wanted and rollouts[:: max(len(rollouts) // wanted, 1)][:wanted]:
            counts = map(_of_written, measured, self.policy.read(branching, _examples(measured)))
            metrics[f"{self.name}/branching_factor"] = float(np.concatenate(list(counts)).mean())
        return self.update(rollouts, advantages) | metrics

    def shaped(self, rollouts: Sequence[Rollout], rewards: np.ndarray) -> np.ndarray:
        """The rewards as `improve` trains on them."""
        config, rewards = self.config, self.dealt(rollouts, rewards)
        if not config.overlong_tokens:
            return rewards
        longest = np.array(list(map(_longest_turn, rollouts)))
        return rewards + overlong_penalty(longest, config.sampling.max_new_tokens, config.overlong_tokens)

    def dealt(self, rollouts: Sequence[Rollout], rewards: np.ndarray) -> np.ndarray:
        """The rewards as they are, unless `PolicyGradient.shuffled` makes this run a control."""
        rewards, groups = np.array(rewards, float), np.array([rollout.group for rollout in rollouts])
        random = np.random.default_rng(derive_seed(self._seed, self._schedule.step, "shuffled"))
        for group in np.unique(groups) if self.config.shuffled else ():
            scored = (groups == group) & np.isfinite(rewards)
            rewards[scored] = random.permutation(rewards[scored])
        return rewards

    def update(
        self, rollouts: Sequence[Rollout], advantages: Sequence[Any] | np.ndarray, kl_weights: np.ndarray | None = None
    ) -> Metrics:
        """An advantage is one number for a rollout, or one for each token written. KL weights scale `Objective.kl`."""
        config, temperature = self.config, self.config.sampling.temperature
        flat = flat_share([rollout.group for rollout in rollouts], [np.sum(each) for each in advantages])
        rows = [row for row, rollout in enumerate(rollouts) for _ in rollout.chats]  # Each has its episode's advantage.
        rollouts, advantages = [chat for each in rollouts for chat in each.chats], [advantages[row] for row in rows]
        kl_weights = None if kl_weights is None else kl_weights[rows]
        reference = None if config.objective.kl_in_reward else self.reference
        targets = {"advantage": advantages} | ({} if kl_weights is None else {"kl_weight": kl_weights})
        parts = self._deal(rollouts, targets, sampled=[each.written_log_probs for each in rollouts])
        if reference is None:
            parts = [_without_idle(part, config.objective.reduction == "token") for part in parts]
        if reference:
            parts = [_given(part, "reference", reference.log_probs(_plain(part), temperature)) for part in parts]
        if len(parts) > 1:
            parts = [_given(part, "old", self.policy.log_probs(_plain(part), temperature)) for part in parts]
        loss = PolicyLoss(config.objective, temperature, config.sampling.max_new_tokens)
        return prefixed(self.name, {"kl": 0.0, "flat_groups": flat} | _update_on_each(self.policy, loss, parts))

    def _charge_kl(self, rollouts: Sequence[Rollout], paid: Sequence[np.ndarray]) -> Metrics:
        """Take the k1 estimate out of `paid`: from each token for a critic, and otherwise from the whole rollout."""
        if self.reference is None or not rollouts:
            return {}
        references = self.reference.log_probs(_examples(rollouts), self.config.sampling.temperature)
        estimates = [
            _of_written(rollout, rollout.log_probs - row) for rollout, row in zip(rollouts, references, strict=True)
        ]
        for row, estimate in zip(paid, estimates, strict=True):
            if self.critic:
                row -= self.config.objective.kl * estimate
            else:
                row[-1] -= self.config.objective.kl * estimate.sum()
        return {f"{self.name}/kl": float(np.concatenate(estimates).mean())}

    def _consult_critic(
        self, critic: ValueModel, rollouts: Sequence[Rollout], paid: Sequence[np.ndarray]
    ) -> tuple[list[np.ndarray], Metrics]:
        """Whitened GAE advantages. The critic then learns the returns that they imply."""
        config, values = self.config.advantage, list(map(_of_written, rollouts, critic.values(_examples(rollouts))))
        advantages = [gae(*row, config.gae_discount, config.gae_lambda) for row in zip(paid, values, strict=True)]
        returns = [advantage + value for advantage, value in zip(advantages, values, strict=True)]
        parts = self._deal(rollouts, {"returns": returns}, old=values)
        return whiten(advantages), _update_on_each(critic, ValueLoss(self.config.critic.clip), parts)

    def _deal(
        self, rollouts: Sequence[Rollout], targets: Mapping[str, Any], **same_if_repeated: Sequence[Any]
    ) -> list[list[Example]]:
        """Each update's examples. Groups are dealt out in turn, and a repeat is computed once and counted twice."""
        count = self.config.updates_per_step
        turn = {group: number % count for number, group in enumerate(sorted({each.group for each in rollouts}))}
        parts = []
        for part in range(count):
            rows = [row for row, rollout in enumerate(rollouts) if turn[rollout.group] == part]
            examples = _examples([rollouts[row] for row in rows])
            for name, column in targets.items():
                examples = _given(examples, name, [_spread(rollouts[row], column[row]) for row in rows])
            distinct, copy_of = without_repeats(examples)
            for name, column in same_if_repeated.items():
                by_copy = {copy: _spread(rollouts[row], column[row]) for copy, row in zip(copy_of, rows, strict=True)}
                distinct = _given(distinct, name, by_copy.values())
            counted = zip(distinct, Counter(copy_of).values(), strict=True)
            parts.append([replace(example, weight=float(count)) for example, count in counted])
        return parts


def reviewing_actor(config: PolicyGradient, review: Review, setup: Setup) -> tuple[Reviewer, Actor]:
    """A verifier that writes its verdicts, from `Run.reward_model` or else `Run.model`, and its actor."""
    (source, role), limit = setup.reward_start, config.sampling.max_new_tokens
    model = Reviewer.load(
        source,
        setup.placement,
        optimizer=config.optimizer,
        role=role,
        convert=True,
        review=review,
        max_new_tokens=limit,
    )
    return model, Actor(config, setup, model, "rm")


def _examples(rollouts: Sequence[Rollout]) -> list[Example]:
    return [Example(rollout.prompt, rollout.tokens, mask=rollout.mask) for rollout in rollouts]


def _longest_turn(rollout: Rollout) -> int:
    """The length limit is for each turn."""
    masks = [[True] * len(chat.tokens) if chat.mask is None else chat.mask.tolist() for chat in rollout.chats]
    return max((len(list(run)) for mask in masks for is_written, run in groupby(mask) if is_written), default=0)


def _of_written(rollout: Rollout, values: np.ndarray) -> np.ndarray:
    return values if rollout.mask is None else values[rollout.mask]


def _spread(rollout: Rollout, values: Any) -> Any:
    """Values for the tokens that the model wrote, as values for all tokens."""
    if rollout.mask is None or not np.ndim(values):
        return values
    spread = np.zeros(len(rollout.tokens))
    spread[rollout.mask] = values
    return spread


def _paid_to_written(rollout: Rollout, token_rewards: np.ndarray) -> np.ndarray:
    """A reward on a token that the model did not write goes to the last one that it did."""
    rewards = np.array(token_rewards, np.float64)
    return rewards if rollout.mask is None else np.add.reduceat(rewards, rollout.written)


def _plain(examples: Sequence[Example]) -> list[Example]:
    return [Example(example.prefix, example.tokens) for example in examples]


def _given(examples: Sequence[Example], target: str, values: Iterable[Any]) -> list[Example]:
    return [example.given(**{target: value}) for example, value in zip(examples, values, strict=True)]


def _update_on_each(model: Model, loss: Loss, parts: Sequence[Sequence[Example]]) -> Metrics:
    filled = list(filter(None, parts)) or [[]]  # Empty ones would dilute the means.
    updates = [model.update(loss, part) for part in filled]
    names = sorted(set().union(*updates))
    means = {name: float(np.mean([update.get(name, 0.0) for update in updates])) for name in names}
    return means | {"skipped": updates[-1]["skipped"]}


def _without_idle(examples: list[Example], by_token: bool) -> list[Example]:
    """With no KL term, a rollout whose advantage is 0 has no gradient, and only counts in the loss's mean.

    The loss is proportional to the advantages, so scaling the others keeps that mean. An update with no other rollout
    keeps one, since Adam's momentum must still take its step.
    """

    def weight(some: list[Example]) -> float:
        return float(sum(each.weight * (each.loss_tokens if by_token else 1) for each in some))

    active = [example for example in examples if np.any(example.targets.advantage)] or examples[:1]
    share = weight(active) / max(weight(examples), 1)
    return _given(active, "advantage", [example.targets.advantage * share for example in active])
