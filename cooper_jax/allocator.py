"""Make glibc keep freed memory when training on a CPU, up to a limit.

XLA allocates each program's scratch space afresh. glibc returns large blocks to the system at once, so every step
would fault the same gigabytes in again, which on a virtual machine can take longer than the arithmetic.
"""

import ctypes
import importlib.util
import mmap
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From malloc.h.

SMALL_BYTES = 2**31  # A process that holds less keeps all of it.
SPARE_BYTES = 2**29  # A larger one keeps this much freed memory.


class _Mallinfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def keep_freed_memory() -> None:
    """Call it before JAX starts its threads. It defers to any MALLOC_ setting in the environment."""
    has_accelerator = any(importlib.util.find_spec(name) for name in ("libtpu", "jax_plugins"))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not has_accelerator
    if on_cpu and platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def release_spare_memory() -> None:
    """Programs of many shapes leave holes that fit none of the others. Give them back once they add up."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2"):
        return
    _, resident, from_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    held = (resident - from_files) * os.sysconf("SC_PAGE_SIZE")
    libc.mallinfo2.restype = _Mallinfo
    if held > SMALL_BYTES and (spare := held - libc.mallinfo2().in_use) > SPARE_BYTES:
        libc.malloc_trim(0)
        _ask_for_huge_pages(libc, spare)


def _ask_for_huge_pages(libc: ctypes.CDLL, room: int) -> None:
    """They fault in six times as fast. Advice covers only addresses that exist, so first let the heap grow back."""
    libc.malloc.restype = ctypes.c_void_p
    untouched = ctypes.c_void_p(libc.malloc(ctypes.c_size_t(room)))
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith("[heap]"):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_HUGEPAGE)
    libc.free(untouched)
