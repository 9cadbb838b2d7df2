"""Folders of clips, tables of tags, and splits that keep a site or a day whole."""

import shutil
from collections import defaultdict

import pytest

from sed_aug.data import class_folder_clips, folder_recordings
from tests.data.files import write_table, write_tone


def write(root, *names):
    for name in names:
        write_tone(root / f"{name}.wav", 0.05)


def tags_by_split(corpus):
    return {split: {c.id: c.tags for c in clips} for split, clips in corpus.splits.items()}


def splits_by(corpus, key):
    found = defaultdict(set)
    for split, clips in corpus.splits.items():
        for clip in clips:
            found[key(clip.id)].add(split)
    return found


def test_each_split_gets_each_class_and_background_has_none(tmp_path):
    names = [f"{tag}/{n}" for tag in ("dog", "train", "Background") for n in range(6)]
    write(tmp_path, *names, "train/night/6")
    corpus = class_folder_clips(tmp_path)
    assert corpus.classes == ["dog", "train"]
    for tags in tags_by_split(corpus).values():
        assert {("dog",), ("train",), ()} == {*tags.values()}
        for name, own in tags.items():
            assert own == (() if name.startswith("Back") else (name.split("/")[0],))
    assert sum(map(len, corpus.splits.values())) == 19


def test_given_splits_stay_and_a_missing_one_comes_from_training(tmp_path):
    write(tmp_path, *(f"clips/Train/owl/{n}" for n in range(4)), "clips/test/owl/a")
    write(tmp_path, "quiet/test/b", "quiet/c")
    splits = tags_by_split(class_folder_clips(tmp_path / "clips", "../quiet", val_share=0.01))
    assert splits["test"] == {"../quiet/test/b.wav": (), "test/owl/a.wav": ("owl",)}
    assert [name[:6] for name in splits["val"]] == ["Train/"]
    assert len(splits["train"]) == 4


def test_a_clip_in_two_folders_has_both_tags(tmp_path):
    write(tmp_path, *(f"{tag}/{n}" for tag in ("owl", "wren") for n in range(3)))
    shutil.copy(tmp_path / "owl/0.wav", tmp_path / "wren/copy.wav")
    clips = [clip for each in class_folder_clips(tmp_path).splits.values() for clip in each]
    assert sorted(c.tags for c in clips) == [("owl",)] * 2 + [("owl", "wren")] * 2 + [("wren",)] * 3


@pytest.mark.parametrize(
    ("copy", "message"),
    [
        ("test/owl/copy.wav", r"train.owl.0.wav in train and .*copy.wav in test have the same"),
        ("train/background/copy.wav", "only one is background"),
        ("train/loose.wav", "loose.wav is not in a folder of its class"),
        ("more/owl/copy.wav", "copy.wav is in none of the folders"),
        ("sed_aug_review.json", "data.reviews"),
    ],
)
def test_unclear_folders_are_refused_by_name(tmp_path, copy, message):
    write(tmp_path, "train/owl/0", "train/owl/1", "val/owl/2", "test/owl/3")
    (tmp_path / copy).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(tmp_path / "train/owl/0.wav", tmp_path / copy)
    with pytest.raises(ValueError, match=message):
        class_folder_clips(tmp_path)


def test_splits_under_other_names_are_not_taken_for_classes(tmp_path):
    write(tmp_path, "train/owl/0", "eval/owl/1")
    with pytest.raises(ValueError, match="call them train, val and test"):
        class_folder_clips(tmp_path)


def test_given_splits_must_keep_a_site_whole(tmp_path):
    write(tmp_path, "train/owl/a/0", "val/owl/b/1", "test/owl/a/2")
    with pytest.raises(ValueError, match="both of 'a'"):
        class_folder_clips(tmp_path, split_by="folder")
    (tmp_path / "test/owl/a").rename(tmp_path / "test/owl/c")
    assert class_folder_clips(tmp_path, split_by="folder").group_of["test/owl/c/2.wav"] == "c"


def test_the_largest_site_trains(tmp_path):
    write(tmp_path, *(f"owl/large/{n}" for n in range(6)), "owl/a/0", "owl/b/0")
    for seed in range(6):
        assert len(class_folder_clips(tmp_path, seed=seed, split_by="folder").splits["train"]) == 6


def test_the_rows_of_a_corrected_prediction_are_certain(tmp_path):
    write(tmp_path, *"abc")
    header = "Selection,View,Begin Time (s),End Time (s),Begin File,File Offset (s),Annotation"
    for name in "abc":
        text = f"{header},Confidence\n1,Spectrogram 1,0,0.02,{name}.wav,0,owl,0.3\n"
        (tmp_path / f"{name}.Table.1.selections.txt").write_text(text.replace(",", "\t"))
    [clip] = folder_recordings(tmp_path).splits["test"]
    assert (len(clip.true_events), clip.confidences) == (1, None)


def test_class_folders_as_recordings_get_the_right_advice(tmp_path):
    write(tmp_path, "owl/0", "wren/1")
    with pytest.raises(ValueError, match="use data=class_folders"):
        folder_recordings(tmp_path)


def test_a_table_with_only_tags_is_split(tmp_path):
    write(tmp_path / "audio", *range(6))
    rows = "".join(f"{n}.wav,{n % 5},{'dog' if n % 2 else 'cat'}\n" for n in range(6))
    (tmp_path / "tags.csv").write_text(f"filename,fold,category\n{rows}")
    for tags in tags_by_split(folder_recordings(tmp_path / "tags.csv")).values():
        assert sorted(tags.values()) == [("cat",), ("dog",)]


@pytest.mark.parametrize(
    ("split_by", "part"),
    [("folder", slice(2)), (r"_(\d{8})_", slice(5, 13)), ("s.", slice(2)), ("^[^/]+", slice(2))],
)
def test_a_site_or_a_day_stays_in_one_split(tmp_path, split_by, part):
    names = [f"s{site}/A_2024050{day}_06" for site in range(5) for day in range(4)]
    write(tmp_path, *names)
    write_table(tmp_path / "all.tsv", *((f"{name}.wav", 0, 0.02, "owl") for name in names))
    for seed in range(4):
        corpus = folder_recordings(tmp_path, seed=seed, split_by=split_by)
        groups = splits_by(corpus, lambda name: name[part]).values()
        assert {len(each) for each in groups} == {1}
        assert set().union(*groups) == {"train", "val", "test"}


def test_a_copy_joins_two_sites_across_the_class_folders(tmp_path):
    write(tmp_path, *(f"{tag}/{site}/0" for tag in ("owl", "wren") for site in "abcde"))
    shutil.copy(tmp_path / "owl/a/0.wav", tmp_path / "owl/b/copy.wav")
    for seed in range(8):
        corpus = class_folder_clips(tmp_path, seed=seed, split_by="folder")
        sites = splits_by(corpus, lambda name: name.split("/")[1])
        assert {len(each) for each in sites.values()} == {1}
        assert sites["a"] == sites["b"]


@pytest.mark.parametrize(
    ("split_by", "message"),
    [("site", "nothing in the name of .*0.wav"), ("(", "regular expression"), ("wav", "'wav'")],
)
def test_a_pattern_that_makes_no_groups_is_refused(tmp_path, split_by, message):
    write(tmp_path, *(f"owl/{n}" for n in range(4)))
    with pytest.raises(ValueError, match=message):
        class_folder_clips(tmp_path, split_by=split_by)
