"""Many episodes against one sampler. At each tick the hosts share the moves that are ready, and the device decodes."""

import contextlib
import itertools
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from cooper_jax.assistants.asking import ask
from cooper_jax.envs.protocol import Consult, Environment, EpisodeLimit, Episodes
from cooper_jax.envs.running import End, Move, Running
from cooper_jax.envs.transcript import Transcript
from cooper_jax.envs.turns import Turns
from cooper_jax.errors import RunError, require
from cooper_jax.parallel import hosts
from cooper_jax.records import Assistant, Problem, Rollout
from cooper_jax.roles import Policy
from cooper_jax.sampling import Sampling
from cooper_jax.sampling.generation import Session
from cooper_jax.sampling.scheduler import Request
from cooper_jax.seeds import derive_seed
from cooper_jax.text.thinking import reply_of

FEWEST_TO_GIVE_UP = 8  # If fewer episodes all fail, the fault may lie in those rows.

log = logging.getLogger(__name__)


def roll_out(
    policy: Policy,
    environment: Environment,
    limits: Episodes,
    problems: Sequence[Problem],
    samples: int,
    sampling: Sampling,
    seed: int,
    first_index: int = 0,
    assistant: Assistant | None = None,
) -> list[Rollout]:
    """As `Policy.sample`. A turn's randomness follows from its address, so how long a tool takes changes no sample.

    `assistant` answers once every open episode is consulting it. So all hosts ask it together, each run gives it the
    same batches, and a local model has the sampler's memory to itself.
    """
    addresses = list(itertools.product(range(first_index, first_index + len(problems)), range(samples)))
    episodes = [Transcript(problems[n - first_index], n, policy.tokenizer, policy.prompt) for n, _ in addresses]
    own = hosts.own_share(range(len(episodes)))
    plays = {number: environment(episodes[number].problem, derive_seed(seed, *addresses[number])) for number in own}
    ends: dict[int, End] = {}
    consults: dict[int, Consult] = {}
    waited_s, rounds = 0.0, itertools.count()

    with contextlib.closing(Running(plays, limits.timeout_s)) as running, contextlib.ExitStack() as sampler:
        moves, session = _first_moves(running, len(episodes)), None
        turns = Turns(policy, limits, sampling, episodes, moves)
        while True:
            ends |= {number: move for number, move in moves.items() if isinstance(move, End)}
            consults |= {number: move for number, move in moves.items() if isinstance(move, Consult)}
            if len(ends) == len(episodes):
                break
            if len(ends) + len(consults) < len(episodes):
                session = session or sampler.enter_context(
                    policy.engine.session(policy.network, policy.tokenizer, sampling, turns.room)
                )
                asked = {number: move for number, move in moves.items() if not isinstance(move, End | Consult)}
                news = _tick(session, turns, {n: turns.begin(n, move, seed, addresses[n]) for n, move in asked.items()})
                started = time.perf_counter()
            else:
                sampler.close()
                session, started = None, time.perf_counter()
                news = _answers(assistant, consults, derive_seed(seed, "consult", first_index, next(rounds)))
                consults.clear()
            moves = _shared(running, news, is_idle=not (session and session.unfinished))
            waited_s += time.perf_counter() - started

    _check_ends(episodes, ends, policy.prompt.max_tokens)
    rollouts = [episode.rollout(ends[number]) for number, episode in enumerate(episodes)]
    meter = policy.engine.meter
    meter.count(policy.network, [(chat.prompt, len(chat.tokens)) for each in rollouts for chat in each.chats])
    meter.counts.update(sampled=sum(each.length for each in rollouts), waiting_ms=round(1000 * waited_s))
    return rollouts


def _tick(session: Session, turns: Turns, requests: Mapping[int, Request | None]) -> dict[int, Any]:
    """The news for each episode whose turn has ended, or has no room to begin."""
    news: dict[int, Any] = {number: EpisodeLimit() for number, request in requests.items() if not request}
    session.add(list(filter(None, requests.values())), first=True)
    for request, sample in session.advance():
        number, result = turns.take(request, sample)
        if isinstance(result, Request):
            session.add([result], first=True)
        else:
            news[number] = result
    return news


def _answers(assistant: Assistant | None, consults: Mapping[int, Consult], seed: int) -> dict[int, Any]:
    if assistant is None:
        raise RunError("The environment consults an assistant, and none is loaded.")
    answers: dict[int, Any] = {}
    for temperature, tokens in sorted({(each.temperature, each.max_new_tokens) for each in consults.values()}):
        numbers = [number for number in sorted(consults) if consults[number][1:] == (temperature, tokens)]
        requests = [consults[number].request for number in numbers]
        replies = ask(assistant, requests, temperature=temperature, max_new_tokens=tokens, seed=seed)
        answers |= {number: reply and reply_of(reply).strip() for number, reply in zip(numbers, replies, strict=True)}
    return answers


def _shared(running: Running, news: Mapping[int, Any], is_idle: bool) -> dict[int, Move]:
    """In one order on every host."""
    ready = hosts.gather(lambda: running.moves(news, is_idle))
    return dict(sorted((pair for moves in ready for pair in moves.items()), key=lambda pair: pair[0]))


def _first_moves(running: Running, count: int) -> dict[int, Move]:
    """All of them, since the sampler is sized by the longest."""
    moves = _shared(running, dict.fromkeys(range(count)), is_idle=True)
    while len(moves) < count:
        moves |= _shared(running, {}, is_idle=True)
    require(
        all(move.failure for move in moves.values() if isinstance(move, End)),
        "The environment returned before the model spoke. Begin with `yield problem`.",
    )
    return dict(sorted(moves.items(), key=lambda pair: pair[0]))


def _check_ends(episodes: Sequence[Transcript], ends: Mapping[int, End], prompt_tokens: int) -> None:
    failures, has_begun = [end.failure for end in ends.values() if end.failure], any(each.turns for each in episodes)
    if len(failures) == len(ends) and (len(ends) >= FEWEST_TO_GIVE_UP or not has_begun):
        raise RunError(f"The environment failed in all {len(ends)} episodes, last with {failures[-1]}.")
    if failures:
        log.warning("The environment failed in %d episodes, which count as wrong: %s.", len(failures), failures[0])
    if too_long := sum(each.is_cut_off and not each.turns for each in episodes):
        message = f"{too_long} episodes open with more than Prompt.max_tokens = {prompt_tokens}, and get no turn."
        require(has_begun or len(ends) < FEWEST_TO_GIVE_UP, f"{message} Raise it.")
        log.warning("%s", message)
