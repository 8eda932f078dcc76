import dataclasses
import json

import jax
import numpy as np
import oracle
import pytest

from cooper_jax.config import ROOT
from cooper_jax.nn.families import architecture_of
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.tiny import write_tiny_model
from cooper_jax.parallel import Hardware
from cooper_jax.roles import Policy
from cooper_jax.training import learner
from cooper_jax.training.budget import budget
from cooper_jax.training.losses import token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example, pack

GIB = 2**30


def long_among_short(length):
    random = np.random.default_rng(0)
    return [Example(np.arange(9, 30), random.integers(100, size=size)) for size in [length, *[40] * 30]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    write_tiny_model(folder, layers=2, width=32, heads=2)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32768}))
    return folder


@pytest.mark.slow
def test_sixteen_thousand_tokens_train_in_linear_memory(folder):
    policy = Policy.load(folder, Hardware(fsdp=1).place(), optimizer=Optimizer())

    def scratch(length):
        batch = pack(long_among_short(length), policy.network.placement).batches[0]
        lowered = learner.accumulate.lower(policy.weights, policy.network, batch, token_loss, False)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(16_000) <= 12 * scratch(1_600)
    assert 0 < policy.update(token_loss, long_among_short(16_000))["grad_norm"] < np.inf


def test_rows_of_several_lengths_give_torchs_loss_and_gradient(folder):
    examples, theirs = long_among_short(700)[:12], oracle.load(folder)
    ours = Policy.load(folder, Hardware(fsdp=1, row_length=128).place())
    total = sum(oracle.log_probs(theirs, each.prefix, each.tokens, ours.tokenizer.size).sum() for each in examples)
    assert len({batch.last.shape for batch in pack(examples, ours.network.placement).batches}) == 2
    oracle.assert_matches_torch(ours, token_loss, examples, theirs, -total / sum(each.size for each in examples))


def test_more_memory_buys_first_no_recomputation_and_then_more_rows():
    config = json.loads((ROOT / "models/sizes.json").read_text())["Qwen/Qwen2.5-1.5B-Instruct"]

    def chosen(free, **settings):
        placement = Hardware(dtype="bfloat16", row_length=4096, **settings).place()
        placement = dataclasses.replace(
            placement, memory=96 * GIB, micro_batch_rows=settings.get("micro_batch_rows", 0)
        )
        sizes = architecture_of(config)
        network = Network(lambda spec: jax.ShapeDtypeStruct(spec.shape, "f"), sizes, Heads(), 1000, placement)
        rows, kept_tokens = budget(network, int(0.75 * GIB), free * GIB)
        return rows, kept_tokens >= 4096 * max(rows, 1), kept_tokens >= 65536

    assert [chosen(free)[:2] for free in (2, 11, 16, 30, 90)] == [
        (1, False),
        (2, False),
        (1, True),
        (2, True),
        (4, True),
    ]
    assert not chosen(90)[2] and chosen(2, remat=False)[2] and chosen(90, remat=True) == (4, False, False)
    assert chosen(90, micro_batch_rows=8)[0] == 0
