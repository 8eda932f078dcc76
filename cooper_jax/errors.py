"""The errors that the command line shows without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a file, name or setting. The message gives the cause and the cure. Exit status 2."""


class RunError(RuntimeError):
    """Work that began soundly cannot go on: a dead endpoint, a full disk, diverging weights. Exit status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which saved itself first. Exit status 128 + the signal's number."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def suggest(name: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest choice, or else all of them."""
    known = sorted(set(choices))
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def first_line(error: BaseException) -> str:
    """The gist of a library's error, some of which run to pages."""
    return str(error).strip().partition("\n")[0][:300]
