"""Continuous batching on the device, against the trainer's log-probs and against itself under other schedules."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cooper_jax.config import load_config
from cooper_jax.nn.tiny import write_tiny_model
from cooper_jax.parallel import Hardware
from cooper_jax.parallel.placement import bytes_per_device
from cooper_jax.records import Problem
from cooper_jax.roles import Policy
from cooper_jax.runs.ingredients import Recording
from cooper_jax.sampling import Sampling
from cooper_jax.sampling import sampler as module
from cooper_jax.sampling.decode import empty_pool, lay_out
from cooper_jax.sampling.generation import finish_all
from cooper_jax.sampling.sampler import Sampler
from cooper_jax.sampling.scheduler import Request
from cooper_jax.sampling.sizes import Sizes, choose_sizes
from cooper_jax.sampling.stops import AT_EOS
from cooper_jax.training.losses import token_loss
from cooper_jax.training.optimizers import Optimizer
from cooper_jax.training.packing import Example

ROOMY = Sizes((32,), False, page=16, pages=2000, table=32, prefill_pages=4)
TIGHT = Sizes((5,), False, page=4, pages=20, table=16, prefill_pages=3, visit=6)
# One token either side of a page's end, in groups that are wider than the rows that read a prompt together.
PROMPTS = [np.arange(3, 3 + length, dtype=np.int32) % 7 + length for length in (1, 16, 17, 18, 33)]
REQUESTS = [Request(prompt, 30, 7, problem, sample) for problem, prompt in enumerate(PROMPTS) for sample in range(9)]


@pytest.fixture(scope="module")
def policy(tiny_policy_folder, placement):
    return Policy.load(tiny_policy_folder, placement)


@pytest.fixture(scope="module")
def expected(policy):
    return finish_all(loaded(policy, ROOMY), REQUESTS)


def loaded(policy, sizes, temperature=1.0, ending=8):
    """The first `ending` of the tokens end a sample."""
    stops = np.where(np.arange(policy.network.architecture.vocab_size) < ending, AT_EOS, 0).astype(np.int32)
    sampler = Sampler(sizes, Sampling(temperature).choice, stops[None])
    sampler.load(policy.network)
    return sampler


def assert_same(ended, expected):
    assert [each.tokens.tolist() for each in ended] == [each.tokens.tolist() for each in expected]
    np.testing.assert_allclose(*(np.concatenate([e.log_probs for e in side]) for side in (ended, expected)), atol=1e-5)


def trainer_gap(policy, ended):
    trained = policy.log_probs([Example(each.request.prompt, each.tokens) for each in ended])
    return np.abs(np.concatenate(trained) - np.concatenate([each.log_probs for each in ended])).max()


def test_shared_pages_give_the_trainers_log_probs(policy, expected):
    assert trainer_gap(policy, expected) < 1e-5 and len({len(each.tokens) for each in expected}) > 10


def test_rows_pages_order_and_a_full_pool_change_no_sample(policy, expected):
    sampler, order = loaded(policy, TIGHT), np.random.default_rng(0).permutation(len(REQUESTS))
    assert_same(finish_all(sampler, [REQUESTS[n] for n in order]), [expected[n] for n in order])
    assert sampler.scheduler.preemptions > 0 and sampler.scheduler.shards[0].book.free == TIGHT.pages - 1


def test_nan_in_free_pages_changes_nothing(policy, expected):
    sampler, ended = loaded(policy, TIGHT), {}
    sampler.add(REQUESTS)
    book = sampler.scheduler.shards[0].book
    while sampler.unfinished:
        for page in list(book._content.keys() & book._free.keys()):  # Forgotten, so that they may be spoilt too.
            del book._holder[book._content.pop(page)]
        is_free = np.isin(np.arange(TIGHT.pages), list(book._free))[:, None, None]
        sampler._pool = jax.tree.map(lambda x, is_free=is_free: jnp.where(is_free, jnp.nan, x), sampler._pool)
        ended |= {each.request: each for each in sampler.advance()}
    assert_same([ended[request] for request in REQUESTS], expected)


def test_a_later_turn_keeps_its_history_and_may_join_at_any_time(policy, expected, monkeypatch):
    sampler, filled = loaded(policy, ROOMY, ending=0), []
    (first,) = finish_all(sampler, [Request(PROMPTS[4], 40)])
    sampler.add([Request(PROMPTS[0], 100)])
    assert sampler.advance() == []
    prefill = sampler._prefill
    monkeypatch.setattr(sampler, "_prefill", lambda: filled.extend(sampler.scheduler.shards[0].fills) or prefill())
    chat = np.concatenate([PROMPTS[4], first.tokens, PROMPTS[1]])
    turns = finish_all(sampler, [Request(chat, 20, 1, 0, sample) for sample in range(64)])
    assert sum(len(fill.tokens) for fill in filled) == len(chat) - 1 - 64
    assert trainer_gap(policy, turns) < 1e-5 and len({each.tokens.tobytes() for each in turns}) == 64


def test_no_page_outlives_its_weights(tiny_policy_folder, placement):
    policy = Policy.load(tiny_policy_folder, placement, optimizer=Optimizer(learning_rate=0.05, warmup_steps=0))
    sampler = loaded(policy, ROOMY)
    before = finish_all(sampler, REQUESTS[-9:])
    policy.update(token_loss, [Example(PROMPTS[1], PROMPTS[2])])
    sampler.load(policy.network)
    assert trainer_gap(policy, finish_all(sampler, REQUESTS[-9:])) < 1e-4 and trainer_gap(policy, before) > 0.1


def test_finished_rows_are_refilled(policy):
    """At this temperature every token is as likely as another, so lengths are geometric."""
    sampler = loaded(policy, ROOMY, temperature=1e4, ending=3)
    lengths = [len(each.tokens) for each in finish_all(sampler, [Request(PROMPTS[2], 400, 0, n) for n in range(1024)])]
    assert 30 < np.mean(lengths) < 45
    assert sum(lengths) / 32 <= sampler.decode_steps <= sum(lengths) / 32 + max(lengths)


@pytest.mark.slow
def test_one_step_compiles_all_that_later_ones_need_and_narrowing_changes_no_sample(tmp_path):
    write_tiny_model(tmp_path, layers=1, width=32, heads=2)
    policy, compiled = Policy.load(tmp_path, Hardware(fsdp=1).place()), []
    training, evaluation = Sampling(max_new_tokens=200), Sampling(0.6, top_p=0.9, max_new_tokens=200)

    def listen(event, seconds, **details):
        compiled.extend([details.get("fun_name")] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        narrowed = policy.sample([Problem("1+1", "")] * 10, 8, training, 0)
        at_first = list(compiled)
        for questions, samples, sampling in [(["a" * 700, "b"], 16, training), (["c"], 1, evaluation)]:
            policy.sample([Problem(question, "") for question in questions], samples, sampling, 1)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert compiled == at_first and len(compiled) == 8
    one_width = Policy.load(tmp_path, Hardware(fsdp=1, decode_rows=6).place())
    assert_same(narrowed, one_width.sample([Problem("1+1", "")] * 10, 8, training, 0))


def test_the_pool_takes_what_the_models_leave_and_always_holds_one_sequence(policy):
    def pool_bytes(memory, free):
        placement = dataclasses.replace(policy.network.placement, memory=memory)
        network = policy.network.rebuilt(policy.weights, placement, policy.network.lora)
        sizes = choose_sizes(network, 500, 100, free)
        assert sizes.pages >= sizes.table + 2 and sizes.table * sizes.page >= 600
        return sum(
            x.size * 4
            for x in jax.tree.leaves(empty_pool.eval_shape(lay_out.eval_shape(network), sizes.pages, sizes.page))
        )

    assert all(0.6 * free < pool_bytes(2**30, free) < 0.8 * free for free in (2**22, 2**24))
    assert pool_bytes(2**30, 0) < 2**20 and pool_bytes(2**40, 2**39) < 2**27


def test_free_memory_counts_an_optimizer_before_its_first_step_and_shared_weights_once(tiny_policy_folder, placement):
    placement = dataclasses.replace(placement, memory=2**21)
    engine = Recording(load_config("grpo_tiny"), {})  # As a run has.
    engine.held = set()
    with engine.in_use():
        policy = Policy.load(tiny_policy_folder, placement, optimizer=Optimizer())
        policy.without_adapters()
    assert len(engine.held) == 2
    taken = placement.memory - policy.engine.free_memory(placement)
    assert 0 <= taken - 3 * bytes_per_device(policy.weights) < placement.memory / 63


@pytest.mark.slow
@pytest.mark.parametrize("axes", [{"fsdp": 4}, {"data": 2, "fsdp": 2, "tensor": 2}])
def test_a_model_too_large_for_one_chip_decodes_with_its_weights_sharded(
    tiny_policy_folder, policy, expected, axes, monkeypatch
):
    whole = bytes_per_device(policy.weights)
    large = Policy.load(tiny_policy_folder, dataclasses.replace(Hardware(**axes).place(), memory=whole))
    sampler, texts = loaded(large, ROOMY), []
    assert bytes_per_device(sampler._decoder) < 0.3 * whole

    def decode(*arguments, decode=module.decode):
        texts[:] = texts or [decode.lower(*arguments).compile().as_text()]
        return decode(*arguments)

    monkeypatch.setattr(module, "decode", decode)
    assert_same(finish_all(sampler, REQUESTS), expected)
    # A weight is a matrix, and the rows' arrays have an axis of shards as well.
    gathered = re.findall(r"= f32\[([\d,]+)\]\S* all-gather.*/while/", texts[0])
    assert gathered and all(shape.count(",") > 1 for shape in gathered), gathered
