"""`sed-aug evaluate` on the labels of whole clips."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.commands.test_evaluate import HEADER, here, predicted, scored, table  # noqa: F401
from tests.features.conftest import one_thread, set_threads  # noqa: F401
from tests.inference.models import MEL, MODEL, record, untrained

# isort: split
from sed_aug.data.clip_score_tables import has_clip_scores, read_clip_scores
from sed_aug.data.review_folder import RECORD
from sed_aug.inference import Predictor
from sed_aug.metrics import evaluate_tags

SCORES = "filename dog cat", "a.wav 0.9 0.2", "b.wav 0.6 0.4", "c.wav 0.7 0.5"
TAGS = "filename event_labels", "a.wav dog", "b.wav cat", "c.wav "
# The dog's clip ranks first, and the cat's second; b.wav is taken for a dog.
EXPECTED = [0.75, 0.75, 0.5]


def figures(result):
    return [result[name] for name in ("map", "auroc", "accuracy")]


def make_class_folders(tags):
    for seed, clip in enumerate(tags):
        record(Path("clips", clip), 1.5, seed=seed)


def test_a_table_of_clip_scores_is_scored_against_tags_or_events(capsys):
    files = table("scores.tsv", *SCORES), table("tags.tsv", *TAGS)
    result = scored(*files)
    assert (result["task"], result["background_clips"]) == ("tagging", 1)
    assert figures(result) == EXPECTED
    assert figures(result["constant_detector"]) == [1 / 3, 0.5, 0.5]
    text = " ".join(capsys.readouterr().out.split())
    assert "cat 0.500 0.500 0.000 1 0.333 dog 1.000 1.000 1.000 1 0.333" in text
    assert "overall 0.750 0.750 0.500 2 constant 0.333 0.500 0.500" in text
    events = table("events.tsv", HEADER, "a.wav 0 1 dog", "b.wav 3 4 cat", "c.wav   ")
    assert figures(scored("scores.tsv", events)) == EXPECTED


def test_a_detectors_clip_score_is_its_highest():
    tags, rows = table("tags.tsv", *TAGS), []
    for name, dog, cat in map(str.split, SCORES[1:]):
        table(f"frames/{name[0]}.tsv", "onset offset dog cat", f"0 1 {dog} 0.1", f"1 2 0.1 {cat}")
        rows += [f"{name} 0 1 dog {dog}", f"{name} 2 3 dog 0.1", f"{name} 0 1 cat {cat}"]
    assert figures(scored("frames", tags)) == EXPECTED
    assert figures(scored(table("found.tsv", f"{HEADER} confidence", *rows), tags)) == EXPECTED
    only_a = table("found.tsv", f"{HEADER} confidence", *rows[:2])
    assert figures(scored(only_a, tags)) == [(1 + 1 / 3) / 2, 0.75, 0.5]


def test_a_taggers_folder_is_scored_by_its_clip_scores_or_as_a_detector():
    tags = {
        f"{name}/{n}.wav": {name} - {"quiet"} for name in ("cat", "dog", "quiet") for n in "123"
    }
    make_class_folders(tags)
    settings = {"features": MEL, "model": MODEL, "task": "tagging"}
    untrained("own.ckpt", settings=settings | {"scoring": {"median_seconds": 0.2}})
    predicted("clips", "--scores", "--threshold=0", checkpoint="own.ckpt")
    model = Predictor("own.ckpt")
    scores = {clip: [*model.clip_scores(f"clips/{clip}").values()] for clip in tags}
    expected = [*evaluate_tags(scores, tags, model.classes).values()]
    Path("clips/sources.txt").write_text("Recorded in the yard.\n")
    for part in "out", "out/clip_scores.tsv":
        result = scored(part, "clips", "--background", "quiet")
        assert (result["kind"], figures(result)) == ("clip scores", pytest.approx(expected))
    assert scored("out", "clips")["classes_only_in_labels"] == ["quiet"]
    assert figures(scored("out", "clips", "--ignore", "quiet")) == pytest.approx(expected)
    assert scored("out", "out/events.tsv")["event_f1"] == 1

    Path("out/clip_scores.tsv").unlink()
    with pytest.raises(SystemExit, match="belongs to these predictions and is missing"):
        scored("out", "clips")


def test_a_recording_in_two_class_folders_has_both_tags_and_classes_can_be_renamed():
    make_class_folders(["hound/a.wav", "cat/b.wav", "background/c.wav"])
    shutil.copy("clips/hound/a.wav", "clips/cat/d.wav")
    scores = table("scores.tsv", *SCORES, "d.wav 0.9 0.2")
    result = scored(scores, "clips", "--names", table("names.tsv", "hound dog"))
    assert [result["classes"][name]["clips"] for name in ("dog", "cat")] == [2, 3]


def test_reviews_and_label_files_come_before_the_names_of_folders():
    make_class_folders(["dog/a.wav", "cat/b.wav", "background/c.wav"])
    scores = table("scores.tsv", *SCORES)
    Path("clips", RECORD).touch()
    with pytest.raises(SystemExit, match="is a review"):
        scored(scores, "clips")
    Path("clips", RECORD).unlink()
    table("clips/dog/a.txt", "not a label file")
    with pytest.raises(SystemExit, match=r"a\.txt, line 1"):
        scored(scores, "clips")
    assert figures(scored(scores, "clips", "--format", "class_folders")) == EXPECTED


def test_what_only_one_side_has_is_never_left_out_unasked():
    files = table("scores.tsv", *SCORES), table("tags.tsv", *TAGS[:3], "d.wav dog,owl")
    with pytest.raises(SystemExit, match=r"(?s)no labels: c\.wav.*not predicted: d\.wav"):
        scored(*files)
    assert figures(scored(*files, "--no-labels=empty", "--no-predictions=skip")) == EXPECTED
    result = scored(*files, "--no-labels=skip", "--no-predictions=missed")
    assert (result["accuracy"], result["classes_only_in_labels"]) == (1 / 3, ["owl"])


def test_audiosets_segments_are_found_among_the_recordings():
    Path("segments.csv").write_text(
        '# YTID, start_seconds, end_seconds, positive_labels\nabcdefghij1, 30.0, 40.0, "dog,cat"\n'
    )
    record(Path("in/Yabcdefghij1.wav"), 0.1)
    scores = table("scores.tsv", SCORES[0], "Yabcdefghij1.wav 0.2 0.1")
    assert scored(scores, "segments.csv", "--audio", "in")["classes"]["cat"]["clips"] == 1


@pytest.mark.parametrize(
    "content",
    [
        "Model 3\r\n\r\nFile Name;dog;cat;Notes;\r\n;;;\r\na.wav;0,9;0,25;loud;\r\n",
        '\ufeff"","filename","fold","dog","cat"\n"1","a.wav",4,0.9,0.25',
        "dog\tcat\tfile\n90%\t25%\ta.wav\ndog\tcat\tfile\n0.9\t0.25\ta.wav\n",
    ],
)
def test_clip_scores_may_have_been_through_a_spreadsheet(content):
    (path := Path("scores.csv")).write_bytes(content.encode())
    assert has_clip_scores(path)
    scores, classes = read_clip_scores(path)
    assert (classes, list(scores)) == (["dog", "cat"], ["a.wav"])
    np.testing.assert_array_equal(scores["a.wav"], [0.9, 0.25])


@pytest.mark.parametrize(
    ("row", "arguments", "message"),
    [
        ("d.wav 0.1", "tags.tsv", r"scores\.tsv, line 5: the score of cat must be a number"),
        ("d.wav 0 1 2", "tags.tsv", "line 5: there are 4 fields under 3 columns"),
        ("a.wav 0 1", "tags.tsv", r"line 5: a\.wav already has other scores"),
        ("", "tags.tsv --threshold 0.5", "--threshold is for timed events"),
        ("", "tags.tsv --background quiet", "tags.tsv is not a folder"),
        ("", "tags.tsv --ignore dog cat", "no tag to score against"),
        ("", "owls.tsv", "no class in common"),
        ("", "list.tsv", "lists clips without labels"),
        ("", "scores.tsv", "holds clip scores: name the predictions first"),
    ],
)
def test_mistakes(row, arguments, message):
    table("tags.tsv", *TAGS)
    table("owls.tsv", TAGS[0], *(f"{name}.wav owl" for name in "abc"))
    table("list.tsv", "filename", "a.wav")
    with pytest.raises(SystemExit, match=f"Error: .*{message}"):
        scored(table("scores.tsv", *SCORES, row), *arguments.split())
