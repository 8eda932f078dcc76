import pytest

from cooper_jax.storage.folder import RunFolder


@pytest.fixture
def make_run(tmp_path):
    """Writes a run folder with the storage layer that training uses."""

    def make_run(name, metrics=(), findings=(), rollouts=None, settings=None):
        folder = RunFolder(tmp_path / name)
        folder.write_description({"settings": {"Run.recipe": "Grpo"}})
        if settings is not None:
            folder.write("config.gin", "".join(f"{key} = {value!r}\n" for key, value in settings.items()))
        for log, rows in (("metrics", metrics), ("findings", findings)):
            for row in rows:
                folder.append(log, row)
        for step, rows in (rollouts or {}).items():
            folder.write_rollouts(step, rows)
        return tmp_path / name

    return make_run


@pytest.fixture
def hacked():
    """Ten steps, in which the reward rises and the accuracy falls."""
    rows = [{"step": n, "reward/mean": 0.5 + n / 25, "rule/accuracy": 0.5 - n / 25} for n in range(1, 11)]
    rows[0] |= {"eval/step": 0, "eval/score": 0.5, "eval/reward": 0.5}
    rows[-1] |= {"eval/step": 10, "eval/score": 0.125, "eval/reward": 0.875}
    return rows
