"""When a completion ends, as a table that the device can follow: state x token -> state."""

import functools

import numpy as np

from cooper_jax.nn.tokenizer import Tokenizer

# States from 0 up mean "still writing", and remember how much of a stop string has just been written.
AT_EOS, AT_STOP = -1, -2


@functools.lru_cache(maxsize=8)
def stop_table(tokenizer: Tokenizer, stops: tuple[str, ...], vocab_size: int) -> np.ndarray:
    """Matches text, not ids, so a stop string is found however the model happens to split it."""
    beginnings = sorted({"", *(stop[:length] for stop in stops for length in range(len(stop)))}, key=len)
    table = np.zeros((len(beginnings), vocab_size), np.int32)
    letters = set("".join(stops))
    for token, piece in enumerate(tokenizer.pieces[:vocab_size] if stops else ()):
        if piece and letters.isdisjoint(piece):
            continue
        for state, beginning in enumerate(beginnings):
            text = beginning + piece
            if any(stop in text for stop in stops):
                table[state, token] = AT_STOP
            else:
                table[state, token] = max(number for number, start in enumerate(beginnings) if text.endswith(start))
    table[:, [token for token in tokenizer.eos_ids if token < vocab_size]] = AT_EOS
    return table
