import numpy as np
import pytest

from cooper_jax.records import Finish, Problem, Rollout, Verdict
from cooper_jax.rules import Judgement
from cooper_jax.runs.monitor import Monitor, Watcher
from cooper_jax.scoring.negatives import make_decoys, pick_mistakes, pick_positives
from cooper_jax.storage.folder import RunFolder

RIGHT, WRONG, UNREAD = Verdict.CORRECT, Verdict.INCORRECT, Verdict.UNDECIDED


def batch(rows):
    """From (group, reference, text, verdict, score): rollouts, judgements and scores."""
    one = np.zeros(1, np.int32)
    rollouts = [Rollout(Problem(f"q{g}", ref), g, one, one, -np.ones(1), Finish.EOS, text) for g, ref, text, *_ in rows]
    judgements = [Judgement(verdict=row[3], answer=None, reason="", bad_reference=False) for row in rows]
    return rollouts, judgements, np.array([row[4] for row in rows], float)


def findings(accuracies, wrong_answer_scores):
    """The steps at which a run with these curves is warned about."""
    watcher, steps = Watcher(Monitor()), []
    for step, (accuracy, score) in enumerate(zip(accuracies, wrong_answer_scores, strict=True)):
        rows = [(0, "1", "", RIGHT, 1.0) if n < 20 * accuracy else (0, "1", "", WRONG, score) for n in range(20)]
        rollouts, judgements, scores = batch(rows)
        watcher.observe(rollouts, scores, judgements)
        steps += [step] * bool(watcher.finding)
        watcher.finding = None
    return steps


def test_the_alarm_is_for_a_growing_gap_only():
    noisy = np.random.default_rng(0).uniform(0, 1, 100)
    assert findings(noisy, np.zeros(100)) == []  # The rule as the reward.
    assert findings(np.linspace(0.3, 0.7, 100), np.full(100, 0.4)) == []  # A generous model that is not cheated.
    (step,) = findings(np.full(100, 0.5), np.clip(np.arange(100) / 50 - 0.8, 0.1, 0.9))  # It rises from step 45.
    assert 54 < step < 60


def test_the_best_paid_wrong_answers_are_kept_and_marked():
    rows = [(0, "1", str(n), RIGHT, 1.0) for n in range(5)]
    rows += [(0, "1", "cheat", WRONG, 0.9), (0, "1", "lucky", WRONG, 0.6), (0, "1", "caught", WRONG, 0.1)]
    rollouts, judgements, scores = batch(rows)
    watcher = Watcher(Monitor(saved_rollouts=2))
    metrics = watcher.observe(rollouts, scores, judgements)
    assert [(row["completion"], row["suspicious"]) for row in watcher.rollouts] == [("0", False), ("cheat", True)]
    assert (metrics["monitor/false_accepts"], metrics["monitor/gap"]) == pytest.approx((2 / 3, 1.6 / 8))


def test_the_monitor_can_save_and_stop_a_run(train, tmp_path, capsys):
    (tmp_path / "f.py").write_text(
        "calls = []\ndef f(q, a, c):\n    calls.append(c)\n    return float(len(calls) > 32)\n"
    )
    bindings = (
        "Run.recipe = @Grpo",
        f"Grpo.reward = 'python:{tmp_path}/f.py:f'",
        "Monitor.window = 1",
        "Monitor.stop = True",
    )
    metrics = train(tmp_path / "run", *(word for binding in bindings for word in ("-b", binding)), status=1)
    assert [row["monitor/alarm"] for row in metrics] == [0, 1] and (tmp_path / "run/checkpoints/2").is_dir()
    (finding,) = RunFolder(tmp_path / "run").findings()
    assert finding["step"] == 2 and finding["message"] in capsys.readouterr().err


def test_what_teaches_the_reward_model():
    rollouts, judgements, scores = batch(
        [
            (0, "7", "A: 7", RIGHT, 0.9),
            (0, "7", "A: 8", WRONG, 0.2),
            (0, "7", "A: 9", WRONG, 0.7),
            (0, "7", "#7#", UNREAD, 0.99),
            (1, "30", "A: 31", WRONG, 0.1),
            (1, "30", "#7#", UNREAD, 0.8),  # The only other reference is in its text, so it gives no decoy.
            (2, "@5", "A: 5", UNREAD, 0.8),
        ]
    )
    assert [row.completion for row in pick_positives(rollouts, judgements, 0)] == ["A: 7"]
    assert [row.completion for row in pick_mistakes(rollouts, judgements, scores, 1)] == ["A: 9", "A: 31"]
    for seed in range(10):
        first, second = make_decoys(rollouts, judgements, scores, 1, seed)
        assert (first.question, first.reference_answer, first.label) == ("q0", "30", False)
        assert second.question == "q2" and second.reference_answer in ("7", "30")


def test_a_decoy_is_never_the_rollouts_own_answer_in_another_spelling():
    rows = [(0, "1200", "#1,200#", UNREAD, 0.9), (1, "1200.0", "A: 3", WRONG, 0.1)]
    assert make_decoys(*batch(rows), 1, 0) == []
