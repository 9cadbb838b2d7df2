"""A checkpoint is never scored on recordings that trained it."""

import csv
import shutil
from pathlib import Path

import pytest
import torch

pytest.importorskip("hydra")

from sed_aug.data import splitting
from sed_aug.data.splitting import split_by_recording
from tests.data.files import write_table, write_tone
from tests.training.running import checkpoint, results

QUICK = "trainer.max_epochs=1", "trainer.check_val_every_n_epoch=1"
FOLDER = *QUICK, "data=folder", "data.root=all"


def write_recordings(numbers):
    for number in numbers:
        write_tone(path := Path(f"all/{number:02}.wav"), 0.5, hertz=300 + 50 * number, margin=0.3)
        path.with_suffix(".txt").write_text(f"0.3\t0.8\t{'rare' if number < 3 else 'common'}\n")


def sort_into_folders():
    for path in list(Path("all").iterdir()):
        folder = Path("all", f"site{int(path.stem) % 3}")
        folder.mkdir(exist_ok=True)
        path.rename(folder / path.name)


def names_in(run, *splits):
    rows = csv.DictReader(Path(run, "splits.tsv").read_text().splitlines(), delimiter="\t")
    return {Path(row["filename"]).stem for row in rows if row["split"] in splits}


def given_splits(**names):
    for split, stems in names.items():
        paths = [path for path in Path("all").rglob("*.wav") if path.stem in stems]
        write_table(Path(f"{split}.tsv"), *[(path, 0.3, 0.8, "common") for path in paths])
    return *QUICK, "data=tables", "data.root=.", "data.audio=.", "data.classes=[common,rare]"


@pytest.fixture
def train_earlier(train, monkeypatch):
    """As the releases that split purely at random, and kept no record."""

    def at_random(clips, fractions, seed, groups, fixed):
        return split_by_recording(clips, fractions, seed, spread_classes=False)

    def run(folder, *overrides):
        with monkeypatch.context() as patch:
            patch.setattr(splitting, "split_by_recording", at_random)
            train(*FOLDER, f"hydra.run.dir={folder}", *overrides)
        for name in "best", "last":
            stored = checkpoint(Path(folder), name)
            del stored["sed_aug_recordings"]
            torch.save(stored, f"{folder}/{name}.ckpt")

    return run


def test_a_chain_of_runs_keeps_what_trained_it_in_training(train):
    write_recordings(range(12))
    train(*FOLDER, "hydra.run.dir=first")
    trained = names_in("first", "train")
    assert len(names_in("first", "train", "val", "test")) == 12
    assert len(trained) == results(Path("first"))["clips"]["train"]

    sort_into_folders()
    scoring = *FOLDER, "checkpoint=first", "trainer.max_epochs=0"
    train(*scoring, "data.seed=5", "hydra.run.dir=scored")
    assert names_in("scored", "test") == names_in("first", "test")
    assert results(Path("scored")) == results(Path("first"))

    write_recordings(range(12, 20))
    new = given_splits(train=["12", "13"], val=["14"], test=["15"])
    train(*new, "checkpoint=first", "hydra.run.dir=second")
    third = *FOLDER, "checkpoint=second", "data.val_share=0.4", "data.test_share=0.4"
    train(*third, "hydra.run.dir=third")
    assert names_in("third", "train") >= trained | {"12", "13"}
    before = results(Path("third"))
    train(*third, "hydra.run.dir=third", "resume=true")
    assert results(Path("third")) == before

    leaky = given_splits(train=["12"], val=["14"], test=["15", min(trained)])
    with pytest.raises(SystemExit, match=rf"trained on 1 of .*{min(trained)}\.wav in test"):
        train(*leaky, "checkpoint=second", "assume_unseen=true")
    for path in list(Path("all").rglob("*.*")):
        if path.stem not in trained:
            path.unlink()
    with pytest.raises(SystemExit, match="leaves too few with events"):
        train(*scoring)


def test_the_sounds_that_scenes_were_mixed_from_are_recorded(train):
    for split in "train", "val", "test":
        write_tone(Path(f"events/{split}/dog/{split}.wav"), 0.3)
        write_tone(Path(f"backgrounds/{split}/behind_{split}.wav"), 0.3)
    scenes = "data=scenes", "data.root=.", "data.scenes={train:2,val:1,test:1}", "data.duration=1"
    train(*QUICK, *scenes, "hydra.run.dir=first")
    assert names_in("first", "train") == {"train", "behind_train"}
    Path("backgrounds/train/behind_train.wav").replace("backgrounds/val/behind_val.wav")
    write_tone(Path("backgrounds/train/new.wav"), 0.3)
    with pytest.raises(SystemExit, match=r"behind_val\.wav in val"):
        train(*QUICK, *scenes, "checkpoint=first")


def test_a_run_without_a_record_resumes_with_its_own_split(train, train_earlier):
    write_recordings(range(12))
    train_earlier("earlier")
    own = results(Path("earlier"))["data_fingerprint"]
    train(*FOLDER, "trainer.max_epochs=0", "hydra.run.dir=new")
    assert results(Path("new"))["data_fingerprint"] != own
    resume = *FOLDER, "resume=true", "hydra.run.dir=earlier"
    for epochs in 2, 3:
        train(*resume, f"trainer.max_epochs={epochs}")
        assert results(Path("earlier"))["data_fingerprint"] == own


def test_a_run_without_a_record_does_not_resume_with_a_copy_in_two_splits(train, train_earlier):
    write_recordings(range(12))
    for number in range(3, 12):
        shutil.copy("all/00.wav", f"all/{number:02}.wav")
    train_earlier("earlier")
    with pytest.raises(SystemExit, match=r"cannot resume .* have the same samples"):
        train(*FOLDER, "resume=true", "hydra.run.dir=earlier")


def test_a_checkpoint_without_a_record_is_traced_through_its_settings(train, train_earlier):
    write_recordings(range(12))
    train_earlier("earlier")
    scoring = "checkpoint=earlier", "trainer.max_epochs=0"
    train(*FOLDER, *scoring, "data.seed=5", "hydra.run.dir=reseeded")
    sort_into_folders()
    Path("all").rename("moved")
    train(*FOLDER, *scoring, "data.root=moved", "hydra.run.dir=sorted")
    for run in "reseeded", "sorted":
        assert results(Path(run)) == results(Path("earlier"))

    write_recordings(range(20, 26))
    other = *FOLDER, "data.classes=[common,rare]"
    with pytest.raises(SystemExit, match=r"does not record .* assume_unseen=true"):
        train(*other, "checkpoint=earlier")
    train(*other, "checkpoint=earlier", "assume_unseen=true", "hydra.run.dir=tuned")
    with pytest.raises(SystemExit, match="does not record"):
        train(*FOLDER, "data.root=moved", "checkpoint=tuned")


def test_background_noise_must_hold_no_scored_recording(train):
    write_recordings(range(3))
    overrides = *given_splits(train={"00"}, val={"01"}, test={"02"}), "trainer.max_epochs=1"
    overrides = *overrides, "aug=background", "aug.background.folder=noise", "hydra.run.dir=run"
    Path("noise").mkdir()
    shutil.copy("all/00.wav", "noise/wind.wav")
    shutil.copy("all/02.wav", "noise/rain.wav")
    with pytest.raises(SystemExit, match=r"rain\.wav would be mixed .*02\.wav in test"):
        train(*overrides)
    Path("noise/rain.wav").unlink()
    train(*overrides)
    assert names_in("run", "test") == {"02"}
    shutil.rmtree("noise")  # Scoring the checkpoint does not need it.
    train(*overrides, "checkpoint=run", "trainer.max_epochs=0", "hydra.run.dir=scored")
    assert results(Path("scored"))["psds2"] == results(Path("run"))["psds2"]


def test_a_run_among_the_recordings_can_be_resumed(train):
    write_recordings(range(3, 7))
    overrides = *FOLDER, "data.no_labels=empty", "hydra.run.dir=all/run", "resume=true"
    train(*overrides)
    train(*overrides, "trainer.max_epochs=2")
    assert checkpoint(Path("all/run"), "last")["epoch"] == 1
