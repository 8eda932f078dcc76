"""What the release's manual shows still works. Its settings are in test_old_runs.py, where the release's code runs."""

import re
import runpy

import pytest
from manual import PAGES, blocks, commands, has_examples_of

import cooper_jax
from cooper_jax import config
from cooper_jax.cli import build_parser

pytestmark = [pytest.mark.slow, pytest.mark.ci]

# The methods that the release's api.md shows.
METHODS = {
    "Actor": "sample improve",
    "Policy": "load sample export update snapshot reset demonstration",
    "ProcessRM": "load score step_scores export",
    "RulePool": "check submit",
    "Verdict": "CORRECT INCORRECT UNDECIDED ERROR",
    "VerifyRM": "load score export",
}


def test_a_page_runs(page, old_manual, request):
    for name, today in PAGES.items():
        if has_examples_of(today.read_text(), old_manual[page]):
            pytest.skip(f"today's {name} has the same examples, and test_manual.py runs them")
    request.getfixturevalue("run_page")(old_manual[page])


def test_every_command_parses(old_manual):
    """This includes those that cannot run here."""
    found = [words for page in old_manual.values() for _, text in blocks(page) for words in commands(text)]
    assert found and all(build_parser().parse_args(words) for words in found)


def test_every_config_that_it_names_loads(release, old_manual):
    words = set(re.findall(r"\w[\w.]*\w", "".join(old_manual.values()).replace(".gin", "")))
    named = sorted(words & {file.stem for file in release.glob("configs/*.gin")})
    assert named and all(map(config.load_config, named))


def test_every_public_name_exists(release):
    names = runpy.run_path(str(release / "cooper_jax" / "__init__.py"))["__all__"]
    assert [name for name in names if name not in cooper_jax.__all__ or not hasattr(cooper_jax, name)] == []
    methods = [(owner, name) for owner, shown in METHODS.items() for name in shown.split()]
    assert [(owner, name) for owner, name in methods if not hasattr(getattr(cooper_jax, owner), name)] == []
