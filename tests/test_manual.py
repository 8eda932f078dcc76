"""The manual's commands, examples and links.

Pages are run from top to bottom on a few problems. Tiny models stand in for those from the hub, and runs are cut short.
"""

import dataclasses
import glob
import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import cooper_jax
from cooper_jax import config, launch
from cooper_jax.cli import COMMANDS, build_parser, main
from cooper_jax.roles import Policy, ProcessRM, origin
from cooper_jax.runs.identity import bindings

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
SHORT = {"steps": 2, "batch_size": 2, "group_size": 2, "samples": 2, "max_new_tokens": 8, "max_tokens": 512}
SHORT |= {"fsdp": 1, "row_length": 512, "decode_rows": 4, "workers": 1, "probes": 0, "target_score": None}
BRIEF = {"train": "--steps 2", "eval": "--max-new-tokens 8 --limit 2", "collect": "--max-new-tokens 8 --limit 4"}
# These need the TPU compiler, other hosts or the hub's data sets, and each has tests of its own.
ELSEWHERE = re.compile(r"^plan |--coordinator|--detect-cluster| hf:")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def commands(script):
    """Each `cooper` command's arguments. A loop's variable takes its last value."""
    for name, values in re.findall(r"for (\w+) in (.*); do", script):
        script = re.sub(rf"\$\{{?{name}\b\}}?", values.split()[-1], script)
    lines = re.findall(r"^\s*(?:\$ |PYTHONPATH=\. |srun .*? )?cooper (.*)", script.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def is_runnable(page):
    return any(language == "python" or commands(text) for language, text in blocks(page))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_commands_parse(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for _, text in blocks(page):
        for arguments in commands(text):
            build_parser().parse_args(arguments)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_printed_with_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    examples = commands(capsys.readouterr().out.partition("examples:")[2])
    assert examples and all(build_parser().parse_args(arguments) for arguments in examples)


def test_the_manual_lists_every_setting_and_no_others():
    reference = "".join(
        PAGES[f"{name}.md"].read_text()
        for name in ("configuration", "method", "objectives", "step_rewards", "comparison")
    )
    runs = map(config.load_config, config.config_names())
    names = {name.rpartition("/")[2] for run in runs for name, _ in bindings(run)} | {"Run.recipe"}
    assert [name for name in sorted(names) if f"`{name}`" not in reference] == []
    owners = "|".join({name.partition(".")[0] for name in names})
    named = {name for page in PAGES.values() for name in re.findall(rf"\b(?:{owners})\.[a-z_2]+", page.read_text())}
    assert named <= names


def test_the_example_recipe_is_short_and_uses_only_the_public_api():
    (recipe,) = [text for language, text in blocks("extending.md") if language == "python"]
    assert len(recipe.splitlines()) < 60 and re.findall(".*cooper_jax.*", recipe) == ["import cooper_jax as cj"]
    assert set(re.findall(r"cj\.(\w+)", recipe)) <= set(cooper_jax.__all__)
    assert all(getattr(cooper_jax, name) and f"`{name}" in PAGES["api.md"].read_text() for name in cooper_jax.__all__)


def shortened(settings):
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    inner = {name: shortened(value) for name, value in values.items() if dataclasses.is_dataclass(value)}
    return dataclasses.replace(settings, **{name: SHORT[name] for name in values.keys() & SHORT.keys()} | inner)


@pytest.fixture
def provide(tmp_path, monkeypatch, tiny_policy_folder, tiny_reward_folder):
    """A small world, and a function that makes the files and runs which a piece of a page takes for granted."""
    load_config, resolve = config.load_config, launch.resolve
    tiny = dict.fromkeys((f"trained:{name}" for name in config.config_names()), str(tiny_policy_folder))
    tiny["trained:verifyrm_tiny"] = str(tiny_reward_folder)
    monkeypatch.setattr(launch, "resolve", lambda source: tiny.get(source) or resolve(source))
    monkeypatch.setattr(origin, "download", lambda name, weights: tiny_policy_folder)
    monkeypatch.setattr(
        config, "load_config", lambda *given: dataclasses.replace(shortened(load_config(*given)), held_out=1)
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Policy, "reply", lambda self, requests, **_: ["No"] * len(requests))  # As a judge.
    problems = [{"question": f"{n}+1", "answer": n + 1, "Task": f"{n}+1", "Result": n + 1} for n in range(101)]
    attempts = [{**row, "completion": f"A: {n}", "label": n == row["answer"]} for row in problems for n in (1, 2)]

    def provide(text):
        for name in re.findall(r"(?<!--out )(?<![\w/.])(\w+\.(?:jsonl?|csv|xlsx|parquet))\b", text):
            if not Path(name).exists():  # Content decides the format, so all can be JSON Lines.
                rows = attempts if re.match("labelled|completions|example|unseen", name) else problems
                if name.startswith("steps"):
                    rows = [{"problem": f"{n}+1", "steps": ["So", "2"], "label": n % 3 - 1} for n in range(9)]
                Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        for name in re.findall(r"(?<!--out )(runs/[\w.*]+)", "" if "cj.train" in text else text):
            if name.endswith("prm") and not glob.glob(name):
                ProcessRM.load(tiny_reward_folder, new_head=True).export(name)
            elif name.endswith("rm") and not glob.glob(name):
                shutil.copytree(tiny_reward_folder, name)
            elif not glob.glob(name):
                launch.train(config.load_config("grpo_tiny"), name)

    return provide


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("page", list(filter(is_runnable, PAGES)))
def test_a_page_runs(page, provide, tiny_policy_folder):
    for number, (language, text) in enumerate(blocks(page)):
        if file := re.match(r"# (\w+\.(?:py|gin))", text):
            Path(file[1]).write_text(text)
        if language == "csv":
            Path("problems.csv").write_text(text)
        if language == "python":
            provide(text)
            Path(f"{PAGES[page].stem}_{number}.py").write_text(text)
            importlib.invalidate_caches()
            importlib.import_module(f"{PAGES[page].stem}_{number}")
        for arguments in commands(text):
            if not ELSEWHERE.search(line := " ".join(arguments)):
                provide(line)
                words = [str(tiny_policy_folder) if "://" in word else word for word in arguments]
                words = [path for word in words for path in glob.glob(word) or [word]]
                assert main([*words, *BRIEF.get(words[0], "").split()]) == 0, line
