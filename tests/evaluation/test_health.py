"""A run that cannot learn says why, and stops."""

import json

import numpy as np
import pytest

from cooper_jax.evaluation.health import Health
from cooper_jax.storage.folder import RunFolder

SOUND = {
    "policy/flat_groups": 0.5,
    "reward/paid": 0.4,
    "reward/missing": 0,
    "rule/accuracy": 0.4,
    "rule/undecided": 0.1,
}
SOUND |= {"rule/bad_references": 0, "tokens/truncated": 0.0, "tokens/completion": 320, "tokens/mean_length": 10}
NOTHING = SOUND | {"policy/flat_groups": 1.0, "reward/paid": 0.0, "rule/accuracy": 0.0}
UNWATCHED = {name: value for name, value in NOTHING.items() if not name.startswith("rule/")}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (NOTHING | {"tokens/truncated": 1.0, "rule/undecided": 1.0}, "cut off"),
        (NOTHING | {"reward/paid": None, "reward/missing": 32}, "no score"),
        (NOTHING | {"reward/paid": None, "reward/missing": 32, "rule/bad_references": 32}, "cannot read"),
        (NOTHING | {"rule/undecided": 1.0}, "no answer"),
        (NOTHING | {"gate/trusted": 0}, "fails its tests"),
        (NOTHING | {"rule/accuracy": 0.4}, "Almost none of the answers"),
        (NOTHING | {"rule/accuracy": 1.0, "reward/paid": 1.0}, "solves every"),
        (NOTHING | {"reward/paid": 1.0}, "the same reward"),
        (NOTHING, "solves no problem"),
        (UNWATCHED, "the same reward"),
        (UNWATCHED | {"reward/paid": None, "reward/missing": 32}, "no score"),
    ],
)
def test_each_cause_is_named_once_and_then_stops_the_run(row, cause):
    health = Health(patience=10, batch_size=4)
    found = {step: each.message for step in range(1, 11) for each in health.observe(row)}
    assert list(found) == [5, 10] and all(cause in message for message in found.values())
    assert cause in health.why_stuck


def test_an_occasional_signal_a_small_batch_or_no_patience_keeps_a_run_going():
    def stops(rows, **settings):
        health = Health(**settings)
        return [step for step, row in enumerate(rows, 1) if (health.observe(row), health.why_stuck)[1]]

    assert stops(([NOTHING] * 9 + [SOUND]) * 5, patience=10, batch_size=4) == []
    assert stops([NOTHING] * 50, patience=10, batch_size=1) == [40]
    assert stops([NOTHING] * 50, patience=0, batch_size=4) == []
    assert stops([{"rm/loss": 0.1}] * 50, patience=10, batch_size=4) == []


@pytest.mark.parametrize("seed", range(5))
def test_a_resumed_run_finds_what_the_unbroken_one_does(seed):
    rng = np.random.default_rng(seed)
    rows, cut = [NOTHING if flat else SOUND for flat in rng.random(80) < 0.9], rng.integers(80)
    whole, resumed = Health(10, 4), Health(10, 4, rows[:cut])
    assert list(map(whole.observe, rows))[cut:] == list(map(resumed.observe, rows[cut:]))


@pytest.mark.slow
def test_a_run_whose_rollouts_are_all_cut_off_stops_early(tmp_path, train, capsys):
    options = "-b", "Run.recipe = @Grpo", "-b", "Sampling.max_new_tokens = 2", "--steps", 25
    metrics = train(tmp_path, *options, status=1)
    assert [row["policy/flat_groups"] for row in metrics] == [1] * 10 and (tmp_path / "checkpoints" / "10").exists()
    assert "Raise Sampling.max_new_tokens" in capsys.readouterr().err
    assert json.loads((tmp_path / "findings.jsonl").read_text().splitlines()[0])["kind"] == "notice"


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
