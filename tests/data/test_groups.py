from dataclasses import replace

import pytest
import torch

from sed_aug import Batch, LogMel, Mixup
from sed_aug.data import ClipSampler, SEDDataModule, labelled_recordings
from sed_aug.data.corpus import fingerprint
from tests.data.files import write_table, write_tone
from tests.data.test_sampler import clip

SOURCES = {"real": "strong", "synthetic": "strong", "long": "strong", "tags": "weak"}
QUOTAS = {"long": 4, "unlabelled": 3, "synthetic": 2, "real": 1, "weak": 2}


def named_clips():
    kinds = [*SOURCES.items(), (None, "unlabelled")]
    return [replace(clip("a", kind), source=name) for name, kind in kinds for _ in range(8)]


def write_sources(folder):
    """Returns the entries of five sources with four recordings each."""
    for name in *SOURCES, "unlabelled":
        files = [f"{name}{number}.wav" for number in range(4)]
        for file in files:
            write_tone(folder / name / file, 0.6 if name == "long" else 0.3)
        write_table(folder / f"{name}.tsv", *[(file, 0.0, 0.3, name) for file in files])
    rows = "".join(f"tags{number}.wav\treal\n" for number in range(4))
    (folder / "tags.tsv").write_text(f"filename\tevent_labels\n{rows}")
    named = [{"name": name, "labels": f"{name}.tsv", "audio": name} for name in SOURCES]
    return [*named, {"audio": "unlabelled"}]


def test_each_source_fills_its_rows_and_mixes_only_with_itself(tmp_path):
    corpus = labelled_recordings(tmp_path, write_sources(tmp_path), None, None)
    data = SEDDataModule(corpus, LogMel(n_mels=8), quotas=QUOTAS, window_seconds=0.4, seed=0)
    assert data.sampler.groups.names == ("long", "synthetic", "real", "weak", "unlabelled")
    batch = next(iter(data.train_dataloader()))
    rows = ["long"] * 4 + ["synthetic"] * 2 + ["real"] + ["tags"] * 2 + ["unlabelled"] * 3
    assert [name.split(".")[0][:-1] for name in batch["clip_ids"]] == rows
    assert batch["groups"].tolist() == [0] * 4 + [1] * 2 + [2] + [3] * 2 + [4] * 3
    assert batch["supervision"].tolist() == [0] * 7 + [1] * 2 + [2] * 3
    streams = Batch(**{name: batch[name] for name in ("features", "weak", "groups")})
    torch.testing.assert_close(Mixup(2, 2)(streams).weak, streams.weak)

    pooled = SEDDataModule(corpus, LogMel(n_mels=8), quotas={"strong": 12, "weak": 1})
    batch = next(iter(pooled.train_dataloader()))
    assert batch["groups"].tolist() == [0] * 12 + [1]
    assert "supervision" not in batch


def test_a_source_that_is_left_out_keeps_its_number():
    clips = named_clips()
    sampler = ClipSampler(
        clips, quotas={"long": 0, "real": 1, "strong": 2, "weak": 0, "unlabelled": 0}
    )
    assert sampler.groups.names == ("long", "real", "strong", "weak", "unlabelled")
    assert [clips[at].source for at in sampler][:3] == ["real", "synthetic", "synthetic"]
    assert {clips[at].source for at in sampler.drawn_clips()} == {"real", "synthetic"}


def test_quotas_of_kinds_keep_the_order_that_checkpoints_rely_on():
    sampler = ClipSampler(named_clips(), quotas={"unlabelled": 2, "strong": 3, "weak": 1}, seed=7)
    assert sampler.order(2)[:12].tolist() == [22, 13, 6, 28, 34, 35, 19, 16, 1, 27, 37, 32]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"synthetc": 0}, "'real', 'synthetic', .* got 'synthetc'"),
        ({"real": None}, "no count for the strong clips .* add one for 'real'"),
        ({"unlabelled": None}, "add one for 'unlabelled'"),
        ({"real": 9}, "9 real clips in a batch, but the training data has 8$"),
        ({"strong": 1}, "has 0 besides the named sources"),
        ({"real": -1}, "quotas.real"),
    ],
)
def test_wrong_quotas_are_refused(changes, message):
    quotas = {name: count for name, count in (QUOTAS | changes).items() if count is not None}
    with pytest.raises(ValueError, match=message):
        ClipSampler(named_clips(), quotas=quotas)


@pytest.mark.parametrize(
    ("source", "message"), [("real", "has strong and weak clips"), ("unlabelled", "another name")]
)
def test_a_group_has_one_kind_of_labels(source, message):
    with pytest.raises(ValueError, match=message):
        ClipSampler([*named_clips(), replace(clip("a", "weak"), source=source)], quotas=QUOTAS)


def test_a_recording_in_two_sources_belongs_to_the_first_with_its_best_labels(tmp_path):
    real, *_ = write_sources(tmp_path)
    entries = [{"name": "bare", "audio": "real"}, real, real | {"name": "again"}]
    clips = labelled_recordings(tmp_path, entries, None, None).splits["train"]
    assert [each.source for each in clips] == ["real"] * 4
    assert fingerprint(clips) != fingerprint([replace(each, source="again") for each in clips])
    with pytest.raises(ValueError, match="name of an entry"):
        labelled_recordings(tmp_path, real | {"name": 2024}, None, None)
