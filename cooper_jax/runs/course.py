"""Where a run has got to, which only the loop changes, and the view of it that a recipe gets."""

from dataclasses import dataclass

from cooper_jax.data import Batches
from cooper_jax.evaluation.held_out import Evaluator
from cooper_jax.evaluation.monitor import Watcher
from cooper_jax.parallel import Placement
from cooper_jax.rewards.checkers import Checker
from cooper_jax.runs.inputs import Data
from cooper_jax.runs.schedule import Schedule
from cooper_jax.runs.settings import Run, Setup


@dataclass
class Course:
    data: Data
    batches: Batches
    step: int = 1


def set_up(run: Run, placement: Placement, checker: Checker, data: Data) -> tuple[Setup, Course]:
    course = Course(data, Batches(data.records, run.batch_size, run.seed, data.shares))
    player = run.player().loaded(placement)
    setup = Setup(
        run,
        placement,
        checker,
        data.records,
        data.held_out,
        lambda: next(course.batches),
        Evaluator(run.evaluation, data.held_out, checker, placement, player),
        Watcher(run.monitor, checker.domain),
        Schedule(lambda: course.step),
        data.reward_records,
        player,
    )
    return setup, course
