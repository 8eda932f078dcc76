"""An environment is a generator function. It yields what the model is told, and is sent what the model says."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from cooper_jax.errors import require
from cooper_jax.records import Message, Problem


class Consult(NamedTuple):
    """A request to the environment's assistant. The yield gives its reply, without any thinking, or None."""

    request: str
    temperature: float
    max_new_tokens: int


# A problem opens a chat, and text or messages go on with it. A future is waited for while other episodes sample.
Turn: TypeAlias = Problem | str | Message | Sequence[Message]
Outcome: TypeAlias = float | Mapping[str, float] | None  # A reward, or figures to log with any "reward" among them.
Play: TypeAlias = Generator[Turn | Consult | Future[Any], Any, Outcome]
Environment: TypeAlias = Callable[[Problem, int], Play]  # Given a problem and the episode's own seed.


class Reply(str):
    """What the model said in one turn, without its thinking."""

    whole: str  # With it.
    truncated: bool  # The turn hit its length limit.

    def __new__(cls, text: str, whole: str = "", truncated: bool = False) -> Self:
        reply = super().__new__(cls, text)
        reply.whole, reply.truncated = whole, truncated
        return reply


class EpisodeLimit(Exception):
    """Raised at a `yield` for which no turns or tokens are left. Catch it to return a reward other than 0."""


@dataclass(frozen=True)
class Episodes:
    max_turns: int = 8  # Of the model.
    max_tokens: int = 0  # After the first prompt, with the environment's. 0 is 4 times Sampling.max_new_tokens.
    # For one tool call or future. If your environment's own code takes this long between two yields, the run stops.
    timeout_s: float = 300.0
    # For a model that knows no tool calls: text between these two marks goes to the only tool, and ends the turn.
    call_marks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(
            self.max_turns > 0 and self.timeout_s > 0, "Episodes.max_turns and Episodes.timeout_s must be positive."
        )
        require(self.max_tokens >= 0, "Episodes.max_tokens must not be negative.")
        require(
            len(self.call_marks) in (0, 2) and all(self.call_marks),
            'Episodes.call_marks takes an opening and a closing mark, such as ("<search>", "</search>").',
        )

    def tokens(self, max_new_tokens: int) -> int:
        return self.max_tokens or 4 * max_new_tokens
