from pathlib import Path

import pytest
import torch

from sed_aug import LogMel
from sed_aug.data import Clip, SEDDataModule, synthetic_scenes
from sed_aug.data.corpus import AudioFile
from sed_aug.data.transforms import cut_into_windows
from sed_aug.events import Event
from sed_aug.training.config import ScoringConfig
from sed_aug.training.scoring import Scorer, format_results


@pytest.fixture(scope="module")
def data():
    return SEDDataModule(synthetic_scenes(scenes={"val": 24}), label_pool=2, batch_size=24)


def scored(data, damage, median_seconds):
    scorer = Scorer(
        data.classes, data.label_seconds, ScoringConfig(median_seconds, data.label_seconds)
    )
    batch = next(iter(data.val_dataloader()))
    scores = torch.cat([damage(batch["strong"]), torch.ones(24, 10, 9)], -1)
    for _ in range(2):  # as a distributed sampler repeats clips
        scorer.add(batch["clip_ids"], scores, torch.full((24,), batch["strong"].shape[-1]))
    return scorer.finish(data.clips("val"))


def test_the_labels_themselves_score_perfectly_whatever_the_padding(data):
    scores = scored(data, torch.clone, median_seconds=0)
    assert [scores[name] for name in ("psds1", "psds2", "event_f1")] == pytest.approx([1, 1, 1])
    assert scores["segment_f1"] > 0.97


def test_the_median_filter_mends_gaps(data):
    def with_gaps(labels):
        inside = labels * labels.roll(3, -1) * labels.roll(-3, -1)
        return labels - inside * (torch.arange(labels.shape[-1]) % 5 == 0)

    assert scored(data, with_gaps, median_seconds=0)["event_f1"] < 0.2
    assert scored(data, with_gaps, median_seconds=0.1)["event_f1"] == 1


@pytest.mark.parametrize("preset", ["desed", "ast"])
def test_an_event_across_windows_is_scored_as_one(preset):
    corpus = synthetic_scenes(scenes={"val": 6})
    data = SEDDataModule(corpus, LogMel.preset(preset), label_pool=2, window_seconds=0.7)
    scorer = Scorer(
        data.classes, data.label_seconds, ScoringConfig(0, collar=2 * data.label_seconds)
    )
    for batch in data.val_dataloader():
        scorer.add(batch["clip_ids"], batch["strong"], -(-batch["lengths"] // 2))
    scores = scorer.finish(data.clips("val"))
    assert scorer.truth == {clip.id: clip.events for clip in corpus.splits["val"]}
    assert (scores["psds1"], scores["event_f1"]) == pytest.approx((1, 1))


def test_the_table_shows_a_constant_detector_the_collar_and_the_unscored_classes():
    # One detection of 60 s lies on songs for a fifth: enough for PSDS2, and not for PSDS1.
    songs = Event(0, 6, "warbler"), Event(27, 33, "warbler")
    clips = cut_into_windows([Clip("a", AudioFile(Path("a.wav"), 60), songs)], 5, 0.1)
    context = Scorer(["owl", "warbler"], 0.1, ScoringConfig(collar=0.02)).compute_context(
        {"test": clips}
    )
    expected = {"psds1": 0, "psds2": 1, "event_f1": 0, "segment_f1": 2 * 12 / (12 + 60)}
    assert context["constant_detector"]["test"] == pytest.approx(expected)
    assert context["unscored_classes"] == {"test": ["owl"]}
    lines = format_results({"test": dict.fromkeys(expected, 0.5)}, context).splitlines()
    assert [" ".join(line.split()) for line in lines[2:4]] == [
        "PSDS2 0.500 1.000",
        "event F1 0.500 0.000 (collar 0.02 s)",
    ]
    assert lines[-1] == "Not in the test scores, with no example there: owl"
