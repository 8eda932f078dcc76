"""The paper's experiment as a list of commands, each of which resumes, and its table from their samples."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cooper_jax.config import load_config
from cooper_jax.data import fingerprint, question_key, read_attempts, read_problems
from cooper_jax.errors import require
from cooper_jax.evaluation.benchmark import mean_of_intervals, paired_interval
from cooper_jax.parallel import hosts
from cooper_jax.runs.settings import Run, bindings
from cooper_jax.storage.folder import RunFolder

ARMS = {"rule": "grpo_rule", "frozen_rm": "grpo_frozen_rm", "cooper_paper": "cooper_paper", "cooper": "cooper"}
VERIFIER, EPOCHS, SAMPLES_TO_LABEL = "verifyrm_qwen2.5_math_1.5b", 3, 2
UNTRAINED, MADE_FROM = "untrained", "reward_model_inputs.txt"


@dataclass(frozen=True)
class Experiment:
    out: str
    data: str
    benchmarks: Sequence[str]
    policy: str
    seeds: Sequence[int]
    rm_data: str | None = None
    reward_model: str | None = None
    writers: Sequence[str] = ()
    judge: str | None = None
    second_checker: str | None = None
    bind: Sequence[str] = ()
    rm_bind: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(len(set(self.seeds)) == len(self.seeds), "--seeds names one twice.")
        require(len(set(self.benchmarks)) == len(self.benchmarks), "--benchmarks names a file twice.")
        used = {line for arm in ARMS for line in self.bindings_of(arm)}
        load_config(f"cooper_{self.policy}", [line for line in self.bind if line not in used])  # It names the mistake.

    def bindings_of(self, arm: str) -> list[str]:
        """Each binding goes to the arms that have its setting."""
        known = {name for name, _ in bindings(load_config(f"{ARMS[arm]}_{self.policy}"))}
        known |= {name.rpartition("/")[2] for name in known}
        return [line for line in self.bind if "=" not in line or line.partition("=")[0].strip() in known]

    def settings(self, arm: str) -> Run:
        return load_config(f"{ARMS[arm]}_{self.policy}", self.bindings_of(arm))

    def at(self, name: str) -> str:
        return f"{self.out.rstrip('/')}/{name}"

    def run_of(self, arm: str, seed: int) -> str:
        return self.at(f"{arm}-{seed}")


def conduct(experiment: Experiment, call: Callable[[Sequence[str]], None]) -> dict[str, Any]:
    """`call` gives one command on every host. Returns the table's figures."""
    files = [experiment.data, *filter(None, [experiment.rm_data]), *experiment.benchmarks]
    contents = hosts.together(lambda: [fingerprint(read_problems(file)) for file in files])  # Before any slow work.
    reward_model = experiment.reward_model or _make_reward_model(experiment, contents[1], call)
    start, samples = experiment.settings("rule").model, defaultdict[str, list[str]](list)
    for seed in experiment.seeds:
        for arm in ARMS:
            run, settings = experiment.run_of(arm, seed), experiment.settings(arm)
            options = ["--data", experiment.data, "--seed", str(seed), "--out", run]
            options += ["--reward-model", reward_model] * (arm != "rule")
            call(["train", f"{ARMS[arm]}_{experiment.policy}", *options, *_as_options(experiment.bindings_of(arm))])

            command = ["eval", "--model", run, "--data", *experiment.benchmarks, *_protocol(experiment, settings)]
            command += ["--baseline", start] * (not samples)
            # Its name says what was measured, so a job that resumes can skip it, unless the run has changed.
            last = hosts.on_first(RunFolder(run).metrics)[-1]
            digest = _digest(command, last, contents)
            file = experiment.at(f"samples/{arm}-{seed}-{digest}.jsonl")
            if not hosts.on_first(RunFolder(file).path.exists):
                call([*command, "--out", file])
            samples[arm].append(file)
    return hosts.on_first(lambda: tabulate(samples, start))


def _make_reward_model(experiment: Experiment, problems: str, call: Callable[[Sequence[str]], None]) -> str:
    completions, labelled, out = map(experiment.at, ("completions.jsonl", "labelled.jsonl", "verifyrm"))
    folder, recipe = RunFolder(experiment.out), _digest(problems, list(experiment.writers), bool(experiment.judge))
    if hosts.on_first(RunFolder(out).exists):  # Once it has begun, its rows must not change.
        require(
            hosts.on_first(lambda: folder.lines(MADE_FROM)) == [recipe],
            f"{out} was made with another --rm-data, --writers or --judge. Put them back, or choose a new --out.",
        )
    else:
        writers = [word for model in experiment.writers for word in ("--model", model)]
        config = ["--config", f"grpo_rule_{experiment.policy}", *_as_options(experiment.bindings_of("rule"))]
        sizes = ["--samples", str(SAMPLES_TO_LABEL)]
        call(["collect", *config, *writers, *sizes, "--data", str(experiment.rm_data), "--out", completions])
        call(["label", completions, "--out", labelled, *(["--judge", experiment.judge] if experiment.judge else [])])
        hosts.on_first(lambda: folder.write(MADE_FROM, recipe))
    rows = hosts.on_first(lambda: len(read_attempts(labelled)))
    steps = math.ceil(EPOCHS * rows / load_config(VERIFIER, experiment.rm_bind).batch_size)
    length = [f"Run.steps = {steps}", f"reward_model/Optimizer.decay_steps = {steps}"]
    call(["train", VERIFIER, "--data", labelled, "--out", out, *_as_options([*length, *experiment.rm_bind])])
    return out


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _as_options(lines: Sequence[str]) -> list[str]:
    return [word for line in lines for word in ("-b", line)]


def _protocol(experiment: Experiment, run: Run) -> list[str]:
    values = {name: getattr(run.evaluation, name) for name in ("samples", "temperature", "top_p", "seed", "checker")}
    values |= {"second_checker": experiment.second_checker} if experiment.second_checker else {}
    return [word for name, value in values.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def tabulate(samples: Mapping[str, Sequence[str]], start: str) -> dict[str, Any]:
    """From each arm's files of samples, one for each seed. Only questions that every model answered count."""
    marks: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(list))))
    for arm, files in samples.items():
        for seed, file in enumerate(files):
            for row in read_attempts(file):
                model = (UNTRAINED, 0) if row.extra["model"] == start else (arm, seed)
                for checker in row.extra.keys() & {"right", "second_right"}:
                    marks[checker][model][row.extra["data"]][question_key(row)].append(row.extra[checker])
    figures = _figures(marks["right"], [UNTRAINED, *samples])
    return figures | (
        {"second_checker": _figures(marks["second_right"], [UNTRAINED, *samples])} if len(marks) > 1 else {}
    )


def _figures(marks: Mapping[tuple[str, int], Any], arms: Sequence[str]) -> dict[str, Any]:
    files = list(marks["rule", 0])
    common = {file: sorted(set.intersection(*(set(own[file]) for own in marks.values()))) for file in files}

    def accuracies(arm: str, file: str) -> np.ndarray:  # [seeds, questions]
        seeds = [own[file] for (name, _), own in marks.items() if name == arm]
        return np.array([[np.mean(own[question]) for question in common[file]] for own in seeds])

    rows = {}
    for arm in arms:
        by_file = np.array([accuracies(arm, file).mean(axis=1) for file in files])
        pairs = ([accuracies(each, file).mean(axis=0) for each in (arm, "rule")] for file in files)
        gain = mean_of_intervals([paired_interval(*pair) for pair in pairs])
        rows[arm] = {
            "files": dict(zip(files, by_file.mean(axis=1).tolist(), strict=True)),
            "mean": float(by_file.mean()),
            "seeds": by_file.mean(axis=0).tolist(),
            "against_rule": gain.mean,
            "against_rule_interval": [gain.low, gain.high],
        }
    return {"questions": {file: len(common[file]) for file in files}, "arms": rows}


def as_markdown(figures: Mapping[str, Any]) -> str:
    text = "Accuracy in percent, on as many questions as each heading says: any that a model trained on are left out. "
    text += "The interval is over questions, and the seeds show the luck of training.\n\n"
    second = figures.get("second_checker")
    return (
        text + "".join(_table(figures)) + ("\nBy the second checker:\n\n" + "".join(_table(second)) if second else "")
    )


def _table(figures: Mapping[str, Any]) -> Iterator[str]:
    def line(*cells: str) -> str:
        return f"| {' | '.join(cells)} |\n"

    names = ["`" + re.sub(r"[`|\s]", " ", file) + f"` ({count:,})" for file, count in figures["questions"].items()]
    yield line("Reward", *names, "Mean", "Each seed", "Against the rule (95% interval)")
    yield line(*["---"] * (len(names) + 4))
    for arm, row in figures["arms"].items():
        shares = (f"{100 * share:.2f}" for share in (*row["files"].values(), row["mean"]))
        gain = "{:+.2f} ({:+.1f} to {:+.1f})".format(
            *100 * np.array([row["against_rule"], *row["against_rule_interval"]])
        )
        yield line(arm, *shares, ", ".join(f"{100 * share:.1f}" for share in row["seeds"]), gain * (arm != "rule"))
