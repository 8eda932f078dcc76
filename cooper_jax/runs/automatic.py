"""The settings that a config leaves to %auto, chosen from the machine, the model and the data when a run begins."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.parallel import Placement, bucket, cpu, hosts
from cooper_jax.records import Problem
from cooper_jax.rewards.specs import GATED, REWARD_MODEL, specs_in
from cooper_jax.roles.origin import ANY_ROLE, Origin
from cooper_jax.runs.inputs import even_sample
from cooper_jax.runs.progress import has_checkpoint
from cooper_jax.runs.settings import PAYING_SETTINGS, Run, bindings, rewards
from cooper_jax.runs.sources import read_files
from cooper_jax.storage.folder import RunFolder
from cooper_jax.text.thinking import names_a_tag

AUTOMATIC: tuple[str, ...] = ("Prompt.template", "Prompt.max_tokens", "Sampling.max_new_tokens", "Run.batch_size")
AUTOMATIC += ("Optimizer.learning_rate", "Bootstrap.learning_rate", "Bootstrap.questions", "Bootstrap.steps")
AUTOMATIC += ("Bootstrap.batch_size", "Lora.rank")

CHOICES = ".automatic.json"
BOXED = "{question}\n\nShow your working, and end with the final answer in \\boxed{}."
# For each weight: itself, two moments and two gradients, and copies to sample and to refer to.
FULL_TRAINING_BYTES = 24
MODELS_SHARE = 0.6  # Of the memory. The rest is for activations and the sampler's cache.

log = logging.getLogger(__name__)


def chosen(run: Run, folder: RunFolder, resolve: Callable[[str], str]) -> dict[str, Any]:
    """A run that has begun keeps what was chosen then, whichever machine it goes on with."""
    if not run.automatic:
        return {}
    if folder.has(CHOICES) and any(map(has_checkpoint, (folder, folder.stage))):
        began = json.loads("".join(folder.lines(CHOICES)))
        return {name: began[name] for name in run.automatic if name in began}
    origin = hosts.together(lambda: Origin(resolve(run.model), ANY_ROLE))
    placement = run.hardware.place(policy=origin.architecture)
    values = hosts.on_first(lambda: _sized(run, origin, placement, resolve))
    log.info("Sized to this machine and data: %s.", ", ".join(f"{name} = {each!r}" for name, each in values.items()))
    return values


def adapter_rank(trained_parameters: int, placement: Placement) -> int:
    memory = placement.memory * placement.mesh.size / placement.mesh.shape["data"] or cpu.machine_memory()
    return 0 if FULL_TRAINING_BYTES * trained_parameters <= MODELS_SHARE * memory else 16


def _sized(run: Run, origin: Origin, placement: Placement, resolve: Callable[[str], str]) -> dict[str, Any]:
    problems = [row for rows in read_files(run, run.data).values() for row in rows if isinstance(row, Problem)]
    on_cpu, context = placement.platform == "cpu", origin.architecture.max_positions
    saved = {} if run.prompt_is_bound else origin.settings.get("prompt", {})
    template = (
        BOXED if _is_maths(run, problems) and not saved else run.prompt.template
    )  # A saved prompt is taken whole, later.
    prompt = Prompt(**saved) if saved else run.prompt
    prompt = replace(prompt, template=template) if "Prompt.template" in run.automatic and not saved else prompt

    # The longest by characters are among the longest by tokens, and the bucket leaves some room.
    by_length = sorted(problems, key=lambda row: (len(row.images), len(str((row.question, row.messages, row.tools)))))
    shown = (run.player().shown(row, origin.tokenizer, prompt) for row in by_length[-200:])
    asked = max((len(origin.tokenizer.prompt_ids(row, prompt)) for row in shown), default=1)
    asked = max(asked, prompt.max_tokens) if run.environment else asked  # It may open with anything.
    prompt_tokens = min(bucket(asked, 64), context // 2)
    values: dict[str, Any] = {
        "Prompt.template": template,
        "Prompt.max_tokens": prompt_tokens,
        "Sampling.max_new_tokens": min(_new_tokens(origin, problems, on_cpu), context - prompt_tokens),
        "Run.batch_size": 4 if on_cpu else min(16 * placement.mesh.size, 256),
        "Bootstrap.questions": 64 if on_cpu else 2048,
        "Bootstrap.steps": 64 if on_cpu else 400,
        "Bootstrap.batch_size": 4 if on_cpu else 32,
    }
    values |= _training(run, origin, placement, resolve)
    return {name: values.get(name, values.get(name.rpartition("/")[2])) for name in run.automatic}


def _is_maths(run: Run, problems: Sequence[Problem]) -> bool:
    """Cooper's baselines must get Cooper's prompt, or a comparison would measure the prompt too."""
    specs = {spec for reward in rewards(run, PAYING_SETTINGS).values() for spec in specs_in(reward, "")}
    is_baseline = any(spec in (REWARD_MODEL, GATED) or spec.startswith("rule-first:") for spec in specs)
    is_baseline &= any(row.reference_answer for row in problems)
    return run.checker == "rule" and ("rule" in specs or is_baseline or hasattr(run.recipe, "bootstrap"))


def _new_tokens(origin: Origin, problems: Sequence[Problem], on_cpu: bool) -> int:
    """Models write at more length than people do, and those that think at far more."""
    if own := origin.sampling.get("max_new_tokens"):
        return int(own)
    solutions = origin.tokenizer.encode([row.solution for row in even_sample(problems, 500) if row.solution])
    worked = 3 * int(np.percentile([len(each) for each in solutions], 95)) if solutions else 0
    thinks = names_a_tag(origin.tokenizer.default_template)
    return bucket(max(worked, (256 if on_cpu else 1024) * (4 if thinks else 1)), 64)


def _training(run: Run, origin: Origin, placement: Placement, resolve: Callable[[str], str]) -> Mapping[str, Any]:
    """In full if every trained model fits. Small models and adapters want higher rates."""
    ranks = {name: rank for name, rank in bindings(run) if name.endswith("/Lora.rank")}
    start = run.reward_model or dict(bindings(run)).get("bootstrap/Bootstrap.model")
    reward = (Origin(resolve(start), ANY_ROLE) if start else origin).architecture
    sizes = {name: (reward if name.startswith("reward_model/") else origin.architecture).parameters for name in ranks}
    rank = adapter_rank(sum(sizes.values()), placement)

    values: dict[str, Any] = {"Lora.rank": rank, "Optimizer.learning_rate": 1e-6, "Bootstrap.learning_rate": 2e-5}
    for name, size in sizes.items():
        is_gentle = not (rank if name in run.automatic else ranks[name]) and size > 4e8
        values[name.replace("Lora.rank", "Optimizer.learning_rate")] = 1e-6 if is_gentle else 1e-5
        if name.startswith("reward_model/"):
            values["Bootstrap.learning_rate"] = 2e-5 if is_gentle else 1.5e-4
    return values
