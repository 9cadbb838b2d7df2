import json
from pathlib import Path

import pytest

from tests.features.conftest import one_thread, set_threads  # noqa: F401
from tests.inference.models import V1, record

# isort: split
from sed_aug import metrics
from sed_aug.commands import evaluate, predict
from sed_aug.data import score_files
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
    evaluate.main([*map(str, arguments), "--json", "result.json"])
    return json.loads(Path("result.json").read_text())


def figures(result):
    return [result[name] for name in FIGURES]


@pytest.mark.parametrize("with_durations", [True, False])
def test_the_desed_validation_table_against_itself(real_data, with_durations):
    labels = real_data / "annotations/desed/validation.tsv"
    options = ["--durations", labels.with_name("validation_durations.tsv")] * with_durations
    result = scored(labels, labels, *options)
    assert (figures(result), result["clips"], len(result["classes"])) == ([1] * 4, 1168, 10)
    assert len(result["clips_without_duration"]) == (0 if with_durations else 1168)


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
        assert figures(scored(part, labels, "--threshold", 0.2)) == pytest.approx(expected)
    for part in "events.tsv", "audacity", "raven":
        result = scored(f"out/{part}", labels)
        assert figures(result)[2:] == pytest.approx(expected[2:])
        assert result["hours"] == 1 / 60
    assert scored(labels, labels, "--audio", "in")["hours"] == 1 / 60


@pytest.mark.parametrize("kind", ["events", "scores"])
def test_what_only_one_side_has_is_named_and_counted(capsys, kind):
    labels = table("labels.tsv", HEADER, "a.wav 0 1 dog", "a.wav 1 2 owl", "b.wav 0 1 dog")
    if kind == "events":
        found = table("found.tsv", HEADER, "a.wav 0 1 dog", "a.wav 0 1 cat", "c.wav 0 1 dog")
    else:
        found = "found"
        table("found/a.tsv", "onset offset dog cat", "0 1 0.9 0.9", "1 2 0.1 0.1")
        table("found/c.tsv", "onset offset dog cat", "0 1 0.9 0.9")
    result = scored(found, labels, "--durations", table("d.tsv", "filename duration", "a.wav 2"))
    assert result["event_f1"] == (2 / 3 + 0) / 2
    assert [result["classes"][name]["psds1"] for name in ("dog", "owl", "cat")] == [0.5, 0, None]
    assert result["classes"]["cat"]["events"]["false_alarms"] == 1
    text = capsys.readouterr().out
    for line in (
        "no predictions, whose events count as missed (1): b.wav",
        "no labels, which are left out (1): c",
        "--durations or --audio (1): b.wav",
        "only in the labels, whose events count as missed (1): owl",
        "only in the predictions, left out of the averages (1): cat",
    ):
        assert line in text
    assert text.split()[-7:] == ["overall", "0.000", "0.000", "0.333", "0.333", "3", "2"]


def test_soft_labels_count_from_one_half_and_points_not_at_all():
    soft = ["a.wav 0 1 dog 0.5", "a.wav 3 4 dog 0.4", "a.wav 6 6 dog 1"]
    labels = table("soft.tsv", f"{HEADER} confidence", *soft)
    result = scored(table("found.tsv", HEADER, "a.wav 0 1 dog"), labels)
    assert (figures(result), result["events_without_length"]) == ([1] * 4, 1)
    assert figures(scored(labels, labels)) == [1, 1, 2 / 3, 2 / 3]
    assert figures(scored(labels, labels, "--threshold", 0.45)) == [1] * 4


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
        (["onset offset dog", "0 1 nan"], "NaN"),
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
        ("a.tsv weak.tsv", "weak labels"),
        ("a.tsv scores", "frame scores: name the predictions first"),
        ("a.tsv none.tsv", "no event to score against"),
        ("b.tsv b.tsv --durations long.tsv", "none of the clips"),
        ("a.tsv a.tsv --audio .", "none of the clips"),
        ("a.tsv a.tsv --durations long.tsv", "limit is 10,000"),
        ("a.tsv a.tsv --json a.tsv", "must name a .json file"),
        ("a.tsv a.tsv --collar -1", "collar must be at least 0"),
    ],
)
def test_mistakes(arguments, message):
    for name in "ab":
        table(f"{name}.tsv", HEADER, f"{name}.wav 0 1 dog")
    table("scores/a.tsv", "onset offset dog", "0 1 0.5")
    table("none.tsv", HEADER, "a.wav   ")
    table("weak.tsv", "filename event_labels", "a.wav dog")
    table("long.tsv", "filename duration", "a.wav 99000000")
    with pytest.raises(SystemExit, match=f"Error: .*{message}"):
        evaluate.main(arguments.split())


def test_events_with_numbers_for_labels_are_not_taken_for_frame_scores():
    events = table("a.tsv", "onset offset label", "0 1 7", "2 3 8")
    assert figures(scored(events, events)) == [1] * 4


@pytest.mark.parametrize(
    "content",
    [
        "onset,offset,dog,cat\n0,1,0.9,0.1\n1,2.5,0.25,0.75\n",
        "\ufeffOnset;Offset;dog;cat\r\n;;;\r\n0;1;0,9;0,1\r\n1;2,5;0,25;0,75\r\n;;;\r\n",
        '\n"onset"\t"offset"\t"dog"\t"cat"\n"0"\t"1"\t"0.9"\t"0.1"\n1\t2.5\t0.25\t0.75',
    ],
)
def test_score_files_may_have_been_through_a_spreadsheet(content):
    Path("a.csv").write_bytes(content.encode())
    scores, classes = score_files.read_scores(score_files.score_files(Path("a.csv")))
    assert classes == ["dog", "cat"]
    assert [each.tolist() for each in scores["a"]] == [[[0.9, 0.25], [0.1, 0.75]], [0, 1, 2.5]]


def test_scores_may_have_remarks_any_number_and_a_class_called_species():
    table("found/a.tsv", "onset offset dog Species", "0 1 -Infinity 0", "# remark", "1 2 0.9 0")
    assert figures(scored("found", table("labels.tsv", HEADER, "a.wav 1 2 dog"))) == [1] * 4
    typed = table("a.tsv", "Onset Offset Species", "0 1 7")
    assert scored(typed, typed)["kind"] == "detections"


def test_what_makes_the_scores_doubtful_is_named(capsys):
    rows = "a.wav 0 1 dog", "site/a.wav 0 1 dog", "b.wav 60 61 dog", "other/c.wav 0 1 dog"
    labels = table("labels.tsv", HEADER, *rows)
    found = table("out/events.tsv", f"{HEADER} score", "a.wav 0 1 dog 0.1", "b.wav 0 1 dog 0.9")
    table("out/durations.tsv", "filename duration", "a.wav 5", "b.wav 3.1")
    durations = table("d.tsv", "filename duration", "a.wav 6", "b.wav 3")
    result = scored(found, labels, "--durations", durations, "--threshold", 0.5)
    assert result["clips_with_namesakes"] == ["site/a.wav"]
    assert result["clips_of_two_durations"] == ["a.wav"]
    assert result["clips_with_late_events"] == ["b.wav"]
    assert "F1 counts every detection: --threshold needs" in capsys.readouterr().out


def test_another_tools_raven_table_is_scored_by_the_column_that_is_named():
    header = "Begin Time (s),End Time (s),Common Name,Species Code,Confidence"
    Path("a.BirdNET.selection.table.txt").write_text(f"{header}\n0,3,Wood Thrush,woothr,0.8\n")
    files = "a.BirdNET.selection.table.txt", table("labels.tsv", HEADER, "a.wav 0 3 woothr")
    with pytest.raises(SystemExit, match="--predicted-column"):
        scored(*files)
    assert figures(scored(*files, "--predicted-column", "Species Code")) == [1] * 4
