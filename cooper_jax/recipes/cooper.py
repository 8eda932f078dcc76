"""Cooper (arXiv 2508.05613): GRPO with a reward model, which examples checked by the rule train at every step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar, Literal

import numpy as np

from cooper_jax.actors.actor import Actor, PolicyGradient
from cooper_jax.actors.reward import Reward, check_reward
from cooper_jax.assistants.loading import check_assistant
from cooper_jax.errors import require
from cooper_jax.gating.gate import Gate
from cooper_jax.gating.referral import REFERRALS
from cooper_jax.parallel import hosts
from cooper_jax.records import Attempt, Metrics, Problem, Rollout, Verdict
from cooper_jax.rewards.specs import GATED, REWARD_MODEL, RewardSpec, by_source, specs_in
from cooper_jax.roles import Model, VerifyRM
from cooper_jax.roles.verify_rm import balanced
from cooper_jax.rules import Judgement
from cooper_jax.runs.bootstrap import Bootstrap, stage_of
from cooper_jax.runs.settings import Run, Setup, prefixed
from cooper_jax.seeds import derive_seed
from cooper_jax.synthesis.augment import Augmentation, augment, without_working
from cooper_jax.synthesis.negatives import Negatives, NegativeWriter, make_decoys, pick_mistakes, pick_positives
from cooper_jax.synthesis.notations import Rewriter, witness
from cooper_jax.training.losses import RewardLoss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example


@dataclass(frozen=True)
class Cooper:
    """The defaults add a gate and remedies to the published method. configs/parts/cooper_paper.gin takes them away."""

    reads: ClassVar[Literal["problems", "attempts"]] = "problems"
    restores_reward_model: ClassVar[bool] = True
    takes_environment: ClassVar[bool] = True

    reward: RewardSpec | None = None  # None is the gated reward model; with no veto, the bare one.
    threshold: float | None = 0.5  # The reward is 1 for a score above this, or else 0. None uses the score.
    veto: bool = True  # Never reward what the rule refutes.
    pointwise: float = 1.0  # The weight of a cross-entropy term. The pairwise loss lets all scores drift together.
    on_policy_negatives: int = 1  # Wrong rollouts of each group to train on, which is where hacks first appear.
    decoys: int = 1  # Rollouts of each group that the rule cannot read, trained on under another problem's reference.
    notations: float = 0.5  # The share of its rows whose reference is put in a form that the rule cannot decide.
    augmentation: Augmentation = field(
        default_factory=lambda: Augmentation(swapped_references=1.0, rewritten_answers=0.3, degenerate=0.3)
    )
    gate: Gate = field(default_factory=Gate)
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    policy: PolicyGradient = field(default_factory=PolicyGradient)
    reward_model: Optimizer = field(default_factory=Optimizer)
    negatives: Negatives = field(default_factory=Negatives)

    def __post_init__(self) -> None:
        for name in ("pointwise", "on_policy_negatives", "decoys"):
            require(getattr(self, name) >= 0, f"Cooper.{name} must not be negative.")
        require(0 <= self.notations <= 1, "Cooper.notations must be between 0 and 1.")
        has_singles = self.on_policy_negatives or self.decoys or self.augmentation != Augmentation()
        require(
            self.pointwise or not has_singles,
            "With Cooper.pointwise = 0 only pairs teach the reward model. Switch off on_policy_negatives, decoys "
            'and Augmentation too: include "configs/parts/cooper_paper.gin" does.',
        )

    @property
    def spec(self) -> RewardSpec:
        return (GATED if self.veto else REWARD_MODEL) if self.reward is None else self.reward

    def scorers_of(self, source: str) -> list[str]:
        """Those that a source's rows must suit."""
        return specs_in(self.spec, source) + ["rule"] * (not by_source(self.spec))

    def reward_model_stage(self, run: Run) -> Run:
        """The run that makes a reward model, for a command that names none."""
        return stage_of(run, self.bootstrap, self.policy.sampling, self.reward_model)

    def check(self, setup: Setup) -> None:
        check_reward(self, setup)
        self.policy.check(setup.run)
        if self.negatives.source != "edit":
            check_assistant(self.negatives.source)

    def start(self, setup: Setup) -> "CooperRecipe":
        return CooperRecipe(self, setup)


class CooperRecipe:
    def __init__(self, config: Cooper, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self.writer = NegativeWriter(config.negatives, setup.rule, setup.placement)
        self.state: dict[str, Any] = {"steps_without_negatives": 0}
        self.reward = Reward(config, setup, self.state, config.reward_model)
        assert isinstance(self.reward.model, VerifyRM)
        self.reward_model = self.reward.model
        self.actor = Actor(config.policy, setup)
        self.models: Mapping[str, Model] = self.actor.models | {"reward": self.reward_model}

    def step(self, problems: Sequence[Problem], seed: int) -> Metrics:
        rollouts = self.actor.sample(problems, seed)
        attempts = [rollout.attempt for rollout in rollouts]
        judgements = self.setup.rule.submit(attempts)  # Runs on the host while the device scores.
        payment = self.reward.pay(attempts, judgements, seed)
        scores = self.score_unconfirmed(attempts, judgements.result()) if self.reward.gate else payment.scores
        wait_for_batch = hosts.meanwhile(
            lambda: self.reward_model_batch(rollouts, judgements.result(), scores, seed), self.writer.works_in_threads
        )
        metrics = self.actor.improve(rollouts, payment.paid)
        examples, counts = wait_for_batch()
        update = self.reward_model.update(RewardLoss(pairwise=1.0, pointwise=self.config.pointwise), examples)
        shaped = self.actor.shaped(rollouts, payment.paid)
        metrics |= self.setup.watcher.observe(rollouts, payment, judgements.result(), shaped=shaped)
        return metrics | self.reward.metrics | prefixed("rm", update | counts)

    def score_unconfirmed(self, attempts: Sequence[Attempt], judgements: Sequence[Judgement]) -> np.ndarray:
        """The model's score of each attempt that the rule does not accept. Behind the gate, few were put to it."""
        doubted = np.array([judgement.verdict is not Verdict.CORRECT for judgement in judgements])
        scores = np.ones(len(attempts))
        scores[doubted] = self.reward_model.score(list(compress(attempts, doubted)))
        return scores

    def reward_model_batch(
        self, rollouts: Sequence[Rollout], judgements: Sequence[Judgement], scores: np.ndarray, seed: int
    ) -> tuple[list[Example], Metrics]:
        """What the reward model will learn from this step, all of it confirmed by the rule."""
        config, state = self.config, self.state
        judgements = REFERRALS[self.setup.rule.domain].trainable([each.attempt for each in rollouts], judgements)
        positives = pick_positives(rollouts, judgements, derive_seed(seed, "positives"))
        pairs = self.writer.pairs(positives, derive_seed(seed, "negatives"))
        streak = self.writer.count_failures(state["steps_without_negatives"], len(positives), len(pairs))
        state["steps_without_negatives"] = streak

        mistakes = pick_mistakes(rollouts, judgements, scores, config.on_policy_negatives)
        variants = augment(positives + mistakes, config.augmentation, self.setup.rule, derive_seed(seed, "variants"))
        decoys = make_decoys(
            rollouts, judgements, scores, config.decoys, self.reward.decoys, derive_seed(seed, "decoys")
        )
        singles = [*mistakes, *(variant for row in variants for variant in row), *decoys]

        if self.reward.gate:
            state["notations"] = witness(state.get("notations", {}), [r.attempt for r in rollouts], judgements, scores)
            singles += without_working(positives + mistakes, self.setup.rule, derive_seed(seed, "answers"))
            examples = self.for_blind_spots(pairs, singles, seed)
        else:
            examples = self.reward_model.pairs(pairs) + self.reward_model.examples(singles)
        groups = len(rollouts) // config.policy.group_size
        return examples, {"positives": len(positives), "pairs": len(pairs), "pair_yield": len(pairs) / groups}

    def for_blind_spots(
        self, pairs: Sequence[tuple[Attempt, Attempt]], singles: Sequence[Attempt], seed: int
    ) -> list[Example]:
        """Behind the gate the model pays only where it has no labels, so its rows are made to look like those."""
        rewrite = Rewriter(self.state["notations"], self.config.notations, seed)
        examples = self.reward_model.pairs([rewrite.pair(*pair) for pair in pairs])
        return balanced(examples + self.reward_model.examples([rewrite.single(row) for row in singles]))

    def evaluate(self) -> Metrics:
        sampling = self.config.policy.sampling
        return self.setup.evaluator.evaluate(self.actor.policy, sampling, self.reward.scorer, self.reward_model)
