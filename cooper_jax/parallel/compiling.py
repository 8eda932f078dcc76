"""Compiling takes minutes on an accelerator: keep what was compiled, and say what is taking the time."""

import functools
import logging
import threading
from typing import Any

import jax

from cooper_jax.cache import cache_folder

PATIENCE_S = 10.0
_EVENT = "/jax/core/compile/backend_compile_duration"  # JAX reports its start as a scalar, and its end as a duration.

log = logging.getLogger(__name__)


def keep_compiled_programs(platform: str) -> None:
    """Turn on JAX's compilation cache, unless the user has already chosen a folder for it."""
    # GPU hosts divide the tuning of kernels between them, and would wait for a host that found the program cached.
    if jax.config.values["jax_compilation_cache_dir"] is None and (platform != "gpu" or jax.process_count() == 1):
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def announce_slow_compilations() -> None:
    timers: dict[int, threading.Timer] = {}  # By the thread that compiles.

    def started(event: str, value: float, **details: Any) -> None:
        if event == _EVENT:
            name = str(details.get("fun_name", "unnamed")).removeprefix("jit(").removesuffix(")")
            message = "JAX is compiling a program (%s). This wait comes only once for each size of input.", name
            timer = timers[threading.get_ident()] = threading.Timer(PATIENCE_S, log.info, message)
            timer.daemon = True
            timer.start()

    def ended(event: str, duration_secs: float, **details: Any) -> None:
        if event == _EVENT and (timer := timers.pop(threading.get_ident(), None)):
            timer.cancel()

    jax.monitoring.register_scalar_listener(started)
    jax.monitoring.register_event_duration_secs_listener(ended)
