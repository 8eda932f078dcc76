"""Start a run, first making any starting model that it names by recipe instead of by path."""

import functools
import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from cooper_jax.assistants.loading import check_assistant
from cooper_jax.cache import cache_folder
from cooper_jax.config import load_config
from cooper_jax.data import fingerprint, read_attempts
from cooper_jax.nn.tiny import SEES, parse_sizes, write_tiny_model
from cooper_jax.planning.room import check_models_fit
from cooper_jax.roles import load_tokenizer
from cooper_jax.runs import identity, starting
from cooper_jax.runs.progress import has_checkpoint
from cooper_jax.runs.settings import Files, Run, assistants, files_of
from cooper_jax.runs.sources import read_files, try_functions
from cooper_jax.runs.trackers import check_installed
from cooper_jax.storage.folder import RunFolder

log = logging.getLogger(__name__)


def train(run: Run, out: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Run a recipe in the folder `out`, or resume it there. Returns the metrics of every step."""
    is_new = not has_checkpoint(RunFolder(out))
    if is_new and any(source.startswith("trained:") for source in (run.model, run.reward_model)):
        # Find the cheap mistakes before minutes go into a starting model.
        RunFolder(out).check_usable()
        check_installed(run.trackers)
        run.hardware.place()
        run.player()
        for source in assistants(run):
            check_assistant(source)
        for files in (run.data, run.eval_data):
            if not all(file.startswith("generated:") for file in files_of(files)):
                try_functions(run, _records(run, files))
        if run.reward_data and not run.reward_data.startswith("generated:"):
            read_attempts(run.reward_data)
        for source in (run.model, run.reward_model):
            if source and not source.startswith(("trained:", "random:")):
                load_tokenizer(source)
    return starting.train(run, out, resolve, check_models_fit)


def _records(run: Run, files: Files) -> list[Any]:
    return [record for records in read_files(run, files).values() for record in records]


def resolve(source: str) -> str:
    """The folder of "random:LAYERSxWIDTH", an untrained toy, or of "trained:CONFIG", that config's run."""
    kind, _, name = source.partition(":")
    if kind == "random":
        (layers, width), sees = parse_sizes(name), name.endswith(SEES)
        return _cached(f"random-{name}", source, lambda folder: write_tiny_model(folder, layers, width, sees=sees))
    if kind == "trained":
        run = load_config(name)
        return _cached(Path(name).stem, _key(source), lambda folder: _train_start(run, name, folder))
    return source


@functools.cache
def _key(source: str) -> str:
    """Everything that decides a starting model, including the models that it starts from in turn."""
    if not source.startswith("trained:"):
        return source
    run = load_config(source.removeprefix("trained:"))
    data = "".join(fingerprint(_records(run, files)) for files in (run.data, run.eval_data) if files)
    data += str(list(run.data.values())) if isinstance(run.data, Mapping) else ""
    data += fingerprint(read_attempts(run.reward_data)) if run.reward_data else ""
    return json.dumps(
        [
            identity.deciding_settings(run),
            run.steps,
            run.target_score,
            run.eval_every,
            data,
            _key(run.model),
            _key(run.reward_model),
        ]
    )


def _train_start(run: Run, name: str, folder: Path) -> None:
    log.info("Training the starting model %s. This happens once; it is kept in %s.", name, folder.parent)
    train(run, folder)


def _cached(name: str, key: str, make: Callable[[Path], None]) -> str:
    folder = cache_folder() / "models" / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    with FileLock(f"{folder}.lock"):  # A second process waits here for the first one's model.
        if not folder.exists():
            draft = folder.with_name(f"{folder.name}.unfinished")
            make(draft)
            draft.rename(folder)
    return str(folder)
