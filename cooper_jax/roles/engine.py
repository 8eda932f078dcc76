"""All that a model asks of its devices. `cooper plan` swaps in another engine, which compiles and does not run."""

import contextlib
import contextvars
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from cooper_jax.errors import require
from cooper_jax.excerpts import count_cuts
from cooper_jax.nn.architecture import Architecture
from cooper_jax.nn.network import Network
from cooper_jax.nn.tokenizer import Tokenizer
from cooper_jax.nn.weights import weights_of, with_weights
from cooper_jax.parallel import Placement, cpu, hosts
from cooper_jax.parallel.placement import bytes_per_device
from cooper_jax.records import Assistant, Metrics
from cooper_jax.roles.kernel_checks import with_working_kernels
from cooper_jax.roles.meter import Meter
from cooper_jax.roles.origin import Origin
from cooper_jax.sampling import Sample, Sampling
from cooper_jax.sampling.generation import Session, sampler_for
from cooper_jax.sampling.scheduler import Request
from cooper_jax.training.learner import Learner
from cooper_jax.training.losses import Loss
from cooper_jax.training.packing import Batch, Example, pack, without_repeats

Readout: TypeAlias = Callable[[Network, Batch], jax.Array]  # One value per token. Hashable, like a loss.

_on_devices = weakref.WeakSet[Any]()  # Every model of this process, whichever engine it has.


class Engine:
    def __init__(self) -> None:
        self.held: Any = _on_devices
        self.least_free: dict[int, int] = {}
        self._longest_prompts: dict[tuple[Architecture, int], int] = {}
        self.meter = Meter()
        self.stand_in: Assistant | None = None  # Answers for every endpoint, in a plan.
        self.endpoint_limits: Any = None  # A run's own, for every endpoint that it opens.

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Every model that is loaded meanwhile gets this engine, even by a user's own recipe."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)

    def open(self, source: Any, roles: Sequence[str]) -> Origin:
        return Origin(source, roles)

    def checked(self, placement: Placement, architecture: Architecture) -> Placement:
        """Without any kernel that fails on these devices. A CPU runs one only if a test asks for it."""
        return placement if placement.interprets else with_working_kernels(placement, architecture)

    def hold(self, model: Any) -> None:
        """Hear of a model that stays on the devices."""
        self.held.add(model)

    def free_memory(self, placement: Placement) -> int:
        """The bytes of a device that no model takes, or 0 if its memory is unknown.

        It comes from shapes, so it counts an optimiser's state before that exists, and a plan finds the same. It never
        rises and moves in coarse steps, since the shapes of programs follow from it.
        """
        if not (memory := placement.memory):
            return 0
        weights = {id(weight): weight for model in self.held for weight in model.weights.values()}
        states = [model.learner.state_shapes for model in self.held if model.learner]
        free = memory - max(hosts.gather(lambda: bytes_per_device([weights, states])))
        self.least_free[memory] = min(max(free - free % (memory // 64), 0), self.least_free.get(memory, memory))
        return self.least_free[memory]

    def copy(self, network: Network, dtypes: Mapping[str, Any]) -> Network:
        """A network with its own copy of the named weights, which shares the others."""
        weights = weights_of(network)
        return with_weights(network, {name: jnp.array(weights[name], dtype) for name, dtype in dtypes.items()})

    def generate(
        self,
        network: Network,
        tokenizer: Tokenizer,
        prompts: Sequence[np.ndarray],
        samples: int,
        sampling: Sampling,
        seed: int,
        first_index: int = 0,
        prompt_limit: int = 0,
    ) -> list[list[Sample]]:
        """`samples` continuations of each token prefix. Neither the batch nor the mesh can change one."""
        require(samples > 0, "The number of samples must be positive.")
        if not prompts:
            return []
        requests = [
            Request(prompt, sampling.max_new_tokens, seed, problem, sample)
            for problem, prompt in enumerate(prompts, first_index)
            for sample in range(samples)
        ]
        samples_of: dict[Request, Sample] = {}
        with self.session(network, tokenizer, sampling, max(prompt_limit, *map(len, prompts))) as session:
            session.add(requests)
            while session.unfinished:
                samples_of.update(session.advance())
        flat = [samples_of[request] for request in requests]
        count_cuts(sum(len(prompt) >= network.architecture.max_positions for prompt in prompts))
        self.meter.count(network, [(each.prompt, len(samples_of[each].tokens)) for each in requests])
        self.meter.counts["sampled"] += sum(len(sample.tokens) for sample in flat)
        return [flat[start : start + samples] for start in range(0, len(flat), samples)]

    @contextlib.contextmanager
    def session(self, network: Network, tokenizer: Tokenizer, sampling: Sampling, longest: int) -> Iterator[Session]:
        """For prompts of up to `longest` tokens."""
        kind = network.architecture, sampling.max_new_tokens  # Room for the longest so far spares compiling again.
        longest = self._longest_prompts[kind] = max(longest, self._longest_prompts.get(kind, 0))
        sampler = sampler_for(network, tokenizer, sampling, longest, self.free_memory(network.placement))
        cpu.make_room(network.placement)
        with self.meter.phase(network, "sample"):
            sampler.load(network)
            yield Session(sampler, tokenizer, sampling.stop)
        self.meter.counts.update(decode_steps=sampler.decode_steps, preemptions=sampler.scheduler.preemptions)

    def read(self, network: Network, readout: Readout, examples: Sequence[Example]) -> list[np.ndarray]:
        """NaN for an example that is longer than the model's context."""
        fitting = _within_context(network, examples)
        values = dict(zip(fitting, self._read(network, readout, fitting) if fitting else (), strict=True))
        return [values[each] if each in values else np.full(len(each.tokens), np.nan) for each in examples]

    def _read(self, network: Network, readout: Readout, examples: Sequence[Example]) -> list[np.ndarray]:
        cpu.make_room(network.placement)
        distinct, copy_of = without_repeats(examples)
        packed = pack(distinct, network.placement)
        with self.meter.phase(network, "read"):
            placed = (batch.placed(network) for batch in packed.batches)
            outputs = jax.device_get(
                [cpu.in_turn(network.placement, read_batch(network, each, readout)) for each in placed]
            )
        self.meter.count(network, _sequences(distinct))
        self.meter.count_padding(packed.batches)
        values = packed.unpack(outputs)
        return [values[number] for number in copy_of]

    def update(
        self, network: Network, learner: Learner, loss: Loss, examples: Sequence[Example]
    ) -> tuple[Network, Metrics]:
        """Without any example that is longer than the model's context."""
        cpu.make_room(network.placement)
        examples = _within_context(network, examples)
        budget = learner.budget(network, self.free_memory(network.placement))
        batches = pack(examples, network.placement, budget.rows).batches if examples else []
        # The backward pass takes one product for the inputs' gradient, and one more for a weight that is trained.
        self.meter.count(network, _sequences(examples), passes=2 if learner.optimizer.lora.rank else 3)
        self.meter.count_padding(batches)
        self.meter.counts["trained"] += sum(example.size for example in examples)
        with self.meter.phase(network, "update"):
            return learner.update(network, loss, batches, budget)


_in_use = contextvars.ContextVar[Engine]("engine")


def current_engine() -> Engine:
    """That of the run or the plan that is under way. Outside one, a new engine."""
    return _in_use.get(None) or Engine()


def is_planning() -> bool:
    """A plan's rows have no columns, and its replies are made up."""
    return current_engine().stand_in is not None


def _within_context(network: Network, examples: Sequence[Example]) -> list[Example]:
    def length(example: Example) -> int:  # A prompt that fills the context gets an empty completion, and is too long.
        return len(example.prefix) + max(1, *(len(member.tokens) for member in example.members))

    fitting = [example for example in examples if length(example) <= network.architecture.max_positions]
    count_cuts(len(examples) - len(fitting))
    return fitting


def _sequences(examples: Sequence[Example]) -> list[tuple[np.ndarray, int]]:
    return [(example.prefix, len(member.tokens)) for example in examples for member in example.members]


@functools.partial(jax.jit, static_argnames="readout")
def read_batch(network: Network, batch: Batch, readout: Readout) -> jax.Array:
    return network.placement.constrain(readout(network, batch))
