"""The same run on other meshes, and on two processes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from cooper_jax.sampling import sampler
from cooper_jax.training import learner


def mesh(**axes):
    return [word for axis, size in axes.items() for word in ("-b", f"Hardware.{axis} = {size}")]


def assert_close(metrics, expected):
    assert len(metrics) == len(expected)
    for row, expected_row in zip(metrics, expected, strict=True):
        schedule = {name: expected_row[name] for name in row if name.startswith("sampler/")}  # It follows the mesh.
        assert row | schedule == pytest.approx(expected_row, abs=1e-3)


def questions(run, step):
    return [json.loads(line)["question"] for line in (run / f"rollouts/{step:06}.jsonl").read_text().splitlines()]


@pytest.fixture
def two_hosts(cooper_config, tmp_path):
    """Runs `cooper train` as two processes of two devices each. Returns statuses, messages and metrics."""

    def train(out, *options, fault="", second_options=()):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [sys.executable, Path(__file__).with_name("host.py"), "train", cooper_config, "--out", out]
        command += [*mesh(fsdp=4), "--coordinator", address, "--num-processes", 2, *options]
        logs, hosts = [tmp_path / f"host{index}.log" for index in (0, 1)], []
        try:
            for index, (own_fault, own_options) in enumerate([("", ()), (fault, second_options)]):
                settings = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "HOST_FAULT": own_fault}
                words = list(map(str, [*command, *own_options, "--process-id", index]))
                with logs[index].open("w") as log:
                    hosts.append(subprocess.Popen(words, env=os.environ | settings, stdout=log, stderr=log))
            statuses = [host.wait(timeout=400) for host in hosts]
        finally:
            for host in hosts:
                host.kill()
        lines = (out / "metrics.jsonl").read_text().splitlines() if (out / "metrics.jsonl").exists() else []
        metrics = [{k: v for k, v in json.loads(line).items() if not k.startswith("time/")} for line in lines]
        return statuses, [log.read_text() for log in logs], metrics

    return train


@pytest.mark.slow
@pytest.mark.parametrize(
    "axes",
    [{"data": 4}, {"fsdp": 4}, {"tensor": 4}, {"data": 8}, {"fsdp": 8}, {"fsdp": 4, "tensor": 2}],
    ids=lambda axes: "-".join(f"{axis}{size}" for axis, size in axes.items()),
)
def test_cooper_gives_the_same_metrics_on_any_mesh(tmp_path, train, unbroken, axes):
    assert_close(train(tmp_path, *mesh(**axes)), unbroken[1])
    assert json.loads((tmp_path / "run.json").read_text())["mesh"] == {"data": 1, "fsdp": 1, "tensor": 1} | axes


@pytest.mark.slow
def test_a_run_saved_on_eight_devices_resumes_on_one_and_on_four(tmp_path, train, unbroken):
    train(tmp_path / "eight", "--steps", 3, *mesh(data=2, fsdp=2, tensor=2))
    for devices in (1, 4):
        run = shutil.copytree(tmp_path / "eight", tmp_path / str(devices))
        assert_close(train(run, *mesh(fsdp=devices)), unbroken[1])
        assert all(questions(run, step) == questions(unbroken[0], step) for step in range(1, 6))


@pytest.mark.slow
@pytest.mark.ci
def test_sigterm_on_one_host_saves_both_and_one_process_resumes(tmp_path, two_hosts, train, unbroken):
    run = tmp_path / "run"
    statuses, messages, metrics = two_hosts(run, "-b", "Hardware.background_saves = True", fault="sigterm")
    assert statuses == [128 + signal.SIGTERM] * 2, messages
    assert all("saved at step 2" in message for message in messages)
    assert os.listdir(run / "checkpoints") == ["2"]
    assert_close(metrics, unbroken[1][:2])
    assert_close(train(run), unbroken[1])


@pytest.mark.slow
def test_two_hosts_resume_what_one_process_saved(tmp_path, two_hosts, train, unbroken):
    train(tmp_path / "run", "--steps", 1)
    statuses, messages, metrics = two_hosts(tmp_path / "run")
    assert statuses == [0, 0], messages
    assert_close(metrics, unbroken[1])


@pytest.mark.slow
def test_a_slow_host_a_host_with_no_pairs_and_an_uneven_batch_all_finish(
    tmp_path, two_hosts, train, problems_file, unseen_file
):
    rows = [json.loads(line) for line in problems_file.read_text().splitlines()[:7]]
    rows[1:] = [row | {"answer": "777"} for row in rows[1:]]  # One problem can be solved, so one pair is the most.
    (tmp_path / "seven.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    bindings = "Run.batch_size = 3", f"Run.eval_data = '{unseen_file}'", "Run.held_out = 3", "Evaluation.samples = 1"
    options = ["--data", tmp_path / "seven.jsonl", *(word for each in bindings for word in ("-b", each))]
    statuses, messages, metrics = two_hosts(tmp_path / "two", *options, fault="slow")
    assert statuses == [0, 0], messages
    assert {row["rm/pairs"] for row in metrics} == {0, 1} and "eval/score" in metrics[-1]
    assert_close(metrics, train(tmp_path / "one", *options))


@pytest.mark.slow
def test_hosts_with_different_commands_both_refuse(tmp_path, two_hosts):
    statuses, messages, metrics = two_hosts(tmp_path / "run", second_options=("--seed", 1))
    assert statuses == [2, 2] and not metrics
    assert all("Run.seed" in message for message in messages)


@pytest.mark.parametrize(
    ("module", "function", "words"),
    [(sampler, "decode", "Sampling.max_new_tokens"), (learner, "accumulate", "Hardware.remat = True")],
)
def test_running_out_of_memory_ends_in_advice(tmp_path, train, monkeypatch, capsys, module, function, words):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Used 20.1G of 15.75G hbm.\n" + "Buffer 1\n" * 99)

    monkeypatch.setattr(module, function, exhausted)
    train(tmp_path, status=1)
    message = capsys.readouterr().err
    assert "20.1G" in message and words in message and "policy/Lora.rank = 16" in message
    assert "Buffer" not in message and "Traceback" not in message


@pytest.mark.slow
def test_two_hosts_whose_tools_take_different_times_train_as_one_does(tmp_path, two_hosts, train):
    (tmp_path / "game.py").write_text("""
import os, time, cooper_jax as cj

def play(problem, seed):
    yield problem
    yield cj.in_background(time.sleep, 0.3 * (os.environ.get("HOST_FAULT") == "slow") * (seed % 3))
    yield problem.question
""")
    options = "--steps", 2, "-b", f"Run.environment = 'python:{tmp_path}/game.py:play'"
    expected = train(tmp_path / "one", *options)
    statuses, messages, metrics = two_hosts(tmp_path / "two", *options, fault="slow")
    assert statuses == [0, 0], messages
    assert_close(metrics, expected)
    assert max(row["policy/sampler_gap"] for row in metrics) < 1e-4 and metrics[0]["episodes/turns"] == 2


@pytest.mark.slow
def test_two_hosts_share_a_simulated_user_as_one_does(tmp_path, two_hosts, train, problems_file):
    (tmp_path / "user.py").write_text("def user(request):\n    return str(sum(request.encode()) % 70 - 40)\n")
    rows = [json.loads(line) | {"persona": "Ann", "need": "A sum"} for line in problems_file.read_text().splitlines()]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    bindings = "Run.recipe = @Grpo", "Grpo.reward = 'environment'", "Episodes.max_turns = 2"
    bindings += (f"Run.environment = 'dialogue:python:{tmp_path}/user.py:user'",)
    options = ["--steps", 1, "--data", tmp_path / "rows.jsonl", *(word for each in bindings for word in ("-b", each))]
    expected = train(tmp_path / "one", *options)
    statuses, messages, metrics = two_hosts(tmp_path / "two", *options)
    assert statuses == [0, 0], messages
    assert_close(metrics, expected)
    assert 1 < metrics[0]["episodes/turns"] < 2 and metrics[0]["policy/grad_norm"] > 0
    (tmp_path / "user.py").write_text("def user(request):\n    return '1'\n")
    train(tmp_path / "one", *options, "--steps", 2, status=2)  # Another user is another run.
