import sys
from importlib import metadata
from pathlib import Path

import pytest

pytest.importorskip("hydra")

from sed_aug.commands.main import COMMANDS, main


def output_of(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    assert stop.value.code == 0
    return capsys.readouterr().out


def test_help_lists_a_command_for_every_recipe(capsys):
    listed = output_of(capsys, "--help").partition("commands:\n")[2].partition("\n\n")[0]
    summaries = dict(line.split(maxsplit=1) for line in listed.splitlines())
    recipes = (Path(__file__).parents[2] / "recipes").glob("*.py")
    assert set(summaries) == {p.stem.removesuffix("_sed").replace("_", "-") for p in recipes}
    assert summaries["compare"].startswith("Compare the runs")


def test_version(capsys):
    assert output_of(capsys, "--version") == f"sed-aug {metadata.version('sed_aug')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_usage_line_calls_the_command_by_its_name(capsys, name):
    before = sys.argv, sys.modules["__main__"].__spec__
    with pytest.raises(SystemExit):
        main([name, "--no-such-flag"])
    assert capsys.readouterr().err.startswith(f"usage: sed-aug {name} ")
    assert (sys.argv, sys.modules["__main__"].__spec__) == before


def test_no_command_or_a_misspelt_one_is_an_error(capsys):
    with pytest.raises(SystemExit, match=r"^Error: .*Did you mean 'check-data'"):
        main(["check_data", "folder"])
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "commands:" in capsys.readouterr().err
