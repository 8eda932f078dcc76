"""Images as tokens. A processor of transformers cuts an image into tiles, and each tile takes a run of negative ids.

The run spells a checksum of the image, and the tile's number. So two prompts have the same ids only if they have the
same images, and all that shares or compares prompts needs to know nothing of images.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cooper_jax.data.images import opened
from cooper_jax.errors import require
from cooper_jax.nn.architecture import Vision
from cooper_jax.records import Image

PLACEHOLDER, BORDER, WHOLE = "<image>", "<fake_token_around_image>", "<global-img>"


class Cut(NamedTuple):
    """An image as one processor cuts it: a grid of tiles, which may be empty, and then the whole of it."""

    image: Image
    cutter: "Cutter"
    splits: bool
    rows: int
    columns: int

    @property
    def tiles(self) -> int:
        return self.rows * self.columns + 1

    @property
    def text(self) -> str:
        tile = PLACEHOLDER * self.cutter.vision.tokens
        grid = [
            "".join(f"{BORDER}<row_{row + 1}_col_{column + 1}>{tile}" for column in range(self.columns)) + "\n"
            for row in range(self.rows)
        ]
        return "".join([*grid, "\n" * bool(grid), BORDER, WHOLE, tile, BORDER])

    def ids(self) -> np.ndarray:
        """What takes the place of the placeholders in `text`."""
        digest = hashlib.sha256(f"{self.image.digest} {self.splits} {self.cutter.settings}".encode()).digest()
        words = np.frombuffer(digest[:8], "<u4") >> 1
        ids = np.zeros((self.tiles, self.cutter.vision.tokens), np.int32)
        ids[:, :2], ids[:, 2] = words, np.arange(self.tiles)
        _known[tuple(words.tolist())] = self
        return ~ids.ravel()

    def pixels(self) -> np.ndarray:
        """[tiles, 3, side, side]."""
        options = {"do_image_splitting": self.splits, "return_tensors": "np"}
        pixels = np.asarray(self.cutter.processor([[opened(self.image)]], **options)["pixel_values"][0], np.float32)
        wanted = self.tiles, 3, self.cutter.vision.tile, self.cutter.vision.tile
        require(pixels.shape == wanted, f"The model's image processor gave {pixels.shape}, where {wanted} was due.")
        return pixels


class Cutter:
    def __init__(self, processor: Any, settings: Mapping[str, Any], vision: Vision) -> None:
        """`settings` are those that the processor was made from."""
        self.processor, self.vision = processor, vision
        self.settings = json.dumps({**settings, "do_image_splitting": None}, sort_keys=True)
        require(processor.do_resize, "do_resize (in preprocessor_config.json) is not supported, unless it is true.")

    def cut(self, image: Image, splits: bool | None) -> Cut:
        splits = bool(self.processor.do_image_splitting if splits is None else splits)
        options = {"do_image_splitting": splits}
        _, rows, columns = self.processor.get_number_of_image_patches(image.height, image.width, options)
        return Cut(image, self, splits, *((rows, columns) if rows * columns > 1 else (0, 0)))


class Tile(NamedTuple):
    start: int  # Among the ids that it was found in.
    key: tuple[int, ...]  # Of its image.
    number: int

    @property
    def cut(self) -> Cut:
        return _known[self.key]


_known: dict[tuple[int, ...], Cut] = {}  # Every image that this process has put in a prompt.


def tiles_in(ids: np.ndarray) -> Iterator[Tile]:
    for start in np.flatnonzero(np.diff(ids < 0, prepend=False) & (ids < 0)).tolist():
        *key, number = (~ids[start : start + 3]).tolist()
        yield Tile(start, tuple(key), number)
