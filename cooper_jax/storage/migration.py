"""Run folders of earlier formats, read as today's. Nothing on disk changes until the run is resumed."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from cooper_jax.records import Attempt, Problem

R = TypeVar("R", bound=Problem | Attempt)

FORMAT_VERSION = 2

# Format 1 had no gate. Its runs have no gated reward, without which these settings do nothing.
_GATE = {"gate/Gate.max_false_accepts": 0.3}
_ADDED_IN_2: dict[str, dict[str, Any]] = {"Cooper": _GATE | {"Cooper.notations": 0.5}, "Grpo": _GATE}
_FOR_EVERY_RUN: dict[str, Any] = {"Run.checker": "rule", "Run.environment": "", "Run.tools": []}
_FOR_EVERY_RUN |= {"Episodes.max_turns": 8, "Episodes.max_tokens": 0, "Episodes.call_marks": []}
_FOR_EVERY_RUN |= {"Prompt.split_images": None}
_FOR_RL: dict[str, Any] = {"PolicyGradient.shuffled": False, "Exploration.perplexity": 0.0, "Exploration.position": 0.0}
_FOR_RL |= {"Exploration.position_steps": [201, 299]}
_FOR_OPTIMIZERS: dict[str, Any] = {"algorithm": "adamw", "train_vision": False}
_MOMENTS = {"first": "1:0:mu:", "second": "1:0:nu:"}  # Their paths in the state of clipping chained with AdamW.
_GENERATED_CHECKER = "python:cooper_jax.data.generated:is_right"  # It stayed when the evaluation data was a file.


def current_description(description: Mapping[str, Any]) -> dict[str, Any]:
    """run.json. Its "former_defaults" give today's value of each default that has changed since the run began."""
    current = dict(description)
    if int(current["format_version"]) < 2:
        settings = json.loads(with_current_modules(json.dumps(current.get("settings", {}))))
        schedules = _decay_starts(settings)
        added = {
            start.replace("decay_start", name): value for start in schedules for name, value in _FOR_OPTIMIZERS.items()
        }
        added |= _FOR_EVERY_RUN
        caps = _importance_caps(settings)
        added |= {
            cap.replace("Objective.importance_cap", name): value for cap in caps for name, value in _FOR_RL.items()
        }
        current["added_settings"] = added | caps | _ADDED_IN_2.get(settings.get("Run.recipe"), {}) | schedules
        current["settings"] = current["added_settings"] | settings
        today: dict[str, Any] = {name: None for name, value in (schedules | caps).items() if value is not None}
        today |= {"Cooper.reward": None} if settings.get("Cooper.reward") == "reward_model" else {}
        today |= {"Evaluation.checker": "rule"} if settings.get("Evaluation.checker") == _GENERATED_CHECKER else {}
        current["former_defaults"] = today
    return current


def with_current_modules(settings: str) -> str:
    """Stored settings name a function of this package by its module."""
    return settings.replace("python:cooper_jax.scoring.last_number:", "python:cooper_jax.rewards.last_number:")


def _decay_starts(settings: Mapping[str, Any]) -> dict[str, int | None]:
    """In format 1 the decay began with the first update, even during the warm-up."""
    scopes = [name.removesuffix("decay_steps") for name in settings if name.endswith("Optimizer.decay_steps")]
    return {
        f"{scope}decay_start": 0 if settings[f"{scope}decay_steps"] and settings[f"{scope}warmup_steps"] else None
        for scope in scopes
    }


def _importance_caps(settings: Mapping[str, Any]) -> dict[str, float | None]:
    """Format 1 had no importance weights. In float32 there are still none by default."""
    scopes = [name.removesuffix("clip_cap") for name in settings if name.endswith("Objective.clip_cap")]
    return {f"{scope}importance_cap": 0.0 if settings.get("Hardware.dtype") == "bfloat16" else None for scope in scopes}


def format_1_split(records: Sequence[R], held_out: int, is_training_file: bool) -> tuple[list[R], list[R]]:
    """(training, held out). Format 1 lists neither, and knew a question by its last turn alone, as it was spelt."""
    spellings = ["".join(unicodedata.normalize("NFC", record.question).casefold().split()) for record in records]
    keys = [hashlib.blake2b(f"0 {text}".encode(errors="surrogatepass"), digest_size=16).digest() for text in spellings]
    count = max(min(held_out, len(set(keys)) // 5), 1) if is_training_file else held_out
    chosen = set(sorted(set(keys))[:count])
    rows = list(zip(records, keys, strict=True))
    return [row for row, key in rows if key not in chosen], [row for row, key in rows if key in chosen]


def stored_trees(like: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """The shapes under which a checkpoint with this state holds today's trees. Format 1 had Adam's two moments."""
    return {
        name: {old: _moment(tree, new) for old, new in _MOMENTS.items()} if _is_old_optimizer(name, state) else tree
        for name, tree in like.items()
    }


def current_trees(trees: Mapping[str, Any], like: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """What was read under `stored_trees`, in today's form. The rest of AdamW's state is its count of updates."""
    import jax  # Commands that only read a run's logs never load it.

    current = dict(trees)
    for name in (name for name in trees if _is_old_optimizer(name, state)):
        updates = np.asarray(state["learners"][name.removesuffix("_optimizer")]["updates"], np.int32)
        counts = {path: shape.sharding for path, shape in like[name].items() if path.endswith(":count")}
        current[name] = {path: jax.make_array_from_callback((), on, updates.__getitem__) for path, on in counts.items()}
        current[name] |= {new + key: array for old, new in _MOMENTS.items() for key, array in trees[name][old].items()}
    return current


def _is_old_optimizer(name: str, state: Mapping[str, Any]) -> bool:
    return name.endswith("_optimizer") and state.get("format_version", 1) < 2


def _moment(optimizer: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {path.removeprefix(prefix): shape for path, shape in optimizer.items() if path.startswith(prefix)}


def current_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON of a checkpoint, which may be older than its folder's run.json."""
    current = dict(state)
    if current.get("format_version", 1) < 2:  # The monitor followed another figure, so its window fills again.
        current["monitor"] = {name: state["monitor"][name] for name in ("repeats", "fewest")}
    return current
