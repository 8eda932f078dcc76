"""The families of models, a file each, which says how that family differs from the plain decoder of `common.py`."""

from collections.abc import Mapping
from typing import Any

from cooper_jax.errors import InputError, require
from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.families import gemma3, llama, mistral, olmo2, phi3, qwen, smollm3, smolvlm
from cooper_jax.nn.families.common import Family

FAMILIES = {
    "llama": llama.LLAMA,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
    "qwen3_moe": qwen.QWEN3_MOE,
    "gemma3_text": gemma3.GEMMA3,
    "mistral": mistral.MISTRAL,
    "phi3": phi3.PHI3,
    "smollm3": smollm3.SMOLLM3,
    "olmo2": olmo2.OLMO2,
    "idefics3": smolvlm.IDEFICS3,
    "smolvlm": smolvlm.SMOLVLM,
}
PART_OF = "text_part_of"  # Our own key, in the config of a decoder that was taken out of a model with a vision tower.


def family_of(config: Mapping[str, Any]) -> Family:
    name = config.get("model_type")
    require(name in FAMILIES, f"model_type {name!r} is not supported. These are: {', '.join(FAMILIES)}.")
    return FAMILIES[str(name)]


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    """Absent keys take transformers' defaults. A setting that would change the model's output is never ignored."""
    require(not config.get("quantization_config"), "quantization_config is not supported. Use the unquantised model.")
    family = family_of(config)
    try:
        return family.read({**family.defaults, **config})
    except KeyError as error:
        raise InputError(f"config.json lacks {error}.") from None


def as_used(config: Mapping[str, Any], sees: bool = True) -> dict[str, Any]:
    """Without its vision tower, if that is not wanted or not one that we run."""
    name = config.get("model_type")
    if not (name == "gemma3" or (name in ("idefics3", "smolvlm") and not sees)):
        return dict(config)
    shared = {key: config[key] for key in ("eos_token_id", "quantization_config") if config.get(key) is not None}
    decoder = {"model_type": "gemma3_text" if name == "gemma3" else "llama", **config.get("text_config", {}), **shared}
    return decoder | {"architectures": config.get("architectures"), PART_OF: name}
