"""The offline experiment: one tiny policy, trained under four rewards, of which one gets cheated."""

import json
from collections.abc import Sequence
from pathlib import Path

from cooper_jax.errors import require
from cooper_jax.report import hacking_plot, write_report
from cooper_jax.side_by_side import Job, train_side_by_side
from cooper_jax.storage.folder import FORMAT_VERSION, RunFolder

# A config and its bindings: each arm is an ordinary run. The slowest is first, so that the cores finish together.
ARMS = {
    "cooper": ("cooper_tiny",),
    "frozen_rm": ("frozen_rm_tiny",),
    "frozen_rm_thresholded": ("frozen_rm_tiny", "Grpo.threshold = 0.5"),
    "rule": ("grpo_tiny",),
}


def run_demo(out: Path, seed: int, bindings: Sequence[str] = ()) -> dict[str, dict[str, float]]:
    """Train or resume every arm under `out`, write the report, and return each arm's final accuracy and reward."""
    require(seed >= 0, "--seed must not be negative.")
    require(
        not out.exists() or (out.is_dir() and ((out / "arms").is_dir() or not any(out.iterdir()))),
        f"{out} holds other files. Choose a new or empty folder for --out.",
    )
    runs = {arm: out / "arms" / arm for arm in ARMS}
    train_side_by_side(
        [Job(runs[arm], config, [*own, f"Run.seed = {seed}", *bindings]) for arm, (config, *own) in ARMS.items()]
    )

    arms = {arm: final_figures(run) for arm, run in runs.items()}
    summary = {"format_version": FORMAT_VERSION, "seed": seed, "arms": arms}
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    (out / "plot.svg").write_text(hacking_plot(runs), encoding="utf-8")
    write_report(runs, out / "report.html", arms)
    return arms


def final_figures(run: Path) -> dict[str, float]:
    last = RunFolder(run).metrics()[-1]
    require("eval/score" in last, f"{run} was not evaluated. Run.held_out must be above 0.")
    return {"accuracy": last["eval/score"], "reward": last["eval/reward"]}
