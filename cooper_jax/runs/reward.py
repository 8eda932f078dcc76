"""What an RL recipe pays its policy."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from cooper_jax.errors import require
from cooper_jax.records import Attempt, Metrics, Rollout, Verdict
from cooper_jax.roles import Model, TrainedVerifier, VerifyRM, load_verifier
from cooper_jax.rules import Judgement
from cooper_jax.runs.settings import Setup
from cooper_jax.scoring.quality import thresholded
from cooper_jax.scoring.scorers import RuleScorer, Scorer, rule_scores
from cooper_jax.scoring.specs import load_reward, load_scorer
from cooper_jax.training.learner import Optimizer

REWARD_MODEL = "reward_model"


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


class Reward:
    """`spec` is a scorer or {scorer: weight}, in which "reward_model" stands for the run's own."""

    def __init__(
        self, spec: str | Mapping[str, float], threshold: float | None, setup: Setup, optimizer: Optimizer | None = None
    ) -> None:
        """With `optimizer`, the reward model is loaded for training."""
        terms = {spec: 1.0} if isinstance(spec, str) else spec
        require(
            threshold is None or len(terms) == 1,
            "A threshold on a sum would let one term, such as format, earn the whole reward. Bind the recipe's "
            "threshold to None; Advantage.std_floor = 0.3 is the gentler guard against noisy scores.",
        )
        self.threshold = threshold
        self.model: TrainedVerifier | None = None
        if optimizer or any(term.rpartition(":")[2] == REWARD_MODEL for term in terms):
            require(
                setup.run.reward_model,
                "This run needs a reward model. Pass --reward-model, or bind Run.reward_model. To train one: "
                "`cooper train verifyrm_smollm2_cpu --data LABELLED --out RUN`.",
            )
            source = setup.run.reward_model, setup.placement
            self.model = VerifyRM.load(*source, optimizer=optimizer) if optimizer else load_verifier(*source)
        self.scorer: Scorer = load_reward(
            terms, setup.rule, setup.placement, {REWARD_MODEL: self.model} if self.model else {}
        )

    def score(self, attempts: Sequence[Attempt], judgements: Future[list[Judgement]]) -> np.ndarray:
        """Scores before any threshold."""
        return scores_beside_rule(self.scorer, attempts, judgements)

    def paid(self, scores: np.ndarray, judgements: Future[list[Judgement]], veto: bool) -> np.ndarray:
        """After the threshold. With `veto`, a rollout that the rule calls `incorrect` gets no more than 0."""
        paid = scores if self.threshold is None else thresholded(scores, self.threshold)
        if not veto:
            return paid
        refuted = [judgement.verdict is Verdict.INCORRECT for judgement in judgements.result()]
        return np.where(refuted, np.minimum(paid, 0.0), paid)

    @property
    def models(self) -> dict[str, Model]:
        return {"reward": self.model} if self.model else {}
