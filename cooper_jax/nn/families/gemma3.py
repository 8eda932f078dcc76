"""Gemma 3's decoder: five sliding layers to each full one, each kind with its own rotation, and norms on both sides."""

from dataclasses import replace
from typing import Any

from cooper_jax.errors import require
from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.families.common import Config, Family, attention_biases, decoder, flat_rope, windows_of


def _ropes(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `rope_parameters` of the full layers, and of the sliding ones."""
    by_kind = config.get("rope_parameters") or {}
    full = {"rope_theta": config["rope_theta"], **(by_kind.get("full_attention") or {})}
    sliding = {"rope_theta": config["rope_local_base_freq"], **(by_kind.get("sliding_attention") or {})}
    return full | (config.get("rope_scaling") or {}), sliding


def _read(config: Config) -> Architecture:
    for name in ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention"):
        require(not config.get(name), f"{name} is not supported.")
    windows = windows_of(config, lambda layer: (layer + 1) % config["sliding_window_pattern"])
    full, sliding = (
        decoder(
            {**config, "rope_scaling": rope, "hidden_act": config["hidden_activation"]},
            windows,
            norms="around",
            norm_offset=1.0,
            qk_norm="head",
            embedding_scale=config["hidden_size"] ** 0.5,
            query_scale=(config["head_dim"] / config["query_pre_attn_scalar"]) ** 0.5,
            **attention_biases(config),
        )
        for rope in _ropes(config)
    )
    kinds = zip(full.kinds, sliding.kinds, strict=True)
    return replace(full, pattern=tuple(near if near.window else far for far, near in kinds))


def _for_transformers_4(config: Config) -> dict[str, Any]:
    full, sliding = _ropes({**_DEFAULTS, **config})
    return flat_rope({"rope_parameters": full}) | {"rope_local_base_freq": sliding["rope_theta"]}


_DEFAULTS = {
    "vocab_size": 262208,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
}

GEMMA3 = Family("Gemma3ForCausalLM", "Gemma3TextForSequenceClassification", _read, _DEFAULTS, _for_transformers_4)
