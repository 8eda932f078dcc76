"""Generated tasks for the offline configs, a file each.

A file lists its names in `TASKS`, and makes them with `problems(source, count)` and, if it has any, `attempts`.
"""

import functools
import importlib
import pkgutil
from typing import Any


@functools.cache
def makers() -> dict[str, Any]:
    """The module of each task."""
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {task: module for module in modules for task in module.TASKS}
