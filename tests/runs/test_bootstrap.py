"""A Cooper run that is given no reward model makes its own."""

import contextlib
import json
import os
import re
import signal

import pytest

from cooper_jax.cli import main
from cooper_jax.data import read_problems, split_by_question
from cooper_jax.records import Attempt
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.runs.bootstrap import FirstRewardModelRecipe
from cooper_jax.storage.folder import RunFolder

pytestmark = pytest.mark.slow

STAGE = {"questions": 64, "samples": 4, "steps": 4, "batch_size": 4, "learning_rate": 3e-3, "max_tokens": 64}


def write_problems(file, count=40, answer=lambda n: 2 + n % 3):
    """The warm start answers anything with a digit from 2 to 4."""
    file.write_text("Question,Answer\n" + "".join(f"{n}+1,{answer(n)}\n" for n in range(count)))
    return file


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    data = write_problems(tmp_path_factory.mktemp("problems") / "problems.csv")
    bindings = [f"Bootstrap.{name} = {value}" for name, value in STAGE.items()]
    bindings += ["Run.held_out = 8", "Evaluation.samples = 1", "Evaluation.probes = 0"]
    return "--reward-model", "", "--data", data, "--steps", 2, *(word for each in bindings for word in ("-b", each))


@pytest.fixture(scope="module")
def made(tmp_path_factory, train, options):
    """An unbroken run, with every question that the stage sampled or its model read."""
    out, seen = tmp_path_factory.mktemp("made"), set()
    sample, encode = Policy.sample, VerifyRM.encode

    def note(rows):
        if not (out / "run.json").exists():
            seen.update(row.question for row in rows)

    with (
        pytest.MonkeyPatch.context() as patch,
        open(out.parent / "made.log", "w") as log,
        contextlib.redirect_stderr(log),
    ):
        patch.setattr(Policy, "sample", lambda self, rows, *rest: note(rows) or sample(self, rows, *rest))
        patch.setattr(VerifyRM, "encode", lambda self, rows: note(rows) or encode(self, rows))
        return out, train(out, *options), seen


def stage_metrics(run):
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in RunFolder(run).stage.metrics()]


def test_the_log_says_whose_scores_each_stage_shows(made):
    told = re.findall(
        r"are the reward model's|Step \d+|the policy's training begins", (made[0].parent / "made.log").read_text()
    )
    assert told == ["are the reward model's", "Step 0", "Step 6", "the policy's training begins", "Step 0", "Step 2"]


def test_the_stage_trains_a_model_that_the_run_then_co_trains(made, placement, tmp_path, capsys):
    run, metrics, _ = made
    stage = stage_metrics(run)
    assert [row["step"] for row in metrics] == [1, 2] and len(stage) == 2 + 4
    assert 0 < stage[1]["rm/positives"] < stage[1]["rm/labelled"] and all(row["rm/grad_norm"] for row in stage[2:])
    first = VerifyRM.load(run / "first_reward_model", placement).fingerprint()
    assert RunFolder(run).describe()["fingerprints"]["reward base weights"] == first
    assert VerifyRM.load(run, placement).fingerprint() != first
    assert "Run.reward_model = ''" in (run / "config.gin").read_text()

    (tmp_path / "rows.jsonl").write_text('{"question": "1+1", "answer": "2", "completion": "#### 2"}\n')
    capsys.readouterr()
    assert main(["verify", str(tmp_path / "rows.jsonl"), "--verifier", str(run), "--json"]) == 0
    expected = VerifyRM.load(run, placement).score([Attempt("1+1", "2", "#### 2")])[0]
    assert json.loads(capsys.readouterr().out)["mean_score"] == pytest.approx(expected, abs=1e-4)


def test_the_stage_never_sees_a_held_out_question(made, options):
    training, held_out = split_by_question(read_problems(str(options[3])), 8)
    assert made[2] == {row.question for row in training} and len(held_out) == 8


def test_a_run_that_is_stopped_in_its_stage_resumes_exactly(made, train, options, tmp_path, monkeypatch, placement):
    step = FirstRewardModelRecipe.step

    def interrupted(self, *arguments):
        if self.setup.schedule.step in (1, 4, 6):  # While sampling, while training, and in the very last step.
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, *arguments)

    monkeypatch.setattr(FirstRewardModelRecipe, "step", interrupted)
    for steps in (1, 4, 6):
        assert train(tmp_path, *options, status=128 + signal.SIGTERM) == [] and len(stage_metrics(tmp_path)) == steps
    train(tmp_path, *options, "--steps", 1)
    monkeypatch.setattr(FirstRewardModelRecipe, "__init__", None)  # A finished stage is not loaded again.
    assert train(tmp_path, *options)[-1] == made[1][-1] and stage_metrics(tmp_path) == stage_metrics(made[0])
    assert VerifyRM.load(tmp_path, placement).fingerprint() == VerifyRM.load(made[0], placement).fingerprint()


def test_a_run_that_named_its_reward_model_does_not_make_one_on_resuming(unbroken, train, capsys):
    train(unbroken[0], "--reward-model", "", status=2)
    assert "same --reward-model" in capsys.readouterr().err and not (unbroken[0] / "first_reward_model").exists()


def test_other_settings_of_the_stage_are_refused_on_resuming(made, train, options, capsys):
    train(made[0], *options, "-b", "Bootstrap.samples = 3", status=2)
    assert "Bootstrap.samples was 4 and is now 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("problems", "extra", "status", "message"),
    [
        ({"count": 12}, (), 2, "leaves 10 different questions"),
        ({"answer": lambda n: f"Paris {'abcdefg'[n % 7]}ville"}, (), 2, "can call no answer wrong"),
        ({"answer": lambda n: 700 + n}, (), 1, "solved none of the problems in 256 samples"),
        ({}, ("-b", "Sampling.max_new_tokens = 2"), 1, "raise Sampling.max_new_tokens"),
        ({}, ("-b", "Cooper.reward = 'gated:rewardmodel'"), 2, "is not a scorer"),
        ({}, ("-b", "Negatives.source = 'edits'"), 2, "'edits' is not a model"),
        ({}, ("--judge", "./no/such/judge"), 2, "is not a model"),
        ({}, ("--judge", "a/b", "-b", "Run.recipe = @Grpo"), 2, "this run makes none"),
    ],
)
def test_a_stage_that_cannot_work_says_why(train, options, tmp_path, capsys, problems, extra, status, message):
    data = write_problems(tmp_path / "problems.csv", **problems)
    train(tmp_path / "run", *options[:3], data, *options[4:], *extra, status=status)
    assert message in capsys.readouterr().err
    assert (tmp_path / "run").exists() == (status == 1)


def test_with_a_judge_only_the_rows_that_it_agrees_with_are_kept(
    train, options, made, tmp_path, warm_start, monkeypatch
):
    monkeypatch.setattr(Policy, "reply", lambda self, requests, **_: ["Yes"] * len(requests))
    train(tmp_path, *options, "--steps", 1, "--judge", warm_start)
    judged, alone = stage_metrics(tmp_path)[1], stage_metrics(made[0])[1]
    assert judged["rm/labelled"] == judged["rm/positives"] == alone["rm/positives"]


@pytest.mark.parametrize(
    "command",
    [
        "report run",
        "export run --out new",
        "export run@best --out new",
        "eval --model run --data problems.csv",
        "eval --model run@2 --data problems.csv",
        "probe --verifier run --data problems.csv",
        "train grpo --model run --data problems.csv --out new",
        "plan grpo --model run --gpu h100",
    ],
)
def test_a_command_says_that_a_run_is_still_in_its_first_stage(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_problems(tmp_path / "problems.csv")
    RunFolder("run").stage.write_description({})
    assert main(command.split()) == 2
    assert "still making its first reward model" in capsys.readouterr().err
