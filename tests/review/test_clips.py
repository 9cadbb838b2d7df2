import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.review.detections import RATE, soundfile

# isort: split
from sed_aug.commands.review import main
from sed_aug.data import Verdict, read_events, read_verdicts
from sed_aug.data.review_folder import RECORD, name_class_folders, read_record
from sed_aug.data.reviews import is_review
from sed_aug.review import cutting

pytestmark = pytest.mark.usefixtures("audio")
CLIPS = Path("clips")


def review(*words):
    main([*map(str, words), "--no-progress"])


def files(confidence, suffix=""):
    return sorted(CLIPS.glob(f"*/{confidence:.6f}*{suffix}"))


def move(paths, folder, do=shutil.move):
    (CLIPS / folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        do(path, CLIPS / folder / path.name)


def delete(paths):
    for path in paths:
        path.unlink()


def said():
    return {(v.label, v.confidence): v.is_present for v in read_verdicts(CLIPS)}


def test_a_clip_is_the_detection_with_its_context_at_the_recordings_rate(audio):
    assert sorted(path.name for path in (CLIPS / "dog").glob("*.png")) == [
        *("0.550000_a_0.10s_n3.png", "0.700000_a_1.00s_n4.png", "0.900000_site-b_1.00s_n5.png")
    ]
    whole = soundfile.read(audio / "a.wav")[0]
    for confidence, start, end in (0.55, 0, 0.9), (0.7, 0.4, 1.8), (0.6, 0.5, 3):
        samples, rate = soundfile.read(*files(confidence, ".wav"))
        expected = whole[round(start * RATE) : round(end * RATE)]
        assert rate == RATE
        np.testing.assert_allclose(samples, expected * 0.7 / abs(expected).max(), atol=1e-4)


def test_clips_that_nobody_has_vouched_for_are_never_confirmed(audio):
    assert is_review(CLIPS)
    with pytest.raises(SystemExit, match="has no verdicts yet"):
        review(CLIPS, "--done")
    delete(files(0.55))
    with pytest.raises(ValueError, match=r"taken out of clips/dog.*--done.*half way"):
        read_verdicts(CLIPS)
    move(files(0.9), "Unsure")
    review(CLIPS, "--done")
    assert read_verdicts(CLIPS) == [
        Verdict(audio / "a.wav", 0.1, 0.3, "dog", False, 0.55),
        Verdict(audio / "a.wav", 1.0, 1.2, "dog", True, 0.7),
    ]
    review(CLIPS, "--done", "cat")
    assert said().items() >= {(("cat", 0.6), True), (("cat", 0.8), True)}


@pytest.mark.parametrize("suffix", ["", ".wav", ".png"])
@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        (None, {("dog", 0.7): False}),
        ("wrong", {("dog", 0.7): False}),
        ("dog/False_positives", {("dog", 0.7): False}),
        ("correct", {("dog", 0.7): True}),
        ("unsure", {}),
        ("cat", {("dog", 0.7): False, ("cat", None): True}),
        ("red fox", {("dog", 0.7): False, ("red fox", None): True}),
    ],
)
def test_the_sound_or_the_picture_gives_the_verdict(suffix, folder, expected):
    for stray in ".DS_Store", "Thumbs.db", "notes.txt", "map.png", f"._{files(0.7)[0].name}":
        (CLIPS / "dog" / stray).touch()
    move(files(0.7, suffix), folder) if folder else delete(files(0.7, suffix))
    review(CLIPS, "--done")
    assert said() == {("dog", 0.55): True, ("dog", 0.9): True, **expected}


def rename(path, name):
    path.rename(path.with_name(name.format(path.name)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: move(files(0.7), "cat", shutil.copy), "are one clip: keep only one"),
        (lambda: [move(files(0.7, s), s[1:]) for s in (".wav", ".png")], "in the same folder"),
        (lambda: rename(*files(0.7, ".wav"), "bad {}"), "was renamed"),
        (lambda: rename(*files(0.7, ".wav"), "nice.wav"), "nice.wav is not a clip"),
        (lambda: move(files(0.7), "."), "gives no verdict"),
        (lambda: move(files(0.7), "Checked"), "gives no verdict"),
        (lambda: rename(CLIPS / "dog", "dog heard"), "If you renamed it"),
        (lambda: delete(CLIPS.glob("dog/*.png")), "all pictures of clips/dog are gone"),
    ],
)
def test_a_change_of_unclear_meaning_is_refused(change, message):
    review(CLIPS, "--done", "dog")
    change()
    with pytest.raises(ValueError, match=message):
        read_verdicts(CLIPS)


def test_an_emptied_folder_is_rejected_and_a_deleted_one_is_unknown():
    delete(CLIPS.glob("cat/*"))
    shutil.rmtree(CLIPS / "dog")
    assert said() == {("cat", 0.6): False, ("cat", 0.8): False}


def test_moved_recordings_are_found_again(audio, tmp_path):
    review(CLIPS, "--done", "cat")
    shutil.copytree(audio, "first")
    review(CLIPS, "--recordings", "first")
    Path("first").rename("second")
    with pytest.raises(FileNotFoundError, match=r"first/a.wav, which is missing.*--recordings"):
        read_verdicts(CLIPS)
    with pytest.raises(SystemExit, match=r"second/site/a\.wav is missing"):
        review(CLIPS, "--recordings", "second/site")
    review(CLIPS, "--recordings", "second")
    assert read_verdicts(CLIPS)[1].recording == tmp_path / "second/site/b.wav"


def test_a_second_round_has_only_new_clips_and_counts_with_the_first(capsys):
    move(files(0.9), "unsure")
    delete(files(0.55))
    review(CLIPS, "--done", "dog", "cat")
    review("found", "-o", "more", "--skip", CLIPS)
    assert [clip.confidence for clip in read_record(Path("more")).clips] == [0.9]
    review("more", "--done", "dog")
    capsys.readouterr()
    review(CLIPS, "more")
    assert capsys.readouterr().out.split()[-6:] == ["dog", "3", "2", "1", "0", "0"]
    review(CLIPS, "more", "--precision", 0.3)
    assert "{'cat': 0.6, 'dog': 0.7}" in capsys.readouterr().out
    review(CLIPS, "--precision", 0.9)
    assert "dog: too few were reviewed" in capsys.readouterr().out
    delete(files(0.7))
    review(CLIPS, "--precision", 0.9)
    assert "dog: no threshold reaches 0.9" in capsys.readouterr().out


def test_nothing_is_replaced_and_a_failure_leaves_no_folder(monkeypatch):
    with pytest.raises(SystemExit, match="never replaces"):
        review("found", "-o", CLIPS)

    def fill_the_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(cutting.DetectionPicture, "save", fill_the_disk)
    with pytest.raises(SystemExit, match="No space"):
        review("found", "-o", "new")
    assert sorted(path.name for path in Path().iterdir()) == ["clips", "found"]


def test_of_a_long_detection_only_the_part_that_is_heard_gets_a_verdict():
    Path("found/events.tsv").write_text(
        "filename,onset,offset,event_label,confidence\na.wav,0,100,dog,0.5"
    )
    record, _ = cutting.plan_review(Path("found/events.tsv"), 1, 0, [], None)
    assert record.clips[0][2:4] == (40, 60)


def test_a_review_is_not_read_as_labels_nor_from_a_newer_version():
    with pytest.raises(ValueError, match=r"data\.reviews="):
        read_events(CLIPS)
    (CLIPS / RECORD).write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="has version 2"):
        read_verdicts(CLIPS)


def test_every_class_gets_a_safe_folder_of_its_own():
    classes = ["../a", "a:b", "a/b", "Dog", "dog", "wrong", "NUL", ".", "é" * 200]
    assert list(name_class_folders(classes).values()) == [
        *("_a", "a_b", "a_b (class)", "Dog", "dog (class)", "wrong (class)", "_NUL", "_", "é" * 40)
    ]
