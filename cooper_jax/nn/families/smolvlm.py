"""SmolVLM is Llama behind a vision tower. Its first models have the config of Idefics3, and later ones their own."""

from dataclasses import replace
from typing import Any

from cooper_jax.errors import require
from cooper_jax.nn.architecture import Architecture, Vision
from cooper_jax.nn.families.common import Config, Family, flat_rope
from cooper_jax.nn.families.llama import LLAMA

_TOWER = {
    "image_size": 224,
    "patch_size": 32,
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "layer_norm_eps": 1e-6,
}


def _read(config: Config) -> Architecture:
    text, tower = config["text_config"], _TOWER | config["vision_config"]
    require(text.get("model_type", "llama") == "llama", "The model_type in text_config must be 'llama'.")
    for name, only in (("hidden_act", "gelu_pytorch_tanh"), ("num_channels", 3)):
        require(tower.get(name, only) == only, f"{name} in vision_config is not supported, unless it is {only!r}.")
    tile, patch, *sizes = (tower[name] for name in _TOWER)
    vision = Vision._make((tile, patch, config["scale_factor"], *sizes, config["image_token_id"]))
    require(vision.tokens >= 4, "An image's tile must have at least 4 tokens. Check scale_factor.")
    return replace(LLAMA.read({**LLAMA.defaults, **text}), vision=vision, tied_embeddings=config["tie_word_embeddings"])


def _for_transformers_4(config: Config) -> dict[str, Any]:
    return {"text_config": {**config["text_config"], **flat_rope(config["text_config"])}}


_DEFAULTS = {"scale_factor": 2, "image_token_id": 128257, "tie_word_embeddings": False}

_SCORER = "Idefics3ForSequenceClassification"  # Only in our run folders. An export with a scalar head is a Llama.

IDEFICS3 = Family(
    "Idefics3ForConditionalGeneration", _SCORER, _read, _DEFAULTS, _for_transformers_4, "model.text_model."
)
SMOLVLM = IDEFICS3._replace(writer="SmolVLMForConditionalGeneration")
