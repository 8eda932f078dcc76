"""What a VerifyRM reads of each attempt, and its logit for that."""

from dataclasses import replace

import numpy as np

from cooper_jax.roles.model import scalars


def tokens_of(model, attempts):
    return [np.concatenate([each.prefix, each.tokens]) for each in _examples(model, attempts)]


def logits_of(model, attempts):
    return np.array([values[-1] for values in model.read(scalars, _examples(model, attempts))], np.float64)


def _examples(model, attempts):
    return model.examples([replace(attempt, label=None) for attempt in attempts])  # With no label, none is left out.
