"""Watches an RL run for reward hacking: a reward that climbs while the rule's accuracy does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cooper_jax.data import row_of
from cooper_jax.errors import require
from cooper_jax.nn.steps import split_steps
from cooper_jax.records import Finish, Metrics, Rollout, Verdict
from cooper_jax.rules import Judgement

REPEATS_TOLERANCE = 0.2


@dataclass(frozen=True)
class Monitor:
    """The gap is the mean reward less the rule's accuracy. A steady gap is only a bias; a growing one is the alarm."""

    tolerance: float = 0.07  # How far the smoothed gap may rise above its lowest value.
    window: int = 10  # The number of steps that smooth it.
    stop: bool = False  # Save and stop at the alarm.
    saved_rollouts: int = 16  # Of each step, in the run's rollouts folder.

    def __post_init__(self) -> None:
        require(self.tolerance > 0 and self.window > 0, "Monitor.tolerance and Monitor.window must be positive.")
        require(self.saved_rollouts >= 0, "Monitor.saved_rollouts must not be negative.")


class Watcher:
    """After `observe`, the loop takes `rollouts` and `finding`. It checkpoints `state`."""

    def __init__(self, config: Monitor) -> None:
        self.config = config
        self.state: dict[str, Any] = {"recent": [], "lowest": None, "alarm": False, "repeats": [], "fewest": None}
        self.rollouts: list[dict[str, Any]] = []
        self.finding: str | None = None

    def observe(
        self, rollouts: Sequence[Rollout], rewards: np.ndarray, judgements: Sequence[Judgement], separator: str = "\n"
    ) -> Metrics:
        """`separator` divides a completion into steps."""
        verdicts = np.array([judgement.verdict.value for judgement in judgements])
        correct, incorrect, scored = verdicts == Verdict.CORRECT, verdicts == Verdict.INCORRECT, np.isfinite(rewards)
        bad_reference = np.array([judgement.bad_reference for judgement in judgements])
        cut_off = np.array([rollout.finish is Finish.LENGTH for rollout in rollouts])
        comparable = scored & ~bad_reference & (verdicts != Verdict.ERROR)
        if comparable.any():
            self._follow(_mean(rewards[comparable]), _mean(correct[comparable]))
        self._keep(
            rollouts, rewards, verdicts, suspects=comparable & (incorrect | (cut_off & ~correct)) & (rewards > 0.5)
        )
        steps = [split_steps(rollout.text, separator) for rollout in rollouts]
        repeated = sum(map(_repeats, steps)) / sum(map(len, steps))
        self._follow_repeats(repeated)
        lengths = [len(rollout.tokens) for rollout in rollouts]
        return {
            "reward/mean": _mean(rewards[scored]),
            "reward/missing": int((~scored).sum()),
            "rule/accuracy": _mean(correct),
            "rule/undecided": _mean(verdicts == Verdict.UNDECIDED),
            "rule/errors": int(np.sum(verdicts == Verdict.ERROR)),
            "rule/bad_references": int(bad_reference.sum()),
            "monitor/gap": _mean(rewards[comparable] - correct[comparable]),
            "monitor/false_accepts": _mean(rewards[scored & incorrect] > 0.5),
            "monitor/alarm": int(self.state["alarm"]),
            "steps/mean": float(np.mean(list(map(len, steps)))),
            "steps/repeated": repeated,
            "tokens/completion": sum(lengths),
            "tokens/mean_length": float(np.mean(lengths)),
            "tokens/truncated": _mean(cut_off),
            "policy/entropy": -_mean(np.concatenate([rollout.log_probs for rollout in rollouts])),
        }

    def _follow(self, reward: float, accuracy: float) -> None:
        state, config = self.state, self.config
        state["recent"] = [*state["recent"], [reward, accuracy]][-config.window :]
        if len(state["recent"]) < config.window:
            return
        reward, accuracy = np.mean(state["recent"], axis=0).tolist()
        if state["lowest"] is None or reward - accuracy < state["lowest"][0] - state["lowest"][1]:
            state["lowest"] = [reward, accuracy]
        reward_then, accuracy_then = state["lowest"]
        # A reward that pays less than the rule would is catching up, not being cheated.
        rise = (reward - accuracy) - max(reward_then - accuracy_then, 0.0)
        if rise > config.tolerance and not state["alarm"]:
            self.finding = (
                f"Reward and accuracy have parted: the reward went from {reward_then:.2f} to {reward:.2f} while the "
                f"rule's accuracy went from {accuracy_then:.2f} to {accuracy:.2f}. The policy may be cheating its "
                "reward. Read the rollouts marked suspicious."
            )
        state["alarm"] = rise > (config.tolerance / 2 if state["alarm"] else config.tolerance)

    def _follow_repeats(self, share: float) -> None:
        """Padding can farm step rewards while accuracy holds, so the gap would not show it."""
        state, window = self.state, self.config.window
        state["repeats"] = [*state["repeats"], share][-window:]
        if len(state["repeats"]) < window:
            return
        now = float(np.mean(state["repeats"]))
        state["fewest"] = now if state["fewest"] is None else min(state["fewest"], now)
        if now - state["fewest"] > REPEATS_TOLERANCE and not self.finding:
            self.finding = (
                f"The share of steps that repeat an earlier one went from {state['fewest']:.2f} to {now:.2f}. "
                "The policy may be padding its solutions."
            )
            state["fewest"] = now  # Another warning takes another such rise.

    def _keep(
        self, rollouts: Sequence[Rollout], rewards: np.ndarray, verdicts: np.ndarray, suspects: np.ndarray
    ) -> None:
        """Up to half are the best-paid wrong or unfinished answers; the rest are simply the first."""
        room = self.config.saved_rollouts
        best_paid = sorted(np.flatnonzero(suspects).tolist(), key=lambda row: -rewards[row])[: (room + 1) // 2]
        for row in sorted([*dict.fromkeys([*best_paid, *range(len(rollouts))])][:room]):
            notes = {"reward": float(rewards[row]), "verdict": verdicts[row], "finish": rollouts[row].finish}
            self.rollouts.append(row_of(rollouts[row].attempt) | notes | {"suspicious": bool(suspects[row])})


def _repeats(steps: Sequence[str]) -> int:
    """Lines of markup alone, such as `$$`, recur in any solution."""
    worded = ["".join(step.split()) for step in steps if any(map(str.isalnum, step))]
    return len(worded) - len(set(worded))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else float("nan")
