"""Samples completions from several models into one file, which is the first step towards VerifyRM's data."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from cooper_jax.assistants.loading import check_model
from cooper_jax.data import fingerprint, row_of
from cooper_jax.errors import require
from cooper_jax.jobs.outputs import ResumableOutput, model_identity
from cooper_jax.nn.tokenizer import Prompt
from cooper_jax.records import Problem, Rollout

if TYPE_CHECKING:
    from cooper_jax.roles import Policy

log = logging.getLogger(__name__)

_ROWS_PER_BATCH = 128  # The most that an interruption can cost.


@dataclass(frozen=True)
class Collection:
    samples: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    max_new_tokens: int = 512
    seed: int = 0
    prompt: Prompt | None = None  # None gives each model the prompt that it was trained with.
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(self.samples >= 1, f"--samples must be at least 1, not {self.samples}.")
        require(0 <= self.temperature < float("inf"), f"--temperature must be 0 or more, not {self.temperature}.")
        require(0 < self.top_p <= 1, f"--top-p must be above 0 and at most 1, not {self.top_p}.")
        require(self.max_new_tokens >= 1, f"--max-new-tokens must be at least 1, not {self.max_new_tokens}.")
        require(0 <= self.seed < 2**31, f"--seed must be from 0 to {2**31 - 1}, not {self.seed}.")


def _load_policy(source: str, prompt: Prompt | None) -> "Policy":
    from cooper_jax.roles import Policy

    return Policy.load(source, prompt=prompt)


def collect(
    models: Sequence[str],
    problems: Sequence[Problem],
    out: Path,
    config: Collection,
    *,
    inputs: Sequence[str] = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes rows by model, then problem, then sample, going on from any that the same call wrote before.

    `inputs` are the files that `out` must not be. One model is in memory at a time.
    """
    for model in models:
        check_model(model)
    identities = [model_identity(model) for model in models]
    require(len(set(identities)) == len(models), "A model is named twice, which would repeat its rows. Use --samples.")
    if config.temperature == 0 and config.samples > 1:
        log.warning("At temperature 0 the %d samples of a problem are all the same.", config.samples)
    settings: dict[str, Any] = {
        "command": "collect",
        "models": identities,
        "data": fingerprint(problems),
        **asdict(config),
    }
    settings["stop"] = config.stop or None  # Older progress files have no stop strings or prompt, which reads as None.
    settings["prompt"] = config.prompt and config.prompt.chosen
    rows_per_model = len(problems) * config.samples
    total = rows_per_model * len(models)

    with ResumableOutput([out], settings, inputs, overwrite) as output:
        finishes = []
        for position, row in enumerate(output.rows(out)):
            problem_index, sample = divmod(position % rows_per_model, config.samples)
            fits = (row.get("question"), row.get("sample")) == (problems[problem_index].question, sample)
            output.require_own(fits and position < total, out, position + 1)
            finishes.append(row.get("finish_reason"))
        resumed = len(finishes)

        with tqdm(total=total, initial=resumed, unit="row", desc="collect", disable=None) as progress:
            for number, model in enumerate(models):
                done = len(finishes) - number * rows_per_model
                if done >= rows_per_model:
                    continue
                policy = _load_policy(model, config.prompt)
                # Batches keep their bounds on a resume, so that even rounding is as in an unbroken run.
                size = max(1, _ROWS_PER_BATCH // config.samples)
                for first in range(done // config.samples // size * size, len(problems), size):
                    rollouts = _sample(policy, problems[first : first + size], first, config)
                    rows = [_row(rollout, model, n % config.samples) for n, rollout in enumerate(rollouts)]
                    rows = rows[max(done - first * config.samples, 0) :]
                    output.append((out, row) for row in rows)
                    finishes += [row["finish_reason"] for row in rows]
                    progress.update(len(rows))
                del policy
    return {"out": str(out), "rows": total, "resumed": resumed, "truncated": finishes.count("length")}


def _sample(policy: "Policy", problems: Sequence[Problem], first_index: int, config: Collection) -> list[Rollout]:
    from cooper_jax.sampling import Sampling

    sampling = Sampling(config.temperature, top_p=config.top_p, max_new_tokens=config.max_new_tokens, stop=config.stop)
    return policy.sample(problems, config.samples, sampling, config.seed, first_index)


def _row(rollout: Rollout, model: str, sample: int) -> dict[str, Any]:
    extra = {"model": model, "sample": sample, "finish_reason": rollout.finish.value}
    return row_of(replace(rollout.attempt, extra=extra))
