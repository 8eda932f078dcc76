"""No figure that is called held-out includes a question that a model has trained on."""

import json
import shutil

import numpy as np
import pytest

from cooper_jax.cli import main
from cooper_jax.config import load_config
from cooper_jax.data import question_key, read_problems
from cooper_jax.errors import InputError
from cooper_jax.evaluation.benchmark import accuracy_interval, paired_interval
from cooper_jax.roles import load_tokenizer
from cooper_jax.runs.inputs import load_data, load_data_again

GREEDY = ["--temperature", "0", "--max-new-tokens", "12", "--json"]


def sums(file, numbers, question="{}+1"):
    rows = [{"question": question.format(n), "answer": str(n + 1), "solution": f"#### {n + 1}"} for n in numbers]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def keys(records):
    return set(map(question_key, records))


@pytest.fixture(scope="module")
def tokenizer(tiny_policy_folder):
    return load_tokenizer(str(tiny_policy_folder))


@pytest.mark.parametrize("seed", range(5))
def test_held_out_questions_are_new_to_every_model_and_stay_the_same(tmp_path, tokenizer, seed):
    rng, file = np.random.default_rng(seed), sums(tmp_path / "all.jsonl", [*range(100), *range(30)])
    run = load_config("grpo_tiny", {"Run.data": file, "Run.held_out": 20})
    seen = keys(rng.choice(read_problems(file)[:100], rng.integers(0, 100), replace=False))
    records, held_out, *_ = load_data(run, tokenizer, seen)
    assert len(keys(held_out)) == min(20, 100 - len(seen)) and len(records) + len(held_out) == 130
    assert not keys(held_out) & (seen | keys(records))
    assert load_data_again(run, tokenizer, keys(held_out))[:2] == (records, held_out)


@pytest.mark.parametrize(
    ("setting", "wanted", "trained", "count", "reason"),
    [
        ("data", 500, 0, 20, "a fifth"),
        ("data", 500, 50, 20, "a fifth"),
        ("data", 500, 86, 14, "all the others"),
        ("eval_data", 500, 86, 14, "86 of its rows"),
        ("eval_data", 10, 86, 10, "Run.held_out"),
    ],
)
def test_one_message_gives_the_final_count(tmp_path, tokenizer, monkeypatch, setting, wanted, trained, count, reason):
    file, told = sums(tmp_path / "a.jsonl", range(100)), []
    monkeypatch.setattr("cooper_jax.runs.inputs.log.info", lambda text, *values: told.append(text % values))
    files = {"Run.data": sums(tmp_path / "b.jsonl", range(100, 105)), f"Run.{setting}": file}
    run = load_config("grpo_tiny", files | {"Run.held_out": wanted})
    held_out = load_data(run, tokenizer, keys(read_problems(file)[:trained])).held_out
    (message,) = told
    assert len(keys(held_out)) == count and f" {count} of the questions" in message and reason in message
    assert setting == "eval_data" or "Run.held_out asks for 500" in message


def test_an_evaluation_file_loses_the_training_questions(tmp_path, tokenizer):
    files = {
        "Run.data": sums(tmp_path / "a.jsonl", range(20)),
        "Run.eval_data": sums(tmp_path / "b.jsonl", range(17, 22)),
    }
    _, held_out, *_ = load_data(load_config("grpo_tiny", files), tokenizer, set())
    assert [problem.question for problem in held_out] == ["20+1", "21+1"]
    with pytest.raises(InputError, match="none is held out"):
        load_data(load_config("grpo_tiny", files), tokenizer, keys(held_out))


def test_a_file_whose_prompts_are_mostly_too_long_is_refused(tmp_path, tokenizer):
    file = sums(tmp_path / "a.jsonl", [*range(10), *range(10**9, 10**9 + 290)])
    with pytest.raises(InputError, match=r"290 of the 300 .* Raise it"):
        load_data(load_config("grpo_tiny", {"Run.data": file, "Prompt.max_tokens": 8}), tokenizer, set())


def test_a_run_knows_what_its_starting_model_trained_on(tmp_path, train, unbroken, problems_file, capsys):
    train(tmp_path / "same", "-b", "Run.held_out = 2", status=2)
    assert "none is held out" in capsys.readouterr().err
    assert set((unbroken[0] / "trained_questions.txt").read_text().split()) == keys(read_problems(str(problems_file)))


def test_eval_leaves_out_trained_questions_for_every_model(
    tmp_path, warm_start, tiny_policy_folder, problems_file, capsys
):
    assert main(["export", str(warm_start), "--out", str(tmp_path / "export")]) == 0
    for model in (warm_start, tmp_path / "export"):
        assert main(["eval", "--model", str(model), "--data", str(problems_file)]) == 2
        assert "Every question" in capsys.readouterr().err
    more = shutil.copy(problems_file, tmp_path / "more.jsonl")
    with open(more, "a") as file:
        file.write('{"question": "0+2", "answer": "2"}\n')
    models = [str(tiny_policy_folder), str(warm_start)]
    assert main(["eval", "--model", models[0], "--model", models[1], "--data", str(more), *GREEDY]) == 0
    reports = json.loads(capsys.readouterr().out)["models"]
    assert [(each["model"], each["problems"], each["files"][0]["trained_on"]) for each in reports] == [
        (model, 1, 8) for model in models
    ]


def test_rows_that_repeat_a_question_add_no_certainty():
    right = np.repeat([[True], [False]] * 3, 8, axis=1)
    rows, questions = np.repeat(right, 32, axis=0), np.repeat(list("abcdef"), 32)
    assert accuracy_interval(rows, questions) == pytest.approx((0.5, 0.138, 0.862), abs=1e-3)
    assert paired_interval(rows[:, 0], np.zeros(192), questions) == pytest.approx(paired_interval(right[:, 0], [0] * 6))


def test_a_run_of_format_1_keeps_its_split(tmp_path, tokenizer):
    """The release held out these rows, though another spelling of one of them was left in training."""
    rows = [{"question": f"What{mark}s {n}?", "answer": n} for n in range(5) for mark in "'\u2019"]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    _, held_out, *_ = load_data_again(load_config("grpo_tiny", {"Run.data": tmp_path / "a.jsonl"}), tokenizer, None)
    assert [problem.question for problem in held_out] == ["What's 0?", "What's 2?"]
