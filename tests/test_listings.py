import importlib.metadata
import logging
import re

import jax
import pytest

from cooper_jax.cli import COMMANDS, main
from cooper_jax.config import config_names
from cooper_jax.parallel import compiling


def test_every_config_is_listed_with_its_purpose(capsys):
    assert main(["configs"]) == 0
    rows = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line.startswith(" ")]
    assert sorted(name for name, _ in rows) == config_names()


def test_settings_are_found_by_a_word_with_their_defaults_and_notes(capsys):
    assert main(["settings", "TOP_P"]) == 0
    assert "Sampling.top_p = 1.0  # Applied after top_k." in capsys.readouterr().out.splitlines()
    assert main(["settings", "temprature"]) == 2 and "Did you mean temperature?" in capsys.readouterr().err


def test_a_note_of_several_lines_is_printed_whole(capsys):
    assert main(["settings", "std_floor"]) == 0
    assert re.search(r"std_floor = 0.0  # The least that .* answers is scaled up .* centred\.", capsys.readouterr().out)


def test_the_papers_help_describes_its_benchmarks_and_policy(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["paper", "--help"])
    shown = " ".join(capsys.readouterr().out.split())
    assert "each policy is evaluated" in shown and "default: qwen2.5_1.5b" in shown


def test_listings_and_help_use_the_manuals_words(capsys):
    assert main(["configs"]) == main(["settings"]) == 0
    for command in ("", *COMMANDS):
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), "--help"])
    assert re.findall(r"(?i).*\b(?:pays?|paid|blind)\b.*", capsys.readouterr().out) == []


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.split() == ["cooper_jax", importlib.metadata.version("cooper_jax")]


@pytest.mark.parametrize(("patience_s", "is_named"), [(0.0, True), (600.0, False)])
def test_a_slow_compilation_is_named(monkeypatch, caplog, patience_s, is_named):
    def ponder(x):
        return jax.numpy.sin(x).cumsum() + patience_s

    monkeypatch.setattr(compiling, "PATIENCE_S", patience_s)
    compiling.announce_slow_compilations()
    with caplog.at_level(logging.INFO, "cooper_jax"):
        jax.jit(ponder).lower(jax.ShapeDtypeStruct((77,), "f")).compile()
    assert ("compiling a program (ponder)" in caplog.text) == is_named
