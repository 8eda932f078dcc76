"""Give several commands in turn, on one host or on every host of a slice.

All of them are checked before the first begins, and the first that fails ends the job. With several hosts, the first
writes the output, and alone runs the commands that use no accelerator.

examples:
  cooper run train grpo_tiny --out runs/a --then report runs/a --out a.html
  cooper run --detect-cluster eval --model gs://bucket/run --data gsm8k.jsonl --out results/samples.jsonl
  cooper run --check --tpu v5e-8 train cooper_qwen2.5_1.5b --data problems.jsonl --out gs://bucket/run
"""

import argparse
import contextlib
import dataclasses
import gc
import io
import itertools
import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cooper_jax.cli.outputs import address_of, inputs_of, perform
from cooper_jax.cli.plan import keep_to_this_cpu
from cooper_jax.cli.train import add_host_arguments, join_hosts
from cooper_jax.cli.verifiers import weighted
from cooper_jax.errors import InputError, Interrupted, RunError, require, without_credentials

if TYPE_CHECKING:
    from cooper_jax.runs.settings import Run

ON_THE_CPU = ("data", "report", "mix", "export", "plan", "configs", "settings", "demo")

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="look for mistakes, and run nothing")
    parser.add_argument("--tpu", metavar="TYPE", help="with --check: also whether the training fits this slice")
    parser.add_argument("--doctor", action="store_true", help="check the machine first, if the job begins a new run")
    add_host_arguments(parser)
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND ... [--then COMMAND ...]")


def run(args: argparse.Namespace) -> None:
    commands = [list(words) for is_then, words in itertools.groupby(args.words, "--then".__eq__) if not is_then]
    require(commands, "Name a command, as in `cooper run train cooper_tiny --out RUN --then report RUN`.")
    require(args.check or not args.tpu, "--tpu goes with --check.")
    if args.check:
        keep_to_this_cpu()
    parsed = list(map(_parsed, commands))
    trainings = [(each, run) for each in parsed if hasattr(each, "trainings") for run in each.trainings(each)]
    _check_files(parsed)
    for each in parsed:
        if each.command in ("eval", "paper"):
            each.check(each)
        is_local = not address_of(getattr(each, "tables", None)).startswith("gs:")
        require(is_local, "--tables must be a folder on this machine, such as results/tables.")
    if args.check:
        from cooper_jax.planning.room import check_slice

        for _, run in trainings if args.tpu else ():
            check_slice(run, args.tpu)
        print("Found no mistake.")
        return
    join_hosts(args)
    from cooper_jax.runs.loop import pending_signals

    pending_signals.clear()
    if args.doctor and trainings:
        _check_machine(*trainings[0])
    for words in commands:
        call(words)


def call(words: Sequence[str]) -> None:
    """One command, which every host must give."""
    import jax

    from cooper_jax.parallel import hosts
    from cooper_jax.runs.loop import pending_signals

    if pending_signals:
        raise Interrupted("Stopped between two commands. The same job resumes.", pending_signals.pop())
    log.info("== cooper %s", without_credentials(shlex.join(words)))
    if words[0] in ON_THE_CPU:  # In a process of its own, which knows of no other host and no accelerator.
        command, variables = [sys.executable, "-m", "cooper_jax", *words], os.environ | {"JAX_PLATFORMS": "cpu"}
        if status := hosts.on_first(lambda: subprocess.run(command, env=variables).returncode):
            raise (InputError if status == 2 else RunError)(f"`cooper {words[0]}` failed. Its reason is above.")
        return
    with contextlib.redirect_stdout(sys.stdout if hosts.is_first() else io.StringIO()):
        perform(_parsed(words))
    gc.collect()  # Its models leave the devices, and so do programs that were sized to them.
    if jax.default_backend() != "cpu":
        jax.clear_caches()


def _parsed(words: Sequence[str]) -> argparse.Namespace:
    from cooper_jax.cli import build_parser

    args = build_parser().parse_args(words)
    has_hosts = getattr(args, "detect_cluster", False) or getattr(args, "coordinator", None)
    require(not has_hosts, "The options for several hosts go straight after `cooper run`, and serve every command.")
    return args


def _check_files(commands: Sequence[argparse.Namespace]) -> None:
    """Those in the working folder. An earlier command may write the others, or the workers alone may have them."""
    written: list[str] = []
    for args in commands:
        for file in inputs_of(args):
            names = {file, weighted(file)[0], weighted(file)[0].rpartition("#")[0]} - {""}
            is_elsewhere = re.match(r"/|~|\w+:", weighted(file)[0]) or f"{file}.".startswith(tuple(written))
            require(is_elsewhere or any(map(os.path.exists, names)), f"There is no file {file} in {os.getcwd()}.")
        if out := address_of(getattr(args, "out", None)):
            written += [f"{out.rstrip('/')}/", f"{os.path.splitext(out)[0]}."]


def _check_machine(args: argparse.Namespace, run: "Run") -> None:
    from cooper_jax.cli.doctor import show
    from cooper_jax.doctor import examine
    from cooper_jax.parallel import hosts
    from cooper_jax.roles.origin import ANY_ROLE, Origin
    from cooper_jax.storage.folder import RunFolder

    def has_begun() -> bool:
        out = RunFolder(args.out).path
        return out.is_dir() and any(not each.name.startswith(".") for each in out.iterdir())

    if hosts.on_first(has_begun):
        return
    if not run.model.startswith(("random:", "trained:")):  # The doctor itself would fetch nothing.
        origin = hosts.together(lambda: Origin(run.model, ANY_ROLE))
        run = dataclasses.replace(run, model=str(origin.folder))
    show(examine(run, args.out))
    gc.collect()
