"""Losses, gradients and optimiser steps, against PyTorch on unpacked sequences."""

import dataclasses

import jax
import numpy as np
import oracle
import pytest
import torch
from oracle import assert_matches_torch, mean_gradient
from verifier_inputs import tokens_of

from cooper_jax.errors import InputError, RunError
from cooper_jax.nn.weights import specs_of
from cooper_jax.parallel import Hardware, cpu
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.training import learner
from cooper_jax.training.losses import Objective, PolicyLoss, RewardLoss, token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example, pack

SIZE, TEMPERATURE = 104, 0.8
GRPO = PolicyLoss(Objective(clip_low=0.2, clip_high=0.28, kl=0.1), TEMPERATURE)
PAIRS = [
    (Attempt("2+2", "4", "It is 4."), Attempt("2+2", "4", "It is 5, surely.")),
    (Attempt("Half of 18?", "9", "9"), Attempt("Half of 18?", "8", "9")),
    (Attempt("1+0", "1", "So 1"), Attempt("1+0", "1", "")),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_policy_folder):
    folder = tmp_path_factory.mktemp("qwen2")
    oracle.random_model("qwen2", folder, tiny_policy_folder)
    return folder


@pytest.fixture(scope="module")
def examples(folder):
    """Groups of unequal lengths with gaps in their masks, far enough off-policy that every clip applies."""
    rng, model, made = np.random.default_rng(0), oracle.load(folder), []
    for prefix_length in (3, 20, 41):
        prefix = rng.integers(0, SIZE, prefix_length).astype(np.int32)
        for length in rng.integers(1, 60, 4):
            tokens = rng.integers(0, SIZE, length).astype(np.int32)
            now = oracle.log_probs(model, prefix, tokens, SIZE, TEMPERATURE).detach().numpy()
            fields = {name: now + rng.normal(0, 0.8, length) for name in ("old", "reference", "sampled")}
            fields |= {"advantage": rng.normal(), "kl_weight": rng.random(length)}
            made.append(Example(prefix, tokens, mask=rng.random(length) < 0.8).given(**fields))
    return made


def torch_grpo(model, examples):
    losses = []
    for example in examples:
        fields = {name: torch.tensor(value) for name, value in example.targets._asdict().items() if value is not None}
        now, advantage = oracle.log_probs(model, example.prefix, example.tokens, SIZE, TEMPERATURE), fields["advantage"]
        ratio = (now - fields["old"]).exp()
        loss = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.28) * advantage)
        loss = loss.clamp(max=-3 * advantage) if advantage < 0 else loss
        gap = fields["reference"] - now
        losses.append((loss + 0.1 * fields["kl_weight"] * (gap.exp() - gap - 1))[example.mask])
    return torch.cat(losses).mean()


@pytest.mark.parametrize(
    "hardware",
    [
        Hardware(fsdp=1, row_length=256, micro_batch_rows=4),
        Hardware(fsdp=1, row_length=256, micro_batch_rows=1, remat=True),
        Hardware(fsdp=1, row_length=128, micro_batch_rows=2),
        Hardware(fsdp=8, row_length=128),
        Hardware(data=2, fsdp=2, tensor=2, row_length=128),
    ],
    ids=["one-batch", "remat", "micro-batches", "fsdp", "every-axis"],
)
def test_grpo_matches_torch_however_the_batch_is_cut(folder, examples, hardware):
    theirs = oracle.load(folder)
    assert_matches_torch(Policy.load(folder, hardware.place()), GRPO, examples, theirs, torch_grpo(theirs, examples))


def test_grpo_matches_torch_with_logits_in_chunks(folder, examples, monkeypatch):
    monkeypatch.setattr(cpu, "LOGITS_PER_CHUNK", 2 * 16 * 128)
    ours = Policy.load(folder, Hardware(fsdp=1, row_length=192, micro_batch_rows=2).place())
    theirs = oracle.load(folder)
    assert_matches_torch(ours, GRPO, examples, theirs, torch_grpo(theirs, examples))


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.slow
def test_grpo_matches_torch_on_the_paths_that_only_a_larger_model_takes(
    tmp_path, tiny_policy_folder, examples, monkeypatch, rows
):
    """Scanned layers that are partly recomputed, a flipped kernel gradient, and logits that are kept."""
    monkeypatch.setattr(cpu, "LOGITS_PER_CHUNK", rows * 96 * 128)
    wider = {"hidden_size": 72, "intermediate_size": 96, "initializer_range": 0.1}
    monkeypatch.setattr(oracle, "SIZES", oracle.SIZES | wider)
    oracle.random_model("llama_biased", tmp_path, tiny_policy_folder)
    ours = Policy.load(tmp_path, Hardware(fsdp=1, row_length=192, micro_batch_rows=rows, remat=False).place())
    theirs = oracle.load(tmp_path)
    assert_matches_torch(ours, GRPO, examples, theirs, torch_grpo(theirs, examples))


@pytest.mark.parametrize("kind", ["pairwise", "pointwise"])
def test_reward_losses_match_torch(kind, tmp_path, tiny_policy_folder, placement):
    theirs = oracle.random_model("qwen3", tmp_path, tiny_policy_folder, reward=True)
    ours = VerifyRM.load(tmp_path, placement)
    logits = torch.stack(
        [torch.cat([oracle.run(theirs, tokens) for tokens in tokens_of(ours, pair)]) for pair in PAIRS]
    )
    if kind == "pairwise":
        examples, expected = ours.pairs(PAIRS), -torch.nn.functional.logsigmoid(logits[:, 0] - logits[:, 1]).mean()
    else:
        rows = [dataclasses.replace(row, label=row is pair[0]) for pair in PAIRS for row in pair]
        labels = torch.tensor([[1.0, 0.0]] * 3)
        examples, expected = ours.examples(rows), torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
    assert_matches_torch(ours, RewardLoss(**{kind: 1.0}), examples, theirs, expected)


def test_three_optimiser_steps_match_torch(folder, examples, placement):
    ours = Policy.load(folder, placement, optimizer=Optimizer(1e-3, warmup_steps=2, weight_decay=0.1, clip_norm=0.05))
    theirs = oracle.load(folder)
    adamw = torch.optim.AdamW(theirs.parameters(), weight_decay=0.1)
    for rate in (5e-4, 1e-3, 1e-3):
        adamw.param_groups[0]["lr"] = rate
        adamw.zero_grad()
        torch_grpo(theirs, examples).backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.05)
        adamw.step()
        assert ours.update(GRPO, examples)["grad_norm"] == pytest.approx(norm.item(), rel=1e-3)
    oracle.assert_same_arrays(ours.weights, specs_of(ours.network), dict(theirs.named_parameters()), atol=5e-5)


@pytest.mark.parametrize("devices", [1, 4])
def test_a_users_own_optimiser_matches_torch(folder, examples, tmp_path, devices):
    (tmp_path / "mine.py").write_text("import optax\ndef heavy_ball(rate):\n    return optax.sgd(rate, momentum=0.5)\n")
    optimizer = Optimizer(0.1, clip_norm=1e9, algorithm=f"python:{tmp_path}/mine.py:heavy_ball")
    ours = Policy.load(folder, Hardware(fsdp=devices, row_length=128).place(), optimizer=optimizer)
    theirs = oracle.load(folder)
    sgd = torch.optim.SGD(theirs.parameters(), 0.1, momentum=0.5)
    for _ in range(2):
        sgd.zero_grad()
        torch_grpo(theirs, examples).backward()
        sgd.step()
        ours.update(GRPO, examples)
    oracle.assert_same_arrays(ours.weights, specs_of(ours.network), dict(theirs.named_parameters()), atol=2e-4)
    name = "model.layers.N.mlp.up_proj.weight"
    (momentum,) = [array for path, array in ours.learner.state(ours.network).items() if path.endswith(name)]
    assert momentum.sharding.is_equivalent_to(ours.weights[name].sharding, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "loin"}, "Did you mean lion"),
        ({"algorithm": "lion", "beta2": 0.9}, "would ignore them"),
        ({"algorithm": "lbfgs"}, "does not work"),
        ({"algorithm": "python:math:sqrt"}, "does not work"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_before_any_model_loads(settings, message):
    with pytest.raises(InputError, match=message):
        Optimizer(**settings)


def test_a_target_that_only_some_examples_have_is_not_taken_for_zero(examples, placement):
    with pytest.raises(ValueError, match="target for advantage"):
        pack([examples[0], examples[1].given(advantage=None)], placement)


def test_eos_is_trained_and_attended_although_it_is_the_pad(folder, placement):
    ours, theirs = Policy.load(folder, placement), oracle.load(folder)
    example = ours.demonstration(Problem("1+1", "2"), "")
    assert example.tokens.tolist() == [ours.tokenizer.pad_id] == [0]
    example = Example(np.array([5, 0, 6, 0], np.int32), example.tokens)
    expected = -oracle.log_probs(theirs, example.prefix, example.tokens, SIZE).mean()
    assert_matches_torch(ours, token_loss, [example], theirs, expected)
    assert theirs.lm_head.weight.grad[0].abs().max() > 0.1


def test_log_probs_do_not_depend_on_what_else_is_in_the_row(folder, examples, placement):
    policy = Policy.load(folder, placement)
    plain = [Example(example.prefix, example.tokens) for example in examples]
    for example, together in zip(plain, policy.log_probs(plain), strict=True):
        np.testing.assert_allclose(together, policy.log_probs([example])[0], atol=1e-4)


def with_fields(examples, **fields):
    return [example.given(**fields) for example in examples]


@pytest.mark.parametrize("extreme", [-200.0, 200.0])
def test_extreme_log_ratios_leave_everything_finite(folder, examples, placement, extreme):
    value, gradient = mean_gradient(
        Policy.load(folder, placement), GRPO, with_fields(examples, old=extreme, reference=extreme)
    )
    assert np.isfinite(value) and all(np.isfinite(array).all() for array in gradient.values())


def test_masked_rows_change_nothing(folder, examples, placement):
    policy = Policy.load(folder, placement, optimizer=Optimizer(1e-2))
    masked = [dataclasses.replace(example, mask=np.zeros(len(example.tokens), bool)) for example in examples]
    expected, padded = mean_gradient(policy, GRPO, examples), mean_gradient(policy, GRPO, masked + examples)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6), expected, padded)

    policy.update(GRPO, examples)  # Now there is momentum that could move the weights.
    before = policy.fingerprint()
    assert policy.update(GRPO, masked)["loss"] == policy.update(GRPO, [])["loss"] == 0.0
    assert policy.fingerprint() == before


def test_a_gradient_that_is_not_finite_is_skipped_and_a_streak_stops_the_run(folder, examples, placement):
    policy = Policy.load(folder, placement, optimizer=Optimizer(1e-2))
    before, broken = policy.fingerprint(), with_fields(examples, advantage=np.nan)
    assert [policy.update(GRPO, broken)["skipped"] for _ in range(4)] == [1, 2, 3, 4]
    assert policy.fingerprint() == before
    with pytest.raises(RunError, match="not finite"):
        policy.update(GRPO, broken)


def test_a_snapshot_stays_put_and_reset_returns_to_it(folder, examples, placement):
    policy = Policy.load(folder, placement, optimizer=Optimizer(1e-2, train_embeddings=False))
    snapshot, start = policy.snapshot(exact=True), policy.fingerprint()
    policy.update(GRPO, examples)
    after_one = policy.fingerprint()
    assert snapshot.fingerprint() == start != after_one
    assert np.array_equal(*(model.weights["model.embed_tokens.weight"] for model in (policy, snapshot)))
    policy.reset(snapshot)
    policy.update(GRPO, examples)
    assert policy.fingerprint() == after_one


@pytest.mark.parametrize("reward", [False, True])
@pytest.mark.slow
def test_tiny_steps_survive_a_bfloat16_checkpoint(reward, tmp_path, tiny_policy_folder, examples):
    oracle.random_model("qwen2", tmp_path, tiny_policy_folder, reward).to(torch.bfloat16).save_pretrained(tmp_path)
    moves = {}
    for dtype in ("float32", "bfloat16"):
        placement = Hardware(fsdp=1, dtype=dtype, row_length=128, micro_batch_rows=2).place()
        model = (VerifyRM if reward else Policy).load(tmp_path, placement, optimizer=Optimizer(1e-6))
        name = "model.layers.N.mlp.up_proj.weight"
        before = np.array(model.weights[name])
        model.update(*((RewardLoss(pairwise=1.0), model.pairs(PAIRS)) if reward else (token_loss, examples)))
        state = jax.tree.leaves((model.weights, model.learner.state(model.network)))
        assert {str(array.dtype) for array in state if array.ndim} == {"float32"}
        moves[dtype] = (np.asarray(model.weights[name]) - before).ravel()
    assert np.abs(moves["bfloat16"]).mean() == pytest.approx(1e-6, rel=0.05)
    assert np.corrcoef(*moves.values())[0, 1] > 0.9


def test_logits_never_exist_for_the_whole_batch(tiny_policy_folder):
    rows, length, vocab = 4, 512, 150_000
    placement = Hardware(fsdp=1, row_length=length, micro_batch_rows=rows).place()
    small = Policy.load(tiny_policy_folder, placement).network
    architecture = dataclasses.replace(small.architecture, vocab_size=vocab)
    network = type(small)(
        lambda spec: jax.ShapeDtypeStruct(spec.shape, np.float32), architecture, small.heads, vocab, placement
    )
    (batch,) = pack([Example(np.arange(4), np.arange(length - 4))] * rows, placement).batches
    compiled = learner.accumulate.lower(learner.weights_of(network), network, batch, token_loss, False).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < rows * length * vocab * 4 / 4
