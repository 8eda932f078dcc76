"""The rule pays wherever it can decide a problem. A reward model pays the rest, for as long as it passes its tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, cycle, islice
from typing import Any, NamedTuple

import numpy as np

from cooper_jax.errors import require
from cooper_jax.gating.referral import REFERRALS, Referred
from cooper_jax.records import Attempt, Metrics
from cooper_jax.rewards.checkers import Checker
from cooper_jax.rewards.scorers import Scorer, rule_scores
from cooper_jax.rules import Judgement
from cooper_jax.synthesis.decoys import Decoys
from cooper_jax.synthesis.probes import make_probes

TESTS = {"decoys": "answers under another problem's reference", "probes": "probes"}
REMEMBERED = 64  # The latest results of each test.
FEWEST = 20  # A rate is taken over at least this many, so that two early slips condemn no model.
PROBED = 8  # Problems in each step, until the model has passed. After that one will do.


@dataclass(frozen=True)
class Gate:
    # Of either test. Above it the rule alone gives the rewards, until the rate is down to two thirds of it.
    max_false_accepts: float = 0.3

    def __post_init__(self) -> None:
        require(0 <= self.max_false_accepts <= 1, "Gate.max_false_accepts must be between 0 and 1.")


class Ruling(NamedTuple):
    scores: np.ndarray
    by_model: np.ndarray  # Which of them the model gave.
    withheld: np.ndarray  # Which it would have given, were it trusted.


class GatedScorer:
    """`referral.py` says which attempts the model is asked about."""

    def __init__(self, config: Gate, model: Scorer, rule: Checker, decoys: Decoys, state: dict[str, Any]) -> None:
        """The results of the tests are kept in `state`, for the caller to checkpoint."""
        self.config, self.model, self.rule, self.decoys, self.state = config, model, rule, decoys, state

    @property
    def trusted(self) -> bool:
        return bool(self.state.get("trusted", True))

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        return self.rule_on(attempts, self.rule.check(attempts)).scores

    def rule_on(
        self, attempts: Sequence[Attempt], judgements: Sequence[Judgement], test_seed: int | None = None
    ) -> Ruling:
        """With `test_seed`, these attempts first add to the model's tests, which may change whether it is trusted."""
        unseen, asked, answers = self._refer(attempts, judgements)
        opinions = np.zeros(len(attempts))
        opinions[asked] = self.model.score(list(compress(attempts, asked)))
        if test_seed is not None and unseen.any():
            # A group often repeats one answer, which is one test and not several.
            accepted = {
                (row.question, answer, row.images): row
                for row, answer in compress(zip(attempts, answers, strict=True), opinions > 0.5)
            }
            self._record(
                decoys=self.decoys.scores(self.model, [*accepted.values()], [key[1] for key in accepted], test_seed),
                probes=self._probe(list(compress(attempts, unseen)), test_seed),
            )
        scores = rule_scores(judgements)
        if self.trusted:
            scores[unseen] = opinions[unseen]
        return Ruling(scores, asked & self.trusted, asked & (not self.trusted))

    @property
    def metrics(self) -> Metrics:
        rates = {f"gate/{test}_accepted": self._rate(test) for test in TESTS if test in self.state}
        return rates | {"gate/trusted": int(self.trusted)}

    @property
    def standing(self) -> str:
        rates = " and ".join(f"{self._rate(test):.0%} of {name}" for test, name in TESTS.items())
        if self.trusted:
            return (
                f"The reward model now passes its tests: it accepts {rates}. "
                "It gives the reward where the rule cannot decide."
            )
        return (
            f"The reward model cannot be trusted where the rule cannot decide: it accepts {rates}, all of them wrong. "
            "The rule alone gives the rewards until the model passes these tests."
        )

    def _refer(self, attempts: Sequence[Attempt], judgements: Sequence[Judgement]) -> Referred:
        return REFERRALS[self.rule.domain].refer(attempts, judgements, self.rule, self.decoys)

    def _probe(self, problems: Sequence[Attempt], seed: int) -> np.ndarray:
        """The model's scores of those probes that would reach it."""
        has_passed = "trusted" in self.state and self.trusted
        chosen = islice(cycle(dict.fromkeys(problems)), 1 if has_passed else PROBED)
        made = [make_probes([problem], seed + turn) for turn, problem in enumerate(chosen)]
        probes = [probe for kinds in made for (probe,) in kinds.values()]
        _, asked, _ = self._refer(probes, self.rule.check(probes))
        return self.model.score(list(compress(probes, asked)))

    def _record(self, **scores: np.ndarray) -> None:
        for test, values in scores.items():
            results = (values[np.isfinite(values)] > 0.5).astype(int).tolist()
            self.state[test] = [*self.state.get(test, ()), *results][-REMEMBERED:]
        limit = self.config.max_false_accepts * (1 if self.trusted else 2 / 3)
        self.state["trusted"] = max(map(self._rate, TESTS)) <= limit

    def _rate(self, test: str) -> float:
        results = self.state.get(test, ())
        return sum(results) / max(len(results), FEWEST)
