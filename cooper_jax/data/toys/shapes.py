"""A task for a model that sees: name the colour of the one square or disc in a small, noisy picture.

In "generated:shuffled-shapes" each row has another row's picture. It is the control, and the warm start, which so
learns the colours' names and nothing of seeing.
"""

import io

import numpy as np
import PIL.Image

from cooper_jax.data.images import stored
from cooper_jax.records import Image, Problem

TASKS = ("shapes", "shuffled-shapes")
SIDE, MOST_ROWS = 16, 2000
COLOURS = {"red": (220, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 220), "yellow": (220, 220, 40)}


def problems(source: str, rows: int) -> list[Problem]:
    rng = np.random.default_rng(int(source.endswith("/test")))
    names = rng.choice(list(COLOURS), min(rows, MOST_ROWS)).tolist()
    pictures = [_picture(name, rng) for name in names]
    order = rng.permutation(len(names)) if "shuffled" in source else range(len(names))
    return [
        Problem("colour?", name, solution=name, row={"class": name}, images=(pictures[number],))
        for name, number in zip(names, order, strict=True)
    ]


def _picture(colour: str, rng: np.random.Generator) -> Image:
    radius = rng.integers(3, 6)
    offsets = np.abs(np.indices((SIDE, SIDE)).T - rng.integers(radius, SIDE - radius, 2))
    inside = (offsets.max(axis=-1) if rng.random() < 0.5 else np.linalg.norm(offsets, axis=-1)) <= radius
    pixels = np.where(inside[..., None], COLOURS[colour], 128) + rng.normal(0, 25, (SIDE, SIDE, 3))
    PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "BMP")
    return stored(file.getvalue())
