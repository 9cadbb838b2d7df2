import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.features.conftest import one_thread, set_threads  # noqa: F401
from tests.inference.models import MEL, V1, record, soundfile, untrained

# isort: split
from sed_aug.commands.main import main
from sed_aug.data.annotations.reading import read_events
from sed_aug.data.manifest import MANIFEST
from sed_aug.inference import Predictor, evaluate_files
from sed_aug.inference.tuning_file import Tuning
from sed_aug.metrics.event_boxes import BoxSettings
from sed_aug.metrics.postprocessing import ClassSettings
from sed_aug.storage import lock_folder
from sed_aug.training import train, tune

TUNING = Path("run/best.tuning.json")
SETTINGS = (
    *("data=folder", "data.root=data", "data.val_share=0.45", "data.window_seconds=4"),
    *("features=mel64", "model=small", "scoring.median_seconds=0.9", "data.batch_size=2"),
    *("trainer.enable_progress_bar=false", "trainer.accelerator=cpu", "trainer.max_epochs=8"),
    *("aug=none", "model.channels=[8,8,8,8]", "model.hidden=16", "optim.lr=0.02"),
    "trainer.check_val_every_n_epoch=8",
)
BY_HAND = {
    "cat": ClassSettings(3, 0.06, BoxSettings(4, 0.0, 1.02, True)),
    "dog": ClassSettings(7, 0.25),
}


def command(*arguments):
    main(list(map(str, arguments)))


def write_recording(path, seed):
    rng, time = np.random.default_rng(seed), np.arange(6 * 8000) / 8000
    samples, rows = rng.normal(0, 0.01, len(time)), []
    for number in range(8):
        onset = round(0.7 * number + rng.uniform(0.1, 0.3), 2)
        label, hertz = [("low", 500), ("high", 2500)][rng.integers(2)]
        samples += 0.3 * np.sin(2 * np.pi * hertz * time) * (abs(time - onset - 0.15) < 0.15)
        rows.append(f"{onset}\t{onset + 0.3:.2f}\t{label}\n")
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, 8000)
    path.with_suffix(".txt").write_text("".join(rows))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on a random split, whose noise folder is gone and whose median filter is too wide."""
    folder = tmp_path_factory.mktemp("trained")
    for seed in range(10):
        write_recording(folder / f"data/{seed}.wav", seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train(*SETTINGS, output="run")
        noise = {"background": {"_target_": "sed_aug.BackgroundNoise", "folder": "gone"}}
        edit_checkpoint(lambda each: each["sed_aug"]["settings"].update(aug=noise))
    return folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)


@pytest.fixture
def tuned_by_hand():
    Path("run").mkdir()
    untrained("run/best.ckpt")
    Predictor("run").open_tuning_file().write(Tuning(BY_HAND, None))
    record(Path("a.wav"), 70)  # several pieces
    Path("labels.tsv").write_text(
        "filename\tonset\toffset\tevent_label\na.wav\t0\t0.3\tcat\na.wav\t0.3\t0.9\tdog\n"
    )


def list_split(split):
    rows = (line.split("\t") for line in Path("run/splits.tsv").read_text().splitlines())
    return [Path("data", Path(name).name) for each, name, _ in rows if each == split]


def edit_checkpoint(change, path="run/best.ckpt"):
    checkpoint = torch.load("run/best.ckpt", weights_only=True)
    change(checkpoint)
    torch.save(checkpoint, path)


def test_the_reported_scores_are_those_of_predict_and_evaluate(run):
    result = tune("run", test=True)
    assert result.after["val"].overall["event_f1"] > result.before["val"].overall["event_f1"]
    for split, flags, reports in (
        ("val", [], result.after),
        ("test", ["--no-tuning"], result.before),
    ):
        command("predict", "run", *list_split(split), "--scores", "-o", split, *flags)
        report = evaluate_files(split, "data", no_predictions="skip").report
        assert report.overall == pytest.approx(reports[split].overall)


def test_only_the_validation_split_counts_and_it_must_not_change(run):
    chosen = tune("run").classes
    write_recording(Path("data/new.wav"), 99)
    list_split("test")[0].with_suffix(".txt").write_text("1\t2\tlow\n")
    Path("data").rename("moved")
    with pytest.raises(ValueError, match="--data-root"):
        tune("run", overwrite=True)
    assert tune("run", overwrite=True, data_root="moved").classes == chosen
    Path("moved").rename("data")
    stored = TUNING.read_bytes()
    with pytest.raises(ValueError, match="test split have changed"):
        tune("run", overwrite=True, test=True)
    samples, rate = soundfile.read(file := list_split("val")[0])
    soundfile.write(file, samples[::-1], rate)
    with pytest.raises(ValueError, match="val split have changed"):
        tune("run", overwrite=True)
    assert TUNING.read_bytes() == stored


def test_the_command_prints_its_choice_and_replaces_it_only_on_request(run, capsys):
    with pytest.raises(SystemExit, match="there is no tuning"):
        command("tune", "run", "--show")
    command("tune", "run", "--precision", "0.9")
    text, stored = capsys.readouterr().out, TUNING.read_bytes()
    assert "optimistic" in text
    assert "This changes the recall from" in text
    assert json.loads(stored)["precision"] == 0.9
    with pytest.raises(SystemExit, match="--overwrite"):
        command("tune", "run")
    with lock_folder(Path("run")), pytest.raises(SystemExit, match="another command"):
        command("tune", "run", "--overwrite")
    command("tune", "run", "--show", "--test")
    shown = capsys.readouterr().out
    assert "test, tuned" in shown
    assert shown.splitlines()[:3] == text.splitlines()[:3]
    assert TUNING.read_bytes() == stored


def test_a_precision_that_cannot_be_reached_is_named(run, capsys):
    edit_checkpoint(lambda each: each["sed_aug"]["settings"]["scoring"].update(collar=0.0))
    command("tune", "run", "--precision", "1")
    assert "A precision of 1 was not reached for: high, low" in capsys.readouterr().out


def test_a_tuning_is_tied_to_the_weights(run):
    tune("run")
    edit_checkpoint(lambda each: each.update(note="saved again"))
    assert Predictor("run").tuning_path == TUNING
    edit_checkpoint(lambda each: each["state_dict"]["network.frame_head.bias"].add_(1e-3))
    with pytest.warns(UserWarning, match="the weights have changed"):
        model = Predictor("run")
    assert (model.median_frames, model.thresholds, model.tuning_path) == ([15] * 2, [0.5] * 2, None)
    train(*SETTINGS, "trainer.max_epochs=0", "overwrite=true", output="run")
    assert not TUNING.exists()


def test_an_average_has_a_tuning_of_its_own(run):
    edit_checkpoint(lambda each: each["state_dict"]["network.frame_head.bias"].add_(1), "b.ckpt")
    own = tune("run")
    assert Predictor(["run", "b.ckpt"]).tuning_path is None
    both = tune(["run", "b.ckpt"])
    assert Predictor(["run", "b.ckpt"]).tuning_path == both.path != own.path
    assert Predictor("run").describe_postprocessing() == own.classes
    edit_checkpoint(
        lambda each: each["sed_aug_recordings"]["fingerprints"].update(val=""), "b.ckpt"
    )
    with pytest.raises(ValueError, match="different validation or test splits"):
        tune(["run", "b.ckpt"])


def load_own_data(**arguments):
    from sed_aug.data import folder_recordings

    return folder_recordings(**arguments)


def build_own_model(**arguments):
    from sed_aug.models import CRNN

    return CRNN(**arguments)


@pytest.mark.parametrize(("key", "name"), [("data", "load_own_data"), ("model", "build_own_model")])
def test_code_of_the_user_needs_trust(run, key, name):
    target = f"{__name__}.{name}"
    edit_checkpoint(lambda each: each["sed_aug"]["settings"][key].update(_target_=target))
    with pytest.raises(ValueError, match="--trust"):
        tune("run")
    assert tune("run", trust=True).path.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--precision", "90"], "precision must be at most 1"),
        (["--precision", "0"], "precision must be above 0"),
        (["--show", "--overwrite"], "--show changes nothing"),
        (["missing"], "there is no checkpoint missing"),
        ([], "does not record its val split"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    shutil.copy(V1, "old.ckpt")
    with pytest.raises(SystemExit, match=message):
        command("tune", "old.ckpt", *arguments)


def test_scores_stay_frames_and_evaluate_makes_the_same_events_from_them(tuned_by_hand):
    from scipy import ndimage

    raw = Predictor("run", median_seconds=0).scores("a.wav").scores
    filtered = list(map(ndimage.median_filter, raw, [3, 7]))
    np.testing.assert_array_equal(Predictor("run").scores("a.wav").scores, filtered)
    command("predict", "run", "a.wav", "--scores", "-o", "out")
    events = read_events("out/events.tsv")
    assert min(events.event_label.value_counts()[["cat", "dog"]]) > 10
    TUNING.unlink()
    report = evaluate_files("out", "out/events.tsv", collar=0).report
    assert report.overall["event_f1"] == 1
    command("evaluate", "out", "labels.tsv", "--json", "a.json")
    written = json.loads(Path("a.json").read_text())
    assert (written["version"], written["threshold"]) == (4, {"cat": 0.06, "dog": 0.25})
    assert written["postprocessing"]["cat"]["boxes"]["step_frames"] == 4
    strict = evaluate_files("out", "out/events.tsv", threshold=1).report
    assert strict.overall["event_f1"] == 0


def test_confidences_meet_each_class_s_tuned_threshold(tuned_by_hand):
    command("predict", "run", "a.wav", "-o", "out")
    events = read_events("out/events.tsv")
    events.assign(confidence=0.1).to_csv("out/events.tsv", sep="\t", index=False)
    classes = evaluate_files("out", "labels.tsv").report.classes
    found = {name: each.events.hits + each.events.false_alarms for name, each in classes.items()}
    assert found == {"cat": (events.event_label == "cat").sum(), "dog": 0}


@pytest.mark.parametrize(
    ("options", "medians", "thresholds", "has_boxes"),
    [
        ({}, [3, 7], [0.06, 0.25], True),
        ({"threshold": 0.2}, [3, 7], [0.2, 0.2], True),
        ({"median_seconds": 0}, [1, 1], [0.06, 0.25], True),
        ({"tuning": False}, [3, 3], [0.5, 0.5], False),
    ],
)
def test_explicit_settings_win(tuned_by_hand, options, medians, thresholds, has_boxes):
    model = Predictor("run", **options)
    assert (model.median_frames, model.thresholds) == (medians, thresholds)
    assert bool(model.describe_postprocessing()["cat"]["boxes"]) == has_boxes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade"),
        ('"median_frames": 3', '"median_frames": 4', "must be odd"),
        ('"step_frames": 4', '"step_frames": -2', "at least 2"),
        ('"threshold": 0.06', '"threshold": NaN', "finite"),
        ('"dog"', '"fox"', "for the classes"),
        ('"classes"', '"other"', "lacks the entry"),
        ("}", "", "--no-tuning"),
    ],
)
def test_a_damaged_tuning_is_refused(tuned_by_hand, old, new, message):
    TUNING.write_text(TUNING.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        Predictor("run")


def test_a_folder_with_a_version_1_manifest_scores_as_before(tuned_by_hand):
    command("predict", "run", "a.wav", "--scores", "-o", "out", "--no-tuning")
    expected = evaluate_files("out", "labels.tsv").report
    manifest = json.loads(Path("out", MANIFEST).read_text())
    for key in "averaged_with", "tuning", "postprocessing":
        del manifest[key]
    Path("out", MANIFEST).write_text(json.dumps(manifest | {"version": 1}))
    assert evaluate_files("out", "labels.tsv").report == expected


def test_predict_averages_runs_with_other_rates_frames_and_orders_of_classes(tuned_by_hand, capsys):
    untrained("b.ckpt", MEL | {"sample_rate": 8000, "hop_length": 64}, classes=("dog", "cat"))
    command("predict", "run", "b.ckpt", "a.wav", "--scores", "--median-seconds", 0, "-o", "out")
    assert "has not been tuned" in capsys.readouterr().out
    first, other = (Predictor(each, median_seconds=0).scores("a.wav") for each in ("run", "b.ckpt"))
    halves = other.scores[::-1].take(range(2 * first.scores.shape[1]), axis=1, mode="clip")
    expected = (first.scores + (halves[:, ::2] + halves[:, 1::2]) / 2) / 2
    written = np.loadtxt("out/scores/a.tsv", skiprows=1)[:, 2:].T
    np.testing.assert_allclose(written, expected, atol=1e-6)
    assert list(evaluate_files("out", "labels.tsv").manifest.averaged_with) == [
        str(Path("b.ckpt").absolute())
    ]


def test_a_run_cannot_count_twice_in_an_average(tuned_by_hand):
    shutil.copy("run/best.ckpt", "b.ckpt")
    for runs in ["run", "b.ckpt", "run/best.ckpt"], ["b.ckpt", "run", Path("run").absolute()]:
        with pytest.raises(SystemExit, match=r"best\.ckpt is named twice"):
            command("predict", *runs, "a.wav")


def test_runs_that_cannot_be_averaged_are_refused(tuned_by_hand):
    Path("other").mkdir()
    untrained("other/best.ckpt", classes=("cat", "fox"))
    with pytest.raises(SystemExit, match=r"only one of them has the classes \['dog', 'fox'\]"):
        command("predict", "run", "other", "a.wav")
    record(Path("other/b.wav"), 1)
    with pytest.raises(SystemExit, match="holds both a run and audio"):
        command("predict", "run", "other", "a.wav")
    command("predict", "run", "other", "-o", "out")
    assert set(read_events("out/events.tsv").filename) == {"b.wav"}
