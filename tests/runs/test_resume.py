import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from cooper_jax.cli import main
from cooper_jax.parallel import Hardware
from cooper_jax.recipes.cooper import CooperRecipe
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.storage import checkpoints
from cooper_jax.storage.folder import RunFolder
from cooper_jax.training.optimizers import Optimizer


def final_state(run):
    """Both models and both optimisers, and the loop's own state."""
    placement = Hardware(fsdp=1).place()
    kinds = {"policy": Policy, "reward": VerifyRM}
    models = {name: kind.load(run, placement, optimizer=Optimizer()) for name, kind in kinds.items()}
    like = {name: model.weights for name, model in models.items()}
    like |= {f"{name}_optimizer": model.learner.state_shapes for name, model in models.items()}
    directory = RunFolder(run).checkpoints
    return checkpoints.restore(directory, checkpoints.saved_steps(directory)[-1], like)


def assert_same_run(run, metrics, unbroken, steps=5):
    assert metrics == unbroken[1] and [row["step"] for row in metrics] == list(range(1, steps + 1))
    (arrays, state), (expected_arrays, expected_state) = final_state(run), final_state(unbroken[0])
    jax.tree.map(np.testing.assert_array_equal, arrays, expected_arrays)
    assert state == expected_state
    assert (run / "rollouts/000005.jsonl").read_text() == (unbroken[0] / "rollouts/000005.jsonl").read_text()


@pytest.mark.slow
def test_a_run_resumes_exactly_after_a_new_process_stopped_in_an_epoch(tmp_path, train, cooper_config, unbroken):
    command = [sys.executable, "-m", "cooper_jax", "train", cooper_config, "--out", tmp_path, "--steps", "3", "--json"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(finished.stdout)["step"] == 3
    metrics = train(tmp_path)
    assert_same_run(tmp_path, metrics, unbroken)
    assert metrics[0]["policy/kl"] == 0 and metrics[3]["policy/kl"] > 1e-4  # The reference is still the base model.


def test_a_run_resumes_exactly_at_the_end_of_an_epoch(tmp_path, train, unbroken):
    train(tmp_path, "--steps", 2)
    assert_same_run(tmp_path, train(tmp_path), unbroken)


def test_steps_logged_after_the_last_checkpoint_are_logged_once(tmp_path, train, unbroken):
    train(tmp_path, "--steps", 4, "-b", "Run.checkpoint_every = 2")
    shutil.rmtree(tmp_path / "checkpoints/4")
    with open(tmp_path / "metrics.jsonl", "a") as file:
        file.write('{"step": 5, "rew')
    assert_same_run(tmp_path, train(tmp_path), unbroken)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, train, unbroken, capsys):
    train(tmp_path, "--steps", 4, "-b", "Run.checkpoint_every = 1")
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["3", "4"]
    for file in (tmp_path / "checkpoints/4/reward").rglob("d/*"):
        file.write_bytes(b"broken")
    assert main(["export", str(tmp_path), "--role", "reward", "--out", str(tmp_path / "export")]) == 2
    assert "that of step 3 is whole" in capsys.readouterr().err and not (tmp_path / "export").exists()
    assert_same_run(tmp_path, train(tmp_path), unbroken)
    assert "step 4 cannot be read" in capsys.readouterr().err


def test_a_save_in_the_background_holds_its_own_step(tmp_path, train, unbroken):
    """The next step reuses the buffers that are being saved."""
    background = "-b", "Hardware.background_saves = True", "-b", "Run.checkpoint_every = 1"
    train(tmp_path, "--steps", 4, *background)
    shutil.rmtree(tmp_path / "checkpoints/4")
    assert os.listdir(tmp_path / "checkpoints") == ["3"]
    assert_same_run(tmp_path, train(tmp_path, *background), unbroken)


@pytest.mark.parametrize("background", [False, True])
def test_a_save_that_has_no_room_leaves_the_last_one(tmp_path, train, unbroken, capsys, background):
    options = "-b", "Run.keep_checkpoints = 1", "-b", f"Hardware.background_saves = {background}"
    train(tmp_path, "--steps", 2, *options)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, limits[1]))  # Room for the logs, and not for the weights.
    try:
        train(tmp_path, "--steps", 4, "-b", "Run.checkpoint_every = 1", *options, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not save step 3" in capsys.readouterr().err
    assert checkpoints.saved_steps(RunFolder(tmp_path).checkpoints) == [2]
    assert_same_run(tmp_path, train(tmp_path), unbroken)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_lose_nothing(tmp_path, train, cooper_config, unseen_file):
    steps, run, rng = 60, tmp_path / "killed", random.Random(0)
    options = ["--steps", steps, "-b", f"Run.eval_data = '{unseen_file}'", "-b", "Run.eval_every = 7"]
    options += ["-b", "Run.held_out = 4"]
    expected = tmp_path / "whole", train(tmp_path / "whole", *options)
    command = [sys.executable, "-m", "cooper_jax", "train", cooper_config, "--out", run, *options, "--quiet"]
    command += ["-b", "Run.checkpoint_every = 2"]
    start_up_s, torn_saves = 4.0, 0
    for kill in range(20):
        saving = "-b", f"Hardware.background_saves = {rng.random() < 0.5}"
        with open(tmp_path / "log.txt", "a") as log:
            process = subprocess.Popen([*map(str, command), *saving], stderr=log)
        started, logged = time.monotonic(), len(RunFolder(run).metrics())
        try:
            if kill % 4 == 1:  # While it starts, restores or rewinds.
                time.sleep(rng.uniform(0.5, 1) * start_up_s)
            else:
                while len(RunFolder(run).metrics()) <= logged and process.poll() is None:
                    time.sleep(0.01)
                start_up_s = min(time.monotonic() - started, 30)
                time.sleep(rng.uniform(0, 0.4))
        finally:
            process.kill()
        assert process.wait() == -signal.SIGKILL, (tmp_path / "log.txt").read_text()
        torn_saves += any((run / "checkpoints").glob("*tmp*"))
    print(f"{torn_saves} of 20 kills left a save unfinished. The last came at step {len(RunFolder(run).metrics())}.")
    assert torn_saves and "Resuming" in (tmp_path / "log.txt").read_text()
    assert_same_run(run, train(run, *options), expected, steps)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_first(tmp_path, train, unbroken, monkeypatch, number):
    step = CooperRecipe.step
    with monkeypatch.context() as patch:
        patch.setattr(CooperRecipe, "step", lambda *arguments: signal.raise_signal(number) or step(*arguments))
        assert len(train(tmp_path, status=128 + number)) == 1
    assert os.listdir(tmp_path / "checkpoints") == ["1"]
    assert_same_run(tmp_path, train(tmp_path), unbroken)


def test_the_saved_config_reruns_the_run(tmp_path, train, unbroken):
    assert train(tmp_path, config=unbroken[0] / "config.gin") == unbroken[1]


def test_resuming_with_other_inputs_is_refused_by_name(
    tmp_path, train, unbroken, problems_file, tiny_policy_folder, capsys
):
    run = shutil.copytree(unbroken[0], tmp_path / "run")
    (tmp_path / "other.jsonl").write_text(problems_file.read_text().replace("1+1", "1+1!"))
    changes = {
        "policy/Objective.kl was 0.05 and is now 0.5": ("-b", "Objective.kl = 0.5"),
        "Run.seed was 0": ("--seed", 1),
        "data was": ("--data", tmp_path / "other.jsonl"),
        "policy base weights was": ("--model", tiny_policy_folder),
        "already at step 5": ("--steps", 2),
    }
    for message, options in changes.items():
        assert train(run, "--steps", 6, *options, status=2) == unbroken[1]
        assert message in capsys.readouterr().err
    with RunFolder(run).locked():
        train(run, status=2)
    assert "Another process" in capsys.readouterr().err


@pytest.mark.slow
def test_each_step_draws_new_samples(tmp_path, train, problems_file):
    (tmp_path / "one.jsonl").write_text(problems_file.read_text().splitlines()[0])
    train(tmp_path / "run", "--steps", 2, "--data", tmp_path / "one.jsonl", "-b", "policy/Optimizer.learning_rate = 0")
    first, second = (
        [json.loads(line)["completion"] for line in file.read_text().splitlines()]
        for file in (tmp_path / "run/rollouts").iterdir()
    )
    assert first != second


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.slow
def test_nothing_is_compiled_twice(tmp_path, train, unbroken, restored):
    """Over steps of varied lengths on a sharded mesh, from the start and after a restore."""
    mesh = "-b", "Hardware.fsdp = 2", "-b", "Hardware.tensor = 2", "-b", "Hardware.data = 2"
    short = "-b", "Augmentation.degenerate = 0"  # Those texts outgrow these rows, and each longer bucket is a program.
    if restored:
        train(tmp_path, "--steps", 2, *short)
    compiled = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details.get("fun_name"))

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        metrics = train(tmp_path, "--steps", 7, *mesh, *short)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len({row["tokens/completion"] for row in metrics}) > 3
    counts = {
        name: sum(name in each for each in compiled) for name in ("prefill", "decode", "accumulate", "apply", "read")
    }
    assert counts == {"prefill": 1, "decode": 1, "accumulate": 2, "apply": 2, "read": 2}  # One for each model.


@pytest.mark.slow
def test_a_run_that_reached_its_target_is_complete(tmp_path, train, unseen_file):
    bindings = f"Run.eval_data = '{unseen_file}'", "Run.held_out = 8", "Run.eval_every = 2", "Run.target_score = 0.05"
    options = [word for binding in bindings for word in ("-b", binding)]
    assert len(train(tmp_path, *options)) == len(train(tmp_path, *options)) == 2


def test_a_run_that_failed_before_its_first_checkpoint_may_be_corrected(tmp_path, train, unseen_file, unbroken):
    evaluation = "-b", f"Run.eval_data = '{unseen_file}'", "-b", "Run.held_out = 8"
    train(tmp_path, *evaluation, "-b", "Evaluation.max_new_tokens = 100000", status=2)
    assert train(tmp_path) == unbroken[1]


@pytest.mark.slow
def test_a_run_with_adapters_resumes_exactly_and_can_start_another(tmp_path, train, warm_start, placement):
    lora = "-b", "Lora.rank = 2"
    whole = train(tmp_path / "whole", *lora, "--steps", 3)
    train(tmp_path / "parts", *lora, "--steps", 2)
    assert train(tmp_path / "parts", *lora, "--steps", 3) == whole
    assert whole[0]["policy/kl"] == 0 < whole[2]["policy/kl"]

    base, frozen = (Policy.load(run, placement).weights for run in (warm_start, tmp_path / "parts"))
    merged = Policy.load(tmp_path / "parts", placement, optimizer=Optimizer()).weights
    assert all(np.array_equal(base[name], frozen[name]) for name in base) and set(merged) == set(base)
    name = "model.layers.N.mlp.up_proj.weight"
    change = 32 / 2 * np.asarray(frozen[f"{name}.lora_B"]) @ np.asarray(frozen[f"{name}.lora_A"])
    np.testing.assert_allclose(merged[name], base[name] + change, atol=1e-6)
    assert np.abs(change).max() > 1e-3

    (row,) = train(tmp_path / "next", *lora, "--steps", 1, "--model", tmp_path / "parts")
    assert row["policy/kl"] < 1e-9  # The reference has the first run's adapters.


def test_a_run_works_with_the_operations_that_a_bucket_has(tmp_path, train, unbroken, monkeypatch):
    """No appending and no locking, though on a local folder."""
    start = RunFolder.__init__
    monkeypatch.setattr(RunFolder, "__init__", lambda self, path: (start(self, path), setattr(self, "local", False))[0])
    train(tmp_path, "--steps", 2)
    assert_same_run(tmp_path, train(tmp_path), unbroken)


def test_a_run_without_checkpoints_keeps_its_logs_from_any_other_command(tmp_path, train, unbroken, capsys):
    run = shutil.copytree(unbroken[0], tmp_path / "run")
    shutil.rmtree(run / "checkpoints")
    for options in (("--seed", 1), ("--steps", 2), ("-b", "Run.recipe = @Grpo")):
        assert train(run, *options, status=2) == unbroken[1] and len(os.listdir(run / "rollouts")) == 5
        assert "5 logged steps of another command" in capsys.readouterr().err
    assert_same_run(run, train(run), unbroken)
