"""Llama 2 and 3, and the models that take its config, such as SmolLM2."""

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.families.common import Config, attention_biases, decoder, family


def _read(config: Config) -> Architecture:
    return decoder(config, mlp_bias=bool(config.get("mlp_bias")), **attention_biases(config))


# A config that holds a Llama, as SmolVLM's does, leaves out any size that equals these.
_SIZES = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32}

LLAMA = family("Llama", _read, max_position_embeddings=2048, vocab_size=32000, **_SIZES)
