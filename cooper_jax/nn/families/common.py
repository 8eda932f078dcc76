"""What the families' configs have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from cooper_jax.errors import require
from cooper_jax.nn.architecture import Architecture, LayerKind
from cooper_jax.nn.rope import Rope, rope_settings

Config: TypeAlias = Mapping[str, Any]

ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu"}


def flat_rope(config: Config) -> dict[str, Any]:
    """For transformers 4, which ignores `rope_parameters`, and would silently take its own default."""
    if not config.get("rope_parameters"):
        return {}
    rope = {"rope_type": "default", **(config.get("rope_scaling") or config["rope_parameters"])}
    flat = {name: rope.pop(name) for name in ("rope_theta", "partial_rotary_factor") if name in rope}
    rope["rope_type"] = rope.get("type", "default") if rope["rope_type"] == "default" else rope["rope_type"]
    return flat | ({} if rope["rope_type"] == "default" else {"rope_scaling": rope})


class Family(NamedTuple):
    writer: str  # transformers' class with a vocabulary head.
    scorer: str  # And with a scalar head.
    read: Callable[[Config], Architecture]
    defaults: Config  # transformers' own, for the keys that a config may leave out.
    for_transformers_4: Callable[[Config], dict[str, Any]] = flat_rope  # The keys to add to an export's config.
    prefix: str = "model."  # Of the decoder's weights in a checkpoint.


def family(name: str, read: Callable[[Config], Architecture], **defaults: Any) -> Family:
    return Family(f"{name}ForCausalLM", f"{name}ForSequenceClassification", read, defaults)


def decoder(config: Config, windows: Sequence[int] = (0,), turns_partly: bool = False, **switches: Any) -> Architecture:
    """Llama's, but for `switches`. `windows` are repeated over the layers."""
    width, heads, activation = config["hidden_size"], config["num_attention_heads"], config.get("hidden_act", "silu")
    head_width, rope = config.get("head_dim") or width // heads, rope_settings(config)
    require(activation in ACTIVATIONS, f"hidden_act {activation!r} is not supported; {' and '.join(ACTIVATIONS)} are.")
    require(turns_partly or rope["partial_rotary_factor"] == 1, "partial_rotary_factor is not supported.")
    require(not config.get("rope_interleaved"), "rope_interleaved is not supported.")
    named = set(config.get("layer_types") or ()) - {"full_attention", "sliding_attention" if any(windows) else ""}
    require(not named, f"layer_types {sorted(named)} are not supported in this model.")

    longest = config["max_position_embeddings"]
    if rope["rope_type"] == "longrope":
        # Past its original length the frequencies change, so every cached key would be wrong.
        longest = min(longest, rope["original_max_position_embeddings"])
    elif rope["rope_type"] == "yarn":  # Qwen's own advice is to add YaRN, and to leave the length as it is.
        longest = max(longest, int(rope["factor"] * rope["original_max_position_embeddings"]))
    sizes = {
        "vocab_size": config["vocab_size"],
        "width": width,
        "mlp_width": config["intermediate_size"],
        "layers": config["num_hidden_layers"],
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads") or heads,
        "head_width": head_width,
        "norm_epsilon": config.get("rms_norm_eps", 1e-6),
        "pattern": tuple(LayerKind(Rope.of(rope, head_width), window) for window in windows),
        "max_positions": longest,
        "tied_embeddings": config.get("tie_word_embeddings", False),
        "activation": ACTIVATIONS[activation],
    }
    return Architecture(**sizes | switches)


def attention_biases(config: Config) -> dict[str, Any]:
    return dict.fromkeys(("qkv_bias", "output_bias"), bool(config.get("attention_bias")))


def windows_of(config: Config, slides: Callable[[int], Any]) -> list[int]:
    """Each layer's. `slides(layer)` decides unless `layer_types` does."""
    layers, named = range(config["num_hidden_layers"]), config.get("layer_types")
    require(not named or len(named) == len(layers), "layer_types does not have one entry for each layer.")
    sliding = [name == "sliding_attention" for name in named] if named else map(slides, layers)
    return [(config.get("sliding_window") or 0) if each else 0 for each in sliding]
