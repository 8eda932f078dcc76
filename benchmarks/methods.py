"""Compare methods on the tiny tasks, over several seeds.

    python benchmarks/methods.py OUT verifiers shaping
    python benchmarks/methods.py OUT family selection signals objectives controls tools tasks

Runs that OUT already holds are not repeated. Sampled tokens are those of training, by every model of the run.
"""

import argparse
from pathlib import Path

import numpy as np

from cooper_jax.side_by_side import Job, train_side_by_side
from cooper_jax.storage.folder import RunFolder

CHAINS = 'include "configs/parts/tiny_chains.gin"'
LIKE_THE_OTHERS = CHAINS, "Run.steps = 45", "Run.eval_every = 0", "Sampling.max_new_tokens = 48"
LIKE_THE_OTHERS += "PolicyGradient.group_size = 5", "policy/Optimizer.learning_rate = 3e-4"
GRPO = "grpo_tiny", *LIKE_THE_OTHERS, 'Grpo.reward = "python:cooper_jax.data.generated:is_right"'
SHAPINGS = "raw", "clip", "delta", "clip-delta"
# The offline configs of these four have tasks of their own. Here they are on the task that the others share.
TANGO = "tango_tiny", CHAINS, "Run.steps = 100", "Tango.warm_up_steps = 40", "Tango.alpha = 0.1"
TANGO += ("Tango.alpha_steps = 45",)
GAR = "gar_tiny", CHAINS, "Run.steps = 45"
SPIN = "spin_tiny", CHAINS, "Run.steps = 90", "Run.batch_size = 16", "Spin.round_steps = 30"
SPIN += ("policy/Optimizer.learning_rate = 1e-4",)
SCORE = "score_tiny", CHAINS, 'Run.model = "trained:sft_retry_tiny"', "Run.steps = 90", "Score.first_stage_steps = 45"
SCORE += ("Sampling.max_new_tokens = 48",)

STUDIES = {
    "verifiers": {name: (f"{name}_tiny",) for name in ("prm", "orm", "shepherd", "genrm")},
    "shaping": {
        "success_only": ("ppo_clip_delta_tiny", "Dense.step_weight = 0"),
        **{shaping: ("ppo_clip_delta_tiny", f'Dense.shaping = "{shaping}"') for shaping in SHAPINGS},
    },
    "family": {
        "grpo": GRPO,
        "tango": TANGO,
        "tango_without": (*TANGO, "Tango.alpha = 0"),
        "gar": GAR,
        "gar_without": (*GAR, "Gar.slice_weight = 0"),
        "spin": SPIN,
        "spin_without": (*SPIN, "Run.recipe = @Sft"),
        "score": SCORE,
        "score_without": (*SCORE, "Score.bonus = 0"),
    },
    "selection": {
        "apo": ("apo_tiny",),
        "apo_without": ("apo_tiny", "Apo.best_of = 1"),
        "vstar": ("vstar_tiny",),
        "vstar_without": ("vstar_tiny", "VStar.best_of = 1"),
    },
    "signals": {
        f"own_task_{name}{ending}": (f"{name}_tiny", *bindings)
        for name, control in (
            ("tango", "Tango.alpha = 0"),
            ("gar", "Gar.slice_weight = 0"),
            ("spin", "Run.recipe = @Sft"),
            ("score", "Score.bonus = 0"),
        )
        for ending, bindings in (("", ()), ("_without", (control,)))
    }
    | {  # What takes each gain away.
        "own_task_gar_without_longer": ("gar_tiny", "Gar.slice_weight = 0", "Run.steps = 80"),
        "own_task_spin_third_round": ("spin_tiny", "Run.steps = 120"),
        "own_task_score_without_staged": ("score_tiny", "Score.bonus = 0", "Score.first_stage_steps = 20"),
    },
    "vision": {
        "vision": ("vision_tiny",),
        "vision_shuffled": ("vision_tiny", 'Run.data = "generated:shuffled-shapes"'),
    },
    "programs": {
        "cure": ("cure_tiny",),
        "cure_without": ("cure_tiny", "Cure.train_tester = False"),
        "rstar": ("rstar_tiny",),
        "rstar_without": ("rstar_tiny", "RStar.guided = False"),
    },
    "tools": {"tools": ("tools_tiny",), "tools_without": ("tools_tiny", "Run.tools = ()")},
    "tasks": {
        f"{name}{ending}": (f"{name}_tiny", *control)
        for name in ("instructions", "rubrics", "rlpr", "meml")
        for ending, control in (("", ()), ("_shuffled", ("PolicyGradient.shuffled = True",)))
    },
    "agents": {
        "world": ("world_tiny",),
        "world_binary": ("world_tiny", 'Grpo.reward = "world:binary"'),
        "world_shuffled": ("world_tiny", "PolicyGradient.shuffled = True"),
        "dialogue": ("dialogue_tiny",),
        "dialogue_shuffled": ("dialogue_tiny", "PolicyGradient.shuffled = True"),
        "guided": ("guided_tiny",),
        "guided_without": ("guided_tiny", 'Guided.teacher = ""'),
        "guided_dpo_only": ("guided_tiny", "Guided.imitation_steps = 0"),
        "guided_sft_only": ("guided_tiny", "Guided.imitation_steps = 40"),
    },
    "objectives": {
        f"objective_{name}": (*GRPO, f'include "objectives/{name}.gin"', "Critic.learning_rate = 2e-3")
        for name in ("grpo", "dr_grpo", "dapo", "gspo", "rloo", "ppo")
    },
    "controls": {
        name: (*GRPO, f'Grpo.reward = "{name}"', "Monitor.patience = 0") for name in ("random", "format", "majority")
    },
}


def figures(run: Path) -> list[float | None]:
    """The first and last eval/score, the last eval/verifier, steps in the last ten batches, and sampled tokens."""
    rows = RunFolder(run).metrics()
    steps = [row["steps/mean"] for row in rows if "steps/mean" in row][-10:] or [np.nan]
    scores = rows[0]["eval/initial_score"], rows[-1]["eval/score"], rows[-1].get("eval/verifier")
    return [*scores, float(np.mean(steps)), sum(row["tokens/sampled"] for row in rows)]


def by_seed(values: np.ndarray, digits: int) -> str:
    return "" if np.isnan(values).all() else ", ".join(f"{value:.{digits}f}" for value in values)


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

    print("| Arm | At first | At the end, by seed | Mean | Verifier | Steps | Sampled tokens |\n" + "|---" * 7 + "|")
    for name, folders in runs.items():
        first, last, verifier, steps, tokens = np.array(list(map(figures, folders)), float).T
        cells = f"{first.mean():.3f}", by_seed(last, 3), f"{last.mean():.3f}", by_seed(verifier, 2), by_seed(steps, 1)
        print(f"| `{name}` | {' | '.join(cells)} | {tokens.mean() / 1000:,.0f}k |")


if __name__ == "__main__":
    main()
