"""The one loop that runs every recipe. It owns logging, evaluation, checkpoints and interruption."""

import contextlib
import functools
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator

import jax
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from cooper_jax.errors import Interrupted, RunError
from cooper_jax.evaluation.health import Health
from cooper_jax.parallel import hosts
from cooper_jax.records import Metrics
from cooper_jax.roles.meter import Meter
from cooper_jax.runs import identity, progress
from cooper_jax.runs.course import Course
from cooper_jax.runs.journal import Journal
from cooper_jax.runs.settings import Recipe, Run, Setup
from cooper_jax.runs.trackers import Tracker
from cooper_jax.seeds import derive_seed
from cooper_jax.storage.folder import RunFolder
from cooper_jax.storage.naming import best_step

SHOWN = (
    "eval/score",
    "eval/reward",
    "eval/verifier",
    "reward/paid",
    "rule/accuracy",
    "rm/labelled",
    "rm/pairs",
    "policy/loss",
    "rm/loss",
)
PROFILED_STEP = 3

log = logging.getLogger(__name__)
pending_signals: list[int] = []  # Those that came in a run's last step, and should stop whatever was to follow it.


def run_steps(folder: RunFolder, setup: Setup, recipe: Recipe, course: Course, meter: Meter, done: int) -> list[int]:
    """Take the steps after `done`. Returns any signals that came during the final step."""
    run = setup.run

    def evaluate(step: int) -> Metrics:
        metrics = recipe.evaluate() if setup.held_out else {}
        if metrics:
            log.info("Step %d: %s", step, ", ".join(f"{name} {metrics[name]:.3f}" for name in SHOWN if name in metrics))
        return metrics

    def start_trackers() -> list[Tracker]:
        names = dict.fromkeys(run.trackers if hosts.is_first() else ())
        return [Tracker(name, folder, identity.public_settings(run), done) for name in names]

    with contextlib.ExitStack() as stack:
        journal = stack.enter_context(contextlib.closing(Journal(folder, hosts.together(start_trackers))))
        saver = progress.Saver(folder, setup, recipe, course.batches)
        stack.callback(saver.finish)
        health = Health(run.monitor.patience, run.batch_size, hosts.on_first(folder.metrics))
        first_evaluation = {} if done else evaluate(0)
        if first_evaluation:
            first_evaluation |= {"eval/step": 0, "eval/initial_score": first_evaluation["eval/score"]}
            if run.eval_every == 1:  # Step 1's line will have an evaluation of its own.
                journal.record(0, {"step": 0} | first_evaluation, setup.watcher.take())
        quiet = {} if hosts.is_first() else {"disable": True}  # Any value would override TQDM_DISABLE.
        bar = stack.enter_context(
            tqdm(total=run.steps, initial=done, unit="step", mininterval=1.0, smoothing=0.1, **quiet)
        )
        stack.enter_context(logging_redirect_tqdm([logging.getLogger("cooper_jax")]))
        caught = stack.enter_context(_catching_signals())
        for step in range(done + 1, run.steps + 1):
            traced = run.profile and step == min(done + PROFILED_STEP, run.steps)
            tracing = jax.profiler.trace(str(folder.path / "profile")) if traced else contextlib.nullcontext()
            with saver.keeping(step - 1, journal.flush), tracing:
                metrics = _timed_step(step, setup, recipe, course, meter)
            observed = setup.watcher.take()
            is_due = setup.held_out and (step == run.steps or (run.eval_every and step % run.eval_every == 0))
            metrics |= first_evaluation if step == 1 else {}
            if is_due:
                with saver.keeping(step, functools.partial(journal.record_now, step, metrics, observed)):
                    metrics |= evaluate(step) | {"eval/step": step}

            observed.findings.extend(health.observe(metrics))
            alarmed = run.monitor.stop and any(finding.kind == "alarm" for finding in observed.findings)
            journal.record(step, metrics, observed)
            saver.finish()
            signals = [number for own in hosts.gather(caught.copy) for number in own]  # One host's signal stops all.
            complete = is_complete(run, metrics)
            stopping = bool(alarmed or signals or health.why_stuck) and not complete
            is_best = run.keep_best and is_due and _best_so_far(folder, journal) == step
            if stopping or complete or is_best or step % run.checkpoint_every == 0:
                journal.flush()  # On resuming, lines beyond the checkpoint are dropped, but missing ones would be lost.
                saver.start(step)
            if stopping or complete:
                saver.finish()
            bar.set_postfix({name: metrics[name] for name in SHOWN if name in metrics}, refresh=False)
            bar.update()
            if complete:
                pending_signals[:] = signals
                return signals
            if stopping and signals:
                raise Interrupted(f"Stopped and saved at step {step}. The same command resumes.", signals[0])
            if health.why_stuck:
                raise RunError(
                    f"Stopped and saved at step {step}, since nothing is being learnt. {health.why_stuck} To go on "
                    "regardless, bind Monitor.patience = 0."
                )
            if stopping:
                raise RunError(f"The monitor stopped the run, and saved it, at step {step}. The same command resumes.")
    return []


def _best_so_far(folder: RunFolder, journal: Journal) -> int | None:
    journal.flush()
    return hosts.on_first(lambda: best_step(folder.metrics()))


def _timed_step(step: int, setup: Setup, recipe: Recipe, course: Course, meter: Meter) -> Metrics:
    course.step, started = step, time.perf_counter()
    meter.clear()
    metrics = recipe.step(next(course.batches), derive_seed(setup.run.seed, step))
    return {"step": step, **metrics, **meter.report(time.perf_counter() - started, setup.placement)}


def is_complete(run: Run, metrics: Metrics) -> bool:
    score = metrics["eval/score"] if metrics.get("eval/step") else None  # Step 1 carries the score from before it.
    return metrics["step"] >= run.steps or (run.target_score is not None and (score or 0.0) >= run.target_score)


@contextlib.contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that the step can finish and be saved. The same signal again acts at once."""
    caught: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread}

    def note(number: int, _: object) -> None:
        caught.append(number)
        signal.signal(number, before[signal.Signals(number)])
        os.write(2, b"\nFinishing this step and saving it. Send the signal again to stop at once.\n")

    try:
        for number in before:
            signal.signal(number, note)
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
