import pytest

pytest.importorskip("hydra")

from hydra.core.override_parser.overrides_parser import OverridesParser

from sed_aug.commands.quoting import readable


def value_of(word):
    return OverridesParser.create().parse_override(readable(word)).value()


@pytest.mark.parametrize("name", ["données", "録音", "Take (2)", "it's #1", "a=b & c"])
def test_a_folder_can_be_named_as_it_is(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / name).mkdir()
    assert value_of(f"data.root={name}") == name
    assert value_of(f"data.root=~/{name}") == str(tmp_path / name)


def test_accents_in_lists_and_maps():
    assert value_of("data.ignore=[grünfink, 1,café noir]") == ["grünfink", 1, "café noir"]
    assert value_of("+data.names={A:Mésange,B:wren}") == {"A": "Mésange", "B": "wren"}


@pytest.mark.parametrize("word", ["a=1,2", "a=[1,2", "a='é'", "~a", "--config-dir=é", "a=${b}"])
def test_other_words_are_left_to_hydra(word):
    assert readable(word) == word
