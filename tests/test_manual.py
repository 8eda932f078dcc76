"""The manual's commands, examples and links."""

import re
import subprocess

import pytest
from manual import PAGES, ROOT, blocks, commands, has_examples_of, is_runnable
from manual import run_page as run_page

import cooper_jax
from cooper_jax import config
from cooper_jax.cli import COMMANDS, build_parser, main
from cooper_jax.runs.identity import bindings
from cooper_jax.side_by_side import Job, train_side_by_side
from cooper_jax.storage.folder import RunFolder


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="only a git checkout knows its tracked files")
def test_every_page_that_a_tracked_file_names_exists():
    search = ["git", "-C", ROOT, "grep", "-IoE", r"docs/[[:alnum:]_-]+\.md"]
    mentions = subprocess.run(search, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [mention for mention in mentions if not (ROOT / mention.rpartition(":")[2]).exists()] == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse(page):
    for _, text in blocks(PAGES[page].read_text()):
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
        PAGES[f"{name}.md"].read_text() for name in ("configuration", "method", "recipes", "environments", "tasks")
    )
    runs = map(config.load_config, config.config_names())
    names = {name.rpartition("/")[2] for run in runs for name, _ in bindings(run)} | {"Run.recipe"}
    assert [name for name in sorted(names) if f"`{name}`" not in reference] == []
    owners = "|".join({name.partition(".")[0] for name in names})
    named = {name for page in PAGES.values() for name in re.findall(rf"\b(?:{owners})\.[a-z_2]+", page.read_text())}
    assert named <= names


def test_the_example_recipe_is_short_and_uses_only_the_public_api():
    page = PAGES["extending.md"].read_text()
    recipe = next(text for language, text in blocks(page) if language == "python")
    assert len(recipe.splitlines()) < 60 and re.findall(".*cooper_jax.*", recipe) == ["import cooper_jax as cj"]
    assert set(re.findall(r"cj\.(\w+)", recipe)) <= set(cooper_jax.__all__)
    assert all(getattr(cooper_jax, name) and f"`{name}" in page for name in cooper_jax.__all__)


def test_a_page_covers_another_only_with_all_of_its_examples_in_order():
    setup, train = "```gin\n# mine.gin\nRun.steps = 1\n```\n", "```sh\ncooper train mine.gin\n```\n"
    code, output = "```python\nprint(1)\n```\n", "```text\n1\n```\n"
    old = setup + train + output
    assert has_examples_of(code + setup + code + train, old)
    assert not any(has_examples_of(page, old) for page in (train + setup, train, setup.replace("1", "2") + train))


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("page", [name for name, page in PAGES.items() if is_runnable(page.read_text())])
def test_a_page_runs(page, run_page):
    run_page(PAGES[page].read_text())


@pytest.mark.slow
def test_cooper_learns_letters_from_the_manuals_checker(tmp_path, monkeypatch):
    """At full length, and beside the checker alone."""
    monkeypatch.delenv("XLA_FLAGS")
    (checker,) = [text for _, text in blocks(PAGES["rewards.md"].read_text()) if text.startswith("# letters.py")]
    assert len(checker.splitlines()) <= 15
    (tmp_path / "letters.py").write_text(checker)
    bound, recipes = f"Run.checker = 'python:{tmp_path}/letters.py:check'", ("Cooper", "Grpo")
    train_side_by_side(
        [Job(tmp_path / name, "cooper_letters_tiny", (bound, f"Run.recipe = @{name}")) for name in recipes]
    )
    cooper, alone = (RunFolder(tmp_path / name).metrics() for name in recipes)
    assert cooper[0]["eval/score"] == alone[0]["eval/score"] and max(row["reward/by_model"] for row in cooper) > 0.2
    assert cooper[-1]["eval/score"] > max(cooper[0]["eval/score"] + 0.1, alone[-1]["eval/score"])
