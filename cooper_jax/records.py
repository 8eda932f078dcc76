"""The plain data that moves between packages. Rule workers import this, so it needs only the standard library."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    import numpy as np

Message: TypeAlias = Mapping[str, Any]  # {"role": ..., "content": ...}
Metrics: TypeAlias = dict[str, float]
# What is known of a checker's task. Of "maths" we can find, compare and edit final answers. Of "text" we cannot.
Domain: TypeAlias = Literal["maths", "text"]


class Verdict(enum.StrEnum):
    CORRECT = "correct"
    INCORRECT = "incorrect"  # A final answer was read, and it surely differs from the reference.
    UNDECIDED = "undecided"  # No committed answer, or one that cannot be compared.
    ERROR = "error"  # The check itself failed, which says nothing about the answer.


class Finish(enum.StrEnum):
    EOS = "eos"
    STOP = "stop"  # A stop string.
    LENGTH = "length"


IMAGE_MARK = "<image>"  # In the text of a problem that has images, where each one stands.


@dataclass(frozen=True, slots=True)
class Image:
    """A file that is read when it is needed."""

    path: str = field(compare=False)
    digest: str  # Of its bytes.
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    reference_answer: str
    messages: tuple[Message, ...] | None = None  # When given, these go to the chat template as they are.
    solution: str | None = None  # A worked solution, for supervised training.
    tools: tuple[Mapping[str, Any], ...] | None = None  # Schemas, for the chat template.
    template_options: Mapping[str, Any] | None = None  # Keywords for the chat template, such as enable_thinking.
    aliases: tuple[str, ...] = ()  # Other references, any of which is as right as the first.
    source: str = field(default="", compare=False)  # Its data_source column, or its file's name among several.
    # Its columns as they stand, if a reward reads them.
    row: Mapping[str, Any] | None = field(default=None, compare=False)
    images: tuple[Image, ...] = ()

    def attempt(self, completion: str, **more: Any) -> Attempt:
        own: dict[str, Any] = {name: getattr(self, name) for name in ("aliases", "messages", "row", "source", "images")}
        return Attempt(self.question, self.reference_answer, completion, **own, **more)


@dataclass(frozen=True, slots=True)
class Attempt:
    """A completion to be judged against a reference."""

    question: str
    reference_answer: str
    completion: str
    label: bool | None = None
    truncated: bool = False  # Sampling hit its length limit, so the text may stop in the middle of an answer.
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)  # The other columns of its row.
    steps: tuple[str, ...] = ()  # Where the data divides the completion itself.
    step_labels: tuple[float | None, ...] = ()  # For each of those: 1 if it is right, 0 if wrong, None if unknown.
    aliases: tuple[str, ...] = ()  # Other references, any of which is as right as the first.
    messages: tuple[Message, ...] | None = field(default=None, compare=False)  # Its problem's, if that is a chat.
    row: Mapping[str, Any] | None = field(default=None, compare=False)  # As a problem's.
    source: str = field(default="", compare=False)  # As a problem's.
    tokens: np.ndarray | None = field(default=None, compare=False)  # Of its rollout.
    images: tuple[Image, ...] = ()  # Its problem's. No verifier is shown them.


@dataclass(frozen=True, slots=True)
class Episode:
    """What happened in an environment."""

    messages: tuple[Message, ...]  # Every turn after the first prompt.
    reward: float | None = None  # The environment's own, if it gave one.
    figures: Mapping[str, float] = field(default_factory=dict)  # To be logged.
    is_finished: bool = True  # Otherwise it reached a limit or broke its environment, and has no last reply.


@dataclass(frozen=True, slots=True, eq=False)
class Rollout:
    """One sampled completion, or all the turns of one chat."""

    problem: Problem
    group: int  # Rollouts of one prompt share this.
    prompt: np.ndarray
    tokens: np.ndarray  # Includes the token that ended it.
    log_probs: np.ndarray  # At the sampling temperature, before any top-k or top-p cut.
    finish: Finish
    text: str  # Of `tokens`; with several turns, of the last.
    opening: str = ""  # What the prompt had already written of this turn: a message to continue, or an opened thought.
    mask: np.ndarray | None = None  # Which tokens the model wrote, where others, such as a tool's, stand among them.
    episode: Episode | None = None
    earlier: tuple[Rollout, ...] = ()  # The episode's other chats, if its environment began afresh on the way.

    @property
    def chats(self) -> tuple[Rollout, ...]:
        return (*self.earlier, self)

    @property
    def written_log_probs(self) -> np.ndarray:
        return self.log_probs if self.mask is None else self.log_probs[self.mask]

    @property
    def length(self) -> int:
        """How many tokens the model wrote in all."""
        return sum(len(chat.written) for chat in self.chats)

    @property
    def written(self) -> Sequence[int]:
        """The places of the tokens that the model wrote."""
        return range(len(self.tokens)) if self.mask is None else self.mask.nonzero()[0].tolist()

    @property
    def is_cut_off(self) -> bool:
        return self.finish is Finish.LENGTH or not (self.episode is None or self.episode.is_finished)

    @property
    def attempt(self) -> Attempt:
        extra = {"episode": list(self.episode.messages), "outcome": self.episode.reward} if self.episode else {}
        text = self.opening + self.text if not self.episode or self.episode.is_finished else ""
        return self.problem.attempt(text, truncated=self.is_cut_off, tokens=self.tokens, extra=extra)


class Assistant(Protocol):
    """A language model that takes requests in plain words: a local `Policy`, or an endpoint."""

    def reply(self, requests: Sequence[str], *, temperature: float, max_new_tokens: int, seed: int) -> list[str | None]:
        """One reply to each request, in order. None where no reply could be had."""

    def choose(self, requests: Sequence[str], words: Sequence[str]) -> np.ndarray:
        """[requests, words]: the probability that the reply opens with each word. NaN where it is unknown."""
