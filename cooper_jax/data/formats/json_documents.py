"""A JSON file that is one object: the rows inside it, or the signs that it is a row itself."""

import json
import re
from typing import Any

from cooper_jax.data import chats
from cooper_jax.data.columns import Columns, find, names_a_problem, paths_of, value_at
from cooper_jax.data.table import Row, RowError

_STRING = r'"(?:[^"\\]|\\.)*+"'
_KEY = re.compile(rf"\s*[{{,]\s*({_STRING})\s*:\s*")
_LAST_PLAIN_MEMBERS = re.compile(rf"(?:,\s*+{_STRING}\s*+:\s*+(?:{_STRING}|[\w.+-]++)\s*+)++\}}\s*$")
_LISTS_IN_A_ROW = ("tools", "functions", "options", "choices", "images")


def is_one_row(head: str, tail: str, columns: Columns) -> bool:
    """Whether the members at the two ends of an object, which is too long to parse in vain, are a problem's."""
    members: Row = {}
    for text in (head, found[0] if (found := _LAST_PLAIN_MEMBERS.search(tail)) else ""):
        at = 0
        while (key := _KEY.match(text, at)) and len(members) < 1000:
            try:
                members[key[1][1:-1]], at = json.JSONDecoder().raw_decode(text, key.end())
            except (ValueError, RecursionError):
                opening = text[key.end() :][:200]
                if opening.startswith('"') or chats.is_chat(opening):  # Neither is a table, or a column of one.
                    return True
                members[key[1][1:-1]] = None
                break
    paths = list(paths_of(members))
    questions = [value_at(members, path) for path in find("question", paths, columns)]
    is_asked = any(isinstance(question, str) or chats.is_chat(question) for question in questions)
    return is_asked and bool(find("reference_answer", paths, columns))


def rows_inside(document: Row, columns: Columns) -> list[Any] | None:
    """The rows of a file that is one object, or None if that object is itself the only row."""
    values = list(document.values())
    if names_a_problem(document, columns) and not any(map(_is_turns, values)):
        # Column by column, as pandas and datasets write by default.
        if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            return [{name: column[key] for name, column in document.items()} for key in values[0]]
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
        if not any(map(_is_objects, values)):
            return None
    names, table = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(table, list) and all(isinstance(cells, list) for cells in table):
        if any(len(cells) != len(names) for cells in table):
            raise RowError('a row of "data" is not as long as "columns". Mend or remove it.')
        return [dict(zip(map(str, names), cells, strict=True)) for cells in table]
    is_asked = any(isinstance(value_at(document, path), str) for path in find("question", paths_of(document), columns))
    lists = {
        name: value
        for name, value in document.items()
        if _is_objects(value) and not _is_turns(value) and name not in _LISTS_IN_A_ROW
        if not (is_asked and "test" in name.lower() and "input" in value[0])  # A program's tests.
    }
    tables = {name: value for name, value in lists.items() if names_a_problem(value[0], columns)}
    if len(tables) > 1:
        raise RowError(f"there are several lists of rows: {', '.join(tables)}. Save each in a file of its own.")
    if tables or (len(lists) == 1 and not names_a_problem(document, columns)):
        return next(iter((tables or lists).values()))
    by_id = len(values) > 1 and all(isinstance(value, dict) and value.keys() & values[0].keys() for value in values)
    return values if by_id else None


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_turns(value: Any) -> bool:
    return _is_objects(value) and ("role" in value[0] or {"from", "value"} <= value[0].keys())
