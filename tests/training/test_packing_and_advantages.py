import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.parallel import Hardware, bucket
from cooper_jax.training.advantages import Advantage, group_advantages
from cooper_jax.training.packing import Example, pack, share_prefix, without_repeats

sequences = st.lists(st.integers(0, 3), min_size=1, max_size=40).map(lambda tokens: np.array(tokens, np.int32))


@given(
    st.lists(sequences, min_size=1, max_size=4),
    st.lists(sequences, min_size=1, max_size=12),
    st.sampled_from([32, 512]),
    st.sampled_from([0, 4]),
)
def test_each_token_sees_exactly_its_own_history(prefixes, completions, row_length, rows_per_shard):
    examples = [Example(prefixes[n % len(prefixes)], tokens).given(label=n) for n, tokens in enumerate(completions)]
    packed = pack(examples, Hardware(fsdp=1, row_length=row_length, micro_batch_rows=2).place(), rows_per_shard)
    assert sum(batch.mask.sum() for batch in packed.batches) == sum(map(len, completions))
    for example, (number, row, span) in zip(examples, packed.places, strict=True):
        batch, whole = packed.batches[number], np.concatenate([example.prefix, example.tokens])
        tokens, positions, ends = (array[row, : span.stop] for array in batch.layout[:3])
        seen = ends >= span.stop
        assert tokens[seen].tolist() == whole.tolist() and positions[seen].tolist() == list(range(len(whole)))
        assert batch.previous[row, span].tolist() == np.flatnonzero(seen)[len(example.prefix) - 1 : -1].tolist()
        assert (batch.targets.label[row, span] == example.targets.label).all()


def test_one_long_example_gets_one_long_row_which_short_ones_fill():
    examples = [Example(np.arange(9), np.arange(length)) for length in [40] * 100 + [1500]]
    batches = pack(examples, Hardware(fsdp=1, row_length=512).place(), trim=False).batches
    assert [batch.last.shape for batch in batches] == [(1, 1536)] + [(1, 512)] * 9
    examples[-1] = Example(np.arange(9), np.arange(1100))
    first = pack(examples, Hardware(fsdp=2, row_length=512).place()).batches[0]
    assert first.last.shape == (2, 1536) and first.is_padding.sum() < 2 * 40


def test_a_group_that_fits_a_row_stores_its_prompt_once():
    examples = [Example(np.arange(60), np.arange(8) + n) for n in range(8)]
    (batch,) = pack(examples, Hardware(fsdp=1, row_length=128, micro_batch_rows=1).place()).batches
    assert (~batch.is_padding).sum() == 60 + 8 * 8


@given(st.lists(sequences, min_size=1, max_size=5))
def test_sharing_a_prefix_and_dropping_repeats_lose_nothing(rows):
    distinct, copy_of = without_repeats(share_prefix(rows))
    assert len(distinct) == len({row.tobytes() for row in rows})
    for row, number in zip(rows, copy_of, strict=True):
        assert len(distinct[number].tokens) and [*distinct[number].prefix, *distinct[number].tokens] == row.tolist()


@given(st.integers(1, 10_000), st.sampled_from([1, 8, 128]))
def test_buckets_hold_their_size_with_little_waste(size, multiple):
    assert size <= bucket(size, multiple) <= 1.5 * size + multiple and bucket(size, multiple) % multiple == 0


def test_advantages_follow_the_formula_within_each_group():
    advantages = group_advantages(np.array([1, 0, 5, 0, 0, 7.0]), [0, 0, 9, 0, 0, 9], Advantage())
    np.testing.assert_allclose(advantages, [1.5, -0.5, -0.7071, -0.5, -0.5, 0.7071], atol=1e-4)


@given(st.floats(-10, 10), st.integers(1, 17))
def test_equal_rewards_give_exactly_zero(reward, size):
    assert not group_advantages(np.full(size, reward), [0] * size, Advantage()).any()


def test_the_floor_keeps_score_noise_small():
    rewards = np.array([0.200, 0.201, 0.199, 0.2])
    assert np.abs(group_advantages(rewards, [0] * 4, Advantage())).max() > 1
    assert np.abs(group_advantages(rewards, [0] * 4, Advantage(std_floor=0.3))).max() == pytest.approx(
        0.001 / 0.3, 1e-3
    )


def test_a_missing_score_is_not_a_zero():
    advantages = group_advantages(np.array([1, np.nan, 1, np.inf]), [0] * 4, Advantage())
    np.testing.assert_array_equal(advantages, [0, np.nan, 0, np.nan])
