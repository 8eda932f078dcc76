"""Which weights a folder means, and what an export leaves."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import oracle
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import cooper_jax as cj
from cooper_jax.cli import main
from cooper_jax.nn.huggingface import INDEX, SINGLE_FILE
from cooper_jax.nn.lora import Lora
from cooper_jax.nn.peft import write_adapter
from cooper_jax.parallel import Hardware
from cooper_jax.records import Problem
from cooper_jax.roles import Policy, VerifyRM, exporting
from cooper_jax.roles.origin import Origin
from cooper_jax.training.packing import Example

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture
def folder(tiny_policy_folder, tmp_path):
    return shutil.copytree(tiny_policy_folder, tmp_path / "model")


def tensors_of(folder):
    return {name: array.copy() for name, array in load_file(folder / SINGLE_FILE).items()}


def test_a_tied_head_may_be_stored_only_if_it_is_the_embedding(folder, placement):
    tensors = tensors_of(folder)
    table = tensors.pop(EMBEDDING)
    for stored in ({EMBEDDING: table, HEAD: table}, {HEAD: table}):
        save_file(tensors | stored, folder / SINGLE_FILE)
        np.testing.assert_array_equal(Policy.load(folder, placement).network.table, table)
    other = table.copy()
    other[-1, -1] += 1
    save_file(tensors | {EMBEDDING: table, HEAD: other}, folder / SINGLE_FILE)
    with pytest.raises(cj.InputError, match="tie_word_embeddings"):
        Policy.load(folder, placement)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("shard_remains", [True, False])
def test_a_single_file_comes_before_a_stale_index(folder, placement, shard_remains):
    tensors = tensors_of(folder)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": dict.fromkeys(tensors, "old.safetensors")}))
    if shard_remains:
        save_file({name: 2 * array for name, array in tensors.items()}, folder / "old.safetensors")
    theirs = oracle.load(folder).get_input_embeddings().weight.detach()
    np.testing.assert_array_equal(Policy.load(folder, placement).network.table, theirs)


def test_a_stored_scalar_head_is_never_zeroed(tiny_reward_folder, tmp_path, placement):
    folder = shutil.copytree(tiny_reward_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"architectures": ["Qwen3ForRewardModel"]}))
    head = VerifyRM.load(folder, placement, convert=True).weights["score.weight"]
    np.testing.assert_array_equal(head, tensors_of(folder)["score.weight"])


@pytest.mark.parametrize("file", ["adapter_config.json", "adapter_model.safetensors"])
def test_an_adapter_beside_its_base_is_not_left_out(folder, placement, file):
    (folder / file).write_text("{}")
    with pytest.raises(cj.InputError, match="PEFT adapter"):
        Policy.load(folder, placement)


@pytest.mark.slow
@pytest.mark.ci
def test_an_export_does_not_inherit_how_its_base_decodes(folder, tmp_path, placement):
    inherited = {"repetition_penalty": 5.0, "no_repeat_ngram_size": 1, "top_k": 1, "do_sample": True, "eos_token_id": 7}
    (folder / "generation_config.json").write_text(json.dumps(inherited))
    policy = Policy.load(folder, placement)
    policy.export(tmp_path / "out")
    theirs = oracle.load(tmp_path / "out")
    assert (theirs.generation_config.top_k, theirs.generation_config.eos_token_id) == (0, [0, 7])
    (rollout,) = policy.sample([cj.Problem("Right?", "")], 1, cj.Sampling(0.0, max_new_tokens=24), 0)
    ids = torch.tensor(rollout.prompt, dtype=torch.long)[None]
    written = theirs.generate(ids, do_sample=False, max_new_tokens=24)[0, ids.shape[1] :].tolist()
    assert written == rollout.tokens.tolist() and len(set(written)) < len(written)


def test_an_export_removes_what_a_killed_one_left(folder, tmp_path, placement):
    (tmp_path / "exports" / "[a].unfinished-export-x" / "model").mkdir(parents=True)
    Policy.load(folder, placement).export(tmp_path / "exports" / "[a]")
    assert [path.name for path in (tmp_path / "exports").iterdir()] == ["[a]"]


def train(model, out, rank, rate, steps=1):
    data = out.parent / "data.jsonl"
    data.write_text(json.dumps({"question": "1+1", "answer": "2", "solution": "So 2"}))
    (out.parent / "run.gin").write_text("Run.recipe = @Sft\nHardware.fsdp = 1\nHardware.row_length = 32\n")
    settings = {"Run.model": str(model), "Run.data": str(data), "Run.steps": steps, "Run.held_out": 0}
    settings |= {"Run.batch_size": 1}
    settings |= {"Lora.rank": rank, "Optimizer.learning_rate": rate, "Hardware.dtype": "bfloat16", "Rule.workers": 1}
    settings |= {"Sampling.temperature": 0.6, "Sampling.top_p": 0.9, "Sampling.stop": ("\n\n",)}
    cj.train(cj.load_config(str(out.parent / "run.gin"), settings), out)
    return out


@pytest.fixture(scope="module")
def lora_run(tiny_policy_folder, tmp_path_factory):
    return train(tiny_policy_folder, tmp_path_factory.mktemp("lora") / "run", 4, 1e-5)


@pytest.mark.slow
def test_an_export_samples_as_its_run_did(lora_run, tmp_path, placement):
    assert main(["export", str(lora_run), "--out", str(tmp_path / "first")]) == 0
    Policy.load(tmp_path / "first", placement).export(tmp_path / "second")
    for name in ("first", "second"):
        config = transformers.GenerationConfig.from_pretrained(tmp_path / name)
        assert (config.temperature, config.top_p, config.top_k, config.stop_strings) == (0.6, 0.9, 0, ["\n\n"])


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_export_leaves_nothing(lora_run, tmp_path, monkeypatch, number):
    monkeypatch.setattr(exporting, "write_weights", lambda *_: signal.raise_signal(number))
    assert main(["export", str(lora_run), "--out", str(tmp_path / "out")]) == 128 + number
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_small_changes_survive_other_ranks_in_bfloat16(lora_run, tmp_path, placement):
    second = train(lora_run, tmp_path / "second", 2, 0.0)
    third = train(second, tmp_path / "third", 8, 0.0)
    name = "model.layers.N.mlp.up_proj.weight"
    first = Policy.load(lora_run, placement).weights
    learnt = 32 / 4 * np.asarray(first[f"{name}.lora_B"]) @ np.asarray(first[f"{name}.lora_A"])
    assert main(["export", str(third), "--out", str(tmp_path / "out")]) == 0
    change = tensors_of(tmp_path / "out")[name.replace(".N.", ".1.")] - np.asarray(first[name])[1]
    assert np.linalg.norm(change - learnt[1]) < 1e-3 * np.linalg.norm(learnt[1])


@pytest.mark.slow
@pytest.mark.parametrize("kept", [True, False])
def test_a_run_at_another_rank_resumes_as_it_began(lora_run, tmp_path, monkeypatch, kept):
    with monkeypatch.context() as beginning:
        beginning.setattr(Origin, "may_keep_adapters", kept)  # Format 1 merged them.
        train(lora_run, tmp_path / "run", 2, 1e-5)
    resumed = train(lora_run, tmp_path / "run", 2, 1e-5, steps=2)
    assert len((resumed / "metrics.jsonl").read_text().splitlines()) == 2
    assert Origin(resumed, ["policy"]).settings.get("kept_rank") == (4 if kept else None)


@pytest.mark.slow
def test_kept_adapters_are_computed_and_belong_to_the_reference(tiny_policy_folder, tmp_path):
    run = train(tiny_policy_folder, tmp_path / "run", 4, 2e-2)
    placement = Hardware(fsdp=2, tensor=2, dtype="bfloat16", row_length=32).place()
    before, base = Policy.load(run, placement), Policy.load(tiny_policy_folder, placement)
    after = Policy.load(run, placement, optimizer=cj.Optimizer(lora=Lora(2)))
    lesson = [before.demonstration(cj.Problem("1+1", ""), "So 2")]
    expected = before.log_probs(lesson)[0]
    assert np.abs(expected - base.log_probs(lesson)[0]).max() > 0.5
    for model in (after, after.without_adapters()):
        np.testing.assert_allclose(model.log_probs(lesson)[0], expected, atol=0.05)
    assert len(after.sample([cj.Problem("1+1", "")], 1, cj.Sampling(max_new_tokens=2), 0)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama3", "qwen2", "qwen3", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_an_export_gives_the_same_tokens_and_logits_in_transformers_4(family, tmp_path, tiny_policy_folder, placement):
    """COOPER_TRANSFORMERS_4 is a folder made by `pip install --target FOLDER 'transformers<5'`."""
    if not (older := os.environ.get("COOPER_TRANSFORMERS_4")):
        pytest.skip("set COOPER_TRANSFORMERS_4")
    if "/" not in family:
        oracle.random_model(family, tmp_path / "base", tiny_policy_folder)
    policy = Policy.load(family if "/" in family else tmp_path / "base", placement)
    policy.export(tmp_path / "export")
    code = """if True:
        import json, sys, transformers as t
        tokenizer, model = (kind.from_pretrained(sys.argv[1]) for kind in (t.AutoTokenizer, t.AutoModelForCausalLM))
        chat = [{"role": "user", "content": "What is 12 + 30?"}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        chosen = model(ids).logits[0, :-1, : len(tokenizer)].log_softmax(-1).gather(1, ids[0, 1:, None])
        print(json.dumps([t.__version__, ids[0].tolist(), chosen[:, 0].tolist()]))"""
    command = [sys.executable, "-c", code, tmp_path / "export"]
    version, ids, log_probs = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": older}))
    own = policy.tokenizer.prompt_ids(Problem("What is 12 + 30?", ""))
    # In a Qwen2 folder, transformers 5 takes any tokenizer for a byte-level one, which this toy's is not.
    assert version.startswith("4.") and (ids == own.tolist() or family == "qwen2")
    np.testing.assert_allclose(
        policy.log_probs([Example(np.array(ids[:1]), np.array(ids[1:]))])[0], log_probs, atol=2e-4
    )


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_exported_weights_follow_the_umask(tiny_policy_folder, tmp_path, umask):
    policy, before = Policy.load(tiny_policy_folder), os.umask(umask)
    try:
        policy.export(tmp_path / "out")
        write_adapter(tmp_path / "out", {}, Lora(rank=2), "base", None, "model.")
    finally:
        os.umask(before)
    assert len(list((tmp_path / "out").glob("*.safetensors"))) == 2
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "out").iterdir()} == {0o666 & ~umask}
