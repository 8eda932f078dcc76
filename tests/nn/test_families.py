"""Each family against transformers, on small random models that transformers writes."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
import torch
import transformers

from cooper_jax.cli import main
from cooper_jax.errors import InputError
from cooper_jax.nn import experts
from cooper_jax.nn.attention import Layout
from cooper_jax.nn.families import architecture_of, family_of
from cooper_jax.nn.lora import Lora
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.weights import weights_of
from cooper_jax.parallel import Hardware
from cooper_jax.planning import programs
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.sampling import Sampling, sizes
from cooper_jax.training.learner import accumulate
from cooper_jax.training.losses import token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example

TOKENS = np.random.default_rng(0).integers(1, 100, 150).astype(np.int32)
MESHES = {"one": {"fsdp": 1}, "eight": {"fsdp": 4, "tensor": 2}}
AROUND_THE_WINDOW = (7, 8, 9, 30)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def every_family(quick=()):
    return pytest.mark.parametrize("family", [name if name in quick else slow(name) for name in oracle.MORE_CONFIGS])


@every_family(quick=["gemma3", "qwen3_moe"])
def test_logits_agree(family, tmp_path, tiny_policy_folder, placement):
    model = oracle.random_model(family, tmp_path, tiny_policy_folder)
    assert oracle.logit_gap(Policy.load(tmp_path, placement), model, TOKENS[:40]) < 1e-4


@every_family()
@pytest.mark.parametrize("mesh", MESHES)
def test_the_sampler_and_the_trainer_agree_with_transformers(family, mesh, tmp_path, tiny_policy_folder):
    model = oracle.random_model(family, tmp_path, tiny_policy_folder)
    policy = Policy.load(tmp_path, Hardware(**MESHES[mesh], row_length=256).place(), optimizer=Optimizer())
    size, prompts = policy.tokenizer.size, [TOKENS[n : 2 * n] for n in (*AROUND_THE_WINDOW, 75)]
    for prompt, (sample,) in zip(prompts, policy.extend(prompts, 1, Sampling(0.0, max_new_tokens=30), 0), strict=True):
        assert sample.tokens.tolist() == oracle.greedy(model, prompt, 30, size)

    groups = policy.extend(prompts, 2, Sampling(max_new_tokens=30), 0)
    sampled = [(Example(p, each.tokens), each) for p, group in zip(prompts, groups, strict=True) for each in group]
    for (example, sample), read in zip(sampled, policy.log_probs([each for each, _ in sampled]), strict=True):
        expected = oracle.log_probs(model, example.prefix, example.tokens, size).detach()
        np.testing.assert_allclose([sample.log_probs, read], [expected] * 2, atol=2e-4)

    model.get_input_embeddings().padding_idx = None
    examples = [Example(prompt, TOKENS[-n:]) for prompt in prompts for n in AROUND_THE_WINDOW]
    theirs = -torch.cat([oracle.log_probs(model, each.prefix, each.tokens, size) for each in examples]).mean()
    oracle.assert_matches_torch(policy, token_loss, examples, model, theirs)


@pytest.mark.slow
@pytest.mark.parametrize(("window", "kernel"), [(8, ""), (150, ""), (150, "tpu")])
def test_a_window_holds_over_tiles_and_shared_pages(window, kernel, tmp_path, tiny_policy_folder, monkeypatch):
    monkeypatch.setattr(sizes, "MIN_PARAMETERS_TO_SHARE", 0)
    monkeypatch.setitem(oracle.ALTERNATE, "sliding_window", window)
    model = oracle.random_model("gemma3", tmp_path, tiny_policy_folder)
    model.get_input_embeddings().padding_idx = None
    placement = dataclasses.replace(Hardware(fsdp=1, row_length=768).place(), paged_attention=kernel)
    policy, prompts = Policy.load(tmp_path, placement, optimizer=Optimizer()), [np.tile(TOKENS, 3), TOKENS[:140]]
    groups = policy.extend(prompts, 3, Sampling(max_new_tokens=40), 0)
    examples = [Example(prompt, each.tokens) for prompt, group in zip(prompts, groups, strict=True) for each in group]
    theirs = torch.cat([oracle.log_probs(model, each.prefix, each.tokens, policy.tokenizer.size) for each in examples])
    sampled = np.concatenate([each.log_probs for group in groups for each in group])
    np.testing.assert_allclose(sampled, theirs.detach(), atol=0.03 if kernel else 3e-4)  # The kernel rounds its keys.
    oracle.assert_matches_torch(policy, token_loss, examples, model, -theirs.mean())


@pytest.mark.slow
@pytest.mark.usefixtures("absent_gpu")
@pytest.mark.parametrize(("kernel", "platform"), [("splash", "tpu"), ("triton", "cuda")])
@pytest.mark.parametrize("family", ["gemma3", "qwen3_moe"])
def test_a_sharded_gradient_lowers_for_an_accelerator(family, kernel, platform):
    config = oracle.MORE_CONFIGS[family]().to_dict() | {"head_dim": 64}
    placement = Hardware(**MESHES["eight"], attention=kernel, dtype="bfloat16", row_length=1024).place()
    placement = dataclasses.replace(placement, interprets=False)

    def shape(spec):
        return jax.ShapeDtypeStruct(spec.shape, np.float32, sharding=placement.sharding(spec.axes, spec.shape))

    network = Network(shape, architecture_of(config), Heads(), 104, placement)
    batch, _ = programs.batch_of(Example(TOKENS[:5], TOKENS[:9]), placement)
    traced = accumulate.trace(weights_of(network), network, batch, token_loss, True)
    assert kernel in traced.lower(lowering_platforms=(platform,)).as_text()


@every_family()
@pytest.mark.parametrize("rank", [0, 2])
def test_a_trained_policy_exports_and_loads_back(family, rank, tmp_path, tiny_policy_folder, placement):
    before = oracle.random_model(family, tmp_path / "in", tiny_policy_folder)
    policy = Policy.load(tmp_path / "in", placement, optimizer=Optimizer(1e-2, lora=Lora(rank)))
    policy.update(token_loss, [policy.demonstration(Problem("1+1", "2"), "2")])
    policy.export(tmp_path / "out")
    exported = oracle.load(tmp_path / "out")
    assert oracle.logit_gap(policy, exported, TOKENS) < 2e-4 and oracle.logit_gap(policy, before, TOKENS) > 0.01
    assert oracle.logit_gap(Policy.load(tmp_path / "out", placement), exported, TOKENS) < 2e-4


@every_family()
def test_a_language_model_becomes_a_reward_model_that_transformers_reads(family, tmp_path, tiny_policy_folder):
    oracle.random_model(family, tmp_path / "in", tiny_policy_folder)
    ours = VerifyRM.load(tmp_path / "in", Hardware(fsdp=1, row_length=64).place(), convert=True)
    ours.weights = {"score.weight": ours.network.placement.put(np.linspace(-0.5, 0.5, 32, dtype=np.float32)[None])}
    ours.export(tmp_path / "out")
    text = "<question>2+2?</question>\n<reference_answer>4</reference_answer>\n<completion>It is 4.</completion>"
    (name,) = json.loads((tmp_path / "out" / "config.json").read_text())["architectures"]
    theirs = getattr(transformers, name).from_pretrained(tmp_path / "out")
    expected = oracle.run(theirs, ours.tokenizer.encode([text])[0]).sigmoid().item()
    assert abs(expected - 0.5) > 0.01
    for model in (ours, VerifyRM.load(tmp_path / "out", ours.network.placement)):
        assert model.score([Attempt("2+2?", "4", "It is 4.")])[0] == pytest.approx(expected, abs=1e-5)


@every_family()
def test_a_run_can_be_planned(family, tmp_path, tiny_policy_folder, capsys):
    oracle.random_model(family, tmp_path, tiny_policy_folder)
    capsys.readouterr()
    assert main(["plan", "grpo_tiny", "--model", str(tmp_path), "--cpu", "--json"]) == 0
    assert "gradient" in capsys.readouterr().out


@pytest.mark.slow
def test_the_decoder_of_a_gemma_that_sees_is_used_alone(tmp_path, tiny_policy_folder, placement):
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = oracle.MORE_CONFIGS["gemma3"]().to_dict() | {"vocab_size": 103}  # As in Gemma, the tokenizer has one more.
    config = transformers.Gemma3Config(
        text_config=text, vision_config=tower | {"image_size": 32}, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path / "in")
    transformers.AutoTokenizer.from_pretrained(tiny_policy_folder).save_pretrained(tmp_path / "in")
    policy = Policy.load(tmp_path / "in", placement)
    policy.export(tmp_path / "out")
    for theirs in (model, oracle.load(tmp_path / "out")):
        assert oracle.logit_gap(policy, theirs, TOKENS) < 1e-4
    ((sample,),) = policy.extend([TOKENS[:9]], 1, Sampling(max_new_tokens=9, stop=("zz",)), 0)
    np.testing.assert_allclose(sample.log_probs, oracle.log_probs(model, TOKENS[:9], sample.tokens, 103).detach(), 1e-3)


def test_long_rope_is_not_taken_past_its_switch(tmp_path, tiny_policy_folder, placement):
    oracle.random_model("phi3", tmp_path, tiny_policy_folder)
    with pytest.raises(InputError, match="256 positions"):
        Policy.load(tmp_path, placement).extend([TOKENS], 1, Sampling(max_new_tokens=300), 0)


@pytest.mark.parametrize("family", oracle.MORE_CONFIGS)
def test_the_keys_for_transformers_4_mean_the_same_alone(family):
    config = oracle.MORE_CONFIGS[family]().to_dict()
    older = {name: value for name, value in config.items() if name not in ("rope_parameters", "num_local_experts")}
    assert architecture_of(older | family_of(config).for_transformers_4(config)) == architecture_of(config)
    if family in ("gemma3", "phi3", "qwen2_yarn"):  # The others' rotations are the default.
        assert architecture_of(older) != architecture_of(config)


@pytest.mark.slow
def test_a_token_costs_only_its_experts(tmp_path, tiny_policy_folder, placement, monkeypatch):
    oracle.random_model("qwen3_moe", tmp_path, tiny_policy_folder)
    network, rows, plain = Policy.load(tmp_path, placement).network, [], experts._Mlp.__call__

    def counted(self, kernels, x, shares):
        jax.debug.callback(lambda: rows.append(len(x)))
        return plain(self, kernels, x, shares)

    monkeypatch.setattr(experts._Mlp, "__call__", counted)
    monkeypatch.setattr(experts, "LARGEST_BLOCK", 8)
    jax.block_until_ready(network(Layout(TOKENS[None], jnp.arange(150)[None], jnp.full((1, 150), 150))))
    jax.effects_barrier()
    layers, used, blocks_partly_filled = 2, 2 * 150, 8
    assert layers * used <= sum(rows) <= layers * (used + 7 * blocks_partly_filled)


@pytest.mark.slow
def test_experts_are_divided_over_the_mesh(tmp_path, tiny_policy_folder):
    oracle.random_model("qwen3_moe", tmp_path, tiny_policy_folder)
    kernel = Policy.load(tmp_path, Hardware(**MESHES["eight"]).place()).network.layers.mlp.up[...]
    assert {shard.data.shape[1] for shard in kernel.addressable_shards} == {1}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "most"), [("float32", 0.0), ("bfloat16", 0.05)])
def test_the_sampler_and_the_trainer_seldom_choose_other_experts(
    dtype, most, tmp_path, tiny_policy_folder, monkeypatch
):
    oracle.random_model("qwen3_moe", tmp_path, tiny_policy_folder)
    policy, seen, route = (
        Policy.load(tmp_path, Hardware(fsdp=1, row_length=128, dtype=dtype).place()),
        [],
        experts.route,
    )

    def noted(logits, routing):
        shares, chosen = route(logits, routing)
        jax.debug.callback(lambda chosen: seen.append(np.sort(chosen[0])), chosen)
        return shares, chosen

    monkeypatch.setattr(experts, "route", noted)
    jax.clear_caches()
    differing = []
    for seed in range(12):
        ((sample,),) = policy.extend([TOKENS[seed : seed + 1]], 1, Sampling(max_new_tokens=60), seed)
        count = len(sample.tokens)
        decoding = np.array([each[0] for each in seen[-2 * count :]]).reshape(count, 2, -1).swapaxes(0, 1)
        policy.log_probs([Example(TOKENS[seed : seed + 1], sample.tokens)])
        differing += (decoding != np.array(seen[-2:])[:, :count]).any(axis=-1).ravel().tolist()
    jax.clear_caches()
    print(f"{np.mean(differing):.4f} of {len(differing)} choices differ in {dtype}")
    assert len(differing) > 500 and np.mean(differing) <= most
