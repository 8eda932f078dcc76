"""A model as a Hugging Face folder that computes and decodes as it does here."""

import ast
import contextlib
import dataclasses
import glob
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cooper_jax.errors import InputError, require
from cooper_jax.nn.families import PART_OF, family_of
from cooper_jax.nn.huggingface import WeightFiles, write_weights
from cooper_jax.nn.lora import is_adapter, is_kept, merge
from cooper_jax.nn.network import VOCABULARY_HEAD, Heads, Network
from cooper_jax.nn.peft import write_adapter
from cooper_jax.nn.weights import specs_of, weights_of
from cooper_jax.roles.origin import Origin
from cooper_jax.sampling import Sampling
from cooper_jax.storage.folder import TRAINED_QUESTIONS
from cooper_jax.storage.naming import folder_of

_WITNESS = "model.layers.N.self_attn.o_proj.weight"  # Small, and changed by any training.


def export(
    network: Network, origin: Origin, settings: Mapping[str, Any], folder: str | os.PathLike[str], template: str = ""
) -> None:
    """`template` takes the place of the tokenizer's chat template."""
    target = check_export_folder(folder)
    origin = origin if network.heads.vocabulary else origin.without_tower()  # transformers has no scorer that sees.
    merged, sizes = merge(weights_of(network), network.lora), (network.heads, network.token_count, network.placement)
    plain = Network(lambda spec: merged[spec.name], origin.architecture, *sizes)
    with _drafting(target) as draft:
        _describe(draft, origin, plain.heads, settings)
        if template:
            (draft / "chat_template.jinja").write_text(template, encoding="utf-8")
        write_weights(draft, specs_of(plain), weights_of(plain), np.float32, family_of(origin.config).prefix)


def export_adapter(
    network: Network, origin: Origin, settings: Mapping[str, Any], folder: str | os.PathLike[str]
) -> None:
    """Of a run's policy."""
    require(
        PART_OF not in origin.config,
        f"{origin.source} adapts only the decoder of a {origin.config.get(PART_OF)} model, and PEFT would load all "
        "of it. Export the whole model, without --adapter.",
    )
    target, base = check_export_folder(folder), _base_of(origin)
    if not base[1]:
        _check_base(network, base[0])
    with _drafting(target) as draft:
        _describe(draft, origin, network.heads, settings)
        (draft / "config.json").unlink()  # With one, transformers would look here for the base's weights too.
        write_adapter(draft, weights_of(network), network.lora, *base, family_of(origin.config).prefix)


def _base_of(origin: Origin) -> tuple[str, str | None]:
    """The name and revision of the model that a run's adapters are added to, through any that it went on from."""
    run, whole = folder_of(origin.source), "Export the whole model, without --adapter."
    named = re.search(r"^Run\.model = (.*)", (run.path / "config.gin").read_text(), re.MULTILINE)
    source = str(ast.literal_eval(named[1])) if named else ""
    start, (name, _, revision) = folder_of(source), source.partition("@")
    if commit := run.describe().get("commits", {}).get(source):
        return source, commit
    if revision and not start.path.exists() and not re.fullmatch(r"\d{1,6}|best", revision):
        return name, revision
    require(start.path.exists(), f"{origin.source} adapts {source}, which is not to be found from here. {whole}")
    earlier = Origin(source, ["policy"])
    are_included = earlier.lora.rank and (earlier.lora == origin.lora or origin.settings.get("kept_rank"))
    if are_included and start.exists():
        return _base_of(earlier)
    if are_included and earlier.base:
        name, _, revision = earlier.base.source.partition("@")
        return (name, earlier.base.commit) if earlier.base.commit else (earlier.base.source, None)
    require(not (start.exists() or earlier.lora.rank), f"PEFT cannot load {source} as the base of an adapter. {whole}")
    return str(start.path), None


def _check_base(network: Network, base: str) -> None:
    """A folder may hold another model by now. A run may have rounded its copy to bfloat16."""
    spec, own = specs_of(network)[_WITNESS], np.asarray(weights_of(network)[_WITNESS])
    like = jax.ShapeDtypeStruct(spec.shape, np.float32, sharding=network.placement.sharding())
    files = WeightFiles(Path(base))
    files.check(
        {name: each for name, each in specs_of(network).items() if not (is_adapter(name) or is_kept(name))},
        {VOCABULARY_HEAD},
    )
    now = np.asarray(files.read(spec, like))
    require(
        np.array_equal(own, now) or np.array_equal(own, now.astype(jnp.bfloat16).astype(np.float32)),
        f"{base} no longer holds the model that this run adapted. Export the whole model, without --adapter.",
    )


def _describe(folder: Path, origin: Origin, heads: Heads, settings: Mapping[str, Any]) -> None:
    sampling = Sampling(**origin.sampling)
    origin.write_description(
        folder, heads, {**settings, **({"sampling": dataclasses.asdict(sampling)} if heads.vocabulary else {})}
    )
    if heads.vocabulary:
        (folder / "generation_config.json").write_text(json.dumps(_generation(origin, sampling), indent=2) + "\n")
    if (source := folder_of(origin.source)).has(TRAINED_QUESTIONS):
        (folder / TRAINED_QUESTIONS).write_bytes((source.path / TRAINED_QUESTIONS).read_bytes())


def check_export_folder(folder: str | os.PathLike[str]) -> Path:
    require(jax.process_count() == 1, "Export from one process: `cooper export` reads a run of any mesh.")
    require("://" not in str(folder), f"Export to a folder on this machine, and then copy that to {folder}.")
    target = Path(folder).expanduser().absolute()
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{folder} already exists. Export to a new or empty folder.",
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    return target


def _generation(origin: Origin, sampling: Sampling) -> dict[str, Any]:
    """Of the base model's settings only its tokens' ids stay. The run used no other, such as a repetition penalty."""
    names = ("bos_token_id", "pad_token_id")
    ids = {name: origin.generation_config.get(name, origin.config.get(name)) for name in names}
    ids["eos_token_id"] = list(origin.tokenizer.eos_ids) or None
    config = ids | {"max_new_tokens": sampling.max_new_tokens, "stop_strings": list(sampling.stop) or None}
    config["do_sample"] = sampling.temperature > 0
    if sampling.temperature:  # Left out, top_k would be 50.
        config |= {"temperature": float(sampling.temperature), "top_k": sampling.top_k, "top_p": float(sampling.top_p)}
    return {name: value for name, value in config.items() if value is not None}


@contextlib.contextmanager
def _drafting(target: Path) -> Iterator[Path]:
    """A folder that becomes `target` once it is whole. One that a killed process left is in view, and goes now."""
    prefix = f"{target.name}.unfinished-export-"
    for abandoned in target.parent.glob(f"{glob.escape(prefix)}*"):
        shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        yield draft
        draft.rename(target)
