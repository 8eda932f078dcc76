"""The lists that a scorer reads from its row, the same whichever format the row came in."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from cooper_jax.data import cells
from cooper_jax.data.columns import bare
from cooper_jax.data.table import RowError, excerpt
from cooper_jax.errors import InputError, require


def decoded(value: Any, name: str) -> Any:
    """A list or an object that was saved as text is read again, and an object loses the nulls that Parquet adds."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            value = cells.plain(cells.quoted_list(value) or cells.parsed(value))
        except RowError as error:
            raise InputError(f"{name} {error}") from None
    return {key: each for key, each in value.items() if each is not None} if isinstance(value, Mapping) else value


def list_in(row: Mapping[str, Any], *names: str) -> list[Any]:
    """The first of these columns that holds anything, in any case and spacing. Empty if none does."""
    for place in _places(row):
        columns = {bare(str(column)): value for column, value in place.items()}
        for name in names:
            given = columns.get(bare(name))
            if isinstance(given, list) or not cells.is_nothing(given):
                value = decoded(given, f"column {name!r}")
                require(isinstance(value, list), f"column {name!r} holds {excerpt(given)}, where a list belongs.")
                if value:
                    return value
    return []


def value_in(row: Mapping[str, Any], *names: str) -> Any:
    """The first of these columns that holds anything, as it stands. verl's ground_truth comes last. Or else None."""
    places = [{bare(str(column)): value for column, value in place.items()} for place in _places(row)]
    values = [columns.get(bare(name)) for columns in places for name in names]
    values += [_object(row.get("reward_model")).get("ground_truth")] * ("ground_truth" in names)
    # "none" may be the name of a class, so only a blank cell is empty.
    return next((value for value in values if value is not None and str(value).strip() not in ("", "[]")), None)


def texts_in(row: Mapping[str, Any], *names: str) -> list[str]:
    texts = list_in(row, *names)
    for text in texts:
        require(is_text(text), f"column {names[0]!r} lists {excerpt(text)}, where a text belongs.")
    return texts


def is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def number_in(value: Any) -> float | None:
    """A finite number, which may have been saved as text."""
    try:
        return float(value) if not isinstance(value, bool) and math.isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _places(row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The row, and then the objects in which verl's files keep a task's data."""
    yield row
    for inner in (_object(row.get("reward_model")).get("ground_truth"), row.get("extra_info")):
        yield _object(inner)


def _object(value: Any) -> Mapping[str, Any]:
    try:
        value = decoded(value, "")
    except InputError:  # A reference such as "[0, 1)".
        return {}
    return value if isinstance(value, Mapping) else {}
