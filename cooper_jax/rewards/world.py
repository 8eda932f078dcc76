"""RLVR-World (arXiv 2505.13934) for text games: a reply says what an action changes, and is held to the next state."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cooper_jax.errors import InputError, require
from cooper_jax.records import Attempt, Metrics
from cooper_jax.rewards.row_lists import decoded
from cooper_jax.text.loose_json import last_object
from cooper_jax.text.thinking import reply_of

_LAYOUT = 'A state is {"objects": [{"uuid": 1, "properties": {...}, "contains": [...]}, ...], "score": {...}}.'


class State(NamedTuple):
    objects: Mapping[str, Mapping[str | None, Any]]  # By id: each property by its name, and the contents under None.
    score: Mapping[str, Any]

    @property
    def items(self) -> dict[tuple[str, str | None], Any]:
        return {(uuid, name): value for uuid, own in self.objects.items() for name, value in own.items()}


class Accuracy(NamedTuple):
    items: float = 0.0
    score: float = 0.0
    changes: float = 0.0  # Among the items that truly changed, or were said to be removed. 0 if there are none.

    @property
    def binary_reward(self) -> float:
        return float(self.items == self.score == 1)

    @property
    def task_reward(self) -> float:
        return self.changes + 0.09 * self.items + 0.01 * self.score + 0.2 * self.binary_reward


def accuracy(before: State, predicted: State, after: State) -> Accuracy:
    """An item of any of the three counts, so that creating or removing an object does too, rightly or not."""
    old, guessed, true = before.items, predicted.items, after.items
    right = {key: guessed.get(key) == true.get(key) for key in old | guessed | true}
    removed = before.objects.keys() - predicted.objects.keys()  # Or removing everything would find every removal.
    changes = [is_right for key, is_right in right.items() if old.get(key) != true.get(key) or key[0] in removed]
    fields = [predicted.score.get(name) == value for name, value in after.score.items()]
    return Accuracy(_share(list(right.values()), 1.0), _share(fields, 1.0), _share(changes, 0.0))


def applied(state: State, reply: str) -> State | None:
    """A modified object takes the place of the one with its id, or is new. None if the reply cannot be read."""
    if not (change := last_object(reply, ("modified", "removed", "score"))):
        return None
    try:
        modified = _state({"objects": _part(change, "modified", list), "score": change.get("score")})
        removed = set(map(str, _part(change, "removed", list)))
    except InputError:
        return None
    kept = {uuid: own for uuid, own in {**state.objects, **modified.objects}.items() if uuid not in removed}
    return State(kept, {**state.score, **modified.score})


class WorldScorer:
    FORM: ClassVar[str] = "world or world:binary"

    def __init__(self, argument: str = "", placement: Any = None) -> None:
        self.is_binary = argument == "binary"
        self.parts: Metrics = {}

    @staticmethod
    def takes(argument: str) -> bool:
        return argument in ("", "binary")

    @staticmethod
    def check_row(row: Mapping[str, Any]) -> None:
        states_in(row)

    def score(self, attempts: Sequence[Attempt]) -> np.ndarray:
        scores, figures = [], dict[str, list[float]]()
        for attempt in attempts:
            before, after = states_in(attempt.row or {})
            predicted = None if attempt.truncated else applied(before, reply_of(attempt.completion))
            found = Accuracy() if predicted is None else accuracy(before, predicted, after)
            scores.append(found.binary_reward if self.is_binary else found.task_reward)
            # Apart, since "nothing changes" is right for a whole class of rows.
            figures.setdefault("unchanged" if before == after else "changed", []).append(found.binary_reward)
            figures.setdefault("unreadable", []).append(predicted is None)
        self.parts = {f"world/{name}": float(np.mean(values)) for name, values in figures.items()}
        return np.array(scores, float)


def states_in(row: Mapping[str, Any]) -> tuple[State, State]:
    def column(name: str) -> State:
        given = decoded(row.get(name), f"column {name!r}")
        try:
            require(isinstance(given, Mapping) and "objects" in given, "it lists no objects")
            return _state(given)
        except InputError as error:
            raise InputError(f"the row needs a state in column {name!r}, but {error}. {_LAYOUT}") from None

    return column("state"), column("next_state")


def _state(given: Mapping[str, Any]) -> State:
    objects: dict[str, dict[str | None, Any]] = {}
    for each in _part(given, "objects", list):
        require(isinstance(each, dict) and isinstance(each.get("uuid"), int | str), "an object has no uuid")
        require(str(each["uuid"]) not in objects, "two objects have the same uuid")
        contents = sorted(map(str, _part(each, "contains", list)))
        objects[str(each["uuid"])] = {**_part(each, "properties", dict), None: contents}
    return State(objects, _part(given, "score", dict))


def _part(whole: Mapping[str, Any], name: str, kind: type) -> Any:
    """A null stands for nothing, since Parquet gives every object the fields of all the others."""
    part = kind() if whole.get(name) is None else whole[name]
    require(isinstance(part, kind), f"{name!r} is not {'a list' if kind is list else 'an object'}")
    return {key: value for key, value in part.items() if value is not None} if kind is dict else part


def _share(marks: Sequence[bool], if_none: float) -> float:
    return sum(marks) / len(marks) if marks else if_none
