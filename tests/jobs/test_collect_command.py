import json
from dataclasses import replace

import numpy as np
import pytest

from cooper_jax import launch
from cooper_jax.config import load_config
from cooper_jax.data import read_attempts
from cooper_jax.errors import InputError
from cooper_jax.jobs import collecting
from cooper_jax.jobs.collecting import Collection, collect
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.records import Finish, Problem, Rollout
from cooper_jax.roles import Policy

PROBLEMS = [Problem(f"{n}+1", str(n + 1)) for n in range(5)]
MODELS = ["owner/a", "owner/b"]
CONFIG = Collection(samples=2, seed=4)


class Stamping:
    """A policy whose text spells out everything that a sample may depend on."""

    def __init__(self, name):
        self.name = name

    def sample(self, problems, samples, sampling, seed, first_index=0):
        none = np.zeros(0)
        return [
            Rollout(problem, index, none, none, none, [Finish.EOS, Finish.LENGTH][n], f"{self.name} {seed} {index} {n}")
            for index, problem in enumerate(problems, first_index)
            for n in range(samples)
        ]


@pytest.fixture
def loaded(monkeypatch):
    """The names of the models that have been loaded, each as a `Stamping`."""
    names = []
    monkeypatch.setattr(Policy, "load", lambda name, prompt: names.append(name) or Stamping(name))
    return names


@pytest.fixture
def out(tmp_path, monkeypatch, loaded):
    monkeypatch.setattr(collecting, "_ROWS_PER_BATCH", 4)
    report = collect(MODELS, PROBLEMS, tmp_path / "out.jsonl", CONFIG)
    assert (report["rows"], report["truncated"]) == (20, 10) and loaded == MODELS
    loaded.clear()
    return tmp_path / "out.jsonl"


def test_rows_come_by_model_then_problem_then_sample(out):
    rows = read_attempts(str(out))
    assert [row.completion for row in rows] == [f"{m} 4 {p} {n}" for m in MODELS for p in range(5) for n in range(2)]
    assert [row.truncated for row in rows[:2]] == [False, True]
    assert rows[-1].extra == {"model": "owner/b", "sample": 1, "finish_reason": "length"}


def test_a_file_cut_anywhere_resumes_to_the_same_bytes(out, loaded):
    whole = out.read_bytes()
    line_ends = [at + 1 for at, byte in enumerate(whole) if byte == ord("\n")]
    for cut in [0, *line_ends, *(end - 1 for end in line_ends), *(end - 30 for end in line_ends)]:
        out.write_bytes(whole[:cut])
        assert collect(MODELS, PROBLEMS, out, CONFIG)["resumed"] == whole[:cut].count(b"\n")
        assert out.read_bytes() == whole
    loaded.clear()
    assert collect(MODELS, PROBLEMS, out, CONFIG)["truncated"] == 10 and not loaded


@pytest.mark.parametrize(
    ("models", "problems", "config", "message"),
    [
        (MODELS[::-1], PROBLEMS, CONFIG, "models was"),
        (MODELS, PROBLEMS[::-1], CONFIG, "data was"),
        (MODELS, PROBLEMS, replace(CONFIG, seed=5), "seed was 4 and is now 5"),
        (MODELS, PROBLEMS, replace(CONFIG, prompt=Prompt()), "prompt was None"),
        (MODELS, PROBLEMS, replace(CONFIG, stop=("Q:",)), "stop was None"),
        (["owner/a", "owner/a"], PROBLEMS, CONFIG, "named twice"),
        (["owner/a", "./missing"], PROBLEMS, CONFIG, "not a model"),
    ],
)
def test_other_work_is_refused_before_a_model_loads(out, loaded, models, problems, config, message):
    with pytest.raises(InputError, match=message):
        collect(models, problems, out, config)
    assert not loaded


def test_a_progress_file_from_before_prompts_were_recorded_resumes(out, loaded):
    progress = out.with_name("out.jsonl.progress")
    stamp = json.loads(progress.read_text())
    names = ("command", "models", "data", "samples", "temperature", "top_p", "max_new_tokens", "seed")
    progress.write_text(json.dumps(stamp | {"settings": {name: stamp["settings"][name] for name in names}}))
    assert collect(MODELS, PROBLEMS, out, CONFIG)["resumed"] == 20 and not loaded


def test_a_file_with_a_row_removed_is_refused(out):
    out.write_bytes(out.read_bytes().partition(b"\n")[2])
    with pytest.raises(InputError, match="line 1"):
        collect(MODELS, PROBLEMS, out, CONFIG)


def test_a_folder_with_new_weights_is_another_model(tmp_path, loaded):
    (tmp_path / "model.safetensors").write_bytes(b"old")
    collect([str(tmp_path)], PROBLEMS, tmp_path / "out.jsonl", CONFIG)
    (tmp_path / "model.safetensors").write_bytes(b"new")
    with pytest.raises(InputError, match="models was"):
        collect([str(tmp_path)], PROBLEMS, tmp_path / "out.jsonl", CONFIG)


@pytest.mark.parametrize("option", ["--samples=0", "--temperature=-1", "--top-p=0", "--max-new-tokens=0", "--limit=0"])
def test_a_bad_setting_is_named(cooper, tmp_path, option):
    status, _, stderr = cooper("collect", "--model=owner/a", "--data=x.jsonl", "--out", tmp_path / "o", option)
    assert status == 2 and option.partition("=")[0] in stderr


@pytest.mark.slow
def test_a_real_model_resumes_to_the_same_samples(cooper, jsonl, tmp_path, tiny_policy_folder):
    data = jsonl.write("problems.jsonl", [{"question": p.question, "answer": p.reference_answer} for p in PROBLEMS])
    out = tmp_path / "out.jsonl"
    command = ("collect", "--model", tiny_policy_folder, "--data", data, "--out", out, "--json")
    command += ("--samples=2", "--max-new-tokens=6", "--limit=3")
    assert json.loads(cooper(*command)[1])["rows"] == 6
    whole, rows = out.read_bytes(), jsonl.read(out)
    assert [row["question"] for row in rows] == ["0+1", "0+1", "1+1", "1+1", "2+1", "2+1"]
    assert len({row["completion"] for row in rows}) > 3
    out.write_bytes(whole[: len(whole) // 2 + 5])
    assert cooper(*command)[0] == 0 and out.read_bytes() == whole


@pytest.fixture
def asked(cooper, jsonl, tmp_path, monkeypatch):
    """Collects, and returns the model, the prompt's template, the length limit and the stop strings that were used."""
    data, seen = jsonl.write("problems.jsonl", [{"question": "1+1", "answer": "2", "solution": "#### 2"}]), []

    def sample(policy, problems, samples, sampling, *rest):
        seen.append((policy.origin.source, policy.prompt.template, sampling.max_new_tokens, sampling.stop))
        return Stamping("").sample(problems, samples, sampling, *rest)

    def asked(*options):
        status, _, stderr = cooper("collect", "--data", data, "--out", tmp_path / "out.jsonl", *options)
        return stderr if status else seen.pop()

    monkeypatch.setattr(Policy, "sample", sample)
    return asked


def test_a_run_gives_its_prompt_as_a_model_and_as_a_config(asked, tmp_path, tiny_policy_folder):
    base, run, config = str(tiny_policy_folder), str(tmp_path / "run"), tmp_path / "sft.gin"
    config.write_text(f"""
Run.recipe = @Sft
Run.model = "{base}"
Run.held_out = 0
Hardware.fsdp = 1
Hardware.row_length = 64
Rule.workers = 1
Prompt.template = "Q: {{question}}"
Sampling.max_new_tokens = 7
Sampling.stop = ["Q:"]
""")
    launch.train(load_config(str(config), {"Run.data": tmp_path / "problems.jsonl", "Run.steps": 1}), run)
    assert asked("--model", base) == (base, "{question}", 512, ())
    assert asked("--overwrite", "--model", run) == (run, "Q: {question}", 512, ())
    assert asked("--overwrite", "--config", run) == (base, "Q: {question}", 7, ("Q:",))
    options = ("--config", config, "--model", run, "--max-new-tokens=3", "-b", "Prompt.template = '{question}='")
    assert asked("--overwrite", *options) == (run, "{question}=", 3, ("Q:",))


def test_a_built_in_config_gives_its_prompt_and_a_resume_needs_it_again(asked, tiny_policy_folder):
    config = ("--config=grpo_tiny", "-b", "Run.model = 'random:1x32'", "-b", "Sampling.max_new_tokens = 9")
    model, *rest = asked(*config, "-b", "Prompt.template = 'Q: {question}'")
    assert "random-1x32" in model and rest == ["Q: {question}", 9, ()]
    assert "prompt was" in asked(*config) and "prompt was" in asked("--model", model, "--max-new-tokens=9")
    assert asked("--overwrite", "--config=verifyrm_tiny", "--model", model) == (model, "{question}", 512, ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "Name a model"),
        (("--model=owner/a", "-b", "Prompt.chat = False"), "Name the config"),
        (("--config=grpo_tinny",), "no config or file"),
        (("--config=grpo_tiny", "-b", "Run.model = ''"), "names no model"),
    ],
)
def test_a_missing_model_or_config_is_named(asked, options, message):
    assert message in asked(*options)
