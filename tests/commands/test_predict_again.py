"""Predicting into a folder that already holds predictions. The oracle is a fresh folder."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from tests.commands.test_predict import contents, here, one_thread, set_threads  # noqa: F401
from tests.inference.models import MODEL, record, untrained

# isort: split
import pandas as pd

from sed_aug.commands.predict import main
from sed_aug.data.annotations.reading import read_events
from sed_aug.data.manifest import MANIFEST, checksum, read_manifest
from sed_aug.inference import Predictor, evaluate_files, staging
from sed_aug.inference.clock_times import find_start_time

EVENTS, RAVEN = Path("out/events.tsv"), Path("out/raven/a.Table.1.selections.txt")


@pytest.fixture
def predict(here, monkeypatch):  # noqa: F811
    """Runs the command, and returns the recordings that the model was given."""
    untrained("own.ckpt")
    for seed, name in enumerate("ab"):
        record(Path(f"in/{name}.wav"), 1.5, seed=seed)
    stream = Predictor.stream_and_tag

    def spy(self, path, *arguments):
        if len(run.heard) == run.killed_at:
            raise SystemExit("killed")
        run.heard.append(Path(path).as_posix())
        return stream(self, path, *arguments)

    def run(*words, out="out", model="own.ckpt", formats="desed,raven", killed_at=None):
        run.heard, run.killed_at = [], killed_at
        main([model, "--threshold=0", "--no-progress", f"-f={formats}", "-o", out, *words])
        return run.heard

    monkeypatch.setattr(Predictor, "stream_and_tag", spy)
    return run


def lines(folder):
    found = contents(folder)
    return {name: sorted(found[name].splitlines()) for name in found if name != MANIFEST}


def review(path):
    path.write_text(text := path.read_text().replace("dog", "owl", 1))
    return text


def test_only_new_and_changed_recordings_are_done(predict):
    predict("in", "--scores")
    before = contents("out")
    assert predict("in") == []
    assert contents("out") == before
    Path("in/a.wav").touch()
    record(Path("in/b.wav"), 1.5, seed=7)
    record(Path("in/deep/c.wav"), 1)
    assert predict("in") == ["in/b.wav", "in/deep/c.wav"]
    predict("in", "--scores", out="fresh")
    assert lines("out") == lines("fresh")


def test_added_formats_and_deleted_files_are_written_and_edits_stay(predict):
    predict("in", formats="raven")
    edited = review(RAVEN)
    assert len(predict("in", formats="desed,audacity")) == 2
    Path("out/audacity/b.txt").unlink()
    assert predict("in", formats="audacity") == ["in/b.wav"]
    EVENTS.unlink()
    predict("in/a.wav")
    assert predict("in") == ["in/b.wav"]
    assert RAVEN.read_text() == edited
    predict("in", formats="desed,audacity,raven", out="fresh")
    review(Path("fresh", *RAVEN.parts[1:]))
    assert lines("out") == lines("fresh")


@pytest.mark.parametrize("style", [{"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_a_spreadsheets_table_is_continued_in_its_style(predict, style):
    predict("in")
    table = pd.read_csv(EVENTS, sep="\t").sort_values("event_label").iloc[:, ::-1]
    table.insert(1, "Notes", ["faint; far", "", "", ""])
    text = table.rename(columns=str.title).to_csv(index=False, float_format="%g", **style)
    saved = ("\ufeffMy review\n\n" + text).replace("\n", "\r\n").encode()
    EVENTS.write_bytes(saved.rstrip())
    record(Path("in/c.wav"), 1.25)
    predict("in")
    assert EVENTS.read_bytes().startswith(saved)
    record(Path("in/b.wav"), 1.75)
    assert predict("in") == ["in/b.wav"]
    predict("in", out="fresh")
    assert (
        sorted(read_events(EVENTS).values.tolist())
        == read_events("fresh/events.tsv").values.tolist()
    )
    predict("in", "--overwrite")
    assert "faint; far" in Path("out/edited/1/events.tsv").read_text()


@pytest.mark.parametrize("path", [EVENTS, RAVEN])
def test_an_edit_outlives_a_changed_recording_and_overwrite(predict, path):
    predict("in")
    edited = review(path)
    record(Path("in/a.wav"), 1)
    record(Path("in/c.wav"), 1)
    with pytest.raises(SystemExit, match="1 of the inputs"):
        predict("in")
    assert predict.heard == ["in/c.wav"]
    assert (kept := path.read_text()).startswith(edited)
    assert len(predict("in", "--overwrite")) == 3
    assert contents("out/edited/1") == {"/".join(path.parts[1:]): kept.encode()}
    assert "owl" not in path.read_text()


def test_an_unreadable_table_is_refused_before_any_work(predict):
    predict("in")
    EVENTS.write_text(EVENTS.read_text().replace("dog", '"dog', 1))
    record(Path("in/c.wav"), 1)
    with pytest.raises(SystemExit, match=r"events\.tsv from line 3"):
        predict("in")
    assert predict.heard == []


def test_names_stay_when_other_folders_follow_and_recordings_go(predict):
    record(Path("south/a.wav"), 1, seed=5)
    predict("in")
    Path("in/b.wav").unlink()
    assert predict("south") == ["south/a.wav"]
    assert predict(".") == []
    assert list(read_events(EVENTS).filename.unique()) == ["a.wav", "b.wav", "south/a.wav"]
    record(Path("in/south/a.wav"), 1, seed=6)
    with pytest.raises(SystemExit, match=r"would get the name south/a\.wav"):
        predict("in")


def test_moved_and_renamed_recordings_are_not_counted_twice(predict):
    predict("in")
    edited = review(RAVEN)
    shutil.move("in", "disk")
    shutil.move("own.ckpt", "moved.ckpt")
    record(Path("disk/b.wav"), 1)
    assert predict("disk", model="moved.ckpt") == ["disk/b.wav"]
    assert read_manifest(Path("out")).recordings["a.wav"].path == str(Path("disk/a.wav").absolute())
    shutil.move("disk/b.wav", "disk/c.wav")
    predict("disk", model="moved.ckpt")
    assert RAVEN.read_text() == edited
    for part in "events.tsv", "raven":
        assert set(read_events(f"out/{part}").filename) == {"a.wav", "c.wav"}


def test_another_model_or_setting_is_refused_by_name(predict):
    predict("in")
    before = contents("out")
    for word, cause in {
        "--threshold=0.5": "threshold of cat was 0",
        "--median-seconds=0": "median_frames",
        "--window-seconds=2": "window_seconds was 1.024 and is now 2",
        "--channel=0": "channel",
    }.items():
        with pytest.raises(SystemExit, match=cause):
            predict("in", word)
    untrained("own.ckpt", model=MODEL | {"hidden": 2})
    with pytest.raises(SystemExit, match=r"own\.ckpt has changed"):
        predict("in")
    assert contents("out") == before


def test_changed_embeddings_count_as_a_changed_recording(predict):
    untrained("own.ckpt", model=MODEL | {"embedding_size": 2})
    Path("npy").mkdir()
    for name in "ab":
        np.save(f"npy/{name}.npy", np.zeros((2, 15), np.float32))
    predict("in", "--embeddings=npy")
    np.save("npy/b.npy", np.ones((2, 15), np.float32))
    assert predict("in", "--embeddings=npy") == ["in/b.wav"]


@pytest.mark.parametrize("words", [[], ["--overwrite"]])
def test_a_killed_command_goes_on(predict, words):
    predict("in", out="fresh")
    if words:
        predict("in", "--threshold=1")
    with pytest.raises(SystemExit, match="killed"):
        predict("in", *words, killed_at=1)
    with next(Path("out").glob(".*/*.jsonl")).open("a") as journal:
        journal.write('["b.wav", {"pa')
    with pytest.raises(SystemExit, match="threshold"):
        predict("in", "--threshold=0.5")
    assert predict("in", *words) == ["in/b.wav"]
    assert contents("out") == contents("fresh")
    assert not list(Path("out").glob(".unfinished*"))


def test_a_kill_between_any_two_moves_loses_nothing(predict, monkeypatch):
    predict("in", out="start")
    review(Path("start/events.tsv"))
    record(Path("in/c.wav"), 1)
    move, results = staging._move, []

    def move_and_copy(*paths):  # The copy is what a kill would leave.
        move(*paths)
        results.append(shutil.copytree("start", f"killed{len(results)}"))

    with monkeypatch.context() as patch:
        patch.setattr(staging, "_move", move_and_copy)
        predict("in", out="start")
    assert len(results) == 7
    for folder in results:
        assert predict("in", out=folder) == []
        assert contents(folder) == contents("start")


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_an_earlier_version_gains_confidences_and_keeps_edits(predict, version):
    predict("in")
    expected = lines("out")
    stored = json.loads(Path("out", MANIFEST).read_text()) | {"version": version}
    for name in {*stored["files"]} - {"durations.tsv"}:
        table = pd.read_csv(path := Path("out", name), sep="\t")
        table.iloc[:, :-1].to_csv(path, sep="\t", index=False)
        stored["files"][name]["sha256"] = checksum(path)
    for name, each in stored["recordings"].items():
        stored["recordings"][name] = {"path": each["path"], "duration": each["duration"]}
    Path("out", MANIFEST).write_text(json.dumps(stored))
    expected["raven/" + RAVEN.name] = sorted(review(RAVEN).encode().splitlines())
    with pytest.raises(SystemExit, match="no confidences"):
        predict("in/a.wav")
    predict("in")
    assert lines("out") == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20191102_055000.WAV", "2019-11-02 05:50:00"),
        ("x/24F3190361DA539A_20191102_055000T.WAV", "2019-11-02 05:50:00"),
        ("5DBD1908.WAV", "2019-11-02 05:50:00"),
        ("SM3__0__20191102$055000.wav", "2019-11-02 05:50:00"),
        ("20180101_0+1_20191102_055000_250.wav", "2019-11-02 05:50:00.250"),
        ("20180101_20191102_055000.wav", "2019-11-02 05:50:00"),
        ("2019-11-02T05-50-00.flac", "2019-11-02 05:50:00"),
        ("20191302_055000.wav", None),
        ("20191102.WAV", None),
        ("20191102_055000/a.wav", None),
    ],
)
def test_recorders_names_give_the_start(name, expected):
    assert find_start_time(name) == (expected and datetime.fromisoformat(expected))


def test_dated_recordings_get_their_folder_and_clock_time(predict):
    predict("in")
    name = "=north/20191231_235959.WAV"
    record(Path("in", name), 4)
    predict("in")
    assert pd.read_csv(EVENTS, sep="\t").folder.isna().sum() == 4

    low = np.median(Predictor("own.ckpt").scores(f"in/{name}").scores[0])
    predict("in", f"--threshold={low}", "--overwrite")
    table = pd.read_csv(EVENTS, sep="\t", parse_dates=["clock_time"]).dropna()
    seconds = (table.clock_time - datetime(2019, 12, 31, 23, 59, 59)).dt.total_seconds()
    np.testing.assert_allclose(seconds, table.onset, atol=1e-3)
    assert (set(table.folder), table.clock_time.max().year) == ({"'=north"}, 2020)
    assert set(read_events(EVENTS).filename) == {"a.wav", "b.wav", name}
    report = evaluate_files("out", "out/raven", audio="in", columns={"confidence": None}).report
    assert report.overall["event_f1"] == 1
