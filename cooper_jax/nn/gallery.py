"""What stands in for the negative ids of `tiles.py`: the tower's vectors, or the pixels if the tower is being trained.

Vectors are kept on the host for as long as the tower's weights stay the same. So the sampler, the trainer and the
reference model encode an image once between them, for all its rollouts.
"""

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from cooper_jax.nn.attention import Layout
from cooper_jax.nn.network import Network
from cooper_jax.nn.tiles import Tile, tiles_in
from cooper_jax.nn.vision import Tower
from cooper_jax.nn.weights import weights_of
from cooper_jax.parallel import Placement, bucket

KEPT_BYTES = 2**30
PATCHES_PER_SHARD, MOST_TILES_PER_SHARD = 1024, 16  # In one call of the tower.


class Gallery:
    """Every host asks for the same images in the same order, so all of them call the tower together."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[Any, ...], np.ndarray] = OrderedDict()  # The longest unused comes first.
        self._bytes = 0
        self._serials: dict[int, int] = {}  # Of each living weight, by its id, which a later one may reuse.
        self._next_serial = itertools.count()

    def vectors(self, network: Network, spans: Sequence[tuple[np.ndarray, int]], length: int) -> np.ndarray | None:
        """[spans, length, width], for the ids of each (sequence, first place). None if no image is among them."""
        found = [
            (row, tile._replace(start=tile.start - first))
            for row, (ids, first) in enumerate(spans if network.tower else ())
            if ids[first : first + length].min(initial=0) < 0
            for tile in tiles_in(ids)
            if first - tile.cut.cutter.vision.tokens < tile.start < first + length
        ]
        if not (found and network.tower):
            return None
        encoded = self._encoded(network.tower, network.placement, (tile for _, tile in found))
        vectors = np.zeros((len(spans), length, network.architecture.width), network.placement.dtype)
        for row, tile in found:
            own = encoded[tile.key][tile.number][max(-tile.start, 0) : length - tile.start]
            vectors[row, max(tile.start, 0) :][: len(own)] = own
        return vectors

    def _encoded(self, tower: Tower, placement: Placement, tiles: Iterable[Tile]) -> dict[Any, np.ndarray]:
        """For each of their images: [tiles, tokens, width]."""
        state = placement.dtype, tuple(map(self._serial, weights_of(tower).values()))
        cuts = {tile.key: tile.cut for tile in tiles}
        new = [key for key in cuts if (state, key) not in self._kept]
        pixels, size = (tile for key in new for tile in cuts[key].pixels()), tiles_at_once(tower, placement)
        outputs: list[np.ndarray] = []
        while chunk := list(itertools.islice(pixels, size)):
            padded = placement.put(np.stack(chunk + chunk[:1] * (size - len(chunk))), "batch")
            outputs += list(jax.device_get(encode(tower, padded, placement))[: len(chunk)])
        in_order = iter(outputs)
        for key in new:
            self._kept[state, key] = np.stack(list(itertools.islice(in_order, cuts[key].tiles)))
            self._bytes += self._kept[state, key].nbytes
        for key in cuts:
            self._kept.move_to_end((state, key))
        wanted = {key: self._kept[state, key] for key in cuts}
        while self._bytes > KEPT_BYTES:
            self._bytes -= self._kept.popitem(last=False)[1].nbytes
        return wanted

    def _serial(self, weight: jax.Array) -> int:
        if id(weight) not in self._serials:
            self._serials[id(weight)] = next(self._next_serial)
            weakref.finalize(weight, self._serials.pop, id(weight))
        return self._serials[id(weight)]


gallery = Gallery()


def tiles_at_once(tower: Tower, placement: Placement) -> int:
    return placement.batch_shards * min(max(PATCHES_PER_SHARD // tower.sizes.patches, 1), MOST_TILES_PER_SHARD)


def _encode(tower: Tower, pixels: jax.Array, placement: Placement) -> jax.Array:
    return placement.constrain(tower(pixels, placement))  # Every host reads it.


encode = jax.jit(_encode, static_argnames="placement")


def with_images(network: Network, layout: Layout, as_pixels: bool = False) -> Layout:
    """Of a layout on the host."""
    tokens: Any = layout.tokens
    if tokens.min() >= 0:
        return layout
    assert network.tower, "A prompt has images, and this model cannot see."
    if not as_pixels:
        vectors: Any = gallery.vectors(network, [(row, 0) for row in tokens], tokens.shape[1])
        return layout._replace(images=vectors)
    sizes, found, tokens = network.tower.sizes, [list(tiles_in(row)) for row in tokens], tokens.copy()
    of_image = {key: cut.pixels() for key, cut in {tile.key: tile.cut for row in found for tile in row}.items()}
    pixels: Any = np.zeros((len(found), bucket(max(map(len, found))), 3, sizes.tile, sizes.tile), np.float32)
    for row, tiles in enumerate(found):
        for place, tile in enumerate(tiles):
            pixels[row, place] = of_image[tile.key][tile.number]
            tokens[row, tile.start :][: sizes.tokens] = ~(place * sizes.tokens + np.arange(sizes.tokens))
    return layout._replace(tokens=tokens, pixels=pixels)
