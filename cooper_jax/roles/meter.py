"""What the devices did in a step: how long each phase took, and how much of the work was needed."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cooper_jax.excerpts import cuts_so_far
from cooper_jax.nn.network import Network
from cooper_jax.parallel import Placement
from cooper_jax.parallel.chips import bfloat16_rate
from cooper_jax.records import Metrics
from cooper_jax.training.packing import Batch


class Meter:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.counts: Counter[str] = Counter()
        self._earlier_cuts = cuts_so_far()

    @contextlib.contextmanager
    def phase(self, network: Network, verb: str) -> Iterator[None]:
        """From the first program that a verb starts until its results are on the host."""
        name, started = f"{'policy' if network.heads.vocabulary else 'reward'}_{verb}", time.perf_counter()
        with jax.profiler.TraceAnnotation(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started

    def count(self, network: Network, sequences: Iterable[tuple[np.ndarray, int]], passes: int = 1) -> None:
        self.counts["flops"] += passes * forward_flops(network, sequences)

    def count_padding(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self.counts.update(places=batch.last.size, padding=int(np.sum(batch.is_padding)))

    def clear(self) -> None:
        self.seconds, self.counts, self._earlier_cuts = {}, Counter(), cuts_so_far()

    def report(self, step_s: float, placement: Placement) -> Metrics:
        """time/ marks the metrics that depend on the machine."""
        figures = {f"{name}_s": seconds for name, seconds in self.seconds.items()}
        figures |= {"step_s": step_s, "host_s": step_s - sum(self.seconds.values())}
        if sampling_s := self.seconds.get("policy_sample"):
            figures["sampled_tokens_per_s"] = self.counts["sampled"] / sampling_s
            if "waiting_ms" in self.counts:
                figures["waiting_share"] = self.counts["waiting_ms"] / 1000 / sampling_s
        figures["tokens_per_s"] = self.counts["trained"] / step_s
        figures["padding_share"] = self.counts["padding"] / max(self.counts["places"], 1)
        figures["mfu"] = self.counts["flops"] / (step_s * peak_rate(placement))
        counts = {"tokens/sampled": self.counts["sampled"], "tokens/cut_inputs": cuts_so_far() - self._earlier_cuts}
        counts |= {f"sampler/{name}": self.counts[name] for name in ("decode_steps", "preemptions")}
        return {f"time/{name}": value for name, value in figures.items()} | counts


def forward_flops(network: Network, sequences: Iterable[tuple[np.ndarray, int]]) -> int:
    """The least that reading (prefix, number of tokens after it) takes: each prefix once, and no logits for it."""
    sizes, pairs = network.architecture, list(sequences)
    spans = [(0, length) for length in {prefix.tobytes(): len(prefix) for prefix, _ in pairs}.values()]
    spans += [(len(prefix), count) for prefix, count in pairs]
    tokens = sum(count for _, count in spans)
    windows = Counter(kind.window or sizes.max_positions for kind in sizes.kinds)
    attended = sum(
        layers * (_pairs(start + count, window) - _pairs(start, window))
        for window, layers in windows.items()
        for start, count in spans
    )
    predicted = sum(count for _, count in pairs) if network.heads.vocabulary else 0
    in_layers = sizes.layers * tokens * sizes.used_layer_parameters + attended * 2 * sizes.heads * sizes.head_width
    return 2 * (in_layers + predicted * sizes.width * sizes.vocab_size)


def _pairs(length: int, window: int) -> int:
    """Of a query and a key that it sees, in a sequence."""
    full = min(length, window)
    return full * (full + 1) // 2 + (length - full) * window


def peak_rate(placement: Placement) -> float:
    """FLOPs a second of the whole mesh: the maker's figure where it is known, and otherwise a timed product."""
    device, devices = placement.mesh.local_devices[0], placement.mesh.size
    listed = bfloat16_rate(device) if placement.dtype == jnp.bfloat16 else None
    sharing_cores = device.platform == "cpu"
    return (listed or _timed_rate(device, placement.dtype)) * (jax.process_count() if sharing_cores else devices)


@functools.cache
def _timed_rate(device: Any, dtype: np.dtype) -> float:
    size = 1024 if device.platform == "cpu" else 4096
    matrix = jax.device_put(np.ones((size, size), dtype), device)
    precision = "highest" if dtype == jnp.float32 else None
    square = jax.jit(lambda x: jnp.matmul(x, x, precision=precision, preferred_element_type=jnp.float32))

    def seconds() -> float:
        started = time.perf_counter()
        square(matrix).block_until_ready()
        return time.perf_counter() - started

    return 2 * size**3 / min(seconds() for _ in range(5))
