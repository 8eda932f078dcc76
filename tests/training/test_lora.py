"""Adapters, against PyTorch on the merged weights."""

import numpy as np
import oracle
import pytest
from verifier_inputs import logits_of, tokens_of

from cooper_jax.nn.lora import DOWN, UP, Lora, is_adapter
from cooper_jax.nn.tiny import write_tiny_model
from cooper_jax.nn.weights import specs_of
from cooper_jax.parallel import Hardware
from cooper_jax.records import Attempt, Problem
from cooper_jax.roles import Policy, VerifyRM
from cooper_jax.sampling import Sampling
from cooper_jax.training import learner
from cooper_jax.training.losses import RewardLoss, token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example, pack

LORA, SIZE = Optimizer(2e-2, lora=Lora(rank=4, alpha=8.0)), 104
EXAMPLE = Example(*np.split(np.random.default_rng(0).integers(1, SIZE, 30).astype(np.int32), [9]))


def their_log_probs(model):
    return oracle.log_probs(model, EXAMPLE.prefix, EXAMPLE.tokens, SIZE)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_policy_folder):
    folder = tmp_path_factory.mktemp("lora")
    base = oracle.random_model("qwen2", folder / "base", tiny_policy_folder)
    policy = Policy.load(folder / "base", Hardware(fsdp=2, tensor=2, row_length=64).place(), optimizer=LORA)
    at_first = policy.log_probs([EXAMPLE])[0]
    for _ in range(2):
        policy.update(token_loss, [EXAMPLE])
    policy.export(folder / "merged")
    return policy, at_first, base, oracle.load(folder / "merged")


def test_training_starts_from_the_base_which_stays_the_reference(trained):
    policy, at_first, base, _ = trained
    expected = their_log_probs(base).detach().numpy()
    np.testing.assert_allclose(at_first, expected, atol=1e-4)
    np.testing.assert_allclose(policy.without_adapters().log_probs([EXAMPLE])[0], expected, atol=1e-4)
    assert policy.log_probs([EXAMPLE])[0].mean() > expected.mean() + 0.5
    assert all(is_adapter(path) for path, array in policy.learner.state(policy.network).items() if array.ndim)


def test_the_export_is_merged_and_the_sampler_uses_the_adapters(trained):
    policy, _, _, merged = trained
    np.testing.assert_allclose(policy.log_probs([EXAMPLE])[0], their_log_probs(merged).detach().numpy(), atol=1e-3)
    (rollout,) = policy.sample([Problem("1+1", "")], 1, Sampling(max_new_tokens=8), 0)
    expected = oracle.log_probs(merged, rollout.prompt, rollout.tokens, SIZE).detach().numpy()
    np.testing.assert_allclose(rollout.log_probs, expected, atol=1e-3)


def test_adapter_gradients_follow_from_the_merged_models_by_the_chain_rule(trained):
    policy, _, _, merged = trained
    (-their_log_probs(merged).sum()).backward()
    batches = pack([EXAMPLE], policy.network.placement).batches
    ours, _ = learner.gradients(
        policy.network, policy.learner.names, token_loss, batches, policy.learner.budget(policy.network, 0)
    )
    kernels = [name.removesuffix(UP) for name in ours if name.endswith(UP)]
    assert len(kernels) == 7
    for name in kernels:
        full = np.stack([merged.get_parameter(key).grad for key in specs_of(policy.network)[name].names_on_disk()])
        down, up = np.asarray(policy.weights[name + DOWN]), np.asarray(policy.weights[name + UP])
        np.testing.assert_allclose(ours[name + UP], 2 * full @ down.swapaxes(1, 2), atol=2e-3, rtol=1e-3)
        np.testing.assert_allclose(ours[name + DOWN], 2 * up.swapaxes(1, 2) @ full, atol=2e-3, rtol=1e-3)


@pytest.mark.slow
def test_a_reward_model_trains_adapters_and_head_on_a_bfloat16_base(tiny_reward_folder, tmp_path):
    placement = Hardware(fsdp=1, dtype="bfloat16", row_length=64).place()
    model, pair = VerifyRM.load(tiny_reward_folder, placement, optimizer=LORA), [Attempt("2+2", "4", c) for c in "45"]
    before = {name: np.array(weight) for name, weight in model.weights.items()}
    for _ in range(3):
        model.update(RewardLoss(pairwise=1.0), model.pairs([pair]))
    moved = {name for name, weight in model.weights.items() if not np.array_equal(weight, before[name])}
    assert moved == {name for name in before if is_adapter(name)} | {"score.weight"}
    assert all(weight.dtype == ("float32" if name in moved else "bfloat16") for name, weight in before.items())
    model.export(tmp_path / "merged")
    theirs = [oracle.run(oracle.load(tmp_path / "merged", reward=True), row).item() for row in tokens_of(model, pair)]
    np.testing.assert_allclose(logits_of(model, pair), theirs, atol=0.15)
    assert theirs[0] > theirs[1]


@pytest.mark.slow
def test_a_wide_bfloat16_model_with_adapters_samples_what_it_scores(tmp_path):
    """Over 64 wide, a CPU decodes with its products flipped."""
    write_tiny_model(tmp_path, layers=5, width=256)
    placement = Hardware(fsdp=1, dtype="bfloat16", row_length=64, decode_rows=16).place()
    policy = Policy.load(tmp_path, placement, optimizer=Optimizer(learning_rate=1e-2, lora=Lora(16)))
    policy.update(token_loss, [policy.demonstration(Problem("1+1", "2"), "So 2")])
    rollouts = policy.sample([Problem("1+1", "2")], 16, Sampling(max_new_tokens=8), 0)
    scored = policy.log_probs([Example(each.prompt, each.tokens) for each in rollouts])
    assert np.abs(np.concatenate(scored) - np.concatenate([each.log_probs for each in rollouts])).mean() < 0.02
