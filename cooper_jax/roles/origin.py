"""Where a model comes from: a hub name, a Hugging Face folder, a PEFT adapter or a run folder."""

import copy
import dataclasses
import functools
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cooper_jax.errors import InputError, require
from cooper_jax.nn import hub
from cooper_jax.nn.families import architecture_of, as_used, family_of
from cooper_jax.nn.huggingface import WeightFiles, read_json
from cooper_jax.nn.lora import Lora, initial_value, is_adapter, is_kept, keep, merge
from cooper_jax.nn.network import SCALAR_HEAD, VOCABULARY_HEAD, Heads, Network
from cooper_jax.nn.peft import CONFIG, Adapter, holds_adapter
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.nn.weights import Weights, WeightSpec, specs_of, weights_of, with_weights
from cooper_jax.parallel import Placement, hosts
from cooper_jax.storage.naming import folder_of, step_of

SETTINGS_FILE = "cooper.json"
SETTINGS_VERSION = 1
ANY_ROLE = ("policy", "reward")
_MODEL_FILES = ("config.json", "generation_config.json", SETTINGS_FILE)


class Origin:
    """Opening one reads and checks a model's description. Its weights are fetched only by `network`."""

    commit: str | None = None  # Of a hub model: the one that its description and its weights both come from.
    may_keep_adapters = True  # False merges them even into bfloat16, for a run that began that way.

    def __init__(self, source: str | os.PathLike[str], roles: Sequence[str]) -> None:
        """From a run folder, take the first of `roles` that it has."""
        self.source = os.fspath(source)
        require(self.source, "No model was named. Pass --model, or bind Run.model.")
        run = folder_of(self.source)
        run.check_past_stage()
        self._run = run if run.exists() else None
        self._step = step_of(self.source) if self._run else None
        if self._run:
            trained = run.describe()["models"]
            self._role = next((role for role in roles if role in trained), "")
            require(self._role, f"The run {source} has no {roles[0]} model. It has: {', '.join(trained)}.")
            self._copy = tempfile.TemporaryDirectory()  # transformers reads local folders only.
            self.folder = Path(self._copy.name)
            for file in run.model(self._role).iterdir():
                (self.folder / file.name).write_bytes(file.read_bytes())
        elif not run.path.exists():
            require(hub.NAME.fullmatch(self.source), f"The model folder {source} does not exist.")
            self.folder, self.commit = hub.download_description(self.source)
        else:
            self.folder = Path(run.path)
        self.base: Origin | None = None  # Of a PEFT adapter that has a folder to itself.
        self._adapter = Adapter(self.folder) if holds_adapter(self.folder) else None
        if self._adapter and not (self.folder / "config.json").exists():
            self._describe_by_base(self._adapter)
        require((self.folder / "config.json").exists(), f"{source} is not a model: it has no config.json or run.json.")

        self.config = as_used(read_json(self.folder / "config.json"))
        try:
            self.architecture = architecture_of(self.config)
        except InputError as error:
            raise InputError(f"Cannot use {source}: {error}") from None
        self.generation_config, self.settings = map(self._optional, ("generation_config.json", SETTINGS_FILE))
        require(
            self.settings.get("format_version", 1) <= SETTINGS_VERSION,
            f"{source} was written by a newer release. Upgrade cooper_jax.",
        )
        if self._adapter:
            self.settings = {**self.settings, "lora": dataclasses.asdict(self._adapter.lora)}

    def _describe_by_base(self, adapter: Adapter) -> None:
        """An adapter has its base's description, but for any tokenizer and settings of its own."""
        try:
            self.base = Origin(adapter.base, ANY_ROLE)
        except InputError as error:
            raise InputError(f"Cannot open the base model that {self.source} names in {CONFIG}: {error}") from error
        require(
            not self.base.lora.rank,
            f"The base of {self.source} has adapters too. Export it, and name that in {CONFIG}.",
        )
        self._copy = tempfile.TemporaryDirectory()
        has_tokenizer = (self.folder / "tokenizer_config.json").exists()
        inherited = [f for f in self.base.folder.iterdir() if not has_tokenizer or f.name in _MODEL_FILES]
        for file in (*inherited, *self.folder.iterdir()):
            if file.suffix in (".json", ".jinja", ".txt") and file.is_file():
                Path(self._copy.name, file.name).write_bytes(file.read_bytes())
        self.folder = Path(self._copy.name)

    def without_tower(self) -> "Origin":
        """The description of its decoder alone."""
        if not self.architecture.vision:
            return self
        blind = copy.copy(self)
        blind.config = as_used(self.config, sees=False)
        blind.architecture = architecture_of(blind.config)
        vars(blind).pop("tokenizer", None)
        return blind

    @property
    def heads(self) -> Heads:
        """The heads that were saved."""
        scores = any(name.endswith("ForSequenceClassification") for name in self.config.get("architectures") or ())
        return Heads(vocabulary=not scores, scalar=scores)

    @property
    def kind(self) -> str:
        """The class that reads it as it was trained, or what it is if it is no verifier."""
        return self.settings.get("kind") or ("VerifyRM" if self.heads.scalar else "language model with no reward head")

    @property
    def can_write(self) -> bool:
        return self.heads.vocabulary

    def may_be(self, kind: str) -> bool:
        return self.kind == kind

    @property
    def lora(self) -> Lora:
        """The adapters that were saved."""
        return Lora(**self.settings.get("lora", {}))

    @property
    def sampling(self) -> dict[str, Any]:
        """The fields of the `Sampling` that it wrote with in its run. Empty if no run is known."""
        if not self._run:
            return self.settings.get("sampling", {})
        named = ((*name.partition("/Sampling."), value) for name, value in self._run.describe()["settings"].items())
        is_reward = self._role == "reward"
        return {field: value for scope, _, field, value in named if field and (scope == "reward_model") == is_reward}

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        ends = [config.get("eos_token_id") for config in (self.generation_config, self.config)]
        eos_ids = [int(token) for end in ends if end is not None for token in np.ravel(end)]
        return Tokenizer(self.folder, eos_ids, self.architecture.max_positions, self.architecture.vision)

    def shapes(self, heads: Heads, placement: Placement, dtype: Any, lora: Lora) -> Network:
        """A network with no values. What LoRA trains is float32, whatever the base is."""

        def shape(spec: WeightSpec) -> jax.ShapeDtypeStruct:
            is_exact = is_adapter(spec.name) or is_kept(spec.name) or (lora.rank and spec.name == SCALAR_HEAD)
            own = np.float32 if is_exact else dtype
            return jax.ShapeDtypeStruct(spec.shape, own, sharding=placement.sharding(spec.axes, spec.shape))

        kept = self.settings.get("kept_rank", 0)
        if lora != self.lora:  # The saved adapters make way for others.
            kept = kept + self.lora.rank if self._keeps_adapters(dtype) else 0
        return Network(shape, self.architecture, heads, self.tokenizer.size, placement, lora, kept)

    def network(self, heads: Heads, placement: Placement, dtype: Any, lora: Lora) -> Network:
        """Load the weights straight into their shardings. Adapters and a scalar head are new unless they were saved."""
        like = self.shapes(heads, placement, dtype, lora)
        saved = self._saved(heads, placement, dtype, lora)
        if lora != self.lora:  # Its adapters are merged or kept, since others are asked for.
            saved = keep(saved, self.lora) if self._keeps_adapters(dtype) else merge(saved, self.lora)
        weights = {}
        for (name, spec), shape in zip(specs_of(like).items(), weights_of(like).values(), strict=True):
            weight = saved.pop(name) if name in saved else placement.put(initial_value(spec), *spec.axes)
            weights[name] = weight.astype(shape.dtype)
        return with_weights(like, weights)

    def write_description(self, folder: Path, heads: Heads, settings: Mapping[str, Any]) -> None:
        """Everything that a Hugging Face folder needs except the weights."""
        config = {key: value for key, value in self.config.items() if key not in ("torch_dtype", "auto_map")}
        family = family_of(config)
        config |= {"architectures": [family.writer if heads.vocabulary else family.scorer], "dtype": "float32"}
        config |= family.for_transformers_4(config)
        if not heads.vocabulary:
            # transformers finds the last token by the pad id, and needs one to score a batch.
            pad = self.tokenizer.pad_id if self.tokenizer.pad_id is not None else self.tokenizer.eos_ids[0]
            config |= {"id2label": {"0": "correct"}, "label2id": {"correct": 0}, "pad_token_id": pad}
        files = {"config.json": config, SETTINGS_FILE: {"format_version": SETTINGS_VERSION, **settings}}
        if heads.vocabulary and self.generation_config:
            files["generation_config.json"] = self.generation_config
        self.tokenizer.save(folder, settings.get("prompt", {}).get("split_images"))
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    def _saved(self, heads: Heads, placement: Placement, dtype: Any, lora: Lora) -> Weights:
        if self._run:
            return self._from_run(weights_of(self.shapes(self.heads, placement, dtype, self.lora)))
        like = self.shapes(heads, placement, dtype, self.lora if self._adapter else lora)
        weights = self.base._saved(heads, placement, dtype, lora) if self.base else self._from_files(like)
        prefix = family_of(self.config).prefix
        return weights | (self._adapter.read(specs_of(like), placement, prefix) if self._adapter else {})

    def _from_files(self, like: Network) -> Weights:
        commit = self.commit
        files = WeightFiles(
            hosts.together(lambda: hub.download_weights(self.source, commit)) if commit else self.folder
        )
        specs = {name: spec for name, spec in specs_of(like).items() if not is_adapter(name)}
        shapes: Mapping[str, Any] = weights_of(like)
        if not self.heads.scalar and SCALAR_HEAD not in files:
            specs.pop(SCALAR_HEAD, None)
        if like.heads.vocabulary and self.architecture.tied_embeddings:
            files.tie()
        files.check(specs, optional={SCALAR_HEAD, VOCABULARY_HEAD} - specs.keys())
        return {name: files.read(spec, shapes[name]) for name, spec in specs.items()}

    def _from_run(self, like: Weights) -> Weights:
        from cooper_jax.storage import checkpoints  # Orbax takes a second to import.

        assert self._run is not None
        if self._step is not None:
            return checkpoints.restore_chosen(self._run.checkpoints, self._step, {self._role: like})[self._role]
        saved = checkpoints.saved_steps(self._run.checkpoints)  # First, since a live run may save another meanwhile.
        step, trees, _ = checkpoints.restore_newest(self._run.checkpoints, {self._role: like})
        damaged = [later for later in saved if later > step]
        require(
            not damaged,
            f"The newest checkpoint of {self.source} is damaged, and that of step {step} is whole. To use that one, "
            f"name {self.source}@{step}, or move {', '.join(str(self._run.checkpoints / str(n)) for n in damaged)} "
            "away. Resuming the run trains the lost steps again.",
        )
        return trees[self._role]

    def _keeps_adapters(self, dtype: Any) -> bool:
        """Only a float32 base can take them in without loss."""
        return self.may_keep_adapters and dtype != np.float32

    def _optional(self, name: str) -> dict[str, Any]:
        return read_json(self.folder / name) if (self.folder / name).exists() else {}


def load_tokenizer(source: str) -> Tokenizer:
    return Origin(source, ANY_ROLE).tokenizer
