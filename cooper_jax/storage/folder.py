"""The run folder. All its I/O goes through etils.epath, so that it may be a bucket as well as a directory."""

import contextlib
import glob
import json
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias, get_args

from etils import epath
from filelock import lock_descriptor

from cooper_jax.data.json_lines import json_line
from cooper_jax.errors import InputError, require
from cooper_jax.storage.migration import FORMAT_VERSION, current_description

STAGE = "first_reward_model"
TRAINED_QUESTIONS, HELD_OUT_QUESTIONS = "trained_questions.txt", "held_out_questions.txt"

Log: TypeAlias = Literal["metrics", "findings"]


def make_folder(path: epath.Path) -> None:
    """A bucket has none. Asking for one tries to make the bucket itself, which few accounts may."""
    if "://" not in str(path):
        path.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def replacing(target: epath.Path) -> Iterator[epath.Path]:
    """Where to write, so that `target` changes whole or not at all, as an object in a bucket always does."""
    make_folder(target.parent)
    draft = target if "://" in str(target) else target.with_name(f".{target.name}.draft")
    yield draft
    if draft != target:
        draft.replace(target)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.local = "://" not in os.fspath(path)
        self.path = epath.Path(os.path.abspath(os.path.expanduser(path)) if self.local else path)
        if not self.local:  # gcsfs would remember a listing for ever, and never see what another host writes.
            import fsspec.config

            fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)

    @property
    def checkpoints(self) -> epath.Path:
        return self.path / "checkpoints"

    @property
    def stage(self) -> "RunFolder":
        """Where a run that was given no reward model makes one."""
        return RunFolder(self.path / STAGE)

    def model(self, name: str) -> epath.Path:
        """Everything about a model except its weights: config, tokenizer and prompt."""
        return self.path / "models" / name

    def exists(self) -> bool:
        return self.has("run.json")

    def has(self, name: str) -> bool:
        return self.path.is_dir() and (self.path / name).exists()

    def lines(self, name: str) -> list[str]:
        return (self.path / name).read_text().splitlines()

    def is_before_training(self) -> bool:
        """Whether it holds only a run's first stage. run.json comes after that."""
        return self.has(STAGE) and not self.exists()

    def check_past_stage(self) -> None:
        require(
            not self.is_before_training(),
            f"The run {self.path} has not begun to train its policy: it is still making its first reward model, or "
            "was stopped while it did. Try again later, or resume it with the same `cooper train` command. "
            f"`cooper report {shlex.quote(str(self.stage.path))}` shows how far that model has come.",
        )

    def describe(self) -> dict[str, Any]:
        if not self.exists():
            self.check_past_stage()
            is_empty = self.path.is_dir() and all(item.name.startswith(".") for item in self.path.iterdir())
            hint = " If a run has just been started there, it is still loading its models." * is_empty
            raise InputError(f"{self.path} is not a run folder: it has no run.json.{hint}")
        try:
            description = json.loads((self.path / "run.json").read_text())
            version = int(description["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.path / 'run.json'} is damaged: {error!r}") from error
        require(
            version <= FORMAT_VERSION,
            f"{self.path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade cooper_jax.",
        )
        return current_description(description)

    def check_usable(self) -> None:
        """A run may go in a new folder, an empty one, or its own."""
        require(
            self.local or glob.escape(str(self.path)) == str(self.path),
            f"Checkpoints cannot be read back from a bucket's path with [, * or ? in it. Rename {self.path}.",
        )
        if self.path.exists() and not self.exists():
            require(
                self.path.is_dir()
                and all(item.name.startswith(".") or item.name == STAGE for item in self.path.iterdir()),
                f"{self.path} exists and is not a run folder. Choose a new or empty folder for --out.",
            )
            self.stage.check_usable()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second process out. The system drops the lock when this one dies, however it dies."""
        is_new = not self.path.exists()
        try:
            make_folder(self.path)
            descriptor = os.open(self.path, os.O_RDONLY) if self.local else None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            is_ours = descriptor is None or lock_descriptor(descriptor, blocking=False)
            require(is_ours, f"Another process is training in {self.path}. Stop it first.")
            yield
        finally:
            if descriptor is not None:
                os.close(descriptor)
            if self.local and is_new and not os.listdir(self.path):  # A refused command leaves nothing behind.
                os.rmdir(self.path)

    def write(self, name: str, text: str) -> None:
        """Replace a file whole or not at all."""
        target = self.path / name
        with replacing(target) as draft:
            draft.write_bytes(text.encode())

    def _write_rows(self, stem: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self.write(f"{stem}.jsonl", "".join(map(json_line, rows)))

    def write_description(self, description: Mapping[str, Any]) -> None:
        self.write("run.json", json.dumps({"format_version": FORMAT_VERSION, **description}, indent=2) + "\n")

    def write_rollouts(self, step: int, rows: Iterable[Mapping[str, Any]]) -> None:
        self._write_rows(f"rollouts/{step:06d}", rows)

    def append(self, log: Log, row: Mapping[str, Any]) -> None:
        if self.local:
            with open(self.path / f"{log}.jsonl", "a", encoding="utf-8") as file:
                file.write(json_line(row))
        else:  # An object store cannot append.
            self._write_rows(log, [*self._read(log), row])

    def amend(self, figures: Mapping[str, Any]) -> None:
        """Add to the last line of the metrics."""
        *earlier, last = self.metrics()
        self._write_rows("metrics", [*earlier, {**last, **figures}])

    def metrics(self) -> list[dict[str, Any]]:
        return self._read("metrics")

    def findings(self) -> list[dict[str, Any]]:
        """The monitor's warnings, each with its step and message."""
        return self._read("findings")

    def _read(self, log: Log) -> list[dict[str, Any]]:
        file = self.path / f"{log}.jsonl"
        whole_lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []  # A crash may tear the last.
        try:
            return [json.loads(line) for line in whole_lines]
        except ValueError as error:
            raise InputError(f"{file} is damaged: {error}") from error

    def rewind(self, step: int) -> None:
        """Forget what was logged after `step`, since those steps are about to run again."""
        for log in get_args(Log):
            if (self.path / f"{log}.jsonl").exists():
                kept = [row for row in self._read(log) if row["step"] <= step] if step else []
                self._write_rows(log, kept)
        for file in self.rollout_files():
            if int(file.stem) > step:
                file.unlink()

    def rollout_files(self) -> list[epath.Path]:
        """In the order of their steps, which are their stems."""
        files = (self.path / "rollouts").iterdir() if self.has("rollouts") else ()
        return sorted((f for f in files if f.suffix == ".jsonl" and f.stem.isdecimal()), key=lambda f: int(f.stem))
