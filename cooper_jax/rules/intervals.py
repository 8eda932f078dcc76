"""Turns inequalities in one variable into the intervals that they describe."""

from cooper_jax.rules.expressions import CONSTANTS, contains
from cooper_jax.rules.quantities import Quantity
from cooper_jax.rules.values import INFINITY, MINUS_INFINITY, Bracketed, Listing, Relation, Value

_REVERSED = {">": "<", "≥": "≤"}


def as_intervals(value: Value) -> tuple[str, Value] | None:
    """The variable, and its interval or union of intervals. None if the value is no such inequality."""
    if isinstance(value, Relation):
        return _from_inequality(value)
    if not isinstance(value, Listing) or value.kind != "or":
        return None
    found = [each for each in map(as_intervals, value.items) if each]
    if len(found) < len(value.items) or len({name for name, _ in found}) != 1:
        return None
    return found[0][0], Listing("union", tuple(interval for _, interval in found))


def is_surely_interval(value: Value) -> bool:
    """False for "(1, 2)", which may be a point."""
    if isinstance(value, Bracketed):
        return value.brackets != "()" or INFINITY in value.items or MINUS_INFINITY in value.items
    return isinstance(value, Listing) and value.kind == "union"


def ascending(relation: Relation) -> tuple[tuple[Value, ...], tuple[str, ...]]:
    """The sides and signs, with "b > a" turned into "a < b"."""
    if all(sign in _REVERSED for sign in relation.signs):
        return relation.sides[::-1], tuple(_REVERSED[sign] for sign in relation.signs[::-1])
    return relation.sides, relation.signs


def _from_inequality(relation: Relation) -> tuple[str, Value] | None:
    sides, signs = ascending(relation)
    if signs == ("≠",) and (name := _variable(sides[0], sides[1:])):
        halves = Bracketed("()", (MINUS_INFINITY, sides[1])), Bracketed("()", (sides[1], INFINITY))
        return name, Listing("union", halves)
    if not set(signs) <= {"<", "≤"}:
        return None
    if len(sides) == 2:
        on_left, on_right = _variable(sides[0], sides[1:]), _variable(sides[1], sides[:1])
        if bool(on_left) == bool(on_right):
            return None
        sides, signs = ((MINUS_INFINITY, *sides), ("<", *signs)) if on_left else ((*sides, INFINITY), (*signs, "<"))
    if len(sides) != 3 or (name := _variable(sides[1], sides[::2])) is None:
        return None
    return name, Bracketed(("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]"), sides[::2])


def _variable(side: Value, bounds: tuple[Value, ...]) -> str | None:
    if not isinstance(side, Quantity) or not isinstance(side.tree, str) or side.tree in CONSTANTS:
        return None
    return None if any(isinstance(each, Quantity) and contains(each.tree, side.tree) for each in bounds) else side.tree
