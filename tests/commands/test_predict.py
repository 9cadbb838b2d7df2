import hashlib
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.features.conftest import one_thread, set_threads  # noqa: F401
from tests.inference.models import MEL, V1, record, soundfile, untrained

# isort: split
import pandas as pd

from sed_aug.commands.predict import main
from sed_aug.data.annotations.readers import read_durations
from sed_aug.data.annotations.reading import read_events
from sed_aug.data.manifest import MANIFEST
from sed_aug.data.score_files import find_score_files, read_scores
from sed_aug.inference import Predictor, staging
from sed_aug.storage import lock_folder

EVERYTHING = "--format", "desed", "audacity,raven", "--scores", "--threshold", "0.2"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict(*arguments, checkpoint=V1):
    main([str(checkpoint), *map(str, arguments), "-o", "out"])


def rows(path):
    table = read_events(path).iloc[:, :4].dropna()
    return sorted(table.itertuples(index=False, name=None))


def files_in(folder):
    return set(contents(folder)) - {MANIFEST}


def contents(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and "/." not in str(path)]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_every_format_holds_the_same_events_and_no_names_collide(tmp_path, capsys):
    names = ["x/a.wav", "x/a.flac", "x/a.wav.ogg", "y/a.wav", "y/deep/=é b.mp3"]
    for seed, name in enumerate(names):
        record(tmp_path / "in" / name, 3 + seed, seed=seed)
    predict("in/x", "in/y", tmp_path / "in/y/a.wav", *EVERYTHING)
    assert "100%" in capsys.readouterr().err

    model = Predictor(V1, threshold=0.2)
    expected = sorted(
        (name, round(onset, 6), round(offset, 6), label)
        for name in names
        for onset, offset, label in model.events(f"in/{name}")
    )
    assert {row[0] for row in expected} == set(names)
    for part in "events.tsv", "audacity", "raven":
        assert rows(tmp_path / "out" / part) == expected
    assert read_durations("out/durations.tsv") == dict(zip(names, range(3, 8), strict=True))
    assert set(find_score_files(tmp_path / "out/scores")) == {*names[:3], "y/a", "y/deep/=é b"}


def test_the_official_reader_reads_the_scores(tmp_path):
    official = pytest.importorskip("sed_scores_eval")
    predict(record(tmp_path / "a.b.wav", 6.01, 44100), "--scores")
    table = official.io.read_sed_scores("out/scores")["a.b"]
    model = Predictor(V1)
    scores, edges = model.scores("a.b.wav")
    assert list(table.columns) == ["onset", "offset", *model.classes]
    np.testing.assert_array_equal(table[model.classes].to_numpy(np.float32).T, scores)
    np.testing.assert_allclose([0, *table.offset], edges, atol=1e-6)
    assert set(official.io.read_ground_truth_events("out/events.tsv")) == {"a.b"}


def test_odd_class_names_read_back_and_are_not_formulas(tmp_path):
    classes = ["NA", "=1+1", 'say "hi", #1', "onset"]
    untrained(tmp_path / "own.ckpt", classes=classes)
    predict(record(tmp_path / "a.wav", 1), "--scores", "--threshold=0", checkpoint="own.ckpt")
    assert read_scores(find_score_files(tmp_path / "out/scores"))[1] == classes
    assert set(read_events("out/events.tsv").event_label) == set(classes)
    assert "\t=" not in (tmp_path / "out/scores/a.tsv").read_text()


def test_a_recordings_name_is_not_a_formula(tmp_path):
    predict(record(tmp_path / "=1+1.wav", 1), "--threshold=0")
    for table in "events.tsv", "durations.tsv":
        assert Path("out", table).read_text().splitlines()[1].startswith("'=1+1.wav\t")
    assert read_durations("out/durations.tsv") == {"=1+1.wav": 1}


def test_a_clip_with_no_event_still_appears(tmp_path):
    predict(record(tmp_path / "a.wav", 1), *EVERYTHING, "--threshold", "1")
    for part in "events.tsv", "audacity", "raven":
        table = read_events(f"out/{part}")
        assert (list(table.filename), list(table.event_label)) == (["a.wav"], [""])


def test_bad_files_are_reported_and_leave_nothing_while_the_rest_go_on(tmp_path, capsys):
    for name in "good.wav", " space.wav", "tab\t.wav":
        record(tmp_path / "in" / name, 1)
    record(tmp_path / "in/empty.wav", 0)
    broken = record(tmp_path / "in/broken.flac", 100)
    broken.write_bytes(broken.read_bytes()[:-5000])
    (tmp_path / "in/aac.m4a").write_bytes(bytes(99))
    (tmp_path / "in/link.wav").symlink_to("nowhere")
    with pytest.raises(SystemExit, match="Error: 6 of the inputs got no predictions"):
        predict("in", *EVERYTHING, "--no-progress")
    errors = capsys.readouterr().err
    for cause in "ffmpeg -i", "broken.flac", "no samples", "link.wav", "space.wav":
        assert cause in errors
    assert list(read_durations("out/durations.tsv")) == ["good.wav"]
    assert files_in(tmp_path / "out") == {
        *("durations.tsv", "events.tsv", "audacity/good.txt", "scores/good.tsv"),
        "raven/good.Table.1.selections.txt",
    }


def test_an_interrupt_keeps_what_was_done(tmp_path, monkeypatch):
    stream = Predictor.stream_and_tag

    def interrupted(self, path, rate, clip_id):
        if clip_id == "b.wav":
            raise KeyboardInterrupt
        return stream(self, path, rate, clip_id)

    monkeypatch.setattr(Predictor, "stream_and_tag", interrupted)
    with pytest.raises(SystemExit, match="2 of the inputs"):
        predict(*(record(tmp_path / f"{name}.wav", 1) for name in "abc"), "--scores")
    assert files_in(tmp_path / "out") == {"durations.tsv", "events.tsv", "scores/a.tsv"}


@pytest.mark.parametrize("name", ["events.tsv", "durations.tsv", "audacity/a.txt", "scores/a.tsv"])
def test_nothing_is_replaced_unasked(tmp_path, name):
    (own := tmp_path / "out" / name).parent.mkdir(parents=True)
    own.write_text("mine")
    with pytest.raises(SystemExit, match=f"{name} would be replaced.*--overwrite"):
        predict(record(tmp_path / "a.wav", 1), *EVERYTHING)
    assert (files_in(tmp_path / "out"), own.read_text()) == ({name}, "mine")
    predict("a.wav", *EVERYTHING, "--overwrite")
    assert own.read_text() != "mine"


def test_the_manifest_names_the_run_its_settings_and_the_files(tmp_path):
    untrained(tmp_path / "own.ckpt")
    predict(record(tmp_path / "a.wav", 2), *EVERYTHING, checkpoint="own.ckpt")
    manifest = json.loads(Path("out", MANIFEST).read_text())
    assert (manifest["version"], manifest["checkpoint"]) == (3, str(tmp_path / "own.ckpt"))
    assert (
        manifest["checkpoint_sha256"] == hashlib.sha256(Path("own.ckpt").read_bytes()).hexdigest()
    )
    assert [manifest[key] for key in ("threshold", "median_seconds")] == [0.2, 0.2]
    [(name, recording)] = manifest["recordings"].items()
    assert (name, recording["path"], recording["duration"]) == ("a.wav", str(tmp_path / name), 2)
    assert set(manifest["files"]) == files_in("out")


def test_overwrite_removes_the_stale_files_and_none_of_the_users(tmp_path):
    for name in "a", "site/b":
        record(tmp_path / f"in/{name}.wav", 1)
    predict("in", *EVERYTHING)
    mine = {"notes.txt", "raven/mine.txt", "audacity/site/b.txt"}  # the last is a corrected one
    for name in mine:
        Path("out", name).write_text("mine")
    predict("in/a.wav", "--overwrite")
    assert files_in("out") == {"events.tsv", "durations.tsv", *mine}
    assert not Path("out/scores").exists()


def test_overwrite_removes_nothing_that_no_manifest_lists(tmp_path):
    predict(record(tmp_path / "a.wav", 1), *EVERYTHING)
    Path("out", MANIFEST).unlink()
    before = files_in("out")
    predict("a.wav", "--overwrite")
    assert files_in("out") == before | {"edited/1/events.tsv"}


@pytest.mark.parametrize("fault", ["recording", "interrupt", "writing", *range(9)])
def test_a_failure_leaves_the_earlier_prediction(tmp_path, monkeypatch, fault):
    for name in "ab":
        record(tmp_path / f"in/{name}.wav", 1)
    predict("in", "--scores")
    before, moves, move = contents("out"), [], staging._move

    def fail(*arguments):
        raise KeyboardInterrupt if fault == "interrupt" else OSError("No space left on device")

    def move_or_fail(*paths):
        moves.append(paths)
        return fail() if len(moves) - 1 == fault else move(*paths)

    monkeypatch.setattr(staging, "_move", move_or_fail)
    if fault == "recording":
        Path("in/b.wav").write_text("damaged")
    elif fault in ("interrupt", "writing"):
        monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(SystemExit, match=r"left as it was|No space"):
        predict("in", "-f", "raven", "--overwrite")
    assert contents("out") == before


def test_two_predictions_cannot_share_a_folder(tmp_path):
    with lock_folder(Path("out")), pytest.raises(SystemExit, match="another command is writing"):
        predict(record(tmp_path / "a.wav", 1), "--overwrite")
    assert contents("out") == {}


def edit_settings(path, **settings):
    stored = torch.load(path)
    stored["sed_aug"]["settings"] |= settings
    torch.save(stored, path)


@pytest.mark.parametrize(("rate", "top"), [(8000, 4000), (44100, 5000)])
def test_ravens_boxes_span_the_class_s_band_within_the_recordings(tmp_path, rate, top):
    untrained("own.ckpt", features=MEL | {"f_min": 250, "f_max": 3000})
    edit_settings("own.ckpt", derived={"class_bands": {"cat": [1500, 5000]}})
    audio = record(tmp_path / "a.wav", 1, rate)
    predict(audio, "-f", "raven", "--threshold=0", checkpoint="own.ckpt")
    boxes = read_events("out/raven", frequencies=True)[["event_label", "low_freq", "high_freq"]]
    one_bin = partial(pytest.approx, abs=32)
    assert boxes.values.tolist() == [["cat", 1500, top], ["dog", one_bin(250), one_bin(3000)]]


def test_a_higher_threshold_keeps_the_events_with_a_higher_confidence(tmp_path):
    untrained("own.ckpt")
    audio, options = record(tmp_path / "a.wav", 20), {"median_seconds": 0}
    low = np.median(Predictor("own.ckpt", **options).scores(audio).scores[0])
    words = "-f", "desed,raven", "--median-seconds=0", f"--threshold={low}"
    predict(audio, *words, checkpoint="own.ckpt")
    events = read_events("out/events.tsv")
    assert events.equals(read_events("out/raven"))
    higher = events.confidence.quantile(0.6, interpolation="lower")
    found = Predictor("own.ckpt", threshold=higher, **options).events(audio)
    is_found = [
        any(on <= each.onset + 1e-6 < off and each.label == label for each in found)
        for _, on, off, label, _ in events.values
    ]
    assert 2 < sum(is_found) < len(events)
    assert is_found == list(events.confidence > higher)


def test_a_taggers_clip_scores_are_the_mean_of_each_runs_best_window(tmp_path):
    samples = soundfile.read(record(tmp_path / "a.wav", 2.048), dtype="float32")[0]
    windows, expected = torch.from_numpy(samples).unfold(0, 16384, 8192), []
    for name, classes in {"a.ckpt": ["cat", "dog"], "b.ckpt": ["dog", "cat"]}.items():
        front_end, network = untrained(
            name, MEL | {"n_mels": 8 + len(expected) * 4}, classes=classes
        )
        features, lengths = front_end(windows, torch.full([3], 16384))
        probabilities = network(torch.nn.functional.pad(features, (0, 3)), lengths)[1]
        expected.append(dict(zip(classes, probabilities.amax(0).tolist(), strict=True)))
    edit_settings("a.ckpt", task="tagging")
    with pytest.raises(SystemExit, match="one was trained for tagging"):
        predict("b.ckpt", "a.wav", checkpoint="a.ckpt")
    edit_settings("b.ckpt", task="tagging")
    predict("b.ckpt", "a.wav", checkpoint="a.ckpt")
    written = pd.read_csv("out/clip_scores.tsv", sep="\t", index_col="filename").loc["a.wav"]
    assert dict(written) == pytest.approx(dict(pd.DataFrame(expected).mean()), abs=1e-6)
    assert Predictor("b.ckpt").clip_scores(samples) == pytest.approx(expected[1], abs=1e-6)


@pytest.mark.parametrize("output", ["a.wav", "events.tsv"])
def test_the_output_is_a_folder(tmp_path, output):
    with pytest.raises(SystemExit, match=f"a folder, but {output} names a file"):
        main([str(V1), str(record(tmp_path / "a.wav", 1)), "-o", output])
    assert files_in(tmp_path) == {"a.wav"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "holds no audio file"),
        (["b.wav"], "no file or folder"),
        (["typo", V1.with_suffix(".npz")], "no file or folder typo"),
        ([".", "-f", "x"], "'raven'"),
    ],
)
def test_mistakes_end_before_any_work(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"Error: .*{message}"):
        predict(*arguments)
    assert not (tmp_path / "out").exists()


def test_a_format_with_an_equals_sign_may_come_before_the_paths(tmp_path):
    main(["--format=raven,audacity", str(V1), str(record(tmp_path / "a.wav", 1)), "-o", "out"])
    assert {name.partition("/")[0] for name in files_in("out")} == {
        "raven",
        "audacity",
        "durations.tsv",
    }
    record(tmp_path / "raven/a.wav", 1)
    main([str(V1), "--format=desed", "raven", "-o", "more"])
    assert Path("more/events.tsv").exists()


def test_a_path_that_is_taken_for_a_format_is_refused(tmp_path):
    for name in "ab":
        record(tmp_path / f"{name}.wav", 1)
    with pytest.raises(SystemExit, match=r"--format must be .*b\.wav"):
        predict("a.wav", "-f", "raven", "b.wav")
    assert not Path("out").exists()


def test_predictions_among_the_recordings_are_not_taken_for_their_labels():
    for site in "north", "south":
        Path(site).mkdir()
        record(Path(site, "a.wav"), 1)
    Path("north/a.txt").write_text("0.1\t0.5\twren\n")
    predict("north", "south", *EVERYTHING)
    assert rows(".") == [("north/a.wav", 0.1, 0.5, "wren")]
    assert set(read_events("out/raven").filename) == {"north/a.wav", "south/a.wav"}
    Path("out/audacity/south/a.txt").write_text("0.2\t0.4\towl\n")
    assert [row[-1] for row in rows(".")] == ["wren", "owl"]
