"""Qwen2 has biases. Qwen3 normalises each head's queries and keys instead, and may have experts for its MLPs."""

from cooper_jax.errors import require
from cooper_jax.nn.architecture import Architecture, Routing
from cooper_jax.nn.families.common import Config, attention_biases, decoder, family, flat_rope, windows_of


def _windows(config: Config) -> list[int]:
    if not config.get("use_sliding_window"):
        return [0]
    return windows_of(config, lambda layer: layer >= config["max_window_layers"])


def _qwen2(config: Config) -> Architecture:
    return decoder(config, _windows(config), qkv_bias=True)


def _qwen3(config: Config) -> Architecture:
    return decoder(config, _windows(config), qk_norm="head", **attention_biases(config))


def _experts(config: Config) -> int:
    """transformers 5 writes the second name, which 4 does not know."""
    return config.get("num_experts") or config["num_local_experts"]


def _with_experts(config: Config) -> Architecture:
    require(not config.get("mlp_only_layers"), "mlp_only_layers is not supported: every layer must have experts.")
    require(config.get("decoder_sparse_step", 1) == 1, "decoder_sparse_step is not supported, unless it is 1.")
    routing = Routing(_experts(config), config["num_experts_per_tok"], bool(config.get("norm_topk_prob")))
    return decoder(
        {**config, "intermediate_size": config["moe_intermediate_size"]},
        [(config["sliding_window"] or 0) if config.get("use_sliding_window") else 0],
        qk_norm="head",
        routing=routing,
        **attention_biases(config),
    )


_DEFAULTS = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}

QWEN2 = family("Qwen2", _qwen2, **_DEFAULTS)
QWEN3 = family("Qwen3", _qwen3, **_DEFAULTS, head_dim=128)
QWEN3_MOE = family("Qwen3Moe", _with_experts, **_DEFAULTS, num_key_value_heads=4, num_experts_per_tok=8)._replace(
    for_transformers_4=lambda config: flat_rope(config) | {"num_experts": _experts(config)}
)
