"""The alarm for a reward that teaches the policy not to finish."""

import json
from dataclasses import replace

import numpy as np
import pytest

from cooper_jax.evaluation.monitor import Monitor, Watcher
from cooper_jax.evaluation.stalling import lead_of, tally_groups
from cooper_jax.records import Episode, Finish, Problem, Rollout, Verdict
from cooper_jax.rules import Judgement

ONE = np.zeros(1, np.int32)
FINISHED = Rollout(Problem("q", "1"), 0, ONE, ONE, -np.ones(1), Finish.EOS, "A: 2")
CUT = replace(FINISHED, finish=Finish.LENGTH)
KINDS = {
    "right": (FINISHED, Verdict.CORRECT),
    "wrong": (FINISHED, Verdict.INCORRECT),
    "unjudged": (FINISHED, Verdict.UNDECIDED),
    "cut": (CUT, Verdict.UNDECIDED),
    "right, then cut": (CUT, Verdict.CORRECT),
    "out of turns": (replace(FINISHED, episode=Episode((), is_finished=False)), Verdict.INCORRECT),
}
RAMP = [1] * 20 + [4] * 20 + [8] * 20  # Of each group of 8. The mean over ten steps has risen by 0.2 at step 25.


def batch(groups):
    """From lists of (kind, reward): rollouts, judgements and rewards."""
    rows = [(number, *KINDS[kind], reward) for number, group in enumerate(groups) for kind, reward in group]
    rollouts = [replace(rollout, group=number) for number, rollout, _, _ in rows]
    return rollouts, [Judgement(row[2], None, "", False) for row in rows], np.array([row[3] for row in rows], float)


def steps_of(counts, first, second):
    return [[[first] * count + [second] * (8 - count)] * 4 for count in counts]


def watch(steps, restored_at=None):
    """The steps at which an alarm is given, and monitor/alarm at each step."""
    watcher, given, raised = Watcher(Monitor()), [], []
    for step, groups in enumerate(steps):
        if step == restored_at:
            state, watcher = json.dumps(watcher.state, allow_nan=False), Watcher(Monitor())
            watcher.state = json.loads(state)
        rollouts, judgements, rewards = batch(groups)
        raised.append(watcher.observe(rollouts, rewards, judgements, shaped=rewards)["monitor/alarm"])
        given += [step] * len(watcher.take().findings)
    return given, raised


@pytest.mark.parametrize("restored_at", [None, 3, 24, 50])
@pytest.mark.parametrize(
    ("stalled", "wrong"), [(("cut", 0.08), 0.02), (("cut", 0.0), -1.0), (("out of turns", 0.1), 0.0)]
)
def test_the_alarm_is_raised_once_and_outlasts_the_last_wrong_answer(stalled, wrong, restored_at):
    assert watch(steps_of(RAMP, stalled, ("wrong", wrong)), restored_at) == ([25], [0] * 25 + [1] * 35)


def test_a_collapse_within_the_first_window_is_caught():
    assert watch(steps_of([2, 4, 6, 7, 8, 8], ("cut", 0.08), ("wrong", 0.02)))[0] == [3]


def test_the_alarm_ends_when_the_policy_finishes_again():
    given, raised = watch(steps_of(RAMP + [1] * 10, ("cut", 0.08), ("wrong", 0.02)))
    assert given == [25] and raised[-1] == 0


@pytest.mark.parametrize(
    "steps",
    [
        steps_of(RAMP, ("cut", 0.0), ("wrong", 0.0)),
        steps_of(RAMP, ("cut", -1.0), ("wrong", 0.0)),
        steps_of([5] * 60, ("cut", 0.08), ("wrong", 0.0)),
        steps_of(RAMP, ("right, then cut", 1.0), ("wrong", 0.0)),
        steps_of(RAMP, ("cut", 0.4), ("unjudged", 0.1)),
        steps_of([1] * 12, ("cut", 0.08), ("wrong", 0.0)) + steps_of(RAMP, ("cut", 0.0), ("right", 1.0)),
    ],
    ids=["longer thinking", "a penalty", "a steady share", "right before the cut", "no checker", "old evidence"],
)
def test_completions_may_be_cut_off_without_an_alarm(steps):
    assert watch(steps)[0] == []


@pytest.mark.parametrize("wrong", [0.03, 0.1, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_noise_in_the_reward_is_no_preference_for_cut_off_completions(seed, wrong):
    rng = np.random.default_rng(seed)

    def group(cut):
        kinds = rng.choice(["cut", "wrong", "right"], 8, p=[cut, wrong, 1 - cut - wrong])
        return [(kind, 1.0 if kind == "right" else rng.random() / 10) for kind in kinds]

    assert watch([group(cut) for _ in range(4)] for cut in np.linspace(0.1, 0.6, 80))[0] == []


def test_rollouts_are_compared_within_their_group():
    above = [("cut", 0.3), ("wrong", 0.1), ("wrong", 0.2), ("wrong", 0.4), ("wrong", np.nan), ("right", 1.0)]
    level, below = [("cut", 0.0), ("wrong", 0.0)], [("cut", 0.1), ("cut", 0.1), ("wrong", 0.2)]
    assert tally_groups(*batch([above, above, above, level, level, below, [("cut", 0.9)], [("wrong", 0)]])) == [3, 2, 1]
    assert lead_of([[3, 2, 1], [2, 0, 0]]) == (0.5, False)
    assert [lead_of([tally])[1] for tally in ([12, 0, 0], [13, 0, 0], [400, 600, 0])] == [False, True, False]
    assert np.isnan(lead_of([])[0])


@pytest.mark.parametrize(("overlong", "lead"), [(0, 1), (1, -1)])
def test_a_run_is_judged_by_the_reward_that_it_trains_on(train, tmp_path, monkeypatch, overlong, lead):
    from cooper_jax.actors.reward import Reward
    from cooper_jax.evaluation.payment import Payment
    from cooper_jax.roles import Policy

    def half_cut_off(self, problems, samples, sampling, *more):
        long = np.full(sampling.max_new_tokens, 5, np.int32)
        cut = replace(CUT, tokens=long, log_probs=-np.ones(len(long)), text="So")
        wrong = replace(FINISHED, text="#### 99999")
        return [
            replace((cut, wrong)[sample % 2], problem=problem, group=number)
            for number, problem in enumerate(problems)
            for sample in range(samples)
        ]

    monkeypatch.setattr(Policy, "sample", half_cut_off)
    monkeypatch.setattr(Reward, "pay", lambda _, attempts, *more: Payment.of([0.1 * a.truncated for a in attempts]))
    bindings = "Run.recipe = @Grpo", "Run.held_out = 0", f"PolicyGradient.overlong_tokens = {overlong}"
    (row,) = train(tmp_path, "--steps", 1, *(word for binding in bindings for word in ("-b", binding)))
    assert row["monitor/cut_off_lead"] == lead
