"""How a run samples: a single reply, or episodes of the environment or the tools that it names."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cooper_jax.assistants.address import without_secrets
from cooper_jax.assistants.loading import check_assistant, load_assistant
from cooper_jax.envs import built_in
from cooper_jax.envs.calls import as_shown
from cooper_jax.envs.dialogue import ANSWER_TOKENS, FEELING_TOKENS, Dialogue, character_in
from cooper_jax.envs.protocol import Consult, Environment, Episodes, Play
from cooper_jax.envs.rolling import roll_out
from cooper_jax.envs.tools import Tools
from cooper_jax.errors import require, suggest
from cooper_jax.nn.tokenizer import Prompt, Tokenizer
from cooper_jax.records import Assistant, Attempt, Problem, Rollout
from cooper_jax.roles import Policy
from cooper_jax.sampling import Sampling
from cooper_jax.user_code import deadline, function_named, import_function, printing_to_stderr

BUILT_IN_TOOLS: dict[str, Callable[..., Any]] = {"calculator": built_in.calculator, "python": built_in.python}


@dataclass(frozen=True)
class Player:
    environment: Environment | None = None
    limits: Episodes = field(default_factory=Episodes)
    assistant_source: str = field(default="", repr=False)  # Of the model that the environment consults.
    assistant: Assistant | None = None

    @classmethod
    def of(cls, environment: str, tools: Sequence[str], limits: Episodes) -> "Player":
        require(
            not (environment and tools), "Name an environment or tools, not both. An environment can call anything."
        )
        if tools:
            functions = dict(map(_tool, tools))
            require(len(functions) == len(tools), "Two tools have the same name.")
            return cls(Tools(functions, limits.call_marks), limits)
        if source := assistant_in(environment):
            check_assistant(source)
            return cls(Dialogue(limits.max_turns), limits, source)
        return cls(_own_environment(environment, limits.timeout_s) if environment else None, limits)

    def loaded(self, placement: Any = None) -> "Player":
        """Ready to sample. Until now nothing slow has been done."""
        source = self.assistant_source
        return replace(self, assistant=load_assistant(source, placement)) if source else self

    def shown(self, problem: Problem, tokenizer: Tokenizer, prompt: Prompt) -> Problem:
        """As the model will first be asked it, as far as that is known beforehand."""
        if self.environment is None:
            return problem
        offered = self.environment.offered(problem) if isinstance(self.environment, Tools) else problem
        return as_shown(offered, tokenizer, prompt)

    def sample(
        self,
        policy: Policy,
        problems: Sequence[Problem],
        samples: int,
        sampling: Sampling,
        seed: int,
        first_index: int = 0,
    ) -> list[Rollout]:
        if self.environment is None or not problems:
            return policy.sample(problems, samples, sampling, seed, first_index)
        sampling = replace(sampling, stop=(*sampling.stop, *self.limits.call_marks[1:]))
        environment = self.environment
        if policy.engine.stand_in:  # A plan's rows have no columns, and it must call no tool.
            filler = "x" * max(self.limits.tokens(sampling.max_new_tokens) - 2 * sampling.max_new_tokens - 2, 0)
            environment = functools.partial(_filling, filler, self.assistant is not None)
        elif isinstance(environment, Dialogue):
            environment = replace(environment, prompt=policy.prompt)
        with printing_to_stderr():
            return roll_out(
                policy, environment, self.limits, problems, samples, sampling, seed, first_index, self.assistant
            )


SINGLE_TURN = Player()


def assistant_in(environment: str) -> str:
    """The one that plays the user in "dialogue:ASSISTANT". Empty for any other environment."""
    kind, _, source = environment.partition(":")
    return source if kind == "dialogue" else ""


def check_row(environment: str, record: Problem | Attempt) -> None:
    if assistant_in(environment):
        character_in(record.row or {})


def _filling(filler: str, consults: bool, problem: Problem, seed: int) -> Play:
    """As long an episode as there may be."""
    reply = yield problem
    for tokens in (FEELING_TOKENS, ANSWER_TOKENS) if consults else ():
        yield Consult(problem.question + filler + 2 * reply, 1.0, tokens)
    if filler:
        yield filler
    return None


def _tool(spec: str) -> tuple[str, Callable[..., Any]]:
    if address := function_named(spec):
        return address[1], import_function(*address)
    if spec == "python":
        built_in.sandbox()  # Where code cannot be isolated, that is known before any model loads.
    require(
        spec in BUILT_IN_TOOLS,
        f"There is no tool {spec}. Your own is python:FILE.py:NAME. {suggest(spec, BUILT_IN_TOOLS)}",
    )
    return spec, BUILT_IN_TOOLS[spec]


def _own_environment(spec: str, timeout_s: float) -> Environment:
    address = function_named(spec)
    require(address, f"Name an environment as python:FILE.py:NAME or dialogue:MODEL, not {without_secrets(spec)}.")
    function: Any = import_function(*address or ())
    function = function().episode if isinstance(function, type) and hasattr(function, "episode") else function
    is_generator = any(map(inspect.isgeneratorfunction, (inspect.unwrap(function), type(function).__call__)))
    require(
        is_generator and len(inspect.signature(function).parameters) >= 2,
        f"{spec} is not an environment. Write a function of (problem, seed) that yields what the model is told.",
    )
    return functools.partial(_guarded, function, timeout_s)


def _guarded(function: Environment, timeout_s: float, problem: Problem, seed: int) -> Play:
    """With a copy of the problem, which a group's episodes share, and a deadline for each stretch of its code."""
    reference = problem.reference_answer or str((problem.row or {}).get("reference_answer") or "")
    play = function(replace(copy.deepcopy(problem), reference_answer=reference), seed)
    resume: Callable[[Any], Any] = play.send
    news: Any = None
    while True:
        try:
            with deadline(timeout_s):
                yielded = resume(news)
        except StopIteration as stop:
            return stop.value
        try:
            resume, news = play.send, (yield yielded)
        except BaseException as error:  # It is the environment's to handle, and so is being closed.
            resume, news = play.throw, error
