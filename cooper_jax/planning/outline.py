"""Models known by their sizes alone, with no weights and no network."""

import dataclasses
from pathlib import Path
from typing import Any

from cooper_jax.assistants.loading import is_hub_name
from cooper_jax.config import ROOT, load_config
from cooper_jax.errors import InputError, require, suggest
from cooper_jax.nn.families import architecture_of, as_used
from cooper_jax.nn.huggingface import read_json
from cooper_jax.nn.lora import Lora
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.peft import Adapter, holds_adapter
from cooper_jax.nn.tiny import SEES, parse_sizes, tiny_config
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.parallel import Placement
from cooper_jax.roles.origin import ANY_ROLE, Origin
from cooper_jax.storage.naming import folder_of


class Outline(Origin):
    """Whatever its real tokenizer is, it gets one with a token per character, so that lengths are easy to arrange."""

    def __init__(self, source: str, role: str, tokenizer: Tokenizer) -> None:
        self.source, self.tokenizer, self._scores = source, tokenizer, role == "reward"
        config, settings = _description(source, role)
        self.architecture = architecture_of(as_used(config))
        self.settings = {name: value for name, value in settings.items() if name != "prompt"}

    @property
    def heads(self) -> Heads:
        """A language model may stand for the reward model that will be trained from it."""
        return Heads(vocabulary=not self._scores, scalar=self._scores)

    @property
    def can_write(self) -> bool:
        return True

    def may_be(self, kind: str) -> bool:
        return self.settings.get("kind", kind) == kind

    def network(self, heads: Heads, placement: Placement, dtype: Any, lora: Lora) -> Network:
        return self.shapes(heads, placement, dtype, lora)


def _description(source: str, role: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """(config.json, cooper.json)."""
    kind, _, name = source.partition(":")
    if kind == "random":
        return tiny_config(*parse_sizes(name), sees=name.endswith(SEES)), {}
    if kind == "trained":
        return _description(load_config(name).model, role)
    require("://" not in source, f"A plan uses no network. Instead of {source}, name the model that it started from.")
    folder = Path(folder_of(source).path)
    if holds_adapter(folder) and not (folder / "config.json").exists():  # Opening it might download its base.
        adapter = Adapter(folder)
        return _description(adapter.base, role)[0], {"lora": dataclasses.asdict(adapter.lora)}
    if folder.exists():
        origin = Origin(source, [role, *ANY_ROLE])
        return origin.config, origin.settings
    presets = read_json(ROOT / "models" / "sizes.json")
    name = source.partition("@")[0]
    return presets.get(name) or _downloaded_config(name, list(presets)), {}


def _downloaded_config(name: str, presets: list[str]) -> dict[str, Any]:
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(name, "config.json") if is_hub_name(name) else None
    if not isinstance(file, str):
        raise InputError(
            f"The sizes of {name} are unknown: it is not a folder or a preset, and a plan uses no network. "
            f"Run `hf download {name} config.json` first. {suggest(name, presets)}"
        )
    return read_json(Path(file))
