import json

import numpy as np
import oracle
import pytest
import transformers
from safetensors.numpy import load_file, save_file

from cooper_jax.errors import InputError
from cooper_jax.nn import huggingface
from cooper_jax.nn.families import architecture_of
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.sampling import Sampling
from cooper_jax.training.losses import token_loss
from cooper_jax.training.optimizers import Optimizer

TOKENS = np.random.default_rng(0).integers(0, 100, 150).astype(np.int32)  # Longer than one block of queries.
ATTEMPTS = [Attempt("What is 2+2?", "4", "It is 4."), Attempt("What is 2+2?", "4", "5"), Attempt("1?", "1", "x" * 70)]


def edit_json(path, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value != "DELETE"}))


@pytest.mark.parametrize("family", oracle.CONFIGS)
def test_logits_and_greedy_tokens_agree(family, tmp_path, tiny_policy_folder, placement):
    model = oracle.random_model(family, tmp_path, tiny_policy_folder, max_shard_size="30KB")
    assert (tmp_path / huggingface.INDEX).exists()
    policy = Policy.load(tmp_path, placement)
    assert oracle.logit_gap(policy, model, TOKENS) < 1e-4

    prompts = [TOKENS[:5], TOKENS[10:22]]
    for prompt, (sample,) in zip(prompts, policy.extend(prompts, 1, Sampling(0.0, max_new_tokens=40), 0), strict=True):
        assert sample.tokens.tolist() == oracle.greedy(model, prompt, 40, policy.tokenizer.size)


def test_the_older_spelling_of_rope_settings_is_honoured(tmp_path, tiny_policy_folder, placement):
    model = oracle.random_model("llama3", tmp_path, tiny_policy_folder)
    edit_json(tmp_path / "config.json", rope_parameters="DELETE", rope_theta=300.0, rope_scaling=oracle.LLAMA3_ROPE)
    assert oracle.logit_gap(Policy.load(tmp_path, placement), model, TOKENS) < 1e-4
    for change in ({"rope_scaling": None}, {"rope_scaling": oracle.LLAMA3_ROPE, "rope_theta": 1e4}):
        edit_json(tmp_path / "config.json", **change)
        assert oracle.logit_gap(Policy.load(tmp_path, placement), model, TOKENS) > 0.01


@pytest.mark.parametrize("family", ["llama3", "qwen2", "qwen3"])
def test_reward_scores_agree_before_and_after_export(family, tmp_path, tiny_policy_folder, placement):
    model = oracle.random_model(family, tmp_path / "in", tiny_policy_folder, reward=True)
    ours = VerifyRM.load(tmp_path / "in", placement)
    ours.export(tmp_path / "out")
    texts = [
        f"<question>{a.question}</question>\n<reference_answer>{a.reference_answer}</reference_answer>\n"
        f"<completion>{a.completion}</completion>"
        for a in ATTEMPTS
    ]
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(texts, padding=True, return_tensors="pt")
    for theirs in (model, oracle.load(tmp_path / "out", reward=True)):
        logits = theirs(input_ids=batch.input_ids, attention_mask=batch.attention_mask).logits[:, 0]
        np.testing.assert_allclose(ours.score(ATTEMPTS), logits.sigmoid().detach(), atol=1e-5)


@pytest.mark.parametrize("family", ["llama3", "qwen2", "qwen3"])
def test_a_trained_policy_exports_to_the_same_logits(family, tmp_path, tiny_policy_folder, placement, monkeypatch):
    before = oracle.random_model(family, tmp_path / "in", tiny_policy_folder)
    policy = Policy.load(tmp_path / "in", placement, optimizer=Optimizer(1e-2))
    policy.update(token_loss, [policy.demonstration(Problem("1+1", "2"), "2")])
    if family == "qwen2":
        monkeypatch.setattr(huggingface, "SHARD_BYTES", 30_000)
    policy.export(tmp_path / "out")
    assert (tmp_path / "out" / huggingface.INDEX).exists() == (family == "qwen2")
    assert oracle.logit_gap(policy, oracle.load(tmp_path / "out"), TOKENS) < 1e-4
    assert oracle.logit_gap(policy, before, TOKENS) > 0.01
    with pytest.raises(InputError, match="already exists"):
        policy.export(tmp_path / "out")


def test_key_prefixes_load_and_other_differences_are_named(tmp_path, tiny_policy_folder, placement):
    model = oracle.random_model("qwen3", tmp_path, tiny_policy_folder)
    file = tmp_path / "model.safetensors"
    tensors = {name: array.copy() for name, array in load_file(file).items()}
    for rename in (lambda name: name.removeprefix("model."), lambda name: f"_orig_mod.{name}"):
        save_file({rename(name): array for name, array in tensors.items()}, file)
        assert oracle.logit_gap(Policy.load(tmp_path, placement), model, TOKENS) < 1e-4

    norm = tensors.pop("model.norm.weight")
    faults = {
        "lacks: model.norm.weight": {},
        "unknown weights: model.stray": {"model.norm.weight": norm, "model.stray": norm},
        r"model.norm.weight .* has shape \(16,\)": {"model.norm.weight": norm[:16]},
    }
    for message, extra in faults.items():
        save_file(tensors | extra, file)
        with pytest.raises(InputError, match=message):
            Policy.load(tmp_path, placement)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, "dynamic"),
        ({"rope_scaling": {"type": "yarn", "factor": 4, "mscale_all_dim": 1}}, "mscale_all_dim"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30}, "final_logit_softcapping"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"model_type": "qwen3_moe", "mlp_only_layers": [0]}, "mlp_only_layers"),
        ({"model_type": "qwen3_moe", "decoder_sparse_step": 2}, "decoder_sparse_step"),
        ({"layer_types": ["sliding_attention"]}, "sliding_attention"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
    ],
)
def test_an_unsupported_setting_is_refused_by_name(change, named):
    with pytest.raises(InputError, match=named):
        architecture_of({"model_type": "qwen2", **oracle.SIZES, **change})


def test_published_configs_are_read_as_transformers_reads_them(shared_data):
    folders = sorted((shared_data / "model_configs").iterdir())
    assert len(folders) >= 5
    for folder in folders:
        ours = architecture_of(json.loads((folder / "config.json").read_text()))
        theirs = transformers.AutoConfig.from_pretrained(folder)
        rotary = getattr(getattr(transformers.models, theirs.model_type), f"modeling_{theirs.model_type}")
        rotary = getattr(rotary, type(theirs).__name__.replace("Config", "RotaryEmbedding"))(theirs)
        np.testing.assert_allclose(ours.pattern[0].rope.frequencies, rotary.inv_freq, rtol=1e-5)
        assert (ours.kv_heads, ours.tied_embeddings) == (theirs.num_key_value_heads, theirs.tie_word_embeddings)
