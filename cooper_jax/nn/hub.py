"""Models on the Hugging Face hub, named "owner/name" or "owner/name@REVISION"."""

import functools
import re
import time
from pathlib import Path
from typing import Any

from cooper_jax.errors import InputError, first_line

NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")

_DESCRIPTION = (
    "*config.json",
    "*.jinja",
    "chat_template.json",
    "tokenizer*",
    "vocab.json",
    "merges.txt",
    "*tokens*.json",
    "cooper.json",
)
_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")


def download_description(source: str) -> tuple[Path, str]:
    """The folder in the local cache that holds all but the weights, and the commit that it is of."""
    name, _, revision = source.partition("@")
    folder = _download(name, revision or None, _DESCRIPTION)
    return folder, folder.name  # The cache names a snapshot by its commit.


def download_weights(source: str, commit: str) -> Path:
    """By commit, since a branch may have moved on from the description."""
    return _download(source.partition("@")[0], commit, _DESCRIPTION + _WEIGHTS)


@functools.cache
def _download(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class UnlessCached(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            self.shown_from = time.monotonic() + 2
            super().__init__(*arguments, **options | {"delay": 2.0})

        def display(self, *arguments: Any, **options: Any) -> Any:
            return time.monotonic() > self.shown_from and super().display(*arguments, **options)

    try:
        # As in transformers, the config settles the commit. A mirror's index may name one whose files it lacks.
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
        return Path(snapshot_download(name, revision=commit, allow_patterns=list(patterns), tqdm_class=UnlessCached))
    except Exception as error:  # The client raises HTTP, OS and validation errors with no common base.
        causes = (error, error.__cause__)
        if refusal := next((each for each in causes if _status(each) == 403), None):  # Logged in, but not let in.
            reason = getattr(refusal, "server_message", None) or first_line(refusal)
            raise InputError(
                f"The Hugging Face hub refuses your account or token the model {name!r}: {reason} Ask for access on "
                "the model's page, and check that the token may read gated models."
            ) from error
        raise InputError(
            f"Model {name!r} is not a folder, and the Hugging Face hub did not supply it"
            f"{f' at revision {revision}' if revision else ''} ({first_line(error)}). "
            "Check the spelling; for a gated model, run `hf auth login`."
        ) from error


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
