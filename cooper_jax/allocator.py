"""Make glibc keep freed memory when training on a CPU.

XLA allocates each program's scratch space afresh. glibc returns large blocks to the system at once, so every step
would fault the same gigabytes in again, which on a virtual machine can take longer than the arithmetic.
"""

import ctypes
import importlib.util
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From malloc.h.


def keep_freed_memory() -> None:
    """Call it before JAX starts its threads. It defers to any MALLOC_ setting in the environment."""
    has_accelerator = any(importlib.util.find_spec(name) for name in ("libtpu", "jax_plugins"))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not has_accelerator
    if on_cpu and platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)
