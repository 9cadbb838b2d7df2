import pytest

pytest.importorskip("hydra")
pytest.importorskip("scipy")

from sed_aug.comparison.study import compare_runs
from tests.comparison.sweeps import write_runs

NESTED = "aug.oneof.augmentations.timemask"


def table(root, **options):
    return {row.label: row for row in compare_runs([root], **options).rows}


@pytest.mark.parametrize(
    "labels",
    [
        {"aug=none": "none", "aug=shift+mixup": "shift+mixup", "aug=mixup+shift": "mixup+shift"},
        {
            "aug=filtaug": "filtaug",
            "aug=filtaug aug.filtaug.gain=multiply": "filtaug filtaug.gain=multiply",
            "aug=filtaug aug.filtaug.p={0:0.0,5:1.0}": "filtaug filtaug.p={0:0,5:1}",
        },
        {"aug=oneof": "oneof", f"aug=oneof +{NESTED}.p=0.5": "oneof oneof.timemask.p=0.5"},
        {"aug=none": "none", "model=dcase features=pcen": "none features=pcen model=dcase"},
        {
            "aug=none": "none",
            "+trainer.limit_train_batches=2": "none trainer.limit_train_batches=2",
            "trainer.gradient_clip_val=null": "none trainer.gradient_clip_val=null",
        },
        {"aug=none": "none", "data.quotas={weak:4}": "none data.quotas={weak:4}"},
        {"trainer.max_epochs=7": "none trainer.max_epochs=7", "aug=none": "none"},
        {"aug=none": "none", "++teacher={ema:0.9,ramp:3}": "none teacher"},
    ],
)
def test_rows_are_labelled_by_what_sets_them_apart(tmp_path, labels):
    for rank, overrides in enumerate(labels):
        write_runs(tmp_path, overrides, [1 - rank / 10] * 2)
    comparison = compare_runs([tmp_path])
    assert [row.label for row in comparison.rows] == list(labels.values())
    beyond = any(not overrides.startswith("aug=") for overrides in labels)
    assert any("more than augmentation" in note for note in comparison.notes) == beyond


def test_older_releases_and_idle_settings_do_not_split_a_row(tmp_path):
    older = "aug.filtaug.gain", "data.keep_gaps", "trainer.precision", "optim", "monitor"
    write_runs(tmp_path, "aug=filtaug", {0: 0.1}, without=older)
    write_runs(
        tmp_path, "aug=filtaug trainer.enable_progress_bar=false", {1: 0.2}, microphone=[[0, 6]]
    )
    write_runs(
        tmp_path, "aug=filtaug aug.filtaug.p=1 data.num_workers=3 preview=5", {2: 0.3}, added=None
    )
    write_runs(tmp_path, "aug=filtaug data.batch_size=3", {3: 0.4})
    assert len(table(tmp_path)) == 2
    [row] = table(tmp_path, ignore=["data.batch_size"]).values()
    assert row.cells["psds1"].scores == {0: 0.1, 1: 0.2, 2: 0.3, 3: 0.4}


def test_scenes_that_follow_the_seed_are_one_row(tmp_path):
    write_runs(tmp_path, "data.seed=${seed}", [0.1, 0.2])
    assert list(table(tmp_path)) == ["none"]


def test_what_all_rows_share_is_a_note_and_no_label(tmp_path):
    for chain in "mixup", "shift+mixup":
        write_runs(tmp_path, f"aug={chain} aug.mixup.labels=hard", [0.5])
    comparison = compare_runs([tmp_path])
    assert {row.label for row in comparison.rows} == {"mixup", "shift+mixup"}
    assert comparison.notes[0].endswith(": mixup.labels=hard")
    assert "--baseline" in comparison.notes[1]


def test_each_row_meets_the_baseline_with_its_own_other_settings(tmp_path):
    for overrides, score in {
        "aug=none": 0.1,
        "aug=mixup": 0.2,
        "model=dcase": 0.4,
        "aug=mixup model=dcase": 0.8,
    }.items():
        folders = write_runs(tmp_path, overrides, [score])

    def gaps(**options):
        cells = {name: row.cells["psds1"] for name, row in table(tmp_path, **options).items()}
        return {name: round(c.difference.mean, 6) for name, c in cells.items() if c.difference}

    assert gaps() == {"mixup": 0.1, "none model=dcase": 0.3, "mixup model=dcase": 0.4}
    assert gaps(baseline="mixup")["none model=dcase"] == -0.4
    against_one = {"none": -0.7, "mixup": -0.6, "none model=dcase": -0.4}
    assert gaps(baseline="mixup model=dcase") == gaps(baseline=str(folders[0])) == against_one
    with pytest.raises(ValueError, match="must be one row"):
        gaps(baseline=str(tmp_path))


def test_gaps_in_a_sweep_are_named_and_a_repeated_seed_counts_once(tmp_path):
    first, *_ = write_runs(tmp_path, "aug=none", [0.1, 0.2, 0.3])
    [again] = write_runs(tmp_path, "aug=none", [0.3])
    _, killed, cut, newer, nan = write_runs(tmp_path, "aug=mixup", [0.5] * 5)
    (killed / "metrics.json").unlink()
    (cut / "metrics.json").write_text('{"version": 1, "psd')
    (newer / "metrics.json").write_text('{"version": 2, "psds1": 9}')
    (nan / "metrics.json").write_text('{"version": 1, "psds1": NaN}')
    (tmp_path / "failed/.hydra").mkdir(parents=True)
    (tmp_path / "failed/.hydra/config.yaml").touch()

    comparison = compare_runs([tmp_path, first, tmp_path / "0/.."])
    mixup, none = (row.cells["psds1"] for row in comparison.rows)
    assert (mixup.scores, none.scores) == ({0: 0.5}, pytest.approx({0: 0.2, 1: 0.2, 2: 0.3}))
    notes = "\n".join(comparison.notes)
    for expected in [
        "Seeds missing from mixup: 1, 2\n",
        f"Seed 0 of none is repeated, and counts as the mean of {first}, {again}\n",
        f"Unfinished, and left out: {killed}",
        f"Unfinished, and left out: {tmp_path / 'failed'}\n",
        f"Unreadable, and left out: {cut}",
        f"{newer} (metrics.json has version 2",
        f"No psds1 in {nan}",
    ]:
        assert expected in notes + "\n"


def test_linked_runs_are_found_once(tmp_path):
    [run] = write_runs(tmp_path / "elsewhere", "aug=none", [0.1])
    (sweep := tmp_path / "sweep").mkdir()
    for name, target in {"a": run, "b": run, "loop": sweep}.items():
        (sweep / name).symlink_to(target)
    comparison = compare_runs([sweep])
    assert (comparison.rows[0].cells["psds1"].scores, comparison.notes) == ({0: 0.1}, [])


def fingerprints(train="1", val="2", test="3"):
    return {"data_fingerprint": {"train": train, "val": val, "test": test}}


def clips(test):
    return {"clips": {"train": 9, "val": 3, "test": test}}


HERE, THERE = "data=folder data.root=here", "data=folder data.root=there"


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (("", fingerprints()), ("", fingerprints(test="4")), "test splits hold different"),
        (("", fingerprints()), ("aug=gain", fingerprints(val="4")), "val splits hold different"),
        (("", fingerprints()), ("", fingerprints(train="4")), "train splits hold different"),
        (("", {}), ("aug=gain data.seed=5", {}), "data.seed is 0 and 5"),
        (("", {}), (HERE, {}), "data._target_ is"),
        ((HERE, {}), (THERE, {}), "--ignore data.root"),
        ((HERE, clips(3)), (HERE, clips(4)), "test splits have 3 and 4 clips"),
        ((HERE, {}), (HERE, fingerprints()), "different random splits"),
        (("", fingerprints()), ("", {}), None),
        (("", fingerprints()), ("data.scenes.train=9", fingerprints(train="4")), None),
        (("", clips(3)), ("data.window_seconds=1", clips(6)), None),
    ],
)
def test_runs_on_different_data_are_refused(tmp_path, first, second, cause):
    for overrides, entries in first, second:
        write_runs(tmp_path, overrides, [0.1, 0.2], entries=entries)
    if cause is None:
        assert all(row.cells["psds1"].scores for row in table(tmp_path).values())
    else:
        with pytest.raises(ValueError, match=f"made on different data.*{cause}"):
            table(tmp_path)


@pytest.mark.parametrize(("entries", "ignore"), [(fingerprints(), []), ({}, ["data.root"])])
def test_data_that_only_moved_is_one_row(tmp_path, entries, ignore):
    for seed, place in enumerate([HERE, THERE]):
        write_runs(tmp_path, place, {seed: 0.1}, entries=entries)
    assert list(table(tmp_path, ignore=ignore)) == ["none"]


def test_data_that_follows_the_seed_must_be_the_same_for_each_seed(tmp_path):
    def write(chain, seed, test):
        overrides = f"aug={chain} data.seed=${{seed}}"
        write_runs(tmp_path, overrides, {seed: 0.1}, entries=fingerprints(test=test))

    for run in ("none", 0, "a"), ("none", 1, "b"), ("gain", 0, "a"):
        write(*run)
    assert set(table(tmp_path)) == {"none", "gain"}
    write("gain", 1, "a")
    with pytest.raises(ValueError, match="different data"):
        table(tmp_path)


def test_settings_that_follow_each_seeds_data_do_not_split_a_row(tmp_path):
    def write(chain, seed, **sections):
        overrides = f"aug={chain} data.seed=${{seed}} scoring.median_seconds=0.{seed + 1}"
        write_runs(tmp_path, overrides, {seed: 0.1}, **sections)

    for chain in "none", "gain":
        for seed in range(3):
            write(chain, seed, derived={"reasons": {"scoring.median_seconds": "short events"}})
    assert set(table(tmp_path)) == {"none", "gain"}
    write("gain", 0)
    assert set(table(tmp_path)) == {"none", "gain", "gain scoring.median_seconds=0.1"}


def test_a_run_that_started_from_a_checkpoint_says_so(tmp_path):
    write_runs(tmp_path, "", [0.1])
    write_runs(tmp_path, "aug=gain checkpoint=earlier", [0.9])
    assert set(table(tmp_path)) == {"none", "gain checkpoint=earlier"}


def test_a_class_that_was_not_scored_is_named(tmp_path):
    write_runs(tmp_path, "", [0.1], entries={"unscored_classes": {"test": ["owl"]}})
    assert compare_runs([tmp_path]).notes == ["Not in the test scores, with no event there: owl"]


def test_own_models_are_named_by_their_class(tmp_path):
    write_runs(tmp_path, "", [0.1])
    for target, hidden in ("my.Tiny", 3), ("my.Tiny", 4), ("my.Big", 9):
        write_runs(tmp_path, "", [0.2], model={"_target_": target, "hidden": hidden})
    tiny = {f"none model=my.Tiny model.hidden={hidden}" for hidden in (3, 4)}
    assert set(table(tmp_path)) == {"none", "none model=my.Big", *tiny}


def test_taggers_are_compared_by_map_and_never_with_detectors(tmp_path):
    for chain, score in ("none", 0.4), ("gain", 0.7):
        [run] = write_runs(tmp_path, f"aug={chain}", [0], task="tagging")
        (run / "metrics.json").write_text(f'{{"map": {score}, "accuracy": 0.5}}')
    assert list(table(tmp_path)) == ["gain", "none"]
    assert table(tmp_path)["gain"].cells["map"].difference.mean == pytest.approx(0.3)
    write_runs(tmp_path, "", [0.1])
    with pytest.raises(ValueError, match=r"0 is a tagger and .*2 is a detector"):
        table(tmp_path, metrics=["map"])
