"""Training under a user's function."""

import json

import pytest

from cooper_jax.cli import main


def paying(file, name):
    return "-b", "Run.recipe = @Grpo", "-b", f"Grpo.reward = 'python:{file}:{name}'"


def test_prompts_with_no_answers_train_under_a_batched_function(tmp_path, train, capsys):
    file, data = tmp_path / "f.py", tmp_path / "prompts.jsonl"
    file.write_text("def f(completions, word, **kwargs):\n    return list(map(str.count, completions, word))\n")
    data.write_text("".join(json.dumps({"prompt": f"+{n}+0", "word": "3"}) + "\n" for n in range(10)))
    options = *paying(file, "f"), "--data", data, "-b", "Run.held_out = 2", "-b", "Objective.kl = 0"
    first, *_, last = train(tmp_path / "run", *options, "--steps", 6)
    assert first["eval/score"] == first["eval/reward"] < last["eval/score"]
    assert "cannot read" not in capsys.readouterr().err

    data.write_text(data.read_text().replace('"3"', '"#"'))
    train(tmp_path / "run", *options, "--steps", 7, status=2)
    assert "the columns that the reward reads" in capsys.readouterr().err
    train(tmp_path / "rule", "-b", "Run.recipe = @Grpo", "--data", data, status=2)
    assert "found no reference_answer column" in capsys.readouterr().err


def test_the_maths_rule_keeps_out_of_a_task_whose_function_reads_the_columns(tmp_path, train, capsys):
    """The answers look like sums', but any completion that ends in another digit is right."""
    file, data = tmp_path / "f.py", tmp_path / "avoid.jsonl"
    file.write_text("def f(solution_str, ground_truth):\n    return not solution_str.endswith(ground_truth)\n")
    rows = [json.dumps({"question": f"+{n}+0", "answer": "3"}) + "\n" for n in range(10)]
    data.write_text("".join(rows))
    options = "--data", data, "-b", "Run.held_out = 2", "--steps", 1, *paying(file, "f")
    (row,) = train(tmp_path / "run", *options)
    assert row["eval/score"] == row["eval/reward"] > 0.3 and row["monitor/alarm"] == 0
    assert [name for name in row if name.startswith(("rule/", "monitor/"))] == ["monitor/alarm"]
    assert main(["report", str(tmp_path / "run"), "--out", str(tmp_path / "report.html")]) == 0
    assert "accuracy, by the rule" not in (tmp_path / "report.html").read_text()
    assert '"reference_answer": "3"' in (tmp_path / "run/rollouts/000001.jsonl").read_text()
    (watched,) = train(tmp_path / "watched", *options, "-b", f"Grpo.reward = {{'python:{file}:f': 1, 'rule': 0}}")
    assert watched["eval/score"] <= 1 - row["eval/score"] and watched["monitor/unearned"] > 0.2

    data.write_text("".join(rows) + json.dumps({"question": "unanswered", "answer": ""}))
    assert train(tmp_path / "late", *options, status=2) == []
    assert "for the question 'unanswered'" in capsys.readouterr().err


def test_a_function_that_breaks_loses_no_step(tmp_path, train, capsys):
    file, fuel = tmp_path / "f.py", tmp_path / "fuel"
    file.write_text(f"""import pathlib
fuel = pathlib.Path({str(fuel)!r})
def f(completions):
    assert fuel.read_text(), "the server is down"
    fuel.write_text(fuel.read_text()[1:])
    return [{{"score": sum(text.encode()), "twice": 2 * sum(text.encode())}} for text in completions]
""")
    fuel.write_text("x" * 99)
    whole = train(tmp_path / "whole", *paying(file, "f"))
    assert whole[0]["reward/f/twice"] == 2 * whole[0]["reward/paid"]
    fuel.write_text("xxx")
    train(tmp_path / "run", *paying(file, "f"), status=1)
    assert "saved at step" in capsys.readouterr().err
    fuel.write_text("x" * 99)
    assert train(tmp_path / "run", *paying(file, "f")) == whole


def test_a_last_evaluation_that_failed_is_done_on_resuming(tmp_path, train, unseen_file):
    """Probes have no tokens, which must not matter."""
    file, fuel = tmp_path / "f.py", tmp_path / "fuel"
    file.write_text(f"""import pathlib
fuel = pathlib.Path({str(fuel)!r})
def f(completion_ids):
    assert fuel.read_text(), "the server is down"
    fuel.write_text(fuel.read_text()[1:])
    return list(map(sum, completion_ids))
""")
    options = *paying(file, "f"), "--steps", 2, "-b", f"Run.eval_data = '{unseen_file}'", "-b", "Run.held_out = 8"
    fuel.write_text("xxxx")  # The trial, the first evaluation and two steps.
    assert "eval/score" not in train(tmp_path / "run", *options, status=1)[1]
    fuel.write_text("x")
    assert [row["eval/step"] for row in train(tmp_path / "run", *options)] == [0, 2]


@pytest.mark.slow
def test_cooper_makes_its_reward_model_from_a_checker_that_reads_columns(tmp_path, train, capsys):
    """The file has no references, so the maths rule could say nothing. The stage and the run both resume exactly."""
    file, data = tmp_path / "f.py", tmp_path / "prompts.jsonl"
    file.write_text(
        "def f(completion, ending):\n    return None if '4' in completion else completion.endswith(ending)\n"
    )
    data.write_text("".join(json.dumps({"prompt": f"{n}+1", "ending": f" {2 + n % 2}"}) + "\n" for n in range(24)))
    bindings = f"Run.checker = 'python:{file}:f'", "Bootstrap.questions = 8", "Bootstrap.steps = 2"
    bindings += "Bootstrap.batch_size = 4", "Bootstrap.max_tokens = 48", "Monitor.saved_rollouts = 32"
    options = "--reward-model", "", "--data", data, *(word for binding in bindings for word in ("-b", binding))
    whole = train(tmp_path / "whole", *options, "--steps", 2)
    assert all(row["rm/pairs"] > 0 and min(row["rm/grad_norm"], row["policy/grad_norm"]) > 0.01 for row in whole)
    rows = [json.loads(line) for line in (tmp_path / "whole/rollouts/000001.jsonl").read_text().splitlines()]
    assert {row["verdict"] for row in rows} == {"correct", "incorrect", "undecided"}
    for row in rows:
        is_right = row["completion"].endswith(f" {2 + int(row['question'][:-2]) % 2}")
        assert row["verdict"] == "undecided" if "4" in row["completion"] else row["reward"] == is_right

    train(tmp_path / "run", *options, "--steps", 1)
    assert train(tmp_path / "run", *options, "--steps", 2) == whole
    file.write_text(file.read_text().replace("'4'", "'5'"))
    train(tmp_path / "run", *options, "--steps", 3, status=2)
    assert "the code of python:" in capsys.readouterr().err
