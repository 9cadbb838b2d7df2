"""Audio that is refused, and the choice of a channel, in the commands and in training."""

import shlex

import numpy as np
import pytest
import torch

from tests.data.files import write_table
from tests.inference.models import V1, record, soundfile

# isort: split
from sed_aug.commands import check_data, predict, train
from sed_aug.data import SEDDataModule, folder_scenes, labelled_recordings
from sed_aug.features import LogMel, load_audio
from sed_aug.inference import Predictor


@pytest.fixture
def root(tmp_path):
    """Stereo recordings whose channels cancel, and under mono/ the second channel of each."""
    for seed, split in enumerate(("train", "val", "test")):
        samples = load_audio(record(tmp_path / f"mono/{split}.wav", 1, seed=seed)).numpy()
        (tmp_path / "audio").mkdir(exist_ok=True)
        stereo = np.c_[-0.9 * samples, samples]
        soundfile.write(tmp_path / f"audio/{split}.wav", stereo, 16000, "FLOAT")
        write_table(tmp_path / f"{split}.tsv", (f"{split}.wav", 0.25, 0.75, "dog"))
    return tmp_path


def first_features(corpus, **options):
    return SEDDataModule(corpus, LogMel(), **options).dataset("train")[0].signal


@pytest.mark.parametrize("window_seconds", [None, 0.5])
def test_training_and_its_cache_use_the_chosen_channel(root, window_seconds):
    with pytest.raises(ValueError, match=r"cancel.*data\.channel"):
        labelled_recordings(root)
    with pytest.raises(ValueError, match=r"channel of .*train\.wav must be at most 1"):
        labelled_recordings(root, channel=2, decode=False)
    options = {"window_seconds": window_seconds, "cache_dir": root / "cache"}
    left, right = (first_features(labelled_recordings(root, channel=n), **options) for n in (0, 1))
    assert torch.equal(right, first_features(labelled_recordings(root, audio="mono"), **options))
    assert (left - right).median() == pytest.approx(20 * np.log10(0.9), abs=0.01)


def test_scenes_use_the_chosen_channel(root):
    for kind in "audio", "mono":
        for folder in root / kind / "events/train/dog", root / kind / "backgrounds/train":
            folder.mkdir(parents=True)
            (folder / "a.wav").write_bytes((root / kind / "train.wav").read_bytes())
    with pytest.raises(ValueError, match=r"cancel.*data\.channel"):
        folder_scenes(root / "audio", scenes={"train": 1})
    chosen = folder_scenes(root / "audio", scenes={"train": 1}, channel=1)
    mono = folder_scenes(root / "mono", scenes={"train": 1})
    assert torch.equal(first_features(chosen), first_features(mono))


def test_check_data_refuses_what_training_would(root, capsys):
    with pytest.raises(SystemExit):
        check_data.main([str(root)])
    assert "data.channel=0" in capsys.readouterr().out
    check_data.main([str(root), "data.channel=0"])
    assert "would accept" in capsys.readouterr().out
    (path := root / "audio/val.wav").write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(SystemExit):
        check_data.main([str(root), "data.channel=0", "data.decode=false"])
    assert "val.wav as audio: it is truncated" in capsys.readouterr().out


def test_paths_in_suggested_commands_are_quoted(root, capsys):
    folder = root.rename(root.with_name(f"{root.name} it's $HOME"))
    with pytest.raises(SystemExit):
        check_data.main([str(folder)])
    assert f"data.root={folder}" in shlex.split(capsys.readouterr().out.splitlines()[0])
    with pytest.raises(SystemExit) as caught:
        train.main([str(folder)])
    assert shlex.split(str(caught.value).partition("write ")[2])[1] == f"data.root={folder}"


def test_predict_refuses_or_uses_the_chosen_channel(root, capsys):
    def scores(audio, output, *options):
        predict.main([str(V1), str(root / audio), "-o", str(root / output), "--scores", *options])
        return (root / output / "scores/test.tsv").read_text()

    with pytest.raises(SystemExit):
        scores("audio/test.wav", "a")
    assert "--channel 0" in capsys.readouterr().err
    assert not list((root / "a").rglob("*.tsv"))
    assert scores("audio/test.wav", "b", "--channel", "1") == scores("mono/test.wav", "c")
    (path := root / "mono/test.wav").write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(SystemExit):
        scores("mono/test.wav", "d")
    assert "it is truncated" in capsys.readouterr().err


def test_predict_uses_the_channel_that_the_model_was_trained_on(root):
    checkpoint = torch.load(V1, weights_only=True)
    checkpoint["sed_aug"]["settings"]["data"]["channel"] = 1
    torch.save(checkpoint, root / "right.ckpt")
    expected = Predictor(V1).scores(root / "mono/test.wav").scores
    found = Predictor(root / "right.ckpt").scores(root / "audio/test.wav").scores
    np.testing.assert_array_equal(found, expected)
