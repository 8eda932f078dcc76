"""The user's cache folder, which holds compiled programs and the tiny configs' starting models."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("COOPER_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cooper_jax"
