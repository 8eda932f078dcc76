"""SmolLM3 is Llama with no rotary positions in every fourth layer."""

from dataclasses import replace

from cooper_jax.errors import require
from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.families.common import Config, attention_biases, decoder, family, windows_of
from cooper_jax.nn.rope import Rope


def _read(config: Config) -> Architecture:
    layers = range(config["num_hidden_layers"])
    # Despite its name, the list holds 1 for a layer that has them.
    turns = config.get("no_rope_layers") or [(layer + 1) % config["no_rope_layer_interval"] for layer in layers]
    require(len(turns) >= len(layers), "no_rope_layers does not have one entry for each layer.")
    windows = windows_of(config, lambda layer: not turns[layer]) if config.get("use_sliding_window") else [0]
    plain = decoder(config, windows, mlp_bias=bool(config.get("mlp_bias")), **attention_biases(config))
    still = Rope((0.0,) * (plain.head_width // 2))
    kinds = zip(plain.kinds, turns, strict=False)
    return replace(plain, pattern=tuple(kind if turn else kind._replace(rope=still) for kind, turn in kinds))


SMOLLM3 = family(
    "SmolLM3",
    _read,
    max_position_embeddings=32768,
    num_key_value_heads=4,
    rope_theta=2e6,
    no_rope_layer_interval=4,
    tie_word_embeddings=True,
)
