"""Chooses a few of a run's saved rollouts to read, without reading them all."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from etils import epath

from cooper_jax.report.reading import RunLog, is_number
from cooper_jax.text.thinking import is_thinking, reply_of

MOST_FILES = 48
MOST_SUSPICIOUS = 6
MOST_ORDINARY = 6
MOST_CHARACTERS = 3000

Item = TypeVar("Item")


class Turn(NamedTuple):
    role: str
    thought: str
    content: str  # After its thinking.


@dataclass(frozen=True)
class Excerpt:
    step: int
    question: str
    reference_answer: str
    thought: str
    completion: str  # After its thinking.
    still_thinking: bool
    reward: float | None
    verdict: str
    finish: str
    decided_by: str
    evidence: str
    suspicious: bool
    episode: tuple[Turn, ...]  # Every turn after the question, if they were saved.
    images: tuple[str, ...]  # JPEGs in base64.


def choose_rollouts(run: RunLog) -> list[Excerpt]:
    """Suspicious ones, and then others. Each kind is spread from the run's start to its end."""
    files = {int(file.stem): file for file in run.folder.rollout_files()}
    warned = spread(sorted({finding.step for finding in run.alarms} & files.keys()), MOST_FILES // 4)
    steps = sorted({*warned, *spread(sorted(files), MOST_FILES - len(warned))})
    read = (row for step in steps for row in _read(files[step], step))
    rows = {(row.question, row.thought, row.completion, row.episode, row.images, row.suspicious): row for row in read}
    in_order = sorted(rows.values(), key=lambda row: row.step)
    suspicious = spread([row for row in in_order if row.suspicious], MOST_SUSPICIOUS)
    return suspicious + spread([row for row in in_order if not row.suspicious], MOST_ORDINARY)


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced items, with the first and the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def shortened(value: Any) -> str:
    """Both ends of a long text, since the answer comes last."""
    text = "" if value is None else str(value)
    if len(text) <= MOST_CHARACTERS:
        return text
    half = MOST_CHARACTERS // 2
    return f"{text[:half]}\n[… {len(text) - MOST_CHARACTERS:,} characters left out …]\n{text[-half:]}"


def _read(file: epath.Path, step: int) -> Iterator[Excerpt]:
    try:
        lines = file.read_bytes().splitlines()
    except FileNotFoundError:  # A run that resumes deletes the rollouts beyond its checkpoint.
        return
    for line in lines:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict):
            names = ("question", "reference_answer", "verdict", "finish", "decided_by", "evidence")
            reward = row["reward"] if is_number(row.get("reward")) else None
            texts = {name: shortened(row.get(name)) for name in names}
            whole = "" if row.get("completion") is None else str(row["completion"])
            _, texts["thought"], texts["completion"] = _turn("assistant", whole)
            turns = row["episode"] if isinstance(row.get("episode"), list) else []
            yield Excerpt(
                step,
                reward=reward,
                suspicious=row.get("suspicious") is True,
                still_thinking=is_thinking(whole),
                episode=tuple(_turn(turn.get("role"), turn.get("content")) for turn in turns if isinstance(turn, dict)),
                images=_images(row.get("thumbnails")),
                **texts,
            )


def _images(saved: Any) -> tuple[str, ...]:
    listed = saved if isinstance(saved, list) else []
    return tuple(each for each in listed if isinstance(each, str) and re.fullmatch(r"[A-Za-z0-9+/=]+", each))


def _turn(role: Any, content: Any) -> Turn:
    whole = "" if content is None else str(content)
    reply = reply_of(whole) if role == "assistant" else whole
    return Turn(shortened(role), shortened(whole.removesuffix(reply)), shortened(reply))
