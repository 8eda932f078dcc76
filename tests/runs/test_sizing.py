"""Settings that a run chooses for itself, and runs that cannot fit."""

import json

import pytest

from cooper_jax.config import load_config
from cooper_jax.errors import InputError
from cooper_jax.launch import train
from cooper_jax.parallel import cpu
from cooper_jax.roles.origin import Origin
from cooper_jax.runs import automatic
from cooper_jax.runs.automatic import BOXED
from cooper_jax.runs.settings import bindings, rebound
from cooper_jax.storage.folder import RunFolder


@pytest.fixture
def chosen(tmp_path, tiny_policy_folder):
    rows = [{"question": "x" * n, "answer": "1", "solution": "y" * 200} for n in (10, 300)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def chosen(config, more=()):
        given = {"Run.model": tiny_policy_folder, "Run.data": tmp_path / "rows.jsonl", **dict(more)}
        run = load_config(config, given)
        return dict(bindings(rebound(run, automatic.chosen(run, RunFolder(tmp_path / "run"), str))))

    return chosen


def test_lengths_follow_the_data_and_adapters_the_memory(chosen, monkeypatch):
    values = chosen("cooper")
    assert (values["Prompt.template"], values["Prompt.max_tokens"]) == (BOXED, 384)  # 300 characters, and 63 more.
    assert (values["policy/Sampling.max_new_tokens"], values["policy/Lora.rank"]) == (768, 0)  # 3 x 200.
    monkeypatch.setattr(cpu, "machine_memory", lambda: 10**6)
    values = chosen("cooper", {"reward_model/Lora.rank": 4, "Prompt.system": "Be brief.", "Run.batch_size": 3})
    assert [values[name] for name in ("policy/Lora.rank", "reward_model/Lora.rank", "Run.batch_size")] == [16, 4, 3]
    assert chosen("grpo", {"Grpo.reward": "length:9"})["Prompt.template"] == "{question}"
    with pytest.raises(InputError, match="only these can be %auto"):
        load_config("grpo", ["Run.steps = %auto"])


@pytest.mark.slow
@pytest.mark.parametrize("config", ["cooper", "grpo"])
def test_a_run_keeps_its_choices_on_another_machine(config, warm_start, problems_file, tmp_path, monkeypatch):
    text = problems_file.read_text()
    (tmp_path / "rows.jsonl").write_text("".join(text.replace('"question": "', f'"question": "{n}') for n in "+ 0("))
    given = {"Run.model": warm_start, "Run.data": tmp_path / "rows.jsonl", "Hardware.fsdp": 1, "Run.held_out": 2}
    train(load_config(config, given | {"Run.steps": 1}), tmp_path / "run")
    before = (tmp_path / "run/config.gin").read_text()
    assert "Sampling.max_new_tokens = 12" in before and "Prompt.template = '{question}'" in before
    monkeypatch.setattr(cpu, "machine_memory", lambda: 10**5)
    monkeypatch.setattr("cooper_jax.launch.check_models_fit", lambda setup: None)
    assert len(train(load_config(config, given | {"Run.steps": 2}), tmp_path / "run")) == 2
    assert (tmp_path / "run/config.gin").read_text() == before.replace("Run.steps = 1", "Run.steps = 2")


def test_models_that_cannot_fit_are_refused_before_any_weights_load(cooper_config, tmp_path, monkeypatch):
    run = load_config(str(cooper_config))
    weights = Origin(run.model, ["policy"]).architecture.parameters
    monkeypatch.setattr(Origin, "network", lambda *_: pytest.fail("it loaded"))
    monkeypatch.setattr(cpu, "machine_memory", lambda: 26 * weights)  # 12 bytes for each of two, and 4 for a reference.
    with pytest.raises(InputError, match=r"(?s)cannot fit.*frozen policy.*Lora.rank"):
        train(run, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    monkeypatch.setattr(cpu, "machine_memory", lambda: 30 * weights)
    with pytest.raises(pytest.fail.Exception, match="it loaded"):
        train(run, tmp_path / "run")


@pytest.mark.parametrize("reward", ["rule", "reward_model", "gated:reward_model", "rule-first:reward_model"])
def test_coopers_baselines_get_its_prompt(chosen, reward):
    assert chosen("grpo", {"Grpo.reward": reward})["Prompt.template"] == chosen("cooper")["Prompt.template"] == BOXED
