"""A short trial of one machine, with random weights: are its kernels, sampler, training and checkpoints sound?"""

import dataclasses
import functools
import logging
import resource
import sys
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from cooper_jax.actors.actor import PolicyGradient
from cooper_jax.errors import first_line, require
from cooper_jax.nn import kernels as training_kernels
from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.lora import Lora
from cooper_jax.nn.network import Heads, Network
from cooper_jax.nn.weights import WeightSpec, specs_of, weights_of, with_weights
from cooper_jax.parallel import Placement, hosts
from cooper_jax.planning.outline import Outline
from cooper_jax.planning.rehearsal import Rehearsal
from cooper_jax.roles import Policy
from cooper_jax.roles.engine import Engine
from cooper_jax.roles.kernel_checks import fault_of
from cooper_jax.roles.meter import forward_flops, peak_rate
from cooper_jax.runs.identity import versions
from cooper_jax.runs.settings import Run
from cooper_jax.sampling import kernels as decoding_kernels
from cooper_jax.sampling.choice import Sampling
from cooper_jax.sampling.generation import finish_all
from cooper_jax.sampling.sampler import Ended, Sampler
from cooper_jax.sampling.scheduler import Request
from cooper_jax.sampling.sizes import choose_sizes
from cooper_jax.storage import checkpoints
from cooper_jax.storage.folder import RunFolder
from cooper_jax.training.losses import token_loss
from cooper_jax.training.packing import Example

PROMPT_TOKENS, GROUP_SIZE = 70, 8
NEW_TOKENS = {"cpu": 16}  # Elsewhere 80, which crosses a page and a visit to the host.
CPU_PARAMETERS = 5 * 10**7  # More would take a CPU too long.
MAX_GAP = {"float32": 1e-3, "bfloat16": 0.05}  # The mean, between the sampler's and the trainer's log-probs.

log = logging.getLogger(__name__)


class _Random(Outline):
    def network(self, heads: Heads, placement: Placement, dtype: Any, lora: Lora) -> Network:
        like = self.shapes(heads, placement, dtype, lora)

        def draw(spec: WeightSpec, dtype: Any) -> jax.Array:
            if spec.initial != "normal":
                return jnp.full(spec.shape, spec.initial == "ones", dtype)
            key = jax.random.key(zlib.crc32(spec.name.encode()))
            return (jax.random.uniform(key, spec.shape, minval=-1) * (3 / spec.shape[-1]) ** 0.5).astype(dtype)

        shapes, specs = weights_of(like), specs_of(like)
        shardings = {name: shape.sharding for name, shape in shapes.items()}
        make = jax.jit(lambda: {name: draw(specs[name], shapes[name].dtype) for name in specs}, out_shardings=shardings)
        return with_weights(like, make())


class _Offering(Engine):
    def __init__(self, origin: Outline) -> None:
        super().__init__()
        self._origin = origin

    def open(self, source: Any, roles: Sequence[str]) -> Outline:
        return self._origin


class _Trial:
    """Each check returns (ok, detail), and may add to `figures`. Each needs those before it."""

    def __init__(self, run: Run, out: str | None) -> None:
        self.run, self.out, self.figures = run, out, dict[str, Any]()
        own = getattr(run.recipe, "policy", None)
        self.settings = own if isinstance(own, PolicyGradient) else PolicyGradient()
        self.origin = _Random(run.model, "policy", Rehearsal(PROMPT_TOKENS).tokenizer)
        self.whole = self.origin.architecture
        self.placement = run.hardware.place(policy=self.whole)
        self.origin.architecture = _fitting(self.whole, self.placement, self.settings.optimizer.lora)
        self.new_tokens = NEW_TOKENS.get(self.placement.platform, 80)

    def training_kernel(self) -> tuple[bool, str]:
        fault = fault_of(training_kernels.both_ways, self.whole, self.placement)
        return not fault, f"{self.placement.attention} {fault or 'agrees with dense attention, gradients included'}"

    def decoding_kernel(self) -> tuple[bool, str]:
        if not self.placement.paged_attention:
            return True, "none is used, so the next check covers plain XLA"
        fault = fault_of(decoding_kernels.both_ways, self.whole, self.placement)
        return not fault, f"paged attention {fault or 'agrees with plain XLA'}"

    def sampler(self) -> tuple[bool, str]:
        optimizer = dataclasses.replace(self.settings.optimizer, learning_rate=1e-5, warmup_steps=0)
        with _Offering(self.origin).in_use():
            self.policy = Policy.load(self.run.model, self.placement, optimizer=optimizer)
        self._sample()
        ended, seconds = _timed(self._sample)
        self.figures["sampled_tokens_per_s"] = len(ended) * self.new_tokens / seconds
        self.examples = [Example(each.request.prompt, each.tokens) for each in ended]
        trained = np.concatenate(self.policy.log_probs(self.examples))
        gap = float(np.abs(trained - np.concatenate([each.log_probs for each in ended])).mean())
        limit = MAX_GAP[self.placement.dtype.name]
        return gap <= limit, f"its log-probs differ from the trainer's by {gap:.2g} on average, and may by {limit:g}"

    def training(self) -> tuple[bool, str]:
        step = functools.partial(self.policy.update, token_loss, self.examples)
        first, (second, seconds) = step(), _timed(step)
        passes = 2 if self.settings.optimizer.lora.rank else 3
        flops = passes * forward_flops(self.policy.network, [(each.prefix, len(each.tokens)) for each in self.examples])
        self.figures["trained_tokens_per_s"] = len(self.examples) * self.new_tokens / seconds
        self.figures["training_mfu"] = flops / seconds / peak_rate(self.placement)
        self._project()
        before, after = first["loss"], second["loss"]
        return after < before, f"one step took the loss from {before:.6g} to {after:.6g}"

    def checkpoint(self) -> tuple[bool, str]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = epath.Path(hosts.on_first(lambda: f"{self.out or scratch}/.doctor-{uuid.uuid4().hex}"))
            folder = folder if "://" in str(folder) else folder.expanduser().resolve()
            trees, before = {"policy": self.policy.weights}, self.policy.fingerprint()
            try:
                hosts.on_first(lambda: RunFolder(folder).write("made", ""))
                if not all(hosts.gather(folder.exists)):
                    return (
                        False,
                        "the hosts do not share a folder. Give --out a bucket, or a disk that all of them mount",
                    )
                save = functools.partial(checkpoints.save, folder / "checkpoints", 1, trees, {}, 1, background=False)
                self.figures["save_weights_s"] = _timed(lambda: save()())[1]
                self.policy.weights = checkpoints.restore(folder / "checkpoints", 1, trees)[0]["policy"]
                is_same = self.policy.fingerprint() == before
            finally:
                hosts.on_first(lambda: folder.rmtree(missing_ok=True))
        return is_same, f"the weights came back {'unchanged' if is_same else 'changed'}"

    def _sample(self) -> list[Ended]:
        """Every row is full, and no token ends one."""
        network, random = self.policy.network, np.random.default_rng(0)
        sizes = choose_sizes(network, self.new_tokens, free=self.policy.engine.free_memory(self.placement))
        sampler = Sampler(sizes, Sampling().choice, np.zeros((1, self.whole.vocab_size), np.int32))
        sampler.load(network)
        rows = sizes.rows * (1 if self.placement.platform == "cpu" else self.placement.batch_shards)
        prompts = random.integers(
            self.origin.tokenizer.size, size=(-(-rows // GROUP_SIZE), PROMPT_TOKENS), dtype=np.int32
        )
        return finish_all(sampler, [Request(prompts[n // GROUP_SIZE], self.new_tokens, 0, n) for n in range(rows)])

    def _project(self) -> None:
        """For the policy alone, with completions of half the limit, at the rates of these short ones."""
        run, settings, figures = self.run, self.settings, self.figures
        tokens = run.steps * run.batch_size * settings.group_size * settings.sampling.max_new_tokens / 2
        passes = 4 / 3 if settings.objective.kl else 1  # The reference model's.
        seconds = tokens * (1 / figures["sampled_tokens_per_s"] + passes / figures["trained_tokens_per_s"])
        figures["projected_hours"] = seconds / 3600 * self.whole.parameters / self.origin.architecture.parameters


def examine(run: Run, out: str | None = None) -> dict[str, Any]:
    require(run.model, "No model was named. Pass --model, or bind Run.model.")
    trial, checks = _Trial(run, out), []
    for check in (trial.training_kernel, trial.decoding_kernel, trial.sampler, trial.training, trial.checkpoint):
        name = check.__name__.replace("_", " ")
        log.info("Checking the %s.", name)
        try:
            ok, detail = check()
        except Exception as error:  # Whatever goes wrong here is the finding.
            checks.append({"name": name, "ok": False, "detail": f"{type(error).__name__}: {first_line(error)}"})
            break
        checks.append({"name": name, "ok": bool(ok), "detail": detail})
    placement, tried = trial.placement, trial.origin.architecture
    device = placement.mesh.local_devices[0]
    return {
        "ok": all(check["ok"] for check in checks),
        "machine": {
            "device": device.device_kind,
            "hosts": jax.process_count(),
            "mesh": dict(placement.mesh.shape),
            "memory_gib": placement.memory / 2**30 or None,
            "dtype": placement.dtype.name,
        },
        "versions": versions() | {"backend": device.client.platform_version},
        "model": {"name": run.model, "layers_tried": tried.layers, "layers": trial.whole.layers},
        "figures": trial.figures | {"peak_memory_gib": _peak_bytes(device) / 2**30},
        "checks": checks,
    }


def _fitting(sizes: Architecture, placement: Placement, lora: Lora) -> Architecture:
    """With as many layers as leave half of the memory free."""
    per_weight = placement.dtype.itemsize if lora.rank else 20  # With its moments and two gradients.
    room = placement.memory * placement.mesh.size / placement.mesh.shape["data"] / 2 / per_weight or CPU_PARAMETERS
    layers = int(room - dataclasses.replace(sizes, layers=0).parameters) // sizes.layer_parameters
    return dataclasses.replace(sizes, layers=min(max(layers, 1), sizes.layers))


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _peak_bytes(device: Any) -> int:
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return int((device.memory_stats() or {}).get("peak_bytes_in_use", resident))
