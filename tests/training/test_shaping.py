"""Clip and Delta, and the places in a completion at which they pay."""

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from cooper_jax.nn.steps import split_slices, split_steps, step_ends
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.training.shaping import shape_steps

scores = st.lists(st.floats(0, 1), min_size=1, max_size=30).map(np.array)
groups = st.lists(scores, min_size=1, max_size=5)
texts = st.lists(st.sampled_from(["so", " 12", ".", "\n", "\n\n", "\n\n", " ", "é", "思", "Wait"])).map("".join)


def returns(rewards):
    return np.cumsum(rewards[::-1])[::-1]


@pytest.mark.parametrize(
    ("shaping", "expected"),
    [
        ("raw", [0.9, 0.4, 0.7, 0.2]),
        ("clip", [0, -0.15, 0, -0.35]),
        ("delta", [0.5, -0.3, 0.7, 0]),
        ("clip-delta", [0.15, -0.15, 0, 0]),
    ],
)
def test_a_worked_example(shaping, expected):
    np.testing.assert_allclose(shape_steps([np.array([0.9, 0.4, 0.7, 0.2])], [0], shaping)[0], expected, atol=1e-9)


def test_the_level_is_the_mean_over_the_scored_steps_of_one_group():
    shaped = shape_steps([np.array([0.2]), np.array([0.0]), np.array([0.8, 0.8, np.nan])], [4, 9, 4], "clip")
    np.testing.assert_allclose(np.concatenate(shaped), [-0.4, 0, 0, 0, np.nan])


@given(scores)
def test_under_delta_the_return_from_a_step_is_its_score(row):
    np.testing.assert_allclose(returns(shape_steps([row], [0], "delta")[0]), [*row[:-1], 0], atol=1e-9)


@given(groups, st.sampled_from(["clip", "clip-delta"]))
def test_under_clip_no_return_is_positive(rows, shaping):
    for rewards in shape_steps(rows, [0] * len(rows), shaping):
        assert returns(rewards).max() <= 1e-9 and (shaping == "clip" or returns(rewards).min() >= -1 - 1e-9)


@given(scores.filter(lambda row: len(row) > 1), st.integers(1, 50))
def test_padding_earns_only_under_raw_rewards(row, steps):
    padded = np.concatenate([row[:1], np.ones(steps), row[1:]])
    for shaping in ("raw", "clip", "delta", "clip-delta"):
        plain, longer = shape_steps([row, padded], [0, 0], shaping)
        assert longer.sum() - plain.sum() == pytest.approx(steps * (shaping == "raw"), abs=1e-9)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """Byte-level, with tokens that span the end of a step."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder, alphabet = tokenizers.decoders.ByteLevel(), tokenizers.pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(["so 12.\n\nso\n\n\n"] * 9, tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet))
    folder = tmp_path_factory.mktemp("bytes")
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return Tokenizer(folder)


@given(pieces=st.lists(texts.filter(bool), min_size=1, max_size=4))
def test_a_step_ends_at_the_sampled_token_that_completes_its_separator(tokenizer, pieces):
    tokens, text = np.concatenate(tokenizer.encode(pieces)), "".join(pieces)  # Not how the whole would be tokenised.
    ends, steps = step_ends(tokenizer, tokens, text, "\n\n"), split_steps(text, "\n\n")
    written = tokenizer.decode([tokens[: end + 1] for end in range(len(tokens))])
    closed = [sum(bool(part.strip()) for part in each.split("\n\n")[:-1]) for each in written]
    expected = [next(end for end, count in enumerate(closed) if count > step) for step in range(len(steps) - 1)]
    assert ends.tolist() == [*expected, len(tokens) - 1]


@given(text=texts, limit=st.integers(1, 12))
def test_slices_join_back_to_the_text(tokenizer, text, limit):
    slices = split_slices(tokenizer, text, "\n\n", limit, ("Wait",))
    assert "".join(slices) == text and (len(slices) == 1 or all(map(str.strip, slices)))


def test_a_slice_ends_when_it_is_full_or_a_new_thought_starts(tiny_policy_folder):
    slices = split_slices(Tokenizer(tiny_policy_folder), "ab\ncd\nef\nWait\ngh\n", "\n", 6, ("Wait",))
    assert slices == ["ab\ncd\n", "ef\n", "Wait\ngh\n"]
