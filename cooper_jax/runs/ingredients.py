"""The models and code that a run's settings name. A run resumes only with those that it began with."""

import ast
import hashlib
import inspect
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType
from typing import Any

from cooper_jax.errors import InputError, require
from cooper_jax.nn.huggingface import read_json
from cooper_jax.records import Problem
from cooper_jax.rewards.specs import by_source, function_in, innermost, model_in, specs_in
from cooper_jax.roles import Model
from cooper_jax.roles.engine import Engine
from cooper_jax.roles.origin import SETTINGS_FILE, Origin
from cooper_jax.runs.inputs import even_sample
from cooper_jax.runs.settings import PAYING_SETTINGS, Recipe, Run, Setup, assistants, bindings, rewards, scorers
from cooper_jax.storage.checkpoints import saved_steps
from cooper_jax.storage.folder import RunFolder
from cooper_jax.storage.naming import folder_of, step_of
from cooper_jax.user_code import import_function

MODEL_SETTINGS = (".model", ".reward_model", ".source", ".judge")
DESCRIPTION_FILES = (".json", ".jinja")

log = logging.getLogger(__name__)


def rule_pays(run: Run) -> bool:
    """For every row."""
    return any("rule" in specs_in(reward, "") for reward in rewards(run, PAYING_SETTINGS).values())


def models(run: Run) -> list[str]:
    named = [value for name, value in bindings(run) if name.endswith(MODEL_SETTINGS) and isinstance(value, str)]
    return [run.model, run.reward_model, *filter(None, map(model_in, [*named, *scorers(run)]))]


class Recording(Engine):
    """Notes each hub model's commit, and the fingerprint of each model that scores. It opens a known commit again."""

    def __init__(self, run: Run, commits: Mapping[str, str], may_keep_adapters: bool = True) -> None:
        super().__init__()
        self._may_keep_adapters, self.endpoint_limits = may_keep_adapters, run.endpoint
        self.commits, self.scoring_models = dict(commits), dict[str, str]()
        self._scoring, self._names = set(map(model_in, [*scorers(run), *assistants(run)])), dict[str, str]()

    def open(self, source: Any, roles: Sequence[str]) -> Origin:
        name = os.fspath(source)
        origin = Origin(f"{name}@{self.commits[name]}" if name in self.commits else name, roles)
        origin.may_keep_adapters &= self._may_keep_adapters
        if origin.commit and "@" not in name:
            self.commits[name] = origin.commit
        self._names[origin.source] = name
        return origin

    def has_opened(self, source: str) -> bool:
        return source in self._names.values()

    def hold(self, model: Model) -> None:
        super().hold(model)
        source = self._names.get(model.origin.source, model.origin.source)
        if source in self._scoring and source not in self.scoring_models:
            files = sorted(file for file in model.origin.folder.iterdir() if file.suffix in DESCRIPTION_FILES)
            texts = [file.read_bytes() for file in files if not file.name.endswith(".index.json")]
            self.scoring_models[source] = _digest(model.fingerprint().encode(), *texts)


def has_kept_adapters(folder: RunFolder) -> bool:
    """A run of format 1 merged the adapters that it started from, and must resume from the same weights."""
    began = [each for each in (folder, folder.stage) if each.exists()]
    files = [each.model(role) / SETTINGS_FILE for each in began for role in each.describe()["models"]]
    return any("kept_rank" in read_json(file) for file in files)


def reward_fingerprints(setup: Setup, engine: Recording) -> dict[str, str]:
    """Of the scorers that no checkpoint holds. This package's own functions change only with its release."""
    specs = [*scorers(setup.run), *scorers(setup.run, (".algorithm",)), setup.run.environment, *setup.run.tools]
    judges = [innermost(spec).partition(":")[2] for spec in specs]  # A function may stand for a judge.
    judges += assistants(setup.run)
    functions = {spec: function for spec in (*specs, *judges) if (function := function_in(spec))}
    users = {spec: function for spec, function in functions.items() if not function[0].startswith("cooper_jax.")}
    found = {f"the model {source}": digest for source, digest in engine.scoring_models.items()}
    found |= {f"the code of {spec}": _digest(_code(*function).encode()) for spec, function in users.items()}
    if rows := [record.row for record in (*setup.records, *setup.held_out) if record.row]:
        found["the columns that the reward reads"] = _digest(
            *(json.dumps(row, sort_keys=True).encode() for row in rows)
        )
    if any(map(by_source, rewards(setup.run).values())):
        found["the sources of the rows"] = _digest(*(row.source.encode() for row in (*setup.records, *setup.held_out)))
    return found


def _code(module: str, name: str) -> str:
    """The file that names it and the one that defines it, less comments. A script holds settings, which may change."""
    function = inspect.unwrap(import_function(module, name))
    if module == "__main__":
        return "\n".join(_sources(function, set()))
    modules = [sys.modules.get(each) for each in (module, getattr(function, "__module__", ""))]
    files = {Path(module).expanduser().absolute(), *(Path(getattr(each, "__file__", None) or "") for each in modules)}
    return "\n".join(
        sorted(ast.unparse(ast.parse(file.read_bytes())) for file in files if file.suffix == ".py" and file.is_file())
    )


def _sources(function: Any, seen: set[Any]) -> Iterator[str]:
    """A function, with the constants and the functions of the same script that it uses."""
    if not inspect.isfunction(function) or function.__module__ != "__main__" or function in seen:
        return
    seen.add(function)
    try:
        yield inspect.getsource(function)
    except OSError:  # Typed at a prompt.
        yield function.__name__
    for name in _global_names(function.__code__):
        value = function.__globals__.get(name)
        is_constant = name.isupper() and isinstance(value, str | int | float | re.Pattern)
        yield from [repr(value)] if is_constant else _sources(value, seen)


def _global_names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _global_names(constant)]
    return sorted({*code.co_names, *inner})


def check_descriptions(folder: RunFolder, setup: Setup, recipe: Recipe) -> None:
    """Compare all but the weights of each starting model with the run's own copy."""
    problems = [
        record if isinstance(record, Problem) else Problem(record.question, "")
        for record in even_sample(setup.records, 64)
    ]

    def parts(origin: Origin, model: Model, settings: Mapping[str, Any]) -> dict[str, Any]:
        tokenizer, prompt = origin.tokenizer, getattr(model, "prompt", None)
        texts = [f"{problem.question} {problem.reference_answer}" for problem in problems]
        return {
            "config": origin.architecture,
            "tokenizer": (tokenizer.size, [ids.tolist() for ids in tokenizer.encode(texts, bos=True)]),
            "chat template": prompt and [tokenizer.prompt_ids(problem, prompt).tolist() for problem in problems],
            "end tokens": prompt and set(tokenizer.eos_ids),
            **{f"{name} settings": value for name, value in json.loads(json.dumps(settings)).items()},
        }

    for role, model in recipe.models.items():
        copy = Origin(folder.path, [role])
        before, now = parts(copy, model, copy.settings), parts(model.origin, model, model.settings)
        changed = [name for name in now if before.get(name, now[name]) != now[name]]
        require(
            not changed,
            f"Cannot resume {folder.path}, since {model.origin.source} has another {' and '.join(changed)} than when "
            f"the run began. Put that back: {folder.model(role)} has the run's copy. Or choose a new --out.",
        )


def reward_model_state(source: str) -> dict[str, Any] | None:
    """Enough to tell later that its folder has gone, or has been trained on."""
    folder = folder_of(source)
    if not (source and folder.path.exists()):
        return None
    try:
        chosen = step_of(source)
    except InputError:  # That checkpoint is no longer kept.
        return None
    return {"path": str(folder.path), "steps": saved_steps(folder.checkpoints)[-1:] if chosen is None else [chosen]}


def with_own_reward_model(run: Run, folder: RunFolder) -> Run:
    """If the reward model that a run began with is no longer there, the run's checkpoint stands in for it."""
    began, path = folder.describe().get("reward_model"), str(folder_of(run.reward_model).path)
    if not (began and began["path"] == path and restores_reward_model(run)):
        return run
    if reward_model_state(run.reward_model) == began:
        return run
    log.info("%s has changed or gone since this run began, so the run uses its own copy.", run.reward_model)
    return replace(run, reward_model=str(folder.path))


def restores_reward_model(run: Run) -> bool:
    """Whether a checkpoint has all that the recipe needs of it. One with a KL term needs the first weights too."""
    return getattr(run.recipe, "restores_reward_model", False)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
