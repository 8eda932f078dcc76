"""OLMo 2 normalises what attention and the MLP give, not what they take, and the queries and keys of all heads."""

from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.families.common import Config, attention_biases, decoder, family


def _read(config: Config) -> Architecture:
    return decoder(config, norms="after", qk_norm="whole", **attention_biases(config))


OLMO2 = family("Olmo2", _read, max_position_embeddings=2048, rms_norm_eps=1e-5)
