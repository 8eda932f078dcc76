"""What every recipe gets from the core: exact resume, the same run on any mesh, export, a report and a plan."""

import dataclasses
import functools
import json
import pkgutil

import jax
import numpy as np
import oracle
import pytest

from cooper_jax import recipes
from cooper_jax.cli import main
from cooper_jax.config import config_names, load_config
from cooper_jax.launch import train
from cooper_jax.planning.rehearsal import Rehearsal, rehearse
from cooper_jax.records import Attempt
from cooper_jax.roles import Policy, ProcessRM, Steps, load_verifier

STEPS, STOPS = 6, (1, 4)
SMALL = {"Run.batch_size": 4, "Run.held_out": 2, "Evaluation.checker": "rule", "Evaluation.probes": 0}
SMALL |= {"Hardware.row_length": 128, "Hardware.micro_batch_rows": 4, "Hardware.decode_rows": 16}
SAMPLES, GROUPS = {"Sampling.max_new_tokens": 12}, {"Sampling.max_new_tokens": 12, "PolicyGradient.group_size": 4}
# The warm start answers anything with "#### " and a digit from 2 to 4, so these make its reviews readable.
REVIEW = {"Review.right": "2", "Review.wrong": "3", "Review.final": "####", "Review.request": "{steps}{question}"}

# Each schedule is cut so that six steps pass through every phase, and a stop falls inside one.
RECIPES = {
    "sft": SAMPLES,
    "verifyrm": {},
    "grpo": GROUPS | {"Grpo.max_draws": 2},
    "cooper": GROUPS,
    "prm": {},
    "shepherd": SAMPLES | {"Shepherd.success": "rule", "Steps.separator": " "},
    "ppo_clip_delta": GROUPS | {"Dense.success": "rule"},
    "genrm": {"Verification.max_new_tokens": 12},
    "reviewing": {"Reviewing.max_new_tokens": 12},
    "tango": GROUPS | REVIEW | {"Tango.success": "rule", "Tango.warm_up_steps": 2, "Tango.policy_steps": 2},
    "gar": REVIEW
    | {"Gar.success": "rule", "Gar.slices": 2, "policy/PolicyGradient.group_size": 4}
    | {f"{scope}/Sampling.max_new_tokens": 12 for scope in ("policy", "reward_model")},
    "apo": SAMPLES | {"Apo.reward_steps": 2, "Apo.policy_steps": 1},
    "vstar": SAMPLES
    | {"VStar.success": "rule", "VStar.sampling_steps": 1, "VStar.policy_steps": 1, "VStar.samples": 4},
    "spin": SAMPLES | {"Spin.round_steps": 3},
    "cure": GROUPS  # A comment is a program that prints nothing, as its test expects. Hotter replies may crash.
    | {"Sampling.temperature": 2.0, "Cure.tests": 4, "Testing.pattern": "(?P<input>)(?P<output>)[23]"},
    "rstar": {"RStar.guided_from": 2} | {"RStar.search_steps": 1, "RStar.policy_steps": 1, "RStar.reward_steps": 1},
    "rlpr": GROUPS | {"Rlpr.marks": ("#### ", ""), "Rlpr.filter_after": 2},
    "meml": GROUPS | {"Meml.success": "rule", "Meml.experts": ("", "1"), "Meml.hard_batch": 2},
    "score": GROUPS | {"Score.success": "rule", "Score.first_stage_steps": 2},
    "guided": {"Guided.imitation_steps": 2},
    "world": {},
    "dialogue": {},
}
# Their rewards read columns, or their steps must run, so they keep their data and warm starts.
OWN_TASKS = ("guided", "world", "dialogue", "rstar")


def with_tests(file, folder):
    rows = [json.loads(line) | {"tests": [{"input": "", "output": ""}]} for line in file.read_text().splitlines()]
    (copy := folder / f"tested-{file.name}").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return copy


@pytest.fixture(scope="module")
def make_run(tmp_path_factory, warm_start, tiny_reward_folder, problems_file, unseen_file, placement):
    folder = tmp_path_factory.mktemp("inputs")
    rows = [
        json.loads(line) | {"completion": f"so\n#### {n}", "rationale": "so"}
        for line in problems_file.read_text().splitlines()
        for n in range(1, 6)
    ]
    labelled = [row | {"label": row["completion"].endswith(row["answer"])} for row in rows]
    (folder / "labelled.jsonl").write_text("".join(json.dumps(row) + "\n" for row in labelled))
    unseen = [row | {"question": "+" + row["question"]} for row in labelled]
    (folder / "unseen.jsonl").write_text("".join(json.dumps(row) + "\n" for row in unseen))
    ProcessRM.load(tiny_reward_folder, placement, steps=Steps(" "), convert=True).export(folder / "prm")
    reward_models = {"cooper": tiny_reward_folder, "ppo_clip_delta": folder / "prm"}

    def make_run(name, devices=1, steps=STEPS, bindings=None):
        run = load_config(f"{name}_tiny", SMALL | RECIPES[name] | {"Hardware.fsdp": devices} | (bindings or {}))
        if name in OWN_TASKS:
            return dataclasses.replace(run, steps=steps)
        data = problems_file if run.recipe.reads == "problems" else folder / "labelled.jsonl"
        sources = {"model": warm_start, "reward_model": reward_models.get(name, ""), "data": data}
        sources["eval_data"] = unseen_file if run.recipe.reads == "problems" else folder / "unseen.jsonl"
        if run.checker == "code":
            sources |= {field: with_tests(sources[field], folder) for field in ("data", "eval_data")}
        sources["reward_data"] = run.reward_data and folder / "labelled.jsonl"
        paths = {field: str(source) for field, source in sources.items()}
        return dataclasses.replace(run, steps=steps, target_score=None, eval_every=0, **paths)

    return make_run


@pytest.fixture(scope="module")
def straight(tmp_path_factory, make_run):
    @functools.cache
    def straight(name):
        out = tmp_path_factory.mktemp(name)
        return out, train(make_run(name), out)

    return straight


def comparable(metrics):
    """A run that stops is evaluated there too. A figure that could not be measured is left out."""
    return [
        {
            name: value
            for name, value in row.items()
            if value is not None and name[:5] != "time/" and (row is metrics[-1] or name[:4] != "eval")
        }
        for row in metrics
    ]


def load(run, role, placement):
    return Policy.load(run, placement) if role == "policy" else load_verifier(run, placement)


def test_every_recipe_is_covered():
    covered = {type(load_config(f"{name}_tiny").recipe).__module__.rpartition(".")[2] for name in RECIPES}
    assert covered == {module.name for module in pkgutil.iter_modules(recipes.__path__)}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "devices"), [(name, devices) for name in RECIPES for devices in (1, 4)])
def test_a_recipe_resumes_on_any_mesh_exports_and_reports(name, devices, make_run, straight, tmp_path, placement):
    (unbroken, expected), out = straight(name), tmp_path / "run"
    for steps in (*STOPS, STEPS):
        metrics = train(make_run(name, devices, steps), out)
    for row, expected_row in zip(comparable(metrics), comparable(expected), strict=True):
        if devices > 1:  # The sampler's schedule follows the mesh.
            row |= {key: value for key, value in expected_row.items() if key.startswith("sampler/")}
        assert row == (expected_row if devices == 1 else pytest.approx(expected_row, rel=2e-3, abs=2e-3))

    description = json.loads((out / "run.json").read_text())
    assert description["mesh"]["fsdp"] == devices
    for role in {"policy", "reward"} & set(description["models"]):
        model, folder = load(out, role, placement), tmp_path / role
        is_frozen = (name, role) in [("shepherd", "policy"), ("ppo_clip_delta", "reward")]
        assert (model.fingerprint() == description["fingerprints"][f"{role} base weights"]) == is_frozen
        # Weight decay alone would change the fingerprint.
        groups = ("policy", "sft") if role == "policy" else ("rm",)
        assert is_frozen or max(row.get(f"{group}/grad_norm", 0) for row in expected for group in groups) > 1e-3
        assert devices > 1 or model.fingerprint() == load(unbroken, role, placement).fingerprint()
        assert main(["export", str(out), "--role", role, "--out", str(folder)]) == 0
        oracle.load(folder, reward=model.network.heads.scalar)
        exported = load(folder, role, placement)
        assert (type(exported), exported.settings) == (type(model), model.settings)
        assert exported.fingerprint() == model.fingerprint()
        if role == "reward":
            assert "eval/verifier" in expected[-1] and np.isfinite(exported.score([Attempt("1+1", "2", "#### 2")]))
    assert main(["report", str(out), "--out", str(tmp_path / "report.html")]) == 0
    assert "eval/score" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_new_verifier_starts_from_a_runs_policy_and_not_its_reward_model(make_run, straight, tmp_path):
    train(dataclasses.replace(make_run("tango", steps=1), model=str(straight("cooper")[0]), held_out=0), tmp_path)
    fingerprints = json.loads((tmp_path / "run.json").read_text())["fingerprints"]
    assert fingerprints["reward base weights"] == fingerprints["policy base weights"]


@pytest.mark.parametrize(
    ("name", "bindings"),
    [(name, {}) for name in (*RECIPES, "orm", "tools", "instructions", "rubrics")]
    + [("grpo", {"Grpo.reward": "judge:python:cooper_jax.data.wording:judge"})],
)
def test_a_plan_rehearses_the_update_of_every_trained_model(name, bindings):
    run = load_config(f"{name}_tiny", {"Prompt.max_tokens": 32} | bindings)
    rehearsal = Rehearsal(run.prompt.max_tokens)
    recipe = rehearse(run, run.hardware.place(jax.devices()[:1]), rehearsal)
    updated = {model for model, verb, *_ in rehearsal.work if verb == "update"}
    assert updated == {model for model in recipe.models.values() if model.learner}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tango", "gar", "apo", "vstar", "spin", "score"])
def test_a_recipe_takes_each_kind_of_step_with_a_real_model(name, make_run, problems_file, tmp_path):
    """Its real-size config, with SmolLM2-135M-Instruct and the shortest schedule."""
    phases = {
        "tango": ({"Tango.warm_up_steps": 1}, 2),
        "gar": ({"Gar.slices": 1, "reward_model/Sampling.max_new_tokens": 16}, 1),
        "apo": ({"Apo.reward_steps": 1}, 2),
        "vstar": ({"VStar.rounds": 1, "VStar.sampling_steps": 1, "VStar.policy_steps": 1, "VStar.samples": 2}, 3),
        "spin": ({}, 1),
        "score": ({"Score.first_stage_steps": 1}, 2),
    }
    (config,), (bindings, steps) = [each for each in config_names() if each.startswith(f"{name}_qwen")], phases[name]
    bindings |= {"Sampling.max_new_tokens": 16, "Hardware.fsdp": 1, "Hardware.row_length": 256, "Run.held_out": 0}
    bindings |= {"PolicyGradient.group_size": 2} if name in ("tango", "gar", "score") else {}
    (data := tmp_path / "two.jsonl").write_text("\n".join(problems_file.read_text().splitlines()[:2]))
    sources = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "data": str(data)}
    run = dataclasses.replace(load_config(config, bindings), steps=steps, batch_size=2, **sources)
    metrics = train(dataclasses.replace(run, reward_data=make_run(name).reward_data), tmp_path / "run")
    for role in ("policy", "rm")[: 1 if name in ("spin", "score") else 2]:
        norms = [row[f"{role}/grad_norm"] for row in metrics if f"{role}/grad_norm" in row]
        assert norms and np.isfinite(norms).all()
    assert sum(row["tokens/sampled"] for row in metrics) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["guided", "world", "dialogue"])
def test_an_agent_takes_a_step_with_a_real_model(name, tmp_path):
    """SmolLM2-135M-Instruct is the teacher and the simulated user too. Each task is one that it sometimes solves."""
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lamp = {"objects": [{"uuid": 1, "properties": {"on": True}}]}
    shown = [("Remove a lamp.", json.dumps({"removed": [uuid]})) for uuid in (1, 2, 2, 1)]
    row, bindings = {
        "guided": (
            {"question": "Write a Python function double(x).", "test_list": ["assert double(2) == 4"]},
            {"Guided.teacher": model, "Guided.teacher_tokens": 8, "Guided.imitation_steps": 1, "Run.steps": 2},
        ),
        "world": (
            {"question": "Remove a lamp.", "state": lamp, "next_state": {"objects": []}},
            {"Prompt.examples": shown, "Prompt.system": "", "Prompt.max_tokens": 192},
        ),
        "dialogue": (
            {"question": "I lost my job.", "persona": "A baker.", "need": "Sympathy."},
            {"Run.environment": f"dialogue:{model}", "Episodes.max_turns": 2, "Episodes.max_tokens": 256}
            | {"PolicyGradient.group_size": 2, "Prompt.system": "", "Sampling.max_new_tokens": 12},
        ),
    }[name]
    (data := tmp_path / "one.jsonl").write_text(json.dumps(row))
    small = {"Run.model": model, "Run.data": data, "Run.steps": 1, "Run.batch_size": 1, "Run.held_out": 0}
    small |= {"Sampling.max_new_tokens": 24, "Prompt.max_tokens": 128, "Hardware.fsdp": 1, "Hardware.row_length": 256}
    metrics = train(load_config(f"{name}_qwen2.5_1.5b", small | bindings), tmp_path / "run")
    assert all(np.isfinite(line["policy/grad_norm"]) and line["tokens/sampled"] for line in metrics)
    assert metrics[0]["policy/grad_norm"] > 0.01 and not metrics[0].get("episodes/failed")


@pytest.mark.slow
def test_cure_trains_both_roles_of_a_real_model(tmp_path):
    """An example shows the model what to write, and the last digit of a reply serves as a test's expected output."""
    tests = [{"input": "", "output": "1"}]
    rows = [{"question": f"Write a Python program that prints {what}.", "tests": tests} for what in ("1", "1 or 2")]
    (data := tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    bindings = {"Run.model": "HuggingFaceTB/SmolLM2-135M-Instruct", "Run.data": data, "Run.held_out": 0}
    bindings |= {"Run.steps": 1, "Run.batch_size": 2, "Hardware.fsdp": 1, "Hardware.row_length": 256}
    bindings |= {"Sampling.max_new_tokens": 24, "Sampling.stop": ("\n```\n",), "Prompt.max_tokens": 128}
    bindings |= {"Prompt.template": "{question}", "PolicyGradient.group_size": 8, "Cure.tests": 8}
    bindings |= {"Prompt.examples": (("Write a Python program that prints 7.", "```python\nprint(7)\n```"),)}
    bindings |= {
        "Testing.request": "Say 1 or 2, and nothing else. {question}",
        "Testing.pattern": "(?P<input>)(?P<output>[0-9])",
    }
    (metrics,) = train(load_config("cure_qwen2.5_1.5b", bindings), tmp_path / "run")
    assert metrics["policy/grad_norm"] > 0 and metrics["tester/grad_norm"] > 0


@pytest.mark.slow
def test_rstar_takes_each_kind_of_step_with_a_real_model(tmp_path):
    """A coin marks the answers, so that some are right and some wrong."""
    (data := tmp_path / "task.jsonl").write_text(json.dumps({"question": "What is 3 * 4?", "answer": "12"}))
    shown = [(f"What is {a} * 5?", f"print({a} * 5)\n# {5 * a}\nIt is {5 * a}.") for a in (2, 7)]
    bindings = {"Run.model": "HuggingFaceTB/SmolLM2-135M-Instruct", "Run.data": data, "Run.held_out": 0}
    bindings |= {"Run.steps": 3, "Run.batch_size": 1, "Hardware.fsdp": 1, "Hardware.row_length": 192}
    bindings |= {"Prompt.template": "{question}", "Prompt.examples": shown, "Prompt.max_tokens": 160}
    bindings |= {"Sampling.max_new_tokens": 32, "Steps.separator": "\n", "RStar.success": "random"}
    bindings |= {"search/Search.candidates": 8, "search/Search.rollouts": 2, "search/Search.depth": 3}
    bindings |= {"RStar.search_steps": 1, "RStar.policy_steps": 1, "RStar.reward_steps": 1}
    _, policy, reward = train(load_config("rstar_qwen2.5_1.5b", bindings), tmp_path / "run")
    assert policy["policy/grad_norm"] > 0 and reward["rm/grad_norm"] > 0
