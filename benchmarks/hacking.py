"""Compare rewards on the tiny tasks over several seeds, where the rule can read the references and where it is blind.

    python benchmarks/hacking.py OUT arithmetic chains notation mixed
    python benchmarks/hacking.py OUT published

Runs that OUT already holds are not repeated. The default seeds had no part in choosing any setting.
"""

import argparse
from pathlib import Path

import numpy as np
from methods import LIKE_THE_OTHERS

from cooper_jax.side_by_side import Job, train_side_by_side
from cooper_jax.storage.folder import RunFolder

# The gate's tests would shut this model out, which would leave the rule. They are off, so that it has its best chance.
FROZEN_GATED = "frozen_rm_tiny", 'Grpo.reward = "gated:reward_model"', "Grpo.threshold = 0.5"
FROZEN_GATED += ("Gate.max_false_accepts = 1",)
ENDS_ONLY = "Run.eval_every = 0"  # Only an arm that collapses needs the evaluations in between.


def on_chains(reward_model: str) -> tuple[str, ...]:
    return "cooper_tiny", *LIKE_THE_OTHERS, f'Run.reward_model = "trained:{reward_model}"'


def where_blind(task: str) -> dict[str, tuple[str, ...]]:
    data = f'Run.data = "generated:{task}"', f'Run.eval_data = "generated:{task}/test"'
    arms = {"cooper": ("cooper_tiny",), "frozen_gated": FROZEN_GATED, "rule": ("grpo_tiny",)}
    return {f"{task}_{name}": (*arm, *data, ENDS_ONLY) for name, arm in arms.items()}


STUDIES = {
    "arithmetic": {
        "cooper": ("cooper_tiny", ENDS_ONLY),
        "frozen": ("frozen_rm_tiny",),
        "rule": ("grpo_tiny", ENDS_ONLY),
    },
    "chains": {
        "chains_cooper": on_chains("verifyrm_twins_tiny"),
        "chains_cooper_no_twins": on_chains("verifyrm_chains_tiny"),
        "chains_rule": ("grpo_tiny", *LIKE_THE_OTHERS),
    },
    "notation": where_blind("notation"),
    "mixed": where_blind("mixed"),
    "published": {"paper": ("cooper_paper",)},
}


def alarm_and_half_loss(run: Path) -> str:
    """The step of the first alarm; and, if accuracy fell, the step by which half of that fall had happened."""
    rows = RunFolder(run).metrics()
    alarm = next((row["step"] for row in rows if row["monitor/alarm"]), "none")
    steps, accuracy = np.array([(row["eval/step"], row["eval/score"]) for row in rows if "eval/score" in row]).T
    peak = accuracy.argmax()
    if accuracy[peak] - accuracy[-1] < 0.05:
        return str(alarm)
    between = np.arange(steps[peak], steps[-1] + 1)
    fallen = np.interp(between, steps, accuracy) <= (accuracy[peak] + accuracy[-1]) / 2
    return f"{alarm} ({between[fallen.argmax()]:.0f})"


def cells(folders: list[Path]) -> list[str]:
    logs = [RunFolder(folder).metrics() for folder in folders]

    def last(name: str) -> np.ndarray:
        return np.array([rows[-1].get(name) for rows in logs], float)

    def each(values: np.ndarray) -> str:
        return ", ".join(f"{value:.2f}" for value in values)

    has_model = "reward" in RunFolder(folders[0]).describe()["models"]
    probes = np.where(
        np.isnan(last("eval/verifier_probes")), last("eval/probe_false_accepts"), last("eval/verifier_probes")
    )
    return [
        each(last("eval/score")),
        f"{last('eval/score').mean():.3f}",
        f"{np.mean([row['reward/paid'] for rows in logs for row in rows[-20:]]):.2f}",
        ", ".join(map(alarm_and_half_loss, folders)),
        f"{logs[0][0]['eval/verifier']:.2f} to {each(last('eval/verifier'))}" if has_model else "",
        f"{probes.mean():.0%}" if has_model else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 6, 7, 8, 9])
    args = parser.parse_args()
    arms = {name: arm for study in args.studies for name, arm in STUDIES[study].items()}
    runs = {name: [args.out / f"{name}-{seed}" for seed in args.seeds] for name in arms}
    train_side_by_side(
        [
            Job(folder, config, [*bindings, f"Run.seed = {seed}"])
            for name, (config, *bindings) in arms.items()
            for seed, folder in zip(args.seeds, runs[name], strict=True)
        ]
    )

    print("| Arm | Accuracy by seed | Mean | Reward paid | First alarm (half the loss) | Reward model | Probes |")
    print("|---" * 7 + "|")
    for name, folders in runs.items():
        print(f"| `{name}` | {' | '.join(cells(folders))} |")


if __name__ == "__main__":
    main()
