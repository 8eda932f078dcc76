"""The `cooper` command: argument parsing and display only.

Each command is a module with `add_arguments(parser)` and `run(args)`. Its docstring is its help. Commands import
JAX inside `run`, so that `--help` is instant and rule workers, which import the main module, stay small.
"""

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from cooper_jax.allocator import keep_freed_memory
from cooper_jax.cli.outputs import perform
from cooper_jax.errors import InputError, Interrupted, RunError, without_credentials

COMMANDS = (
    "demo",
    "train",
    "doctor",
    "plan",
    "collect",
    "label",
    "verify",
    "probe",
    "eval",
    "report",
    "data",
    "export",
    "mix",
    "paper",
    "run",
    "configs",
    "settings",
)
EXAMPLES = """examples:
  cooper demo
  cooper train grpo_smollm2_cpu --data problems.csv --out runs/first
  cooper export runs/first --role policy --out my-policy

`cooper COMMAND --help` has more."""


class _Store(argparse.Action):
    """A later value overrides an earlier, as usual. But whoever names a second file of data expects both."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if self.dest in ("data", "reward_data") and getattr(namespace, self.dest) not in (self.default, values):
            parser.error(f"{option} is given twice, and takes one value here")
        setattr(namespace, self.dest, values)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print("cooper_jax", version("cooper_jax"))
        parser.exit()


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Store)

    def error(self, message: str) -> NoReturn:
        super().error(without_credentials(message))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="cooper",
        description="Train a language model by RL, and its reward model with it.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"cooper_jax.cli.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0].replace("%", "%%"),  # argparse formats a help text.
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(handler=module.run, command=name)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack some characters of the user's text.
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("cooper_jax"), logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # absl, which JAX's libraries load, adds a root handler that would print each line again.
    try:
        perform(args)
    except (InputError, RunError) as error:
        print(f"cooper: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:  # A full disk, or a folder that cannot be written.
        print(f"cooper: {without_credentials(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError) else 1
    except ImportError as error:
        if "gcsfs" not in str(error):
            raise
        print("cooper: A gs:// path needs a package: pip install gcsfs.", file=sys.stderr)
        return 2
    except MemoryError:
        print("cooper: The machine ran out of memory. Use a smaller model, batch or file.", file=sys.stderr)
        return 1
    except Interrupted as stop:
        print(f"cooper: {stop}", file=sys.stderr)
        return 128 + stop.signal
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
