"""Reading and running a page of the manual.

Pages are run from top to bottom on a few problems. Tiny models stand in for those from the hub, and runs are cut short.
"""

import dataclasses
import glob
import importlib
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cooper_jax import config, launch
from cooper_jax.cli import main
from cooper_jax.nn import hub
from cooper_jax.records import Attempt
from cooper_jax.roles import Policy, ProcessRM
from cooper_jax.runs.bootstrap import FirstRewardModelRecipe

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
SHORT = {"steps": 2, "batch_size": 2, "group_size": 2, "samples": 2, "max_new_tokens": 8, "max_tokens": 512}
SHORT |= {
    "fsdp": 1,
    "row_length": 512,
    "decode_rows": 4,
    "workers": 1,
    "probes": 0,
    "questions": 16,
    "target_score": None,
}
BRIEF = {"train": "--steps 2", "eval": "--max-new-tokens 8 --limit 2", "collect": "--max-new-tokens 8 --limit 4"}
# These need the TPU compiler, real sizes, other hosts or the hub's data sets, and each has tests of its own.
ELSEWHERE = re.compile(r"^plan |^doctor|--coordinator|--detect-cluster| hf:")
NAMED_FILE = re.compile(r"# (\w+\.(?:py|gin))")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def commands(script):
    """Each `cooper` command's arguments. A loop's variable takes its last value."""
    for name, values in re.findall(r"for (\w+) in (.*); do", script):
        script = re.sub(rf"\$\{{?{name}\b\}}?", values.split()[-1], script)
    lines = re.findall(r"^\s*(?:\$ |PYTHONPATH=\. |srun .*? )?cooper (.*)", script.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def is_runnable(page):
    return any(language == "python" or commands(text) for language, text in blocks(page))


def examples(page):
    """The blocks that `run_page` runs, or writes to a file for others to read."""
    return [
        (language, text)
        for language, text in blocks(page)
        if language in ("python", "csv") or NAMED_FILE.match(text) or commands(text)
    ]


def has_examples_of(page, other):
    """Whether all of the other page's examples stand on this one, in their order."""
    remaining = iter(examples(page))
    return all(example in remaining for example in examples(other))


def as_verl(row):
    chat, truth = [{"role": "user", "content": row["question"]}], {"ground_truth": str(row["answer"])}
    return {"data_source": "sums", "prompt": chat, "reward_model": truth, "extra_info": {"index": row["answer"]}}


def shortened(settings):
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    inner = {name: shortened(value) for name, value in values.items() if dataclasses.is_dataclass(value)}
    return dataclasses.replace(settings, **{name: SHORT[name] for name in values.keys() & SHORT.keys()} | inner)


@pytest.fixture
def run_page(tmp_path, monkeypatch, tiny_policy_folder, tiny_reward_folder):
    """A function that runs a page's text in a small world."""
    load_config, resolve = config.load_config, launch.resolve
    tiny = dict.fromkeys((f"trained:{name}" for name in config.config_names()), str(tiny_policy_folder))
    tiny["trained:verifyrm_tiny"] = str(tiny_reward_folder)
    monkeypatch.setattr(launch, "resolve", lambda source: tiny.get(source) or resolve(source))
    monkeypatch.setattr(hub, "_download", lambda *_: tiny_policy_folder)
    monkeypatch.setattr(
        config, "load_config", lambda *given: dataclasses.replace(shortened(load_config(*given)), held_out=1)
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Policy, "reply", lambda self, requests, **_: ["No"] * len(requests))  # As a judge.
    monkeypatch.setattr(  # A policy that solves some problems, for a run that makes its own reward model.
        FirstRewardModelRecipe,
        "sample",
        lambda self, rows, samples, seed: [
            Attempt(row.question, row.reference_answer, f"A: {n}") for row in rows for n in (row.reference_answer, 0)
        ],
    )
    problems = [{"question": f"{n}+1", "answer": n + 1, "Task": f"{n}+1", "Result": n + 1} for n in range(101)]
    attempts = [{**row, "completion": f"A: {n}", "label": n == row["answer"]} for row in problems for n in (1, 2)]

    def provide(text):
        """Makes the files and runs which a piece of a page takes for granted."""
        for name in re.findall(r"(?<!--out )(?<![\w/.])(\w+\.(?:jsonl?|csv|xlsx|parquet))\b", text):
            if not Path(name).exists():  # Content decides the format, so all can be JSON Lines.
                rows = attempts if re.match("labelled|completions|example|unseen", name) else problems
                if name.startswith("steps"):
                    rows = [{"problem": f"{n}+1", "steps": ["So", "2"], "label": n % 3 - 1} for n in range(9)]
                if name == "prompts.jsonl":
                    rows = [{"prompt": f"Say {n}.", "length": 4} for n in range(20)]
                if name in ("mbpp.jsonl", "programs.jsonl"):
                    rows = [{"text": f"Add {n}.", "test_list": [f"assert add(1) == {n + 1}"]} for n in range(20)]
                    rows = [row | {"completion": "add = abs"} for row in rows] if name == "programs.jsonl" else rows
                if name == "verl.parquet":
                    pq.write_table(pa.Table.from_pylist(list(map(as_verl, problems))), name)
                    continue
                Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        for name in re.findall(r"(?<!--out )(runs/[\w.*]+)", "" if "cj.train" in text else text):
            if name.endswith("prm") and not glob.glob(name):
                ProcessRM.load(tiny_reward_folder, convert=True).export(name)
            elif name.endswith("rm") and not glob.glob(name):
                shutil.copytree(tiny_reward_folder, name)
            elif not glob.glob(name):
                launch.train(config.load_config("grpo_tiny"), name)

    def run_page(page):
        for number, (language, text) in enumerate(blocks(page)):
            if file := NAMED_FILE.match(text):
                Path(file[1]).write_text(text)
            if language == "csv":
                Path("problems.csv").write_text(text + "".join(f"{n}+1,{n + 1}\n" for n in range(20)))
            if language == "python":
                provide(text)
                Path(f"example_{number}.py").write_text(text)
                importlib.invalidate_caches()
                importlib.import_module(f"example_{number}")
            for arguments in commands(text):
                if not ELSEWHERE.search(line := " ".join(arguments)):
                    provide(line)
                    words = [str(tiny_policy_folder) if "://" in word else word for word in arguments]
                    words = [path for word in words for path in glob.glob(word) or [word]]
                    assert main([*words, *BRIEF.get(words[0], "").split()]) == 0, line

    yield run_page
    # Another page, or another version of this one, may give its modules the same names.
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)
