"""Training on reviewed detections, of which everything else is unknown."""

import numpy as np
import pytest
import torch

pytest.importorskip("hydra")

from sed_aug import Batch
from sed_aug.data.transforms import find_origin
from sed_aug.training.build import build
from sed_aug.training.detector import detection_loss, select_targets
from sed_aug.training.overrides import compose_config
from tests.data.files import write_table, write_tone

FIXED = "features=mel64", "model=small", "data.window_seconds=4", "data.batch_size=16"


@pytest.fixture
def with_review(tmp_path):
    """Builds a run on three labelled sites, and on the verdicts of the given recordings."""
    names = [f"{site}_1.wav" for site in "abc"]
    for name in names:
        write_tone(tmp_path / "labelled" / name, 3)
    write_table(tmp_path / "labelled/all.tsv", *((name, 1, 2, "owl") for name in names))

    def make(tables, *overrides):
        for name, rows in tables.items():
            if not (path := tmp_path / f"{name}.wav").exists():
                write_tone(path, 20)
            text = "".join(f"{row}\n" for row in ("start,end,label,confidence,valid", *rows))
            (tmp_path / f"{name}.csv").write_text(text)
        reviews = ",".join(f"'{tmp_path}/{name}.csv'" for name in tables)
        data = "data=folder", f"data.root='{tmp_path}/labelled'", f"data.reviews=[{reviews}]"
        return build(compose_config([*data, *FIXED, *overrides]))

    return make


def gradient_by_frame(batch):
    logits = torch.zeros_like(batch["strong"], requires_grad=True)
    detection_loss(logits, logits.sigmoid().mean(-1), select_targets(batch), 1.0).backward()
    return logits.grad


def test_only_what_was_reviewed_has_a_loss(with_review):
    rows = "1,3,owl,0.9,yes", "9,10,owl,0.6,no", "9,10,fox,,yes", "14,15,owl,0.8,"
    parts = with_review({"night": rows})
    assert parts.data.classes == ["owl", "fox"]
    batch = next(iter(parts.data.train_dataloader()))
    windows = {clip.id: clip for clip in parts.data.clips("train")}
    pushed = {"owl up": [], "owl down": [], "fox up": [], "fox down": []}
    for name, gradient in zip(batch["clip_ids"], gradient_by_frame(batch), strict=True):
        recording, start = find_origin(windows[name])
        if recording.known is None:
            assert gradient[:, :40].all()
            continue
        assert gradient.any()
        for row, frame in gradient.nonzero().tolist():
            way = "up" if gradient[row, frame] < 0 else "down"
            pushed[f"{parts.data.classes[row]} {way}"].append(start + (frame + 0.5) * 0.064)
    assert not pushed.pop("fox down")
    spans = [(min(times), max(times)) for times in pushed.values()]
    np.testing.assert_allclose(spans, [(1.5, 2.5), (9, 10), (9, 10)], atol=0.064)
    assert len(parts.provenance.make_record(parts.data.corpus)["trained"]) == 2


@pytest.mark.parametrize("chain", ["shift+stretch+mixup", "cutmix", "rrc+snr_mix", "paste"])
def test_unknown_frames_stay_unknown_wherever_a_chain_puts_them(with_review, chain):
    """The oracle is a twin batch, in which the class is labelled as present where it is unknown."""
    parts = with_review({"night": ("1,3,owl,0.9,yes", "9,10,owl,0.6,no")}, f"aug={chain}")
    batch = next(iter(parts.data.train_dataloader()))
    batch["pseudo_strong"] = batch["extra_strong"]["unknown"]
    for seed in range(5):
        mixed = parts.chain(Batch.from_dict(batch), np.random.default_rng(seed)).to_dict()
        could_be_present = mixed.pop("pseudo_strong") > 0
        assert could_be_present.any()
        assert not gradient_by_frame(mixed)[could_be_present].any()


def test_a_review_never_trains_on_a_held_out_site(with_review):
    tables = {f"{site}_2": ["1,2,owl,0.9,yes"] for site in "abcd"}
    with pytest.warns(UserWarning, match="2 verdicts are not used, since data.split_by"):
        splits = with_review(tables, "data.split_by=^[a-z]").data.corpus.splits
    sites = {split: {c.audio.path.name[0] for c in clips} for split, clips in splits.items()}
    assert sorted(map(len, sites.values())) == [1, 1, 2]
    assert set().union(*sites.values()) == {*"abcd"}


def test_a_pattern_on_folders_keeps_reviews_of_held_out_sites_out(tmp_path):
    names = [f"{site}/1.wav" for site in "abc"]
    for name in names:
        write_tone(tmp_path / "labelled" / name, 3)
        write_tone(tmp_path / "season" / name, 3)
        (tmp_path / "season" / name).with_suffix(".csv").write_text(
            "start,end,label,confidence,valid\n1,2,owl,0.9,yes\n"
        )
    write_table(tmp_path / "labelled/all.tsv", *((name, 1, 2, "owl") for name in names))
    reviews = ",".join(f"'{tmp_path}/season/{site}/1.csv'" for site in "abc")
    data = "data=folder", f"data.root='{tmp_path}/labelled'", f"data.reviews=[{reviews}]"
    with pytest.warns(UserWarning, match="2 verdicts are not used, since data.split_by"):
        parts = build(compose_config([*data, *FIXED, "data.split_by=^([^/]+)/"]))
    labelled, reviewed = parts.data.corpus.splits["train"]
    assert labelled.audio.path.parent.name == reviewed.audio.path.parent.name


def test_a_copy_of_a_labelled_recording_and_an_endless_detection_are_not_used(
    with_review, tmp_path
):
    (tmp_path / "copy.wav").write_bytes((tmp_path / "labelled/a_1.wav").read_bytes())
    with pytest.raises(ValueError, match=r"already have labels, as for 'owl' in .*copy\.wav"):
        with_review({"copy": ["0,1,owl,0.9,yes"]})
    with pytest.raises(ValueError, match="twice as long"):
        with_review({"night": ["1,9,owl,0.9,yes"]})
