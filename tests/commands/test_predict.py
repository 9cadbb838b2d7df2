from pathlib import Path

import numpy as np
import pytest

from tests.features.conftest import one_thread, set_threads  # noqa: F401
from tests.inference.models import V1, record, untrained

# isort: split
from sed_aug.commands.predict import main
from sed_aug.data.annotations import read_durations, read_events
from sed_aug.data.score_files import read_scores, score_files
from sed_aug.inference import Predictor

EVERYTHING = "--format", "desed", "audacity,raven", "--scores", "--threshold", "0.2"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict(*arguments, checkpoint=V1):
    main([str(checkpoint), *map(str, arguments), "-o", "out"])


def rows(path):
    table = read_events(path).dropna()
    return sorted(table.itertuples(index=False, name=None))


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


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
    assert set(score_files(tmp_path / "out/scores")) == {*names[:3], "y/a", "y/deep/=é b"}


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


def test_odd_class_names_read_back_and_are_no_formulas(tmp_path):
    classes = ["NA", "=1+1", 'say "hi", #1', "onset"]
    untrained(tmp_path / "own.ckpt", classes=classes)
    predict(record(tmp_path / "a.wav", 1), "--scores", "--threshold=0", checkpoint="own.ckpt")
    assert read_scores(score_files(tmp_path / "out/scores"))[1] == classes
    assert set(read_events("out/events.tsv").event_label) == set(classes)
    assert "\t=" not in (tmp_path / "out/scores/a.tsv").read_text()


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
    with pytest.raises(SystemExit, match="Error: 7 of the inputs got no predictions"):
        predict("in", "absent.wav", *EVERYTHING, "--no-progress")
    errors = capsys.readouterr().err
    for cause in "absent.wav", "ffmpeg -i", "broken.flac", "no samples", "link.wav", "space.wav":
        assert cause in errors
    assert list(read_durations("out/durations.tsv")) == ["good.wav"]
    assert files_in(tmp_path / "out") == {
        *("durations.tsv", "events.tsv", "audacity/good.txt", "scores/good.tsv"),
        "raven/good.Table.1.selections.txt",
    }


def test_an_interrupt_keeps_what_was_done(tmp_path, monkeypatch):
    stream = Predictor.stream

    def interrupted(self, path, clip_id):
        yield from stream(self, path)
        if clip_id == "b.wav":
            raise KeyboardInterrupt

    monkeypatch.setattr(Predictor, "stream", interrupted)
    with pytest.raises(SystemExit, match="2 of the inputs"):
        predict(*(record(tmp_path / f"{name}.wav", 1) for name in "abc"), "--scores")
    assert files_in(tmp_path / "out") == {"durations.tsv", "events.tsv", "scores/a.tsv"}


@pytest.mark.parametrize("name", ["events.tsv", "durations.tsv", "audacity/a.txt", "scores/a.tsv"])
def test_nothing_is_replaced_unasked(tmp_path, name):
    (own := tmp_path / "out" / name).parent.mkdir(parents=True)
    own.write_text("mine")
    with pytest.raises(SystemExit, match=f"{name} exists.*--overwrite"):
        predict(record(tmp_path / "a.wav", 1), *EVERYTHING)
    assert (files_in(tmp_path / "out"), own.read_text()) == ({name}, "mine")
    predict("a.wav", *EVERYTHING, "--overwrite")
    assert own.read_text() != "mine"


def test_what_remains_of_an_earlier_run_is_pointed_out(tmp_path, capsys):
    for name in "ab":
        record(tmp_path / f"in/{name}.wav", 1)
    predict("in", "--scores")
    predict("in", "--scores", "--overwrite")
    assert "Warning" not in capsys.readouterr().err
    predict("in/a.wav", "--scores", "--overwrite")
    assert "earlier run remain (1), such as out/scores/b.tsv" in capsys.readouterr().err
    predict("in", "-f", "raven", "--overwrite")
    assert "earlier run remain (3)" in capsys.readouterr().err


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
        ([".", "-f", "x"], "'raven'"),
    ],
)
def test_mistakes_end_before_any_work(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"Error: .*{message}"):
        predict(*arguments)
    assert not (tmp_path / "out").exists()


def test_formats_may_come_before_the_paths(tmp_path):
    main(["-f", "raven", "audacity", str(V1), str(record(tmp_path / "a.wav", 1)), "-o", "out"])
    assert {path.name for path in Path("out").iterdir()} == {"raven", "audacity", "durations.tsv"}
    record(tmp_path / "raven/a.wav", 1)
    main([str(V1), "--format=desed", "raven", "-o", "more"])
    assert Path("more/events.tsv").exists()
