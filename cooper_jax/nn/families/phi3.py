"""Phi-3, Phi-3.5 and Phi-4: fused kernels, a sliding window, LongRoPE, and a rotation that may spare part of a head."""

from typing import Any

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.families.common import Config, decoder, family, flat_rope


def _read(config: Config) -> Architecture:
    rope = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
    if rope.get("rope_type", rope.get("type")) in ("su", "yarn"):  # LongRoPE's earlier names here.
        rope["rope_type"] = "longrope"
    return decoder({**config, "rope_scaling": rope}, [config.get("sliding_window") or 0], turns_partly=True, fused=True)


def _for_transformers_4(config: Config) -> dict[str, Any]:
    """It takes these three keys of LongRoPE, and no other."""
    flat = flat_rope(config)
    if rope := flat.get("rope_scaling"):
        flat["rope_scaling"] = {"type": "longrope"} | {name: rope[name] for name in ("short_factor", "long_factor")}
        flat["rope_scaling"] |= {name: rope[name] for name in ("factor", "attention_factor") if rope.get(name)}
    return flat


PHI3 = family(
    "Phi3", _read, max_position_embeddings=4096, original_max_position_embeddings=4096, rms_norm_eps=1e-5
)._replace(for_transformers_4=_for_transformers_4)
