"""List the settings that -b can bind, with their defaults. A config may give other values.

examples:
  cooper settings
  cooper settings learning_rate
"""

import argparse
import dataclasses
import inspect
import re
from collections.abc import Iterator
from typing import Any

from cooper_jax.errors import require, suggest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("word", nargs="?", default="", metavar="WORD", help="only those whose name or note has this")


def run(args: argparse.Namespace) -> None:
    from cooper_jax.config import config_names, load_config

    runs = map(load_config, config_names())
    lines = dict(line for kind in {kind for each in runs for kind in _kinds(each)} for line in _lines(kind))
    found = [line for _, line in sorted(lines.items()) if args.word.casefold() in line.casefold()]
    require(found, f"No setting mentions {args.word}. {suggest(args.word, {n.partition('.')[2] for n in lines})}")
    print("\n".join(found))


def _kinds(settings: Any) -> Iterator[type]:
    yield type(settings)
    for field in dataclasses.fields(settings):
        if dataclasses.is_dataclass(value := getattr(settings, field.name)):
            yield from _kinds(value)


def _lines(kind: type) -> Iterator[tuple[str, str]]:
    """A setting's note is the comment beside its field, or else the lines of comment above."""
    source = inspect.getsource(kind)
    for field in dataclasses.fields(kind):
        if field.default is not dataclasses.MISSING and field.repr:
            found = re.search(rf"^((?:    # .*\n)*)    {field.name}: .*?(?:  # (.*))?$", source, re.MULTILINE)
            name = f"{kind.__name__}.{field.name}"
            note = found and (found[2] or " ".join(line.removeprefix("    # ") for line in found[1].splitlines()))
            yield name, f"{name} = {field.default!r}" + (f"  # {note}" if note else "")
