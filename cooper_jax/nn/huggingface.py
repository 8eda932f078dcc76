"""Hugging Face folders in and out. Weights are read from safetensors only, one shard of the mesh at a time."""

import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from huggingface_hub import split_state_dict_into_shards_factory
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cooper_jax.errors import InputError, require
from cooper_jax.nn.network import EMBEDDING, VOCABULARY_HEAD
from cooper_jax.nn.weights import WeightSpec

SINGLE_FILE, INDEX = "model.safetensors", "model.safetensors.index.json"
SHARD_BYTES = 4 * 2**30

_ROWS_COMPARED = 4096  # At a time.
_DECODER = ("layers.", "embed_tokens.", "norm.")
# A file may hold these unasked: tables that are computed, and the vision tower of a model that is used for text alone.
_UNUSED = re.compile(r"rotary_emb\.inv_freq$|^(model\.)?(vision_tower|multi_modal_projector|vision_model|connector)\.")


def read_json(path: Any) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    require(isinstance(content, dict), f"{path} must hold a JSON object.")
    return content


class WeightFiles:
    """The safetensors files of one folder. As in transformers, a single file comes before an index of shards."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        names = {SINGLE_FILE} if (folder / SINGLE_FILE).exists() else set()
        if not names and (folder / INDEX).exists():
            names = set(read_json(folder / INDEX).get("weight_map", {}).values())
        require(names, f"{folder} has no {SINGLE_FILE}. Pickled weights are never loaded: save it as safetensors.")
        self._tensors: dict[str, Any] = {}
        for name in sorted(names):
            try:
                file = safe_open(folder / name, framework="numpy")
            except (OSError, SafetensorError) as error:
                raise InputError(f"Cannot read {folder / name}: {error}") from error
            self._tensors.update({_canonical(key): file.get_slice(key) for key in file.keys()})  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tie(self) -> None:
        """For a config whose embedding is its head too. Either name may hold it, or both if they agree."""
        if VOCABULARY_HEAD not in self:
            return
        head = self._tensors.pop(VOCABULARY_HEAD)
        embedding = self._tensors.setdefault(EMBEDDING, head)
        count = head.get_shape()[0]
        blocks = (slice(start, min(start + _ROWS_COMPARED, count)) for start in range(0, count, _ROWS_COMPARED))
        require(
            head.get_shape() == embedding.get_shape()
            and all(np.array_equal(head[rows], embedding[rows]) for rows in blocks),
            f"{self._folder} holds an {VOCABULARY_HEAD} that differs from its embedding, though its config.json ties "
            'them. Set "tie_word_embeddings" to false there, to use that head as transformers does.',
        )

    def check(self, specs: Mapping[str, WeightSpec], optional: set[str]) -> None:
        """Refuse a checkpoint whose names or shapes differ from its config's. `optional` names may be on one side."""
        expected = {name: spec.shape[spec.stacked :] for spec in specs.values() for name in spec.names_on_disk()}
        stored = {name for name in self._tensors if name in expected or not _UNUSED.search(name)}
        for fault, names in (("lacks", expected.keys() - stored), ("has unknown weights", stored - expected.keys())):
            listed = sorted(names - optional)
            require(not listed, f"{self._folder} {fault}: {', '.join(listed[:5])} ({len(listed)} in all).")
        for name in sorted(stored & expected.keys()):
            shape = tuple(self._tensors[name].get_shape())
            require(
                shape == expected[name],
                f"{name} in {self._folder} has shape {shape}, but config.json implies {expected[name]}.",
            )

    def read(self, spec: WeightSpec, like: jax.ShapeDtypeStruct) -> jax.Array:
        names, axes = np.reshape(spec.names_on_disk(), spec.shape[: spec.stacked]), spec.stacked

        def read_shard(index: Any) -> np.ndarray:
            own = names[index[:axes]]
            parts = [self._tensors[name][index[axes:]].astype(like.dtype) for name in own.flat]
            return np.stack(parts).reshape(*own.shape, *parts[0].shape) if axes else parts[0]

        return jax.make_array_from_callback(spec.shape, like.sharding, read_shard)


def _canonical(key: str) -> str:
    """Drop the prefixes that torch.compile and DDP leave, and give a decoder's weights one, wherever it stood."""
    key = re.sub(r"^(_orig_mod\.|module\.)+", "", key)
    key = re.sub(r"^(model\.(text|language)_model|language_model(\.model)?)\.", "", key)
    return f"model.{key}" if key.startswith(_DECODER) else key


def as_stored(key: str, prefix: str) -> str:
    """The inverse, for a family whose decoder has this prefix."""
    return prefix + key.removeprefix("model.") if key.removeprefix("model.").startswith(_DECODER) else key


def write_tensors(tensors: dict[str, np.ndarray], file: Path) -> None:
    """With the mode of any other new file. safetensors renames a temporary one, which only its owner may read."""
    file.touch()
    mode = file.stat().st_mode
    save_file(tensors, file, metadata={"format": "pt"})
    with contextlib.suppress(OSError):  # Some mounted buckets and shares have no modes.
        file.chmod(mode)


def write_weights(
    folder: Path, specs: Mapping[str, WeightSpec], weights: Mapping[str, Any], dtype: Any, prefix: str = "model."
) -> None:
    """Write one file, or several with an index, holding no more than one of them in host memory."""
    specs = {name: dataclasses.replace(spec, name=as_stored(name, prefix)) for name, spec in specs.items()}
    names = {key: name for name, spec in specs.items() for key in spec.names_on_disk()}
    split = split_state_dict_into_shards_factory(
        {key: specs[name].shape[specs[name].stacked :] for key, name in names.items()},
        get_storage_size=lambda shape: math.prod(shape) * np.dtype(dtype).itemsize,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=SHARD_BYTES,
    )
    for file, keys in split.filename_to_tensors.items():
        tensors: dict[str, np.ndarray] = {}
        for name in {names[key] for key in keys}:
            array = np.asarray(weights[name]).astype(dtype, order="C", copy=False)
            tensors |= specs[name].pieces(array)
        write_tensors({key: tensors[key] for key in keys}, folder / file)
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / INDEX).write_text(json.dumps(index, indent=2))
