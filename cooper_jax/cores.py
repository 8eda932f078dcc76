"""How many cores this process may use, which in a container or under taskset is fewer than the machine has."""

import os


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
