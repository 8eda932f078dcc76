import jax
import numpy as np
import pytest
import torch

from cooper_jax.nn.leading import SoftmaxSettings, leading_log_probs
from cooper_jax.parallel import Hardware

LENGTH, WIDTH, VOCAB, TOKENS, TEMPERATURE = 14, 8, 40, 33, 0.7  # The branches do not divide this length.


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.15)])
def test_every_count_matches_torch(dtype, tolerance):
    softmax = SoftmaxSettings(Hardware(fsdp=1, dtype=dtype).place(), TOKENS, None, TEMPERATURE)
    rng = np.random.default_rng(0)
    hidden, table = (rng.normal(size=(rows, WIDTH)).astype(np.float32) for rows in (LENGTH, VOCAB))
    targets = rng.integers(TOKENS, size=LENGTH)

    @jax.jit
    def ours(count, weights):
        log_probs, backward = jax.vjp(lambda *x: leading_log_probs(softmax, *x, targets, count), hidden, table)
        return log_probs, backward(weights)

    for count in range(LENGTH + 1):
        weights = rng.uniform(-1, 1, LENGTH).astype(np.float32) * (np.arange(LENGTH) < count)
        inputs = [torch.tensor(array, requires_grad=True) for array in (hidden, table)]
        expected = (inputs[0] @ inputs[1][:TOKENS].T / TEMPERATURE).log_softmax(1)[range(LENGTH), targets]
        expected.backward(torch.tensor(weights))
        log_probs, gradients = ours(count, weights)
        np.testing.assert_allclose(log_probs[:count], expected.detach()[:count], atol=tolerance)
        for gradient, theirs in zip(gradients, inputs, strict=True):
            np.testing.assert_allclose(gradient, theirs.grad, atol=tolerance)
