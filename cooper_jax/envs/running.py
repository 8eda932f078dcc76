"""The environments' side of some episodes. Each runs on one host alone, so it needs no care for the others."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from cooper_jax.envs.protocol import Consult, EpisodeLimit, Play
from cooper_jax.errors import InputError, RunError, require
from cooper_jax.records import Message, Problem
from cooper_jax.user_code import Hung

# Waiting this long for a result keeps the sampler's schedule, and so its rounding, the same in every run.
GRACE_S = 0.05
TIMEOUTS_PER_TURN = 10
IDLE_S = 0.02  # With nothing to sample: the longest wait before the other hosts are heard.


class End(NamedTuple):
    reward: float | None = None
    figures: Mapping[str, float] = {}
    failure: str = ""


Move = Problem | list[Message] | Consult | End


class Running:
    def __init__(self, plays: Mapping[int, Play], timeout_s: float) -> None:
        self._plays, self._timeout_s = plays, timeout_s
        self._awaited: dict[int, tuple[futures.Future[Any], float]] = {}  # With its deadline.
        self._out_of_room: set[int] = set()
        self._began: dict[int, float] = {}  # When the model last spoke.
        self._is_quick = True

    def moves(self, news: Mapping[int, Any], is_idle: bool) -> dict[int, Move]:
        """Tell each episode its news: None to begin, a reply, or an exception. Returns the moves that are ready."""
        moves: dict[int, Move] = {}
        news = {number: each for number, each in news.items() if number in self._plays}
        self._began |= dict.fromkeys(news, time.monotonic())
        self._out_of_room.update(number for number, each in news.items() if isinstance(each, EpisodeLimit))
        while True:
            moves |= {number: move for number, each in news.items() if (move := self._told(number, each)) is not None}
            waiting = [future for future, _ in self._awaited.values()]
            if waiting and self._is_quick:
                self._is_quick = not futures.wait(waiting, GRACE_S).not_done
            elif waiting and is_idle and not moves:
                futures.wait(waiting, IDLE_S, futures.FIRST_COMPLETED)
            if not (news := self._results()):
                return moves
            is_idle = False

    def close(self) -> None:
        for future, _ in self._awaited.values():
            future.cancel()
        for play in self._plays.values():
            play.close()

    def _results(self) -> dict[int, Any]:
        results, now = {}, time.monotonic()
        for number, (future, deadline) in list(self._awaited.items()):
            if future.done():
                error = futures.CancelledError() if future.cancelled() else future.exception()
                results[number] = error or _Result(future.result())
            elif now > deadline:
                future.cancel()
                results[number] = TimeoutError(f"it took over {self._timeout_s:g} s")
        for number in results:
            del self._awaited[number]
        return results

    def _told(self, number: int, news: Any) -> Move | None:
        play = self._plays[number]
        try:
            if isinstance(news, BaseException):
                yielded = play.throw(news)
            else:
                yielded = play.send(news.value if isinstance(news, _Result) else news)
        except StopIteration as stop:
            return _end(stop.value)
        except EpisodeLimit:
            return End()
        except (InputError, RunError):
            raise
        except Hung:
            raise RunError(
                f"The environment hangs: it did not yield within Episodes.timeout_s = {self._timeout_s:g}. Slow work "
                "belongs in a future: `result = yield cooper_jax.in_background(function, argument)`."
            ) from None
        except (Exception, SystemExit) as error:
            return End(failure=repr(error))
        if isinstance(yielded, futures.Future):
            if time.monotonic() - self._began[number] > TIMEOUTS_PER_TURN * self._timeout_s:
                return End(failure="it waited for one future after another, and never asked the model")
            self._awaited[number] = yielded, time.monotonic() + self._timeout_s
            return None
        if number in self._out_of_room:
            return End()
        return yielded if isinstance(yielded, Problem | Consult) else _messages(yielded)


class _Result(NamedTuple):
    value: Any  # Which may itself be an exception.


def _messages(turn: Any) -> list[Message]:
    messages = [{"role": "user", "content": str(turn)} if isinstance(turn, str) else turn]
    messages = list(turn) if isinstance(turn, Sequence) and not isinstance(turn, str) else messages
    require(
        messages and all(isinstance(each, Mapping) and {"role", "content"} <= each.keys() for each in messages),
        f"An environment yields its problem, text, messages with a role and a content, or a future. Not {turn!r:.80}.",
    )
    return [dict(message) for message in messages]


def _end(outcome: Any) -> End:
    given = outcome if isinstance(outcome, Mapping) else {"reward": outcome}
    try:
        figures = {str(name): float(value) for name, value in given.items() if value is not None}
    except (TypeError, ValueError):
        raise InputError(
            f"An environment returns a number, a dictionary of them, or None. Not {outcome!r:.80}."
        ) from None
    reward = figures.pop("reward", None)
    is_sound = reward is None or math.isfinite(reward)
    return End(reward, figures) if is_sound else End(failure=f"it returned the reward {reward}")
