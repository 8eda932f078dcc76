"""Starting a run, or resuming it: all that is checked, loaded and restored before the loop takes a step."""

import contextlib
import dataclasses
import gc
import json
import logging
import os
import typing
from collections.abc import Callable
from typing import Any

from cooper_jax.data import without_questions
from cooper_jax.errors import Interrupted, require
from cooper_jax.parallel import Placement, hosts
from cooper_jax.rewards.checkers import Checker, FunctionChecker
from cooper_jax.rewards.divided_rule import DividedRule
from cooper_jax.rewards.short_answers import ShortAnswerChecker
from cooper_jax.rewards.specs import is_row_scorer, row_checker
from cooper_jax.roles.origin import ANY_ROLE
from cooper_jax.runs import automatic, identity, ingredients, progress, questions
from cooper_jax.runs.bootstrap import split_for_stage
from cooper_jax.runs.course import Course, set_up
from cooper_jax.runs.inputs import Data, check_references, load_data, load_data_again
from cooper_jax.runs.loop import is_complete, run_steps
from cooper_jax.runs.memory import explaining_exhaustion
from cooper_jax.runs.settings import (
    Recipe,
    Run,
    Setup,
    Staged,
    bindings,
    reads_reward_model,
    rebound,
    reward_model_stage,
)
from cooper_jax.runs.sources import check_sources, try_functions
from cooper_jax.runs.trackers import check_installed
from cooper_jax.storage.folder import TRAINED_QUESTIONS, RunFolder
from cooper_jax.user_code import function_named, import_function

WEAK_REWARD_MODEL = 0.75

log = logging.getLogger(__name__)


def train(
    run: Run, out: str | os.PathLike[str], resolve: Callable[[str], str], check_models_fit: Callable[[Setup], None]
) -> list[dict[str, Any]]:
    """Run a recipe in `out`, or resume it there. `resolve` turns the names of its models into loadable ones."""
    folder = RunFolder(out)
    hosts.together(folder.check_usable)
    hosts.on_first(lambda: check_installed(run.trackers))
    named = hosts.together(lambda: identity.as_it_began(run, folder))
    choices = automatic.chosen(named, folder, resolve)
    named = dataclasses.replace(rebound(named, choices), automatic=())
    resuming = progress.has_checkpoint(folder)
    if resuming:
        named = identity.with_prompt(named, identity.first_prompt(folder))
        if folder.describe().get("keeps_best"):  # A forgotten option must not delete that checkpoint.
            named = dataclasses.replace(named, keep_best=True)
        identity.check_unchanged(folder, "settings", identity.deciding_settings(named))
    else:
        check_reward_model_is_used(named)
    identity.check_hosts_agree(identity.deciding_settings(named) | _pace(named) | {"the run folder": resuming})
    run = dataclasses.replace(named, model=resolve(named.model), reward_model=resolve(named.reward_model))
    engine = ingredients.Recording(run, _commits(folder), not resuming or ingredients.has_kept_adapters(folder))
    origin = hosts.together(lambda: engine.open(run.model, ANY_ROLE))
    placement = run.hardware.place(policy=origin.architecture)
    if resuming:
        run = ingredients.with_own_reward_model(run, folder)
        data = hosts.together(lambda: load_data_again(run, origin.tokenizer, questions.held_out_by(folder)))
    else:
        run = identity.with_prompt(run, origin.settings.get("prompt", {}))
        seen = hosts.together(lambda: questions.trained_on(ingredients.models(run)))
        data = hosts.together(lambda: load_data(run, origin.tokenizer, seen))
        check_sources(run, data.records, data.held_out)
        hosts.together(lambda: try_functions(run, [*data.records, *data.held_out]))
        hosts.on_first(
            lambda: identity.check_may_start_over(folder, {"settings": identity.deciding_settings(run)}, run.steps)
        )
    config_text = identity.as_gin(dataclasses.replace(named, prompt=run.prompt))
    with contextlib.ExitStack() as stack, explaining_exhaustion(run, placement), engine.in_use():
        hosts.on_first(lambda: stack.enter_context(folder.locked()))
        checker = stack.enter_context(_checker_of(run, placement))
        check_references(data.records, checker, rule_pays=not resuming and ingredients.rule_pays(run))
        setup, course = set_up(run, placement, checker, data)
        check_models_fit(setup)
        if choices and not resuming:
            hosts.on_first(lambda: folder.write(automatic.CHOICES, json.dumps(choices)))
        if stage := reward_model_stage(run):
            stage = dataclasses.replace(stage, reward_model=resolve(stage.reward_model))
            _make_reward_model(stage, folder, setup, engine)
            setup = dataclasses.replace(setup, run=dataclasses.replace(run, reward_model=str(folder.stage.path)))
        _fit(folder, setup, course, engine, config_text)
        return hosts.on_first(folder.metrics)


def _checker_of(run: Run, placement: Placement) -> contextlib.AbstractContextManager[Checker]:
    if run.checker == "short-answer":
        return contextlib.nullcontext(ShortAnswerChecker())
    if is_row_scorer(run.checker):
        return contextlib.nullcontext(row_checker(run.checker, placement))
    if function := function_named(run.checker):
        return contextlib.nullcontext(FunctionChecker(import_function(*function), ":".join(function), hosts.divide))
    return DividedRule(run.rule)


def check_reward_model_is_used(run: Run) -> None:
    require(
        not run.reward_model or reads_reward_model(run.recipe),
        f"@{type(run.recipe).__name__}, as it is set, has no use for the reward model {run.reward_model}. Leave it "
        """out. To use a frozen one as the reward, add -b 'include "configs/parts/frozen_rm.gin"'.""",
    )


def _commits(folder: RunFolder) -> dict[str, str]:
    """Of the hub models that a run, or its first stage, has begun with."""
    begun = next(filter(progress.has_checkpoint, (folder, folder.stage)), None)
    return begun.describe().get("commits", {}) if begun else {}


def _make_reward_model(stage: Run, folder: RunFolder, setup: Setup, engine: ingredients.Recording) -> None:
    """A run of its own inside `folder`, which is given the training questions alone."""
    identity.check_hosts_agree(identity.deciding_settings(stage))
    if progress.has_checkpoint(folder):
        require(
            folder.describe().get("made_its_reward_model"),
            f"{folder.path} began with a reward model that was named. Give the same --reward-model to resume it.",
        )
        if progress.has_checkpoint(folder.stage):
            identity.check_unchanged(folder.stage, "settings", identity.deciding_settings(stage))
            return
    typing.cast(Staged, setup.run.recipe).check(setup)
    data = Data(*split_for_stage(without_questions(setup.records, setup.held_out), stage, setup.rule))
    log.info(
        "No reward model was named, so this run first makes one, in %s. The scores of this first stage are the reward "
        "model's, not the policy's.",
        folder.stage.path,
    )
    inner, course = set_up(stage, setup.placement, setup.rule, data)
    if signals := _fit(folder.stage, inner, course, engine, identity.as_gin(stage)):
        raise Interrupted("Stopped once the reward model was made and saved. The same command resumes.", signals[0])
    accuracy = hosts.on_first(folder.stage.metrics)[-1].get("eval/verifier")
    if accuracy is not None and accuracy < WEAK_REWARD_MODEL:
        log.warning(
            "The reward model's balanced accuracy is only %.2f. For a better one, raise Bootstrap.steps, or "
            "Bootstrap.learning_rate, in a new run.",
            accuracy,
        )
    log.info("The reward model is made, and the policy's training begins. From here on, eval/score is the policy's.")
    gc.collect()  # Its models leave the devices before the run's own arrive.
    engine.least_free.clear()


def _fit(folder: RunFolder, setup: Setup, course: Course, engine: ingredients.Recording, config_text: str) -> list[int]:
    """Take the steps that remain. Returns any signals that came during the final step."""
    run, recipe = setup.run, setup.run.recipe.start(setup)
    if run.reward_model and not engine.has_opened(run.reward_model):
        log.warning("This recipe has not loaded the reward model %s.", run.reward_model)
    done = _open(folder, setup, course, recipe, identity.describe(setup, recipe, folder, engine, course.data.shares))
    hosts.on_first(lambda: folder.write("config.gin", config_text))
    last = (hosts.on_first(folder.metrics) or [{"step": done, "eval/step": done}])[-1]
    if done and is_complete(run, last):
        if setup.held_out and last.get("eval/step") != done and (figures := recipe.evaluate()):  # It had failed.
            hosts.on_first(lambda: folder.amend(figures | {"eval/step": done}))
        return []
    return run_steps(folder, setup, recipe, course, engine.meter, done)


def _open(folder: RunFolder, setup: Setup, course: Course, recipe: Recipe, description: dict[str, Any]) -> int:
    """Make the folder agree with the recipe, and return the number of steps already taken."""
    done, dtype = 0, {"Hardware.dtype": setup.placement.dtype.name}
    identity.check_hosts_agree(description["fingerprints"] | description["scorers"] | dtype)
    if not progress.has_checkpoint(folder):
        hosts.on_first(lambda: identity.check_may_start_over(folder, description, setup.run.steps))
    else:
        hosts.together(lambda: identity.check_resumable(folder, description, setup, recipe))
        done = progress.restore(folder, setup, recipe, course.batches)
        require(done <= setup.run.steps, f"{folder.path} is already at step {done}. Ask for more --steps to extend it.")
        log.info(
            "%s is complete at step %d." if done == setup.run.steps else "Resuming %s from step %d.", folder.path, done
        )

    def write() -> None:
        folder.write_description(description)
        if not done:
            identity.write_models(folder, recipe)
            questions.write_held_out(folder, setup.records, setup.held_out)
        if not (done and folder.has(TRAINED_QUESTIONS)):
            earlier = questions.trained_on(set(ingredients.models(setup.run)) - {str(folder.path)})
            questions.write_trained(folder, earlier | questions.keys_of([*setup.records, *setup.reward_records]))
        folder.rewind(done)

    hosts.on_first(write)
    require(
        all(hosts.gather(folder.exists)),
        f"The hosts do not share {folder.path}. Give --out a gs:// path, or a folder on a disk that all of them mount.",
    )
    return done


def _pace(run: Run) -> dict[str, Any]:
    """The settings that may change on resuming, but that decide which programs the hosts enter, and when."""
    counts = {
        f"Run.{name}": getattr(run, name)
        for name in ("steps", "target_score", "eval_every", "checkpoint_every", "keep_best")
    }
    return counts | dict(bindings(run.hardware)) | dict(bindings(run.monitor))
