"""The memory that each program needs, from the compiler.

Nearly all of a compilation goes into fast code for the matrix products, which hardly changes the memory. So every
program is first compiled with the least effort, and those that could be the largest again, just as `train` does it.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from cooper_jax.cores import usable_cores
from cooper_jax.planning.programs import Program

QUICK = {"exec_time_optimization_effort": -1.0}
DOUBT = 0.3  # Full effort is assumed to add at most this share to a program's scratch memory.


class Need(NamedTuple):
    """Bytes on each chip, besides the models."""

    total: int
    scratch: int
    exact: bool  # Compiled with full effort.

    @property
    def at_most(self) -> float:
        return self.total + (0 if self.exact else DOUBT * self.scratch)


def measure(programs: Iterable[tuple[str, Program]], exact: bool) -> dict[str, tuple[Program, Need]]:
    """The largest need is always exact, and with `exact` all are."""
    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
        pending = {name: (program, pool.submit(_need, program, exact)) for name, program in programs}
        needs = {name: (program, need.result()) for name, (program, need) in pending.items()}
    while needs:
        name, (program, need) = max(needs.items(), key=lambda item: item[1][1].at_most)
        if need.exact:
            break
        needs[name] = program, _need(program, exact=True)
    return needs


def _need(program: Program, exact: bool) -> Need:
    try:
        usage: Any = program.lowered.compile(None if exact else QUICK).memory_analysis()  # type: ignore[arg-type]
    except jax.errors.JaxRuntimeError as error:  # The compiler refuses a program that alone is too large.
        used = re.search(r"(?:[Uu]sed |\()([\d.]+)([KMGT])(?: of .{1,12} hbm|\) exceeds available HBM)", str(error))
        if not used:
            raise
        total = int(float(used[1]) * 1024 ** (1 + "KMGT".index(used[2]))) - program.held + program.waiting
        return Need(total, total, exact)
    # Arguments that a program does not use are left out of its size.
    arguments = max(usage.argument_size_in_bytes - program.held, 0)
    results = usage.output_size_in_bytes - usage.alias_size_in_bytes
    scratch = usage.temp_size_in_bytes + usage.generated_code_size_in_bytes
    return Need(arguments + results + scratch + program.waiting, scratch, exact)
