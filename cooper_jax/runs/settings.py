"""A run's settings, and what the loop and a recipe expect of each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, ClassVar, Literal, Protocol, TypeAlias, runtime_checkable

from cooper_jax.assistants.endpoint import EndpointLimits
from cooper_jax.data import Columns
from cooper_jax.envs.player import Player, assistant_in
from cooper_jax.envs.protocol import Episodes
from cooper_jax.errors import require
from cooper_jax.evaluation.held_out import Evaluation, Evaluator
from cooper_jax.evaluation.monitor import Monitor, Watcher
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.parallel import Hardware, Placement
from cooper_jax.records import Attempt, Metrics
from cooper_jax.rewards.checkers import Checker
from cooper_jax.rewards.specs import CHECKERS, ENVIRONMENT, REWARD_MODEL, RewardSpec, innermost, is_checker, specs_in
from cooper_jax.roles import Model
from cooper_jax.rules import Rule
from cooper_jax.runs.schedule import Schedule
from cooper_jax.runs.trackers import TrackerName

Files: TypeAlias = str | tuple[str, ...] | Mapping[str, float]  # One, several, or several with weights.
PAYING_SETTINGS = (".reward", ".success")
NOT_SETTINGS = ("prompt_is_bound", "automatic")


class Recipe(Protocol):
    """A method at work. Whatever `step` changes must live in `models` or `state`, which are checkpointed."""

    models: Mapping[str, Model]
    state: dict[str, Any]  # JSON: buffers, counters, moving averages.

    def step(self, batch: Sequence[Any], seed: int) -> Metrics: ...

    def evaluate(self) -> Metrics:
        """At least "eval/score". It must not change the recipe."""


class Method(Protocol):
    """A recipe's settings: a frozen dataclass, whose fields gin can bind.

    To refuse bad input before any model is made, it may have `check_run(run)` and `check_problem(problem)`.
    """

    reads: ClassVar[Literal["problems", "attempts"]]

    def start(self, setup: "Setup") -> Recipe: ...


@runtime_checkable
class Staged(Method, Protocol):
    """A method that can make its own reward model, in a run before its own."""

    def reward_model_stage(self, run: "Run") -> "Run": ...

    def check(self, setup: "Setup") -> None:
        """Refuse now what `start` would refuse only after that stage."""


@dataclass(frozen=True)
class Run:
    recipe: Method
    model: str = ""  # The policy; for a recipe that trains only a verifier, the model that it starts from.
    reward_model: str = ""
    data: Files = ""
    reward_data: str = ""  # Labelled completions, for a recipe that trains its reward model on fixed data too.
    eval_data: str | tuple[str, ...] = ""  # Empty holds questions out of `data`.
    checker: str = "rule"  # Or another, such as code or python:FILE:NAME, which then stands for the maths rule.
    environment: str = ""  # What holds a conversation with the policy: python:FILE:NAME, or dialogue:MODEL.
    tools: tuple[str, ...] = ()  # Or else functions that it may call: "calculator", "python" or python:FILE:NAME.
    held_out: int = 64  # The number of questions to evaluate on. 0 turns evaluation off.
    steps: int = 100
    batch_size: int = 8  # Rows of `data` in a step.
    seed: int = 0
    eval_every: int = 0  # 0 evaluates at the start and the end only.
    target_score: float | None = None  # The run is complete at the first evaluation that reaches this.
    checkpoint_every: int = 100
    keep_checkpoints: int = 2
    keep_best: bool = False  # Also keep a checkpoint of the step with the highest held-out score.
    trackers: tuple[TrackerName, ...] = ()
    profile: bool = False  # Record a profiler trace of the third step, when compiling is over.
    columns: Columns = field(default_factory=Columns)
    prompt: Prompt = field(default_factory=Prompt)
    episodes: Episodes = field(default_factory=Episodes)
    rule: Rule = field(default_factory=Rule)
    evaluation: Evaluation = field(default_factory=Evaluation)
    monitor: Monitor = field(default_factory=Monitor)
    endpoint: EndpointLimits = field(default_factory=EndpointLimits)
    hardware: Hardware = field(default_factory=Hardware)
    # Not a setting: whether a config named the prompt, which then wins even if it is the default one.
    prompt_is_bound: bool = field(default=False, compare=False, repr=False)
    # Nor is this: the settings that a config left to %auto, which hold their defaults until `train` chooses.
    automatic: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "checkpoint_every", "keep_checkpoints"):
            require(getattr(self, name) > 0, f"Run.{name} must be positive.")
        for name in ("held_out", "seed", "eval_every"):
            require(getattr(self, name) >= 0, f"Run.{name} must not be negative.")
        require(self.held_out or not self.keep_best, "Run.keep_best needs held-out questions. Raise Run.held_out.")
        require(
            is_checker(self.checker),
            f'Run.checker must be {", ".join(CHECKERS)}, or your own function as "python:FILE.py:NAME".',
        )
        require(
            "trip-wires" not in map(innermost, scorers(self)),
            "Trip wires must not steer a run. Try its checkpoints with `cooper eval --checker trip-wires`.",
        )
        require(
            not (self.environment or self.tools) or getattr(self.recipe, "takes_environment", False),
            f"@{type(self.recipe).__name__} cannot use an environment or tools. @Grpo and @Cooper can.",
        )
        require(
            self.environment or ENVIRONMENT not in scorers(self),
            'The reward "environment" is what Run.environment returns. Name one.',
        )
        require(
            self.prompt.chat or not assistant_in(self.environment), "A dialogue is a chat. Bind Prompt.chat = True."
        )
        weights = list(self.data.values()) if isinstance(self.data, Mapping) else [1.0]
        require(
            weights and min(weights) > 0 and max(weights) <= 1e6 * min(weights),
            "The weights of the files must be above 0, and within a factor of a million.",
        )
        for files in map(files_of, (self.data, self.eval_data)):
            require(
                len(set(files)) == len(files), f"A file is named twice in {', '.join(files)}. Give it a weight instead."
            )
        if hasattr(self.recipe, "check_run"):
            self.recipe.check_run(self)

    def player(self) -> Player:
        return Player.of(self.environment, self.tools, self.episodes)


@dataclass(frozen=True)
class Setup:
    """What the loop hands to a recipe. The loop's own place, in steps and in data, is not in it."""

    run: Run
    placement: Placement
    rule: Checker  # The maths rule, or the checker that stands for it.
    records: Sequence[Any]
    held_out: Sequence[Any]
    next_batch: Callable[[], Sequence[Any]]  # For a step that needs more rows than it was given.
    evaluator: Evaluator
    watcher: Watcher
    schedule: Schedule
    reward_records: Sequence[Attempt] = ()
    player: Player = field(default_factory=Player)  # Samples a policy in the run's environment, if it has one.

    @property
    def reward_start(self) -> tuple[str, str]:
        """What a new reward model starts from, and the role to prefer if that is a run folder."""
        return (self.run.reward_model, "reward") if self.run.reward_model else (self.run.model, "policy")

    def require_solutions(self) -> None:
        missing, data = sum(not problem.solution for problem in self.records), listed(self.run.data)
        require(not missing, f"{missing} rows of {data} have no worked solution. Name one with Columns.solution.")


def bindings(settings: Any, scope: str = "") -> Iterator[tuple[str, Any]]:
    """Every field of a tree of settings, under its gin name. A recipe's own fields open a scope each."""
    owner = type(settings).__name__
    values = {each.name: getattr(settings, each.name) for each in fields(settings) if each.name not in NOT_SETTINGS}
    for name, value in values.items():
        if not is_dataclass(value):
            yield f"{scope}{owner}.{name}", value
    for name, value in values.items():
        if is_dataclass(value):
            yield from bindings(value, f"{name}/" if hasattr(settings, "start") else scope)


def rebound(settings: Any, values: Mapping[str, Any], scope: str = "") -> Any:
    """With these values, under the names that `bindings` gives."""
    changes: dict[str, Any] = {}
    for each in fields(settings):
        value, name = getattr(settings, each.name), f"{scope}{type(settings).__name__}.{each.name}"
        if is_dataclass(value):
            inner = rebound(value, values, f"{each.name}/" if hasattr(settings, "start") else scope)
            changes |= {} if inner is value else {each.name: inner}
        elif name in values:
            changes[each.name] = values[name]
    return replace(settings, **changes) if changes else settings


def files_of(files: Files) -> list[str]:
    return [files] * bool(files) if isinstance(files, str) else list(files)


def listed(files: Files) -> str:
    return " and ".join(files_of(files))


def rewards(run: Run, endings: tuple[str, ...] = (*PAYING_SETTINGS, ".checker")) -> dict[str, RewardSpec]:
    """Every setting that pays or evaluates."""
    return {name: value for name, value in bindings(run) if name.endswith(endings) and isinstance(value, str | Mapping)}


def scorers(run: Run, endings: tuple[str, ...] = (*PAYING_SETTINGS, ".checker")) -> list[str]:
    """Every spec in those, but for the run's own reward model."""
    specs = [spec for reward in rewards(run, endings).values() for spec in specs_in(reward)]
    return [spec for spec in specs if innermost(spec) != REWARD_MODEL]


def assistants(run: Run) -> list[str]:
    """Those that shape its training data without scoring it: a simulated user, or a teacher."""
    teachers = [value for name, value in bindings(run) if name.endswith(".teacher") and isinstance(value, str)]
    return list(filter(None, [assistant_in(run.environment), *teachers]))


def reads_reward_model(method: Method) -> bool:
    """A recipe that does not say may well."""
    return getattr(method, "reads_reward_model", True)


def reward_model_stage(run: Run) -> Run | None:
    """The run that makes this one's reward model, if it names none and its recipe can."""
    return run.recipe.reward_model_stage(run) if isinstance(run.recipe, Staged) and not run.reward_model else None


def prefixed(group: str, metrics: Metrics) -> Metrics:
    return {f"{group}/{name}": value for name, value in metrics.items()}
