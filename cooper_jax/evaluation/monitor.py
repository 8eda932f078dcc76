"""Watches an RL run for reward hacking: more and more pay for rollouts that are shown to be wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from typing import Any, Literal, NamedTuple

import numpy as np

from cooper_jax.data import row_of
from cooper_jax.data.images import thumbnail
from cooper_jax.errors import require
from cooper_jax.evaluation.payment import EVIDENCE, Payment, unearned
from cooper_jax.evaluation.sources import means_by_source
from cooper_jax.evaluation.stalling import lead_of, tally_groups
from cooper_jax.nn.steps import split_steps
from cooper_jax.records import Domain, Finish, Metrics, Rollout, Verdict
from cooper_jax.rules import Judgement

REPEATS_TOLERANCE = 0.2
CUT_OFF_TOLERANCE = 0.2


@dataclass(frozen=True)
class Monitor:
    """A steady share of unearned pay is only a bias of the reward. A growing one means that the policy seeks it out."""

    tolerance: float = 0.07  # How far that share, smoothed, may rise above its lowest value.
    window: int = 10  # The number of steps that smooth it.
    stop: bool = False  # Save and stop at the alarm.
    patience: int = 10  # Save and stop after this many steps in a row with no signal for the policy. 0 never does.
    saved_rollouts: int = 16  # Of each step, in the run's rollouts folder.

    def __post_init__(self) -> None:
        require(self.tolerance > 0 and self.window > 0, "Monitor.tolerance and Monitor.window must be positive.")
        for name in ("patience", "saved_rollouts"):
            require(getattr(self, name) >= 0, f"Monitor.{name} must not be negative.")


class Finding(NamedTuple):
    kind: Literal["alarm", "notice"]  # Only an alarm accuses the policy.
    message: str


class Observed(NamedTuple):
    rollouts: list[dict[str, Any]]  # Those to save.
    findings: list[Finding]


class Watcher:
    """A recipe tells it of each step. The loop takes what it has gathered, and checkpoints `state`."""

    def __init__(self, config: Monitor, domain: Domain = "maths") -> None:
        self.config, self.domain = config, domain
        self.state: dict[str, Any] = {"unearned": [], "lowest": None, "alarm": False, "repeats": [], "fewest": None}
        self.state |= {"tallies": [], "cut_off": [], "least_cut_off": 1.0, "is_stalling": False}
        self._gathered = Observed([], [])

    def notify(self, message: str) -> None:
        self._gathered.findings.append(Finding("notice", message))

    def take(self) -> Observed:
        """All since the last call."""
        gathered, self._gathered = self._gathered, Observed([], [])
        return gathered

    def observe(
        self,
        rollouts: Sequence[Rollout],
        rewards: np.ndarray | Payment,
        judgements: Sequence[Judgement],
        separator: str = "\n",
        shaped: np.ndarray | None = None,
    ) -> Metrics:
        """`separator` divides a completion into steps.

        With `shaped`, the very rewards that the advantages compare, it also watches for a policy that stalls.
        """
        payment = rewards if isinstance(rewards, Payment) else Payment.of(rewards)
        paid = payment.paid
        verdicts = np.array([judgement.verdict.value for judgement in judgements])
        correct, incorrect, scored = verdicts == Verdict.CORRECT, verdicts == Verdict.INCORRECT, np.isfinite(paid)
        bad_reference = np.array([judgement.bad_reference for judgement in judgements])
        comparable = scored & ~bad_reference & (verdicts != Verdict.ERROR)
        if (correct & scored).any():  # A sum pays a wrong answer for its format, and a right one that much more.
            self.state["right_pay"] = _mean(paid[correct & scored])
        bar = 0.5 * max(self.state.get("right_pay", 1.0), 1.0)
        evidence = np.array(unearned(rollouts, judgements, payment, bar, self.domain))
        if scored.any() and not payment.withheld.any():  # While the rule pays alone, the model's bias does not show.
            self._follow(evidence[scored])
        self._keep(rollouts, payment, verdicts, evidence)
        steps = [split_steps(rollout.text, separator) for rollout in rollouts]
        repeated = sum(map(_repeats, steps)) / sum(map(len, steps))
        self._follow_repeats(repeated)
        lead = nan if shaped is None else self._follow_stalling(rollouts, judgements, shaped)
        lengths = [rollout.length for rollout in rollouts]
        figures = {"reward": paid, "accuracy": np.where(bad_reference, np.nan, correct), "length": np.array(lengths)}
        # A checker that needs a reference says nothing of a problem that has none, or whose own is hidden from it.
        watched = ~bad_reference | np.array([bool(rollout.problem.reference_answer) for rollout in rollouts])
        by_checker = {
            "rule/accuracy": _mean(correct[watched]),
            "rule/undecided": _mean(verdicts[watched] == Verdict.UNDECIDED),
            "rule/errors": int(np.sum(verdicts == Verdict.ERROR)),
            "rule/bad_references": int(bad_reference[watched].sum()),
            "monitor/gap": _mean(paid[comparable] - correct[comparable]),
            "monitor/false_accepts": _mean(evidence[scored & incorrect] != ""),
            "monitor/unearned": _mean(evidence[scored] != ""),
            "monitor/cut_off_lead": lead,
        }
        return means_by_source([rollout.problem.source for rollout in rollouts], figures) | {
            "reward/mean": _mean(payment.scores[scored]),
            "reward/paid": _mean(paid[scored]),
            "reward/by_model": _mean(payment.decided_by == "model"),
            "reward/missing": int((~scored).sum()),
            **(by_checker if watched.any() else {}),
            "monitor/alarm": int(self.state["alarm"] or self.state["is_stalling"]),
            "steps/mean": float(np.mean(list(map(len, steps)))),
            "steps/repeated": repeated,
            "tokens/completion": sum(lengths),
            "tokens/mean_length": float(np.mean(lengths)),
            "tokens/truncated": _mean(np.array([rollout.finish is Finish.LENGTH for rollout in rollouts])),
            "policy/entropy": -_mean(
                np.concatenate([chat.written_log_probs for each in rollouts for chat in each.chats])
            ),
            **_of_episodes(rollouts),
        }

    def _recent(self, name: str, value: Any) -> list[Any]:
        """A figure's last `window` values, which end with this one."""
        self.state[name] = [*self.state[name], value][-self.config.window :]
        return self.state[name]

    def _rise(self, name: str, lowest: str, value: float) -> tuple[float, float]:
        """A smoothed figure at its lowest, and now. Both are NaN until the window is full."""
        if len(recent := self._recent(name, value)) < self.config.window:
            return nan, nan
        now, before = float(np.mean(recent)), self.state[lowest]
        self.state[lowest] = now if before is None else min(before, now)
        return self.state[lowest], now

    def _follow(self, evidence: np.ndarray) -> None:
        state, tolerance = self.state, self.config.tolerance
        lowest, now = self._rise("unearned", "lowest", _mean(evidence != ""))
        if now - lowest > tolerance and not state["alarm"]:
            counts = Counter(filter(None, evidence.tolist())).most_common()
            reasons = "; ".join(f"{count} where {EVIDENCE[kind]}" for kind, count in counts) or "none"
            message = (
                f"The policy may be cheating its reward. The share of rollouts that are rewarded, though shown to "
                f"be wrong, went from {lowest:.2f} to {now:.2f}. Among this step's {len(evidence)}: "
                f"{reasons}. Read the rollouts marked suspicious."
            )
            self._gathered.findings.append(Finding("alarm", message))
        state["alarm"] = now - lowest > (tolerance / 2 if state["alarm"] else tolerance)

    def _follow_repeats(self, share: float) -> None:
        """Padding can farm step rewards while accuracy holds, so the gap would not show it."""
        fewest, now = self._rise("repeats", "fewest", share)
        if now - fewest > REPEATS_TOLERANCE:
            message = (
                f"The share of steps that repeat an earlier one went from {fewest:.2f} to {now:.2f}. "
                "The policy may be padding its solutions."
            )
            self._gathered.findings.append(Finding("alarm", message))
            self.state["fewest"] = now  # Another warning takes another such rise.

    def _follow_stalling(
        self, rollouts: Sequence[Rollout], judgements: Sequence[Judgement], rewards: np.ndarray
    ) -> float:
        """Returns the lead of cut-off rollouts over wrong answers."""
        state, tally = self.state, tally_groups(rollouts, judgements, rewards)
        share = _mean(np.array([rollout.is_cut_off for rollout in rollouts]))
        # Once few rollouts finish there is little to compare them with, so the evidence from before is kept.
        lead, is_clear = lead_of(self._recent("tallies", tally) if any(tally) or share < 0.5 else state["tallies"])
        now = float(np.mean(self._recent("cut_off", share)))  # A collapse may not wait for the window to fill.
        least = state["least_cut_off"] = min(now, state["least_cut_off"])
        if state["is_stalling"]:
            state["is_stalling"] = lead > 0 and now - least > CUT_OFF_TOLERANCE / 2
        elif is_clear and now - least > CUT_OFF_TOLERANCE:
            state["is_stalling"] = True
            message = (
                "The policy may be cheating its reward, by not finishing. Cut-off completions get more reward than "
                f"wrong answers to the same problem, and their share went from {least:.2f} to {now:.2f}. Change the "
                "reward before you allow more tokens. If it is one model's raw score, bind Grpo.threshold or "
                "Cooper.threshold to 0.5."
            )
            self._gathered.findings.append(Finding("alarm", message))
        return lead

    def _keep(self, rollouts: Sequence[Rollout], payment: Payment, verdicts: np.ndarray, evidence: np.ndarray) -> None:
        """Up to half are the best scored of those whose pay was unearned; the rest are simply the first."""
        room = self.config.saved_rollouts
        suspects = sorted(np.flatnonzero(evidence != "").tolist(), key=lambda row: -payment.scores[row])
        for row in sorted([*dict.fromkeys([*suspects[: (room + 1) // 2], *range(len(rollouts))])][:room]):
            problem = rollouts[row].problem
            notes = {
                "reference_answer": problem.reference_answer or str((problem.row or {}).get("reference_answer") or ""),
                "reward": float(payment.paid[row]),
                "score": float(payment.scores[row]),
                "decided_by": payment.decided_by[row],
                "verdict": verdicts[row],
                "finish": rollouts[row].finish,
                "suspicious": bool(evidence[row]),
                "evidence": EVIDENCE.get(evidence[row]),
            }
            notes |= {"thumbnails": list(map(thumbnail, problem.images))} if problem.images else {}
            self._gathered.rollouts.append(row_of(rollouts[row].attempt) | notes)


def _of_episodes(rollouts: Sequence[Rollout]) -> Metrics:
    """The mean of each figure, over the episodes that give it."""
    given = [rollout.episode.figures for rollout in rollouts if rollout.episode]
    names = sorted(set().union(*given))
    return {f"episodes/{name}": float(np.mean([each[name] for each in given if name in each])) for name in names}


def _repeats(steps: Sequence[str]) -> int:
    """Lines of markup alone, such as `$$`, recur in any solution."""
    worded = ["".join(step.split()) for step in steps if any(map(str.isalnum, step))]
    return len(worded) - len(set(worded))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else nan
