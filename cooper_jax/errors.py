"""The errors that the command line shows without a traceback."""

import difflib
import re
from collections.abc import Iterable

_WORD = re.compile(r"[^\s'\"]+")
_MODEL = re.compile(r"[\w.-]+(?::\d+)?(?:/[^#]*)?#")
_QUERY = re.compile(r"\?[\w.-]+=[^#]*")


class _RedactedError(Exception):
    """Messages quote what the user typed, which may be an address with a password, however mistyped."""

    def __str__(self) -> str:
        return without_credentials(super().__str__())


class InputError(_RedactedError, ValueError):
    """A mistake in a file, name or setting. The message gives the cause and the cure. Exit status 2."""


class RunError(_RedactedError, RuntimeError):
    """Work that began soundly cannot go on: a dead endpoint, a full disk, diverging weights. Exit status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which saved itself first. Exit status 128 + the signal's number."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def without_credentials(message: str) -> str:
    """With stars for the user, password and query of anything that looks like an address, with or without a scheme."""

    def starred(found: re.Match[str]) -> str:
        scheme, separator, rest = found[0].rpartition("://")
        login, _, host = rest.rpartition("@")
        # In "URL#model@revision" and "hf:name@revision", the @ ends no login.
        if host and re.match(r"[^/#]+(?::|$)" if separator else r"(?!hf:)[^:]*:.", login) and not _MODEL.match(login):
            rest = f"***@{host}"
        return scheme + separator + (_QUERY.sub("?***", rest) if separator or "/" in rest else rest)

    return _WORD.sub(starred, message)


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
