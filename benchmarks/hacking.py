"""Compare rewards on the tiny task over several seeds: the demo's arms, Cooper's remedies, and unreadable references.

    python benchmarks/hacking.py OUT demo veto notation --seeds 5
    python benchmarks/hacking.py OUT alternatives remedies --seeds 3

Runs that OUT already holds are not repeated. Each cell is held-out accuracy / mean reward at the end of a run.
"""

import argparse
from pathlib import Path

import numpy as np

from cooper_jax.demo import ARMS, final_figures
from cooper_jax.side_by_side import Job, train_side_by_side
from cooper_jax.storage.folder import RunFolder

NOTATION = ('Run.data = "generated:notation"', 'Run.eval_data = "generated:notation/test"')

# Each remedy is judged against this base: a shorter run, with no veto and no rewritten or degenerate variants.
SHORTER = ("cooper_tiny", "Run.steps = 250", "Cooper.veto = False")
BASE = (*SHORTER, "Augmentation.rewritten_answers = 0", "Augmentation.degenerate = 0")

STUDIES = {
    "demo": ARMS,
    "veto": {"no_veto": ("cooper_tiny", "Cooper.veto = False")},
    "alternatives": {
        "paper": ("cooper_paper",),
        "frozen_with_veto": (*ARMS["frozen_rm_thresholded"], "Grpo.veto = True"),
        "frozen_rule_first": ("frozen_rm_tiny", 'Grpo.reward = "rule-first:reward_model"'),
    },
    "remedies": {
        "base": BASE,
        "with_variants": SHORTER,
        "rule_first": (*BASE, 'Cooper.reward = "rule-first:reward_model"'),
        "floor_for_threshold": (*BASE, "Cooper.threshold = None", "Advantage.std_floor = 0.3"),
        "no_threshold": (*BASE, "Cooper.threshold = None"),
        "no_on_policy": (*BASE, "Cooper.on_policy_negatives = 0"),
        "no_decoys": (*BASE, "Cooper.decoys = 0"),
        "no_swaps": (*BASE, "Augmentation.swapped_references = 0"),
    },
    "notation": {f"notation_{arm}": (*ARMS[arm], *NOTATION) for arm in ("cooper", "rule")},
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    arms = {name: arm for study in args.studies for name, arm in STUDIES[study].items()}
    runs = {name: [args.out / f"{name}-{seed}" for seed in range(args.seeds)] for name in arms}
    train_side_by_side(
        [
            Job(runs[name][seed], config, [*bindings, f"Run.seed = {seed}"])
            for seed in range(args.seeds)
            for name, (config, *bindings) in arms.items()
        ]
    )

    print("| Arm | Accuracy / reward, by seed | Mean | First alarm (half the loss) | Probes |\n|---|---|---|---|---|")
    for name, folders in runs.items():
        figures = np.array([list(final_figures(folder).values()) for folder in folders])
        by_seed = ", ".join("{:.2f} / {:.2f}".format(*pair) for pair in figures)
        mean = "{:.3f} / {:.3f}".format(*figures.mean(axis=0))
        probes = np.mean([RunFolder(folder).metrics()[-1]["eval/probe_false_accepts"] for folder in folders])
        print(f"| `{name}` | {by_seed} | {mean} | {', '.join(map(alarm_and_half_loss, folders))} | {probes:.0%} |")


if __name__ == "__main__":
    main()
