"""The host's side alone, beside a stand-in device whose pages hold the tokens themselves."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.config import ROOT
from cooper_jax.sampling.scheduler import Request, Scheduler, Sequence
from cooper_jax.sampling.sizes import Sizes

STALE, ZERO = -2, -1


def visit(scheduler, pools, random):
    """Each running sequence must find its own history in its pages, and zeros after it."""
    scheduler.prepare()
    page = scheduler.sizes.page
    for shard, pool in zip(scheduler.shards, pools, strict=True):
        for tokens, table, _ in shard.fills:
            pool[table[-1]] = np.pad(tokens, (0, page - len(tokens)), constant_values=ZERO)
        assert not {source for source, _ in shard.copies} & {target for _, target in shard.copies}
        for source, target in shard.copies:
            pool[target] = pool[source]
        for each in shard.running:
            history, held = np.concatenate(each.tokens), pool[each.pages].ravel()
            assert held.tolist() == [*history[:-1], *[ZERO] * (len(held) - each.cached)]
            count = random.integers(each is shard.running[0], shard.budget(each) + 1)
            each.tokens.append(random.integers(2, size=count, dtype=np.int32))
            for position, token in enumerate(np.concatenate(each.tokens)[each.cached : -1], each.cached):
                pool[each.pages[position // page], position % page] = token
            each.written, each.state = each.written + count, -1 if count and random.random() < 0.1 else 0
    return scheduler.collect()


@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(0, 40), st.sampled_from([2, 4]))
def test_every_request_finishes_on_its_own_history_and_frees_its_pages(seed, shards, spare, page):
    """With two token ids, prefixes are shared by chance. Each finished sequence may come back as a later turn."""
    random, table = np.random.default_rng(seed), 48 // page
    scheduler = Scheduler(Sizes((3,), False, page, table + 2 + spare, table, 1, visit=5), shards)
    pools = np.full((shards, scheduler.sizes.pages, page), STALE)
    pools[:, 0] = ZERO

    def add(prompt, samples):
        scheduler.add(Sequence(Request(prompt, 14), 14, [prompt]) for _ in range(samples))
        return samples

    owed = sum(add(random.integers(2, size=random.integers(1, 12), dtype=np.int32), 4) for _ in range(6))
    while scheduler.unfinished:
        for each in visit(scheduler, pools, random):
            whole = np.concatenate(each.tokens)
            owed += (add(whole, 1) if len(whole) < 34 and random.random() < 0.5 else 0) - 1
    assert owed == 0 and (pools[:, 0] == ZERO).all()
    assert all(shard.book.free == scheduler.sizes.pages - 1 for shard in scheduler.shards)


def test_a_group_is_prefilled_once_and_a_few_groups_reach_every_shard():
    scheduler = Scheduler(Sizes((8,), False, 4, 200, 16, 1), 4)
    prompts = [np.full(11, number, np.int32) for number in range(2)]
    scheduler.add(Sequence(Request(prompt, 5), 5, [prompt]) for prompt in prompts for _ in range(8))
    scheduler.prepare()
    assert [len(shard.running) for shard in scheduler.shards] == [4] * 4
    assert [sum(len(fill.tokens) for fill in shard.fills) for shard in scheduler.shards] == [10] * 4


@pytest.mark.slow
def test_at_the_papers_sizes_the_schedule_is_near_its_floor():
    command = [sys.executable, ROOT / "benchmarks/replay.py", "cooper_qwen2.5_1.5b"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[4:]
    assert len(table) == 3 and all(float(line.split("|")[6]) <= 1.25 for line in table)
