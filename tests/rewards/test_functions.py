"""Reward functions as people write them for this project, for verl and for TRL."""

import asyncio
import json
import signal
import time

import numpy as np
import pytest

from cooper_jax.errors import InputError, RunError
from cooper_jax.records import Problem
from cooper_jax.rewards.functions import FunctionScorer
from cooper_jax.rewards.specs import load_scorer

ROW = {"data_source": "sums", "reward_model": {"ground_truth": {"total": 7}}, "extra_info": {"bonus": 2}, "level": 3}
PROBLEM = Problem("3+4", "7", row=ROW)
ATTEMPTS = [PROBLEM.attempt(text, tokens=np.arange(len(text))) for text in ("7", "eight")]


async def waiting(solution_str, ground_truth):
    await asyncio.sleep(0)
    return solution_str == str(ground_truth["total"])


async def waiting_batch(completions, **kwargs):
    return np.array(completions) == kwargs["reference_answer"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda q, ref, text: (q, ref, text) == ("3+4", "7", "7"), [1, 0]),
        (lambda completion, reference_answer, question: completion == reference_answer != question, [1, 0]),
        (lambda level, completion: level * len(completion), [3, 15]),
        (
            lambda data_source, solution_str, ground_truth: len(data_source + solution_str) + ground_truth["total"],
            [12, 16],
        ),
        (lambda data_source, solution_str, ground_truth, extra_info=None: extra_info.pop("bonus"), [2, 2]),
        (lambda data_sources, solution_strs, ground_truths, extra_infos: list(map(len, solution_strs)), [1, 5]),
        (lambda prompts, completions, level: np.char.str_len(np.char.add(prompts, completions)) * level, [12, 24]),
        (lambda completion_ids, **kwargs: list(map(len, completion_ids)), [1, 5]),
        (lambda question, reference_answer, completion, level=100: level, [3, 3]),
        (lambda question, reference_answer, completion, **columns: columns["level"], [3, 3]),
        (lambda solution_str, ground_truth, level=100, **kwargs: level, [100, 100]),
        (lambda completion: np.array([len(completion)]), [1, 5]),
        (waiting, [1, 0]),
        (waiting_batch, [1, 0]),
    ],
)
def test_each_parameter_gets_what_its_name_says(function, expected):
    scorer = FunctionScorer(function)
    scorer.try_on(PROBLEM)
    assert scorer.score(ATTEMPTS).tolist() == expected


def test_every_alias_counts_and_a_files_name_is_its_source():
    problem = Problem("A fruit?", "apple", aliases=("fig", "pear"), source="easy", row={})
    attempts = [problem.attempt(text) for text in ("fig", "plum", "apple")]
    for function in (
        lambda question, reference, completion: reference == completion,
        lambda data_source, solution_str, ground_truth: data_source == "easy" and solution_str in ground_truth,
    ):
        assert FunctionScorer(function).score(attempts).tolist() == [1, 0, 1]


def test_a_chats_completion_is_a_message_in_trls_form():
    chat = Problem("Hi", "", ({"role": "user", "content": "Hi"},))
    scorer = FunctionScorer(lambda prompts, completions: [len(prompts[0][0]["content"] + completions[0][0]["content"])])
    assert scorer.score([chat.attempt("Yes")]).tolist() == [5]


def test_other_keys_become_metrics_and_none_leaves_a_row_to_the_other_terms(tmp_path, rule):
    (tmp_path / "f.py").write_text(
        "def parts(solution_str):\n    return {'score': 1, 'size': len(solution_str), 'pred': 'x'}\n"
        "def some(completions, log_metric):\n    log_metric('seen', 2)\n    return [None, 10]\n"
    )
    parts, some = (f"python:{tmp_path}/f.py:{name}" for name in ("parts", "some"))
    both = load_scorer({parts: 1, some: 1}, rule)
    assert both.score(ATTEMPTS).tolist() == [1, 11] and both.parts == {"parts/size": 3, "some/seen": 2}
    np.testing.assert_array_equal(load_scorer({some: 1}, rule).score(ATTEMPTS), [np.nan, 10])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: 1, "must take"),
        (lambda response, answer, question: 1, "must take"),
        (lambda model_output, ground_truth, timeout_score=0: 1, "must take"),
        (lambda completions, difficulty: [1], "parameter difficulty"),
        (lambda completions, **kwargs: kwargs["difficulty"], "KeyError"),
        (lambda completions: 1.0, "for 1 completions"),
        (lambda completion: {"reward": 1}, '"score"'),
    ],
)
def test_a_function_that_cannot_work_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        FunctionScorer(function).try_on(PROBLEM)


def test_a_function_that_needs_its_own_format_is_not_refused():
    scorer = FunctionScorer(lambda completion: len(completion.split("ANSWER")[1]))
    scorer.try_on(PROBLEM)
    assert scorer.score([PROBLEM.attempt("ANSWER 7")]).tolist() == [2]


def test_a_function_that_begins_to_fail_stops_the_work():
    scorer = FunctionScorer(lambda completion: int(completion))
    scorer.score(ATTEMPTS[:1] + ATTEMPTS[1:] * 63)
    with pytest.raises(RunError, match=r"the last 64 .*ValueError"):
        scorer.score(ATTEMPTS[1:])


def stubborn(completion):
    signal.alarm(0)  # Only the main thread may use signals.
    while completion != "7":
        try:  # noqa: SIM105
            time.sleep(60)
        except Exception:
            pass
    return 1


async def sleeping(completion):
    await asyncio.sleep(0 if completion == "7" else 60)
    return 1


@pytest.mark.parametrize("function", [stubborn, sleeping])
def test_one_hang_costs_its_row_and_more_stop_the_work(function, monkeypatch):
    monkeypatch.setenv("COOPER_REWARD_DEADLINE_S", "0.3")
    scorer = FunctionScorer(function)
    np.testing.assert_array_equal(scorer.score(ATTEMPTS), [1, np.nan])
    with pytest.raises(RunError, match="hangs"):
        scorer.score(ATTEMPTS[1:] * 100)


def test_a_child_process_does_not_print_into_the_json(tmp_path, jsonl, capfd):
    from cooper_jax.cli import main

    (tmp_path / "f.py").write_text("import os\ndef f(completions, n):\n    os.system('echo hello')\n    return n\n")
    file = jsonl.write("rows.jsonl", [{"question": "1+1", "answer": "2", "completion": "2", "n": 0.25}])
    assert main(["verify", str(file), "--verifier", f"python:{tmp_path}/f.py:f", "--json"]) == 0
    printed = capfd.readouterr()
    assert json.loads(printed.out)["mean_score"] == 0.25 and "hello" in printed.err


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_failure_names_its_line_in_the_users_file(kind, tmp_path, caplog):
    lines = "import json", "def helper(level):", "    return json.loads(level)", f"{kind} f(completion, level):"
    (tmp_path / "mine.py").write_text("\n".join([*lines, "    return helper(level)"]))
    scorer = load_scorer(f"python:{tmp_path}/mine.py:f", None)
    with pytest.raises(InputError, match=r"TypeError.* at line 3 of mine\.py"):
        scorer.try_on(PROBLEM)
    with pytest.raises(RunError, match=r"at line 3 of mine\.py"):
        scorer.score(ATTEMPTS)
    assert "at line 3 of mine.py" in caplog.text
