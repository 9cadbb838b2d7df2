import pytest
import torch

from sed_aug import LogMel
from sed_aug.data import SEDDataModule, synthetic_scenes
from sed_aug.training.scoring import Scorer


@pytest.fixture(scope="module")
def data():
    return SEDDataModule(synthetic_scenes(scenes={"val": 24}), label_pool=2, batch_size=24)


def scored(data, damage, median_seconds):
    scorer = Scorer(data.classes, data.label_seconds, median_seconds, collar=data.label_seconds)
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
    scorer = Scorer(data.classes, data.label_seconds, 0, collar=2 * data.label_seconds)
    for batch in data.val_dataloader():
        scorer.add(batch["clip_ids"], batch["strong"], -(-batch["lengths"] // 2))
    scores = scorer.finish(data.clips("val"))
    assert scorer.truth == {clip.id: clip.events for clip in corpus.splits["val"]}
    assert (scores["psds1"], scores["event_f1"]) == pytest.approx((1, 1))
