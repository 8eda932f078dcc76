"""LoRA adapters in the folder format of the PEFT library, in and out."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cooper_jax.errors import InputError, require
from cooper_jax.nn.huggingface import as_stored, read_json, write_tensors
from cooper_jax.nn.lora import DOWN, KEPT_DOWN, KEPT_UP, UP, Lora, initial_value, is_adapter, is_kept, keep, kept_rank
from cooper_jax.nn.weights import Weights, WeightSpec
from cooper_jax.parallel import Placement

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."

# Each of these changes what an adapter computes, or the base that it was trained on.
_UNSUPPORTED = (
    "use_dora",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
    "use_qalora",
)
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def holds_adapter(folder: Path) -> bool:
    return (folder / CONFIG).exists() or any(folder.glob("adapter_model.*"))


class Adapter:
    def __init__(self, folder: Path) -> None:
        self._folder, remedy = folder, "Merge it into its base with PEFT's merge_and_unload(), and save that."
        require(
            (folder / CONFIG).exists() and (folder / WEIGHTS).exists(),
            f"{folder} holds part of a PEFT adapter, which needs both {CONFIG} and {WEIGHTS}. Pickled weights are "
            "never loaded. To use a base model there alone, move the adapter's files away.",
        )
        config = read_json(folder / CONFIG)
        odd = [name for name in _UNSUPPORTED if config.get(name)]
        odd += ["peft_type"] * (config.get("peft_type") != "LORA")
        odd += ["init_lora_weights"] * (config.get("init_lora_weights", True) not in _PLAIN_STARTS)
        require(not odd, f"The PEFT adapter in {folder} is not plain LoRA, by its {', '.join(odd)}. {remedy}")
        rank, alpha = config.get("r", 8), config.get("lora_alpha", 8)
        self.lora = Lora(rank, float(alpha * math.sqrt(rank) if config.get("use_rslora") else alpha))
        base, revision = config.get("base_model_name_or_path") or "", config.get("revision")
        require("://" not in base, f"The base in {folder / CONFIG} must be a hub name or a folder on this machine.")
        self.base: str = f"{base}@{revision}" if revision else base

    def read(self, specs: Mapping[str, WeightSpec], placement: Placement, prefix: str) -> Weights:
        """A kernel that it does not adapt gets a new adapter, which changes nothing yet."""
        try:
            tensors = load_file(self._folder / WEIGHTS)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read {self._folder / WEIGHTS}: {error}") from error
        weights: dict[str, Any] = {}
        for spec in (spec for name, spec in specs.items() if is_adapter(name)):
            stack = initial_value(spec)
            for layer, key in zip(stack, _keys(as_stored(spec.name, prefix), len(stack)), strict=True):
                found = tensors.pop(key, layer)
                require(
                    found.shape == layer.shape, f"{key} in {self._folder} has shape {found.shape}, not {layer.shape}."
                )
                layer[:] = found
            weights[spec.name] = placement.put(stack, *spec.axes)
        require(
            not tensors,
            f"The PEFT adapter in {self._folder} changes more than the attention and MLP kernels, such as "
            f"{next(iter(tensors), '')}. Merge it into its base with PEFT's merge_and_unload(), and save that.",
        )
        return weights


def write_adapter(folder: Path, weights: Weights, lora: Lora, base: str, revision: str | None, prefix: str) -> None:
    """Any adapters that were kept from earlier runs join this one, which then has their ranks added up."""
    if kept_rank(weights):
        joined = {name: weight for name, weight in keep(weights, lora).items() if is_kept(name)}
        weights = {name.replace(KEPT_DOWN, DOWN).replace(KEPT_UP, UP): weight for name, weight in joined.items()}
        lora = Lora(kept_rank(joined), float(kept_rank(joined)))
    stacks = {as_stored(name, prefix): np.asarray(x, np.float32) for name, x in weights.items() if is_adapter(name)}
    tensors = {key: layer for name, x in stacks.items() for key, layer in zip(_keys(name, len(x)), x, strict=True)}
    write_tensors(tensors, folder / WEIGHTS)
    config: dict[str, Any] = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": lora.rank, "lora_alpha": lora.alpha}
    config |= {"base_model_name_or_path": base, "revision": revision}
    modules = sorted({name.split(".")[-3] for name in stacks})
    # A vision tower has modules of the same names, and PEFT takes a string as a pattern for the whole path.
    config["target_modules"] = modules if prefix == "model." else rf"{re.escape(prefix)}.*\.({'|'.join(modules)})"
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")


def _keys(name: str, layers: int) -> list[str]:
    """From model.layers.N.mlp.up_proj.weight.lora_A."""
    module, _, part = name.partition(".weight")
    return [f"{PREFIX}{module.replace('.N.', f'.{layer}.')}{part}.weight" for layer in range(layers)]
