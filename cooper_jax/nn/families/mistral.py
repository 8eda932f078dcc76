"""Mistral is Llama with the same sliding window in every layer, if it has one."""

from cooper_jax.errors import require
from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.families.common import Config, decoder, family


def _read(config: Config) -> Architecture:
    require(not config.get("layer_types"), "layer_types is not supported in a Mistral model.")
    return decoder(config, [config["sliding_window"] or 0])


MISTRAL = family("Mistral", _read, max_position_embeddings=131072, sliding_window=4096, num_key_value_heads=8)
