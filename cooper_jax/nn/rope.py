"""Rotary positions: how a config describes them, their frequencies, and the rotation itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cooper_jax.errors import require

KINDS = ("default", "linear", "llama3", "yarn", "longrope")


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[float, ...]  # One for each pair of a head's first dimensions. Any others do not turn.
    gain: float = 1.0  # Of the dimensions that do.

    @classmethod
    def of(cls, settings: Mapping[str, Any], head_width: int) -> "Rope":
        """From `rope_settings`."""
        width = int(head_width * settings["partial_rotary_factor"])
        frequencies = 1.0 / float(settings["rope_theta"]) ** (np.arange(0, width, 2) / width)
        slowing, gain = _scaling(settings, frequencies)
        return cls(tuple((frequencies * slowing).astype(np.float32).tolist()), gain)


def rope_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Older configs have `rope_theta` and `rope_scaling`; newer ones put both in `rope_parameters`."""
    rope = {
        "rope_theta": config.get("rope_theta") or 10_000.0,
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1.0,
        **(config.get("rope_scaling") or config.get("rope_parameters") or {}),
    }
    kind = rope.setdefault("rope_type", rope.get("type", "default"))
    require(
        kind in KINDS,
        f"rope_type {kind!r} (in rope_scaling or rope_parameters) is not supported; these are: {', '.join(KINDS)}.",
    )
    if kind in ("llama3", "yarn", "longrope"):
        name, longest = "original_max_position_embeddings", config["max_position_embeddings"]
        rope[name] = config.get(name) or rope.get(name) or longest
        rope["factor"] = rope.get("factor") or longest / rope[name]
    return rope


def _scaling(settings: Mapping[str, Any], frequencies: np.ndarray) -> tuple[Any, float]:
    """What multiplies each frequency, and the gain."""
    kind, factor = settings["rope_type"], settings.get("factor", 1.0)
    trained, gain = settings.get("original_max_position_embeddings", 0), settings.get("attention_factor")
    if kind == "llama3":  # It slows the long wavelengths by `factor`, keeps the short ones, and blends those between.
        low, high = settings["low_freq_factor"], settings["high_freq_factor"]
        kept = np.clip((trained * frequencies / (2 * np.pi) - low) / (high - low), 0, 1)
        return kept + (1 - kept) / factor, 1.0
    if kind == "yarn":  # The same idea (arXiv 2309.00071), with a blend that is linear in the dimension.
        require(not settings.get("mscale_all_dim"), "mscale_all_dim (in rope_scaling) is not supported.")
        turns = np.array([settings.get("beta_fast") or 32, settings.get("beta_slow") or 1])
        first, last = len(frequencies) * np.log(trained / (2 * np.pi * turns)) / np.log(settings["rope_theta"])
        first, last = (np.floor(first), np.ceil(last)) if settings.get("truncate", True) else (first, last)
        first, last = max(first, 0), min(last, 2 * len(frequencies) - 1)
        slowed = np.clip((np.arange(len(frequencies)) - first) / (last - first or 0.001), 0, 1)
        return 1 - slowed + slowed / factor, gain or 1 + 0.1 * math.log(max(factor, 1))
    if kind == "longrope":  # Only the factors for short sequences: see `Architecture.max_positions`.
        require(len(settings["short_factor"]) == len(frequencies), "short_factor does not fit the head's width.")
        return 1 / np.array(settings["short_factor"]), gain or math.sqrt(1 + math.log(max(factor, 1), trained))
    return 1 / factor if kind == "linear" else 1.0, 1.0


class Rotation(NamedTuple):
    cos: Float[Array, "rows length 1 half"]
    sin: Float[Array, "rows length 1 half"]

    @classmethod
    def at(cls, positions: Int[Array, "rows length"], rope: Rope) -> "Rotation":
        angles = positions[:, :, None, None].astype(jnp.float32) * np.array(rope.frequencies, np.float32)
        parts = [part if rope.gain == 1 else rope.gain * part for part in (jnp.cos(angles), jnp.sin(angles))]
        # Without the barrier, XLA fuses the sines into each use and computes them again for every head and layer.
        return cls(*jax.lax.optimization_barrier(parts))

    def apply(self, x: Float[Array, "rows length heads width"]) -> Float[Array, "rows length heads width"]:
        half = self.cos.shape[-1]
        first, second, *still = jnp.split(x, 2 if 2 * half == x.shape[-1] else [half, 2 * half], axis=-1)
        parts = [first * self.cos - second * self.sin, second * self.cos + first * self.sin, *still]
        return jnp.concatenate(parts, axis=-1).astype(x.dtype)
