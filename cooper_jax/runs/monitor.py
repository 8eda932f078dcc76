"""Watches an RL run's rollouts: compares the reward with the rule, and keeps some rollouts to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cooper_jax.data import row_of
from cooper_jax.errors import require
from cooper_jax.records import Finish, Metrics, Rollout, Verdict
from cooper_jax.rules import Judgement


@dataclass(frozen=True)
class Monitor:
    saved_rollouts: int = 16  # Of each step, in the run's rollouts folder.

    def __post_init__(self) -> None:
        require(self.saved_rollouts >= 0, "Monitor.saved_rollouts must not be negative.")


class Watcher:
    def __init__(self, config: Monitor) -> None:
        self.config = config
        self._rows: list[dict[str, Any]] = []

    def observe(self, rollouts: Sequence[Rollout], rewards: np.ndarray, judgements: Sequence[Judgement]) -> Metrics:
        verdicts = np.array([judgement.verdict.value for judgement in judgements])
        scored = np.isfinite(rewards)
        lengths = [len(rollout.tokens) for rollout in rollouts]
        for row in range(min(self.config.saved_rollouts, len(rollouts))):
            notes = {"reward": float(rewards[row]), "verdict": verdicts[row], "finish": rollouts[row].finish}
            self._rows.append(row_of(rollouts[row].attempt) | notes)
        return {
            "reward/mean": float(rewards[scored].mean()) if scored.any() else float("nan"),
            "reward/missing": int((~scored).sum()),
            "rule/accuracy": float(np.mean(verdicts == Verdict.CORRECT)),
            "rule/undecided": float(np.mean(verdicts == Verdict.UNDECIDED)),
            "rule/errors": int(np.sum(verdicts == Verdict.ERROR)),
            "rule/bad_references": sum(judgement.bad_reference for judgement in judgements),
            "tokens/completion": sum(lengths),
            "tokens/mean_length": float(np.mean(lengths)),
            "tokens/truncated": float(np.mean([rollout.finish is Finish.LENGTH for rollout in rollouts])),
            "policy/entropy": -float(np.concatenate([rollout.log_probs for rollout in rollouts]).mean()),
        }

    def take_rollouts(self) -> list[dict[str, Any]]:
        rows, self._rows = self._rows, []
        return rows
