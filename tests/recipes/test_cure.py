"""CURE: values worked from its formulas, programs run on written tests, and what one of its steps trains on."""

import json
from concurrent.futures import Future

import numpy as np
import pytest
from scripted import sessions_that_say

from cooper_jax.config import load_config
from cooper_jax.data import read_problems
from cooper_jax.errors import InputError
from cooper_jax.launch import train
from cooper_jax.recipes.cure import task_advantages, unit_test_rewards
from cooper_jax.records import Attempt
from cooper_jax.rewards import code_runs, code_trials
from cooper_jax.rewards.code_runs import Job, printed
from cooper_jax.rewards.code_trials import given_cases, pass_tables
from cooper_jax.rewards.selection import best_of_k
from cooper_jax.roles import Model
from cooper_jax.roles.engine import Engine
from cooper_jax.sandbox import Limits, Sandbox, SandboxError
from cooper_jax.training.advantages import Advantage

# The task is to double a number. The second program squares it, which is the same at 0 and at 2.
PROGRAMS = "print(int(input())*2)", "print(int(input())**2)", "print(5)"
TESTS = "3>6", "0>0", "3>9", "what?"
ROW = {"question": "double", "input_output": json.dumps({"inputs": ["2", "5"], "outputs": ["4", "10"]})}


def replies(*texts):
    return [Attempt("", "", text) for text in texts]


def test_the_worked_example():
    shares, passed = np.array([[1, 0.5, 0]]), np.array([[1, 1, 0, 1], [0, 0, 1, 1], [0, 1, 0, 1]], bool)
    assert task_advantages(shares, Advantage())[0] == pytest.approx([1.2247, 0, -1.2247], abs=1e-4)
    rewards = unit_test_rewards(passed, shares[0] == 1)
    assert rewards.tolist() == [1, 0.5, -0.5, 0]
    advantages = task_advantages(rewards[None], Advantage())[0]
    assert advantages == pytest.approx([1.3416, 0.4472, -1.3416, -0.4472], abs=1e-4)
    assert best_of_k(np.eye(3), np.tile(passed.mean(axis=1), (3, 1)), 3).tolist() == [1, 0, 0]


def test_one_correct_program_that_fails_a_test_makes_it_invalid():
    passed = np.array([[1, 1], [1, 0], [0, 1]], bool)
    assert unit_test_rewards(passed, np.array([True, True, False])).tolist() == [1, -1]
    assert unit_test_rewards(passed[:2], np.array([True, True])).tolist() == [1, -1]


def test_tasks_with_no_correct_program_or_with_equal_rewards_are_dropped():
    unknown = unit_test_rewards(np.eye(2, dtype=bool), np.zeros(2, bool))
    advantages = task_advantages(np.array([unknown, [0.5, 0.5], [0, 1]]), Advantage("centred"))
    assert np.isnan(advantages[:2]).all() and advantages[2].tolist() == [-0.5, 0.5]


def test_the_last_test_of_a_reply_is_read():
    def written(given, expected):
        return f"**Input:**\n```\n{given}\n```\n\n**Output:**\n```text\n{expected}\n```\n"

    read = code_trials.Testing().read
    assert read(Attempt("", "", written(1, 2) + "No, rather:\n" + written("3\n4", 7))) == ("3\n4\n", "7\n")
    assert read(Attempt("", "", f"<think>{written(1, 2)}</think>I give up.")) is None
    assert read(Attempt("", "", written(1, 2), truncated=True)) is None


def test_programs_are_run_on_each_test():
    programs = replies(*PROGRAMS[:2], "```python\nprint(' 6 ')\n```", "print(6)\n1/0", "")
    cases = [("3", "6"), ("0", "0"), None, ("0", "")]
    table, other = pass_tables([programs, replies("while True: pass")], [cases, [("", "")]], Limits(seconds=0.1))
    assert table.tolist() == [[1, 1, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert not other.any()


def test_a_job_runs_once_and_a_failing_sandbox_is_no_verdict(monkeypatch):
    calls, failures, run = [], [1], Sandbox.run

    def flaky(self, program, *rest):
        calls.append(program)
        if not failures:
            return run(self, program, *rest)
        (future := Future()).set_exception(SandboxError(failures.pop()))
        return future

    code_runs.check_sandbox()
    monkeypatch.setattr(Sandbox, "run", flaky)
    first, second = (Job(f"print({number} ** 3)", "", Limits()) for number in (11, 12))
    assert printed([first, first], int) + printed([first], int) == [1331] * 3 and len(calls) == 2
    failures += [1, 2]
    with pytest.raises(SandboxError):
        printed([second], int)
    assert printed([second], int) == [1728]


def test_the_tiny_tasks_programs_pass_their_tests_and_their_examples():
    problems = read_problems("generated:lines/test")
    assert not {each.question for each in problems} & {each.question for each in read_problems("generated:lines")}
    few = problems[::60]
    cases = [[*given_cases(each), *(tuple(pair.split(">")) for pair in each.question.split())] for each in few]
    assert np.all(pass_tables([replies(each.solution) for each in few], cases, Limits()))


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Cure.tests = 1", "at least 2"),
        ("Cure.given_tests = 0", "positive"),
        ("Testing.request = 'a test'", "must contain"),
        ("Testing.pattern = '('", "not a regular expression"),
        ("Testing.pattern = '(?P<input>.*)'", "needs the groups"),
        ("PolicyGradient.overlong_tokens = 4", "cannot use"),
        ("Run.checker = 'rule'", r'Bind Run\.checker = "code"'),
    ],
)
def test_bad_settings_are_refused(binding, message):
    with pytest.raises(InputError, match=message):
        load_config("cure_tiny", [binding])


@pytest.mark.parametrize("setting", ["Run.data", "Run.eval_data"])
def test_tests_that_call_a_function_are_refused_before_the_warm_start(setting, tmp_path, monkeypatch):
    monkeypatch.setattr("cooper_jax.launch.resolve", lambda source: pytest.fail(f"made {source}"))
    rows = ROW, {"question": "twice", "test_list": ["assert double(2) == 4"]}
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match=r"line 2.*call a function"):
        train(load_config("cure_tiny", {setting: tmp_path / "rows.jsonl"}), tmp_path / "run")


@pytest.fixture
def play(tmp_path, tiny_policy_folder, monkeypatch):
    """One step of a model that writes PROGRAMS and TESTS. Returns each update's {text: advantage}, and the metrics."""

    def play(bindings, tests=TESTS):
        updates = []

        def update(self, loss, examples):
            texts = ("".join(self.tokenizer.decode([each.prefix, each.tokens])) for each in examples)
            updates.append({text: each.targets.advantage for text, each in zip(texts, examples, strict=True)})
            return {"loss": 0.0, "skipped": 0}

        script = sessions_that_say(lambda prompt, number: (tests if "?" in prompt else PROGRAMS)[number])
        monkeypatch.setattr(Engine, "session", script)
        monkeypatch.setattr(Engine, "read", lambda self, network, readout, rows: [-0.1 * row.tokens for row in rows])
        monkeypatch.setattr(Model, "update", update)
        for name in ("double", "twice"):
            (tmp_path / f"{name}.jsonl").write_text(json.dumps(ROW | {"question": name}))
        settings = {"Run.model": tiny_policy_folder, "Run.data": tmp_path / "double.jsonl", "Run.held_out": 1}
        settings |= {"Run.eval_data": tmp_path / "twice.jsonl", "Run.batch_size": 1, "Run.steps": 1}
        settings |= {"Hardware.fsdp": 1, "PolicyGradient.group_size": 3, "Cure.tests": 4}
        settings |= {"Evaluation.samples": 3, "Cure.evaluation_tests": 1}
        return updates, train(load_config("cure_tiny", settings | bindings), tmp_path / "run")[-1]

    return play


@pytest.mark.slow
def test_one_model_is_updated_as_coder_and_then_as_tester(play):
    (coder, tester), metrics = play({})
    assert list(coder) == [f"double\n{text}" for text in PROGRAMS]
    assert list(coder.values()) == pytest.approx([1.2247, 0, -1.2247], abs=1e-4)
    assert list(tester) == [f"double?\n{text}" for text in TESTS]
    assert list(tester.values()) == pytest.approx([1.3416, 0.4472, -1.3416, -0.4472], abs=1e-4)
    assert (metrics["tester/reward"], metrics["tester/unreadable"]) == (0.25, 0.25)
    assert [metrics[f"eval/{name}"] for name in ("score", "one_sample", "verifier")] == pytest.approx([1, 1 / 3, 1])


@pytest.mark.slow
def test_the_control_trains_only_the_coder_and_a_wrong_test_picks_a_wrong_program(play):
    (coder,), metrics = play({"Cure.train_tester": False, "Cure.given_tests": 1}, tests=["3>9"])
    assert list(coder.values()) == pytest.approx([0.7071, 0.7071, -1.4142], abs=1e-4)
    assert (metrics["eval/score"], metrics["eval/verifier"]) == (0, 0.25)
