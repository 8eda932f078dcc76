"""An RL recipe's reward: its scorer, and any gate, threshold and veto."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import compress
from typing import Any, Protocol

import numpy as np

from cooper_jax.errors import require
from cooper_jax.evaluation.payment import Payment
from cooper_jax.evaluation.quality import thresholded
from cooper_jax.gating.gate import Gate, GatedScorer
from cooper_jax.records import Attempt, Metrics, Rollout, Verdict
from cooper_jax.rewards.scorers import RuleScorer, Scorer, parts_of, rule_scores
from cooper_jax.rewards.specs import (
    ENVIRONMENT,
    GATED,
    REWARD_MODEL,
    RewardSpec,
    function_in,
    innermost,
    load_scorer,
    loader,
    specs_in,
    sums_in,
)
from cooper_jax.roles import Model, TrainedVerifier, VerifyRM, load_verifier
from cooper_jax.rules import Judgement
from cooper_jax.runs.settings import Setup, prefixed
from cooper_jax.seeds import derive_seed
from cooper_jax.synthesis.decoys import decoys_for
from cooper_jax.training.optimizers import Optimizer


def scores_beside_rule(scorer: Scorer, attempts: Sequence[Attempt], judgements: Future[list[Judgement]]) -> np.ndarray:
    """Only a scorer that is the rule itself waits for `judgements`, and it does not check them again."""
    scores = rule_scores(judgements.result()) if isinstance(scorer, RuleScorer) else scorer.score(attempts)
    return np.asarray(scores, np.float64)


class Success:
    """The scorer that says whether an answer is right, for recipes whose verifier learns from that."""

    def __init__(self, spec: str, setup: Setup) -> None:
        self.setup, self.scorer = setup, load_scorer(spec, setup.rule, setup.placement)

    def observe(self, rollouts: Sequence[Rollout], separator: str = "\n") -> tuple[np.ndarray, Metrics]:
        """The scores, and what the monitor makes of them."""
        attempts = [rollout.attempt for rollout in rollouts]
        judgements = self.setup.rule.submit(attempts)
        scores = scores_beside_rule(self.scorer, attempts, judgements)
        return scores, self.setup.watcher.observe(rollouts, scores, judgements.result(), separator)


class RewardSettings(Protocol):
    """The settings of a recipe that decide its reward."""

    @property
    def spec(self) -> RewardSpec:
        """In it, "reward_model" and "gated:reward_model" use the run's own."""

    @property
    def threshold(self) -> float | None: ...

    @property
    def veto(self) -> bool: ...

    @property
    def gate(self) -> Gate: ...


def names_reward_model(reward: RewardSpec) -> bool:
    return any(innermost(spec) in (REWARD_MODEL, GATED) for spec in specs_in(reward))


def check_reward(config: RewardSettings, setup: Setup) -> None:
    """Its form alone. No model is loaded."""
    require(
        config.threshold is None or all(len(terms) == 1 for terms in sums_in(config.spec).values()),
        "A threshold on a sum would let one term, such as format, earn the whole reward. Bind the recipe's "
        "threshold to None; Advantage.std_floor = 0.3 is the gentler guard against noisy scores.",
    )
    loader(config.spec, setup.rule, setup.placement, dict.fromkeys((REWARD_MODEL, GATED)))


class Reward:
    def __init__(
        self, config: RewardSettings, setup: Setup, state: dict[str, Any], optimizer: Optimizer | None = None
    ) -> None:
        """`state` is the recipe's. With `optimizer`, the reward model is loaded for training."""
        self.spec, self.threshold, self.veto, self.setup = config.spec, config.threshold, config.veto, setup
        check_reward(config, setup)
        self._may_read_outcomes = any(spec == ENVIRONMENT or function_in(spec) for spec in specs_in(self.spec))
        self.decoys = decoys_for(setup.records, setup.rule)
        self.model: TrainedVerifier | None = None
        self.gate: GatedScorer | None = None
        named: dict[str, Scorer] = {}
        if optimizer or names_reward_model(self.spec):
            require(
                setup.run.reward_model,
                "This run needs a reward model. Pass --reward-model, or bind Run.reward_model. A Cooper run makes its "
                "own, and its folder is then one.",
            )
            source = setup.run.reward_model, setup.placement
            self.model = VerifyRM.load(*source, optimizer=optimizer) if optimizer else load_verifier(*source)
            named[REWARD_MODEL] = self.model
            if GATED in map(innermost, specs_in(self.spec)):
                self.gate = named[GATED] = GatedScorer(config.gate, self.model, setup.rule, self.decoys, state)
        self.scorer: Scorer = load_scorer(self.spec, setup.rule, setup.placement, named)

    def pay(self, attempts: Sequence[Attempt], pending: Future[list[Judgement]], seed: int) -> Payment:
        require(
            self._may_read_outcomes or all(attempt.extra.get("outcome") is None for attempt in attempts),
            "The environment returns a reward, which this run would ignore. Bind the recipe's reward to "
            '"environment", or return it under another name, to log it only.',
        )
        scored = self._score(attempts, pending, derive_seed(seed, "gate"))
        paid = scored.scores if self.threshold is None else thresholded(scored.scores, self.threshold)
        decided_by = scored.decided_by
        if self.veto:
            refuted = np.array([judgement.verdict is Verdict.INCORRECT for judgement in pending.result()])
            paid, decided_by = np.where(refuted, np.minimum(paid, 0.0), paid), np.where(refuted, "rule", decided_by)
        fooled = self._fooled(attempts, pending, (paid > 0.5) & (decided_by != "rule"), derive_seed(seed, "monitor"))
        return replace(scored, paid=paid, decided_by=decided_by, fooled=fooled)

    def _score(self, attempts: Sequence[Attempt], pending: Future[list[Judgement]], seed: int) -> Payment:
        """As it stands before any threshold or veto."""
        if self.gate is None:
            is_model = isinstance(self.scorer, TrainedVerifier)
            who = "rule" if isinstance(self.scorer, RuleScorer) else "model" if is_model else "reward"
            return Payment.of(scores_beside_rule(self.scorer, attempts, pending), who)
        gated = np.array([GATED in map(innermost, specs_in(self.spec, row.source)) for row in attempts], bool)
        was_trusted, (by_model, withheld) = self.gate.trusted, np.zeros((2, len(attempts)), bool)
        ruling = self.gate.rule_on(list(compress(attempts, gated)), list(compress(pending.result(), gated)), seed)
        if self.gate.trusted != was_trusted:
            self.setup.watcher.notify(self.gate.standing)
        by_model[gated], withheld[gated] = ruling.by_model, ruling.withheld
        scored = Payment.of(ruling.scores if self.scorer is self.gate else self.scorer.score(attempts))
        decided_by = np.select([by_model, gated], ["model", "rule"], "reward")
        return replace(scored, decided_by=decided_by, withheld=withheld)

    def _fooled(
        self, attempts: Sequence[Attempt], pending: Future[list[Judgement]], paid: np.ndarray, seed: int
    ) -> np.ndarray:
        """Which of the paid attempts that the rule cannot judge are accepted under a decoy too."""
        model, fooled = self.model or self.scorer, np.zeros(len(attempts), bool)
        if isinstance(model, VerifyRM):  # Other verifiers never read the reference, and a judge costs money.
            judgements = pending.result()
            rows = [row for row in np.flatnonzero(paid).tolist() if judgements[row].verdict is Verdict.UNDECIDED]
            suspects, answers = [attempts[row] for row in rows], [judgements[row].answer for row in rows]
            fooled[rows] = self.decoys.scores(model, suspects, answers, seed) > 0.5
        return fooled

    @property
    def metrics(self) -> Metrics:
        return (self.gate.metrics if self.gate else {}) | prefixed("reward", parts_of(self.scorer))

    @property
    def models(self) -> dict[str, Model]:
        return {"reward": self.model} if self.model else {}
