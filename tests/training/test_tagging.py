"""Training on clip labels alone."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch

pytest.importorskip("hydra")
soundfile = pytest.importorskip("soundfile")
sklearn = pytest.importorskip("sklearn.metrics")

from sed_aug.inference import Predictor, export_onnx
from sed_aug.models import CRNN
from sed_aug.training.build import build
from sed_aug.training.long_clips import shorten_long_clips
from sed_aug.training.overrides import compose_config
from tests.training.running import TINY, results

TONES = {"high": 2500, "low": 500}


def write_clips(root, rate=8000, seconds=1.5, counts=(("train", 4), ("val", 1), ("test", 2))):
    """Each clip of a class has its tone in the middle third. Background has only noise."""
    rng, times = np.random.default_rng(0), np.arange(round(seconds * rate)) / rate
    for split, count in counts:
        for tag, hertz in (*TONES.items(), ("background", 0)):
            tone = 0.1 * np.sin(2 * np.pi * hertz * times) * (abs(times / seconds - 0.5) < 1 / 6)
            (folder := Path(root, split, tag)).mkdir(parents=True)
            for n in range(count):
                soundfile.write(folder / f"{n}.wav", tone + rng.normal(0, 0.01, len(tone)), rate)
    return "data=class_folders", f"data.root='{root}'"


def test_a_tagger_learns_classes_times_and_bands_from_clips_longer_than_its_window(train):
    quick = "model.channels=[4,8]", "model.band_pools=[4,4]", "model.hidden=8", "optim.lr=0.02"
    short = "trainer.max_epochs=20", "data.batch_size=4", "data.window_seconds=1"
    stopping = "callbacks=early_stopping", "trainer.check_val_every_n_epoch=20"
    train(*write_clips("clips", seconds=3), *quick, *short, *stopping, "hydra.run.dir=run")
    model, scores = Predictor("run"), results(Path("run"))
    paths = sorted(Path("clips/test").glob("*/*.wav"))
    found = [[*model.clip_scores(path).values()] for path in paths]
    truth = [[path.parent.name == tag for tag in TONES] for path in paths]
    assert scores["map"] == scores["accuracy"] == sklearn.average_precision_score(truth, found) == 1
    assert scores["constant_detector"]["test"]["map"] == pytest.approx(1 / 3)
    assert (Path("run") / "confusion.png").is_file()
    assert model.window_seconds == 1
    if importlib.util.find_spec("onnxruntime"):
        export_onnx("run", "model.onnx")
        session = importlib.import_module("onnxruntime").InferenceSession("model.onnx")
        samples = soundfile.read(paths[-1], dtype="float32")[0][None]
        [[exported]] = session.run(["clip_scores"], {"samples": samples})
        np.testing.assert_allclose(exported, found[-1], atol=1e-4)
    for row, (tag, hertz) in enumerate(TONES.items()):
        frames, edges = model.scores(f"clips/test/{tag}/0.wav")
        assert 0.9 < edges[frames[row].argmax()] < 2
        assert frames[row, [0, -1]].max() < frames[row].max() / 2
        assert hertz / 2 < model.bands[tag].low < hertz < model.bands[tag].high < 1.5 * hertz


@pytest.mark.parametrize(
    ("rate", "seconds", "frame"), [(16000, 1, 0.128), (16000, 0.06, 0.02), (192_000, 0.5, 0.032)]
)
def test_the_frames_follow_the_rate_and_the_clips(tmp_path, rate, seconds, frame):
    counts = ("train", 1), ("val", 1), ("test", 1)
    parts = build(compose_config(write_clips(tmp_path, rate, seconds, counts)))
    assert (parts.config.task, parts.config.monitor) == ("tagging", "map")
    assert parts.data.front_end.sample_rate == rate
    assert parts.data.label_seconds == pytest.approx(frame)


def test_timed_labels_become_tags_but_tags_cannot_score_a_detector(tmp_path):
    timed, tagged = (
        build(compose_config([*TINY, f"task={task}"])).data.clips("val")
        for task in ("detection", "tagging")
    )
    assert [{*clip.tags} for clip in tagged] == [{e.label for e in c.events} for c in timed]
    assert not any(clip.events for clip in tagged)
    with pytest.raises(ValueError, match=r"val/background/0\.wav has only tags.*task=tagging"):
        build(compose_config([*write_clips(tmp_path), "task=detection"]))


def test_a_split_with_no_negative_clip_is_refused(tmp_path):
    overrides = write_clips(tmp_path)
    for name in "high", "background":
        (tmp_path / f"val/{name}/0.wav").unlink()
    with pytest.raises(ValueError, match="all clips of val have the same tags"):
        build(compose_config(overrides))


class BandPerClass(torch.nn.Module):
    time_pool = 2

    def forward(self, features, lengths):
        return features[..., ::2]


def test_a_long_clip_keeps_the_part_of_each_tag_and_its_worst_false_alarm():
    features, weak = torch.full((2, 7, 400), -9.0), torch.zeros(2, 7)
    for band, frame in enumerate([10, 100, 170, 250, 396, 320]):
        features[0, band, frame] = 5
    weak[0, :5], features[1, :, :20] = 1, torch.randn(7, 20)
    batch = {"features": features, "weak": weak, "lengths": torch.tensor([400, 20])}
    batch |= {"strong": features[..., ::2], "teacher_features": -features}
    short = shorten_long_clips(BandPerClass(), batch, window_frames=19)
    assert short["lengths"].tolist() == [60, 20]
    assert short["features"][0].amax(1).tolist() == [5] * 6 + [-9]
    assert torch.equal(short["features"][1], features[1, :, :60])
    assert torch.equal(short["strong"], short["features"][..., ::2])
    assert torch.equal(short["teacher_features"], -short["features"])


def test_the_network_without_an_lstm_ignores_padding_and_takes_one_frame():
    torch.manual_seed(0)
    network, features = CRNN(16, 2, recurrent=None, layers=2, dropout=0), torch.randn(2, 16, 40)
    lengths, changed = torch.tensor([40, 18]), features.clone()
    changed[1, :, 18:] = 9
    torch.testing.assert_close(network(features, lengths)[1], network(changed, lengths)[1])
    alone = network.eval()(features[1:, :, :18], lengths[1:])[1]
    torch.testing.assert_close(alone, network(changed, lengths)[1][1:])
    assert CRNN(64, 2, recurrent=None)(torch.randn(1, 64, 3), torch.tensor([3]))[1].isfinite().all()
