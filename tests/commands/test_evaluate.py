import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.features.conftest import one_thread, set_threads  # noqa: F401
from tests.inference.models import MEL, MODEL, V1, record, untrained

# isort: split
from sed_aug import metrics
from sed_aug.commands import evaluate, predict
from sed_aug.data import score_files
from sed_aug.data.manifest import MANIFEST
from sed_aug.inference import Predictor

FIGURES = "psds1", "psds2", "event_f1", "segment_f1"
HEADER = "filename onset offset event_label"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(line.replace(" ", "\t") + "\n" for line in lines))
    return name


def scored(*arguments):
    evaluate.main([*map(str, arguments), "--json", "result.json", "--overwrite"])
    return json.loads(Path("result.json").read_text())


def with_durations(*arguments):
    rows = [f"{name}.wav 10" for name in "abc"]
    return scored(*arguments, "--durations", table("lengths.tsv", "filename duration", *rows))


def predicted(*arguments, checkpoint=V1):
    predict.main([str(checkpoint), *arguments, "-o", "out", "--no-progress"])


def figures(result):
    return [result[name] for name in FIGURES]


def test_the_desed_validation_table_against_itself(real_data):
    labels = real_data / "annotations/desed/validation.tsv"
    result = scored(labels, labels, "--durations", labels.with_name("validation_durations.tsv"))
    assert (figures(result), result["clips"], len(result["classes"])) == ([1] * 4, 1168, 10)


def test_every_output_of_predict_scores_as_the_library_does(tmp_path):
    model = Predictor(V1, threshold=0.2)
    names = ["a.wav", "site/a.flac"]
    scores = {n: model.scores(record(tmp_path / "in" / n, 30, seed=len(n))) for n in names}
    truth = {n: metrics.detect_events(scores[n], model.classes, 0.14) for n in names}
    rows = [f"{n} {a:.6f} {b:.6f} {label}" for n in names for a, b, label in truth[n]]
    labels = table("labels.tsv", HEADER, *rows)
    predict.main(
        [str(V1), "in", "-o", "out", "-f", "desed,audacity,raven", "--scores", "--threshold=0.2"]
    )
    expected = list(metrics.evaluate(scores, truth, model.classes, threshold=0.2).values())
    assert 0 < expected[2] < 1

    for part in "out", "out/scores":
        assert figures(scored(part, labels)) == pytest.approx(expected)
    for part in "events.tsv", "audacity", "raven":
        result = scored(f"out/{part}", labels)
        assert figures(result)[2:] == pytest.approx(expected[2:])
        assert result["hours"] == 1 / 60
    assert scored(labels, labels, "--audio", "in")["hours"] == 1 / 60
    beside_the_audio = table("in/labels.tsv", HEADER, *rows)
    assert scored(labels, beside_the_audio)["hours"] == 1 / 60

    Path("out", MANIFEST).unlink()  # as earlier releases wrote it
    for part in "out", "out/scores":
        assert figures(scored(part, labels, "--threshold", 0.2)) == pytest.approx(expected)


def test_the_runs_threshold_and_collar_are_used_and_shown(tmp_path, capsys):
    scoring = {"threshold": 0.0, "collar": 0.02, "median_seconds": 0.3}
    untrained("own.ckpt", settings={"features": MEL, "model": MODEL, "scoring": scoring})
    predicted(str(record(tmp_path / "a.wav", 2)), "--scores", checkpoint="own.ckpt")
    labels = table("labels.tsv", HEADER, "a.wav 0.01 2 cat", "a.wav 0.1 2 dog")
    for part in "out", "out/events.tsv":
        result = scored(part, labels)
        assert {key: result[key] for key in (*scoring, "event_f1")} == scoring | {"event_f1": 0.5}
        assert "Event F1 has a collar of 0.02 s" in capsys.readouterr().out
    assert scored("out", labels, "--collar", 0.2)["event_f1"] == 1
    assert scored("out", labels, "--threshold", 1)["event_f1"] == 0


@pytest.mark.parametrize("earlier_release", [False, True])
def test_an_earlier_models_scores_are_never_scored(tmp_path, earlier_release):
    record(tmp_path / "a.wav", 5)
    predicted("a.wav", "--scores")
    if earlier_release:
        Path("out", MANIFEST).unlink()
    predicted("a.wav", "--overwrite", "--threshold=0.2", "--median-seconds=0")
    result = scored("out", "out/events.tsv")
    assert (result["kind"], result["event_f1"]) == ("detections with confidences", 1)
    if earlier_release:
        with pytest.raises(SystemExit, match="holds none of the predictions"):
            scored("out/scores", "out/events.tsv")
        Path("out", MANIFEST).unlink()
        with pytest.raises(SystemExit, match="left from another run"):
            scored("out", "out/events.tsv")


def test_exactly_the_manifests_files_are_read(tmp_path):
    for name in "ab":
        record(tmp_path / f"in/{name}.wav", 5)
    predicted("in", "--scores", "-f", "desed,audacity", "--threshold=0.2")
    table("out/scores/c.tsv", "onset offset dog", "0 1 1")
    table("out/audacity/c.txt", "0 1 dog")
    for part in "out", "out/audacity":
        assert scored(part, "out/events.tsv")["clips"] == 2
    Path("out/scores/b.tsv").unlink()
    with pytest.raises(SystemExit, match=r"b\.tsv belongs to these predictions and is missing"):
        scored("out", "out/events.tsv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "upgrade"),
        ({"files": 1}, "cannot read"),
        ({"files": {"../x": {"recording": None, "sha256": ""}}}, "outside"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused(tmp_path, change, message):
    predicted(str(record(tmp_path / "a.wav", 1)))
    path = Path("out", MANIFEST)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SystemExit, match=message):
        scored("out", "out/events.tsv")


def test_a_namesake_from_another_folder_gets_no_score(tmp_path):
    for seed, site in enumerate(["north", "south"]):
        record(tmp_path / f"{site}/a.wav", 2, seed=seed)
    predicted("south", "--threshold=0")
    rows = "north/a.wav 1 2 siren", "south/a.wav 0 2 siren"
    with pytest.raises(SystemExit, match="no clip in common"):
        scored("out", table("north.tsv", HEADER, rows[0]))
    with pytest.raises(SystemExit, match=r"not predicted: north/a\.wav"):
        scored("out", table("both.tsv", HEADER, *rows))
    assert scored("out", "both.tsv", "--no-predictions", "skip")["event_f1"] == 1
    table("north/a.txt", "0 2 siren")
    with pytest.raises(SystemExit, match="predictions are for another file"):
        scored("out", "north")
    assert scored("out", "north", "--audio", "south")["event_f1"] == 1


def test_a_folder_that_grew_is_scored_whole_and_never_when_stale(tmp_path):
    for seed, site in enumerate(["north", "south"]):
        record(tmp_path / f"{site}/a.wav", 2, seed=seed)
    labels = table("labels.tsv", HEADER, "north/a.wav 0 2 siren", "south/a.wav 0 2 dog")
    predicted("north", "--threshold=0", "-f", "raven")
    predicted("south", "--threshold=0", "--scores")
    result = scored("out", labels)
    assert (result["clips"], result["classes"]["siren"]["overlaps"]["precision"]) == (2, 0.5)
    for part in "scores", "events.tsv":
        with pytest.raises(SystemExit, match=r"not predicted: north/a\.wav"):
            scored(f"out/{part}", labels)
    record(tmp_path / "south/a.wav", 2, seed=5)
    with pytest.raises(SystemExit, match=r"south/a\.wav differs from the recording that was pre"):
        scored("out", labels)


def test_a_predicted_clip_without_labels_is_never_left_out_unasked():
    files = (
        table("found.tsv", HEADER, "a.wav 0 1 dog", "b.wav 0 1 dog"),
        table("labels.tsv", HEADER, "a.wav 0 1 dog"),
    )
    with pytest.raises(SystemExit, match=r"no labels: b\.wav. Pass --no-labels"):
        with_durations(*files)
    assert with_durations(*files, "--no-labels", "empty")["event_f1"] == 2 / 3
    assert with_durations(*files, "--no-labels", "skip")["event_f1"] == 1


def test_a_constant_detector_is_shown(capsys):
    labels = table("labels.tsv", HEADER, "a.wav 2 4 dog")
    expected = [0, 1, 0, 2 * 2 / (2 + 10)]
    assert figures(with_durations(labels, labels)["constant_detector"]) == pytest.approx(expected)
    assert "constant 0.000 1.000 0.000 0.333" in " ".join(capsys.readouterr().out.split())


def test_precision_and_recall_by_overlap_are_shown_with_their_counts(capsys):
    labels = table("labels.tsv", HEADER, "a.wav 2 4 dog", "a.wav 8 9 dog", "b.wav 0 1 cat")
    rows = "a.wav 1 2.5 dog", "a.wav 3 5 dog", "a.wav 6 7 dog", "b.wav 0.5 9 cat"
    result = with_durations(table("found.tsv", HEADER, *rows), labels)
    assert (result["event_f1"], result["overlaps"]["precision"]) == (0, 3 / 4)
    assert result["classes"]["dog"]["overlaps"]["recall"] == 1 / 2
    text = " ".join(capsys.readouterr().out.split()).partition("by overlap")[2]
    assert "dog 0.667 (2 of 3) 0.500 (1 of 2) 4.5 s 3.0 s" in text
    assert "overall 0.750 (3 of 4) 0.667 (2 of 3) 13.0 s 4.0 s" in text
    assert "constant" not in text


@pytest.fixture
def own_events(tmp_path):
    """Predicts events with confidences on both sides of 0.5, and returns their table."""
    for seed, name in enumerate("ab"):
        record(tmp_path / f"in/{name}.wav", 8, seed=seed)
    predicted("in", "-f", "desed,raven", "--threshold=0.2", "--median-seconds=0")
    events = pd.read_csv("out/events.tsv", sep="\t")
    assert events.confidence.min() < 0.5 < events.confidence.max()
    return events


def test_a_higher_threshold_chooses_among_own_events_and_a_lower_one_is_refused(own_events):
    own_events.iloc[::2, :4].to_csv("labels.csv", index=False)
    arguments = "labels.csv", "--no-labels=empty", "--threshold"
    for threshold in 0.2, own_events.confidence.median():
        results = [scored(part, *arguments, threshold) for part in ("out", "out/raven")]
        assert results[0] == results[1]
        counts = [each["overlaps"] for each in results[0]["classes"].values()]
        above = own_events.confidence > threshold
        assert sum(each["detections"] for each in counts) == above.sum()
        assert sum(each["right"] for each in counts) == above[::2].sum()
    with pytest.raises(SystemExit, match=r"lacks the detections between --threshold 0.1 and 0.2"):
        scored("out", *arguments, 0.1)


def test_predictions_that_serve_as_labels_keep_all_their_rows(own_events):
    own_events.round(4).to_csv("copy.csv", index=False)
    shutil.copytree("out/raven", "tables")
    for labels in "out/events.tsv", "out/raven", "copy.csv", "tables":
        assert scored("out", labels)["overlaps"]["events"] == len(own_events)
    arguments = "copy.csv", "tables", "--audio", "in"
    with pytest.raises(SystemExit, match=r"may come from a detector.*confidence=null"):
        scored(*arguments)
    assert scored(*arguments, "--columns", "confidence=null")["overlaps"]["recall"] == 1
    soft = scored(*arguments, "--columns", "confidence=Confidence")
    assert soft["uncertain_labels"] == (own_events.confidence < 0.5).sum()


def test_verdicts_do_not_change_a_runs_scores_and_other_edits_are_named(own_events, capsys):
    own_events.iloc[:, :4].to_csv("labels.csv", index=False)

    def edit(events):
        events.to_csv("out/events.tsv", sep="\t", index=False)
        return scored("out", "labels.csv")

    assert scored("out", "labels.csv")["edited_files"] == []
    marked = own_events.assign(Valid=["no", *[""] * (len(own_events) - 1)])
    assert figures(edit(marked)) == [1] * 4
    result = edit(own_events[own_events.filename == "a.wav"])
    assert result["overlaps"]["recall"] == (own_events.filename == "a.wav").mean()
    assert result["edited_files"] == ["events.tsv"]
    assert "not the model's alone (1): events.tsv" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"rows for c\.wav, which predict did not write"):
        edit(own_events.replace("b.wav", "c.wav"))


def test_the_json_file_is_not_replaced_unasked():
    labels = table("labels.tsv", HEADER, "a.wav 2 4 dog")
    Path("result.json").write_text("mine")
    with pytest.raises(SystemExit, match=r"result\.json would be replaced.*--overwrite"):
        evaluate.main([labels, labels, "--json", "result.json"])
    assert Path("result.json").read_text() == "mine"


@pytest.mark.parametrize(
    "columns", [["filename=IN FILE", "onset=AT", "duration=FOR"], ["filename=0,onset=1,duration=2"]]
)
def test_the_labels_columns_and_class_can_be_named(columns):
    Path("labels.csv").write_text("IN FILE,AT,FOR\na.wav,2,3\n")
    files = table("found.tsv", HEADER, "a.wav 2 5 bat"), "labels.csv"
    assert figures(with_durations(*files, "--columns", *columns, "--label", "bat")) == [1] * 4


def test_the_labels_format_can_be_named():
    files = table("found.tsv", HEADER, "a.wav 2 5 bat"), table("a.txt", "2 5 bat")
    assert figures(with_durations(*files, "--format", "audacity")) == [1] * 4


@pytest.mark.parametrize("kind", ["events", "scores"])
def test_what_only_one_side_has_is_named_and_counted(capsys, kind):
    labels = table("labels.tsv", HEADER, "a.wav 0 1 dog", "a.wav 1 2 owl", "b.wav 0 1 dog")
    if kind == "events":
        found = table("found.tsv", HEADER, "a.wav 0 1 dog", "a.wav 0 1 cat", "c.wav 0 1 dog")
    else:
        found = "found"
        table("found/a.tsv", "onset offset dog cat", "0 1 0.9 0.9", "1 2 0.1 0.1")
        table("found/c.tsv", "onset offset dog cat", "0 1 0.9 0.9")
    options = ["--durations", table("d.tsv", "filename duration", "a.wav 2", "b.wav 1")]
    options += ["--no-labels=skip", *(["--no-predictions=missed"] if kind == "scores" else [])]
    result = scored(found, labels, *options)
    assert result["event_f1"] == (2 / 3 + 0) / 2
    assert [result["classes"][name]["psds1"] for name in ("dog", "owl", "cat")] == [0.5, 0, None]
    assert result["classes"]["cat"]["events"]["false_alarms"] == 1
    text = capsys.readouterr().out
    for line in (
        "no predictions, whose events count as missed (1): b.wav",
        "no labels, which are left out (1): c",
        "only in the labels, whose events count as missed (1): owl",
        "cannot be scored and are not in the overall figures (1): cat",
    ):
        assert line in text
    assert "overall 0.000 0.000 0.333 0.333 3 2" in " ".join(text.split())


def test_soft_labels_count_from_one_half_and_points_not_at_all():
    soft = ["a.wav 0 1 dog 0.5", "a.wav 3 4 dog 0.4", "a.wav 6 6 dog 1"]
    labels = table("soft.tsv", f"{HEADER} confidence", *soft)
    result = with_durations(table("found.tsv", HEADER, "a.wav 0 1 dog"), labels)
    assert (figures(result), result["events_without_length"]) == ([1] * 4, 1)
    assert result["uncertain_labels"] == 1
    assert figures(with_durations(labels, labels)) == [1, 1, 2 / 3, 2 / 3]
    assert figures(with_durations(labels, labels, "--threshold", 0.45)) == [1] * 4


def test_score_files_may_order_their_classes_differently():
    table("found/a.tsv", "onset offset dog cat", "0 1 1 0")
    table("found/b.tsv", "onset offset cat dog", "0 1 1 0")
    labels = table("labels.tsv", HEADER, "a.wav 0 1 dog", "b.wav 0 1 cat")
    assert figures(scored("found", labels)) == [1] * 4


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["onset offset cat", "0 1 0"], "differ in their classes"),
        (["onset offset dog", "0 1 0", "2 3 0"], "line 3 does not start where"),
        (["onset offset dog", "0 1 nan"], "line 2 has 'nan' for dog"),
        (["onset offset dog", "0 1 1", "#DIV/0! 2 1"], "line 3 has '#DIV/0!' for onset"),
        (["onset offset dog", "", "#REF! #REF! #REF!", "1 2 1"], "line 3 has '#REF!'"),
        (["onset offset dog", "0 1 1#"], "line 2 has '1#'"),
        (["onset offset dog", "0 1 2 1", "1 2 3 1"], "does not match"),
        (["onset offset dog", "0 1 1", "1 2 1 1"], "line 3"),
        (["onset offset dog", "0 1 high"], "'high'"),
        (["onset offset dog"], "rows of 3 numbers"),
        ([], "header must be"),
    ],
)
def test_faulty_score_files_are_named(lines, message):
    table("found/a.tsv", "onset offset dog", "0 1 1")
    table("found/b.tsv", *lines)
    with pytest.raises(SystemExit, match=rf"Error: .*b\.tsv.*{message}"):
        scored("found", table("labels.tsv", HEADER, "a.wav 0 1 dog", "b.wav 0 1 dog"))


@pytest.mark.parametrize("limit", ["MAX_SCORES", "MAX_FRAMES"])
def test_too_many_scores_are_refused_before_they_are_read(monkeypatch, limit):
    frames = [f"{at} {at + 1} 0.5" for at in range(20000)]
    table("found/a.tsv", "onset offset dog", *frames, "not a row")
    monkeypatch.setattr(score_files, limit, 15000)
    with pytest.raises(SystemExit, match=r"15,000 .* the limit"):
        scored("found", table("labels.tsv", HEADER, "a.wav 0 1 dog"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent a.tsv", "no file or folder absent"),
        ("a.tsv b.tsv", "no clip in common: the first has a.wav, the second b.wav"),
        ("weak.tsv a.tsv", "weak labels.* the labels second"),
        ("a.tsv scores", "frame scores: name the predictions first"),
        ("a.tsv none.tsv", "no event to score against"),
        ("b.tsv b.tsv --durations long.tsv", "none of the clips"),
        ("a.tsv a.tsv --audio .", "none of the clips"),
        ("a.tsv a.tsv --durations long.tsv", "limit is 10,000"),
        ("a.tsv a.tsv", "duration, which is unknown for a.wav: pass --audio"),
        ("a.tsv a.tsv --threshold 0.3", "needs frame scores"),
        ("scores a.tsv --durations long.tsv", "frame scores end at 1 s"),
        ("scores late.tsv", "lasts 1 s, but a labelled event starts at 600"),
        ("scores owl.tsv", "no class in common"),
        ("a.tsv a.tsv --json a.tsv", "must name a .json file"),
        ("a.tsv a.tsv --collar -1", "collar must be at least 0"),
    ],
)
def test_mistakes(arguments, message):
    for name in "ab":
        table(f"{name}.tsv", HEADER, f"{name}.wav 0 1 dog")
    table("scores/a.tsv", "onset offset dog", "0 1 0.5")
    table("none.tsv", HEADER, "a.wav   ")
    table("late.tsv", HEADER, "a.wav 600 900 dog")
    table("owl.tsv", HEADER, "a.wav 0 1 owl")
    table("weak.tsv", "filename event_labels", "a.wav dog")
    table("long.tsv", "filename duration", "a.wav 99000000")
    with pytest.raises(SystemExit, match=f"Error: .*{message}"):
        evaluate.main(arguments.split())


def test_events_with_numbers_for_labels_are_not_taken_for_frame_scores():
    events = table("a.tsv", "onset offset label", "0 1 7", "2 3 8")
    assert figures(with_durations(events, events)) == [1] * 4


@pytest.mark.parametrize(
    "content",
    [
        'Model 3\n\nonset,offset,dog,cat,\n0,1,"0,9","0,1",\n1,"2,5","0,25","0,75",\n',
        "onset,offset,dog,cat\n0,1,0.9,0.1\n1,2.5,0.25,0.75\n",
        "\ufeffOnset;Offset;dog;cat\r\n;;;\r\n0;1;0,9;0,1\r\n1;2,5;0,25;0,75\r\n;;;\r\n",
        '\n"onset"\t"offset"\t"dog"\t"cat"\n"0"\t"1"\t"0.9"\t"0.1"\n1\t2.5\t0.25\t0.75',
    ],
)
def test_score_files_may_have_been_through_a_spreadsheet(content):
    Path("a.csv").write_bytes(content.encode())
    scores, classes = score_files.read_scores(score_files.find_score_files(Path("a.csv")))
    assert classes == ["dog", "cat"]
    assert [each.tolist() for each in scores["a"]] == [[[0.9, 0.25], [0.1, 0.75]], [0, 1, 2.5]]


def test_scores_may_have_any_number_and_a_class_called_species():
    table("found/a.tsv", "onset offset dog Species", "0 1 -Infinity 0", "1 2 0.9 0")
    assert figures(scored("found", table("labels.tsv", HEADER, "a.wav 1 2 dog"))) == [1] * 4
    typed = table("a.tsv", "Onset Offset Species", "0 1 7")
    assert with_durations(typed, typed)["kind"] == "detections"


def test_a_recording_of_another_duration_is_refused():
    labels = table("out/events.tsv", HEADER, "a.wav 0 1 dog")
    table("out/durations.tsv", "filename duration", "a.wav 5")
    assert scored(labels, labels)["hours"] == 5 / 3600
    with pytest.raises(SystemExit, match=r"lasts 10 s, but .* lasts 5 s"):
        with_durations("out", labels)


def test_labels_match_the_predictions_spelling_and_a_column_can_be_left_out():
    found = table("found.tsv", HEADER, "a.wav 0 3 caf\xe9")
    Path("labels.csv").write_text("file,start,end,label,Valid\na.wav,0,3,cafe\u0301.,no\n", "utf-8")
    assert figures(with_durations(found, "labels.csv", "--columns", "valid=null")) == [1] * 4


def test_another_tools_raven_table_is_scored_by_the_column_that_is_named():
    header = "Begin Time (s),End Time (s),Common Name,Species Code,Confidence"
    Path("a.BirdNET.selection.table.txt").write_text(f"{header}\n0,3,Wood Thrush,woothr,0.8\n")
    files = "a.BirdNET.selection.table.txt", table("labels.tsv", HEADER, "a.wav 0 3 woothr")
    with pytest.raises(SystemExit, match="--predicted-column"):
        scored(*files)
    assert figures(with_durations(*files, "--predicted-column", "Species Code")) == [1] * 4


def test_the_advice_for_a_table_of_predictions_can_be_followed():
    Path("found.csv").write_text("file,start,end,Verified\na.wav,0,3,yes\na.wav,5,6,no\n")
    files = "found.csv", table("labels.tsv", HEADER, "a.wav 0 3 wren")
    with pytest.raises(SystemExit, match="--predicted-columns valid=Verified"):
        scored(*files)
    arguments = *files, "--predicted-columns", "valid=Verified"
    with pytest.raises(SystemExit, match=r"(?s)label=.*--predicted-label"):
        scored(*arguments)
    assert figures(with_durations(*arguments, "--predicted-label", "wren")) == [1] * 4
