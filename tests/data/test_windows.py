import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sed_aug import LogMel
from sed_aug.data import Clip, Corpus, SEDDataModule, synthetic_scenes
from sed_aug.data.corpus import AudioFile
from sed_aug.data.dataset import Labeller
from sed_aug.data.transforms import apply_microphone, cut_into_windows, find_origin
from sed_aug.events import Event
from tests.data.files import write_tone


@pytest.mark.parametrize("seed", range(20))
def test_windows_tile_the_recording_and_hold_every_moment_of_every_event(seed):
    rng = np.random.default_rng(seed)
    duration, seconds = rng.uniform(1, 60), rng.uniform(0.5, 10)
    spans = np.sort(rng.uniform(0, duration, (12, 2)))
    events = tuple(Event(*span, str(number)) for number, span in enumerate(spans))
    clip = Clip("a", SimpleNamespace(duration=duration), events, confidences=tuple(rng.random(12)))
    windows = cut_into_windows([clip], seconds, 0.064)
    starts = np.array([find_origin(window)[1] for window in windows])
    lengths = np.array([window.audio.duration for window in windows])
    np.testing.assert_allclose(starts + lengths, [*starts[1:], duration])
    np.testing.assert_allclose(starts / 0.064, np.round(starts / 0.064))
    assert starts[0] == 0
    assert lengths.max() <= seconds + 1e-9
    assert np.ptp(lengths) < 2 * 0.064
    assert len({window.id for window in windows}) == len(windows)
    for time in rng.uniform(0, duration, 50):
        at = starts.searchsorted(time) - 1
        window, local = windows[at], time - starts[at]
        assert all(0 <= e.onset < e.offset <= lengths[at] + 1e-9 for e in window.events)
        inside = zip(window.events, window.confidences, strict=True)
        whole = zip(events, clip.confidences, strict=True)
        assert {(e.label, c) for e, c in inside if e.onset < local < e.offset} == {
            (e.label, c) for e, c in whole if e.onset < time < e.offset
        }


def test_the_windows_of_a_file_have_labels_where_its_sound_is(tmp_path):
    write_tone(tmp_path / "a.flac", 2.5, 22050, margin=1.3)
    clip = Clip("a.flac", AudioFile.from_path(tmp_path / "a.flac"), (Event(1.3, 3.8, "tone"),))
    front_end = LogMel(n_fft=128, hop_length=160, n_mels=8)
    data = SEDDataModule(Corpus(["tone"], {"val": [clip]}), front_end, window_seconds=1.1)
    batch = next(iter(data.val_dataloader()))
    assert batch["weak"].flatten().tolist() == [0, 1, 1, 1, 0]
    loud = batch["features"].amax(1)[:, 2:100:4] > -30
    assert (loud != batch["strong"][:, 0, :25].bool()).sum() <= 1
    joined = torch.cat([window.audio.load(16000) for window in data.clips("val")])
    torch.testing.assert_close(joined, clip.audio.load(16000), atol=1e-4, rtol=0)


def test_memory_does_not_grow_with_the_recording(tmp_path):
    def peak(seconds):
        write_tone(tmp_path / "a.wav", seconds, 8000)
        tracemalloc.start()
        clip = Clip("a.wav", AudioFile.from_path(tmp_path / "a.wav"), ())
        data = SEDDataModule(Corpus(["a"], {"val": [clip]}), LogMel(), window_seconds=5)
        assert data.dataset("val")[-1].signal.any()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(1200) < 1.2 * peak(120)


def test_sound_that_cannot_seek_is_cut_too():
    [scene] = synthetic_scenes(scenes={"val": 1}, duration=1.0).splits["val"]
    parts = [window.audio.load(16000) for window in cut_into_windows([scene], 0.3, 0.01)]
    assert torch.equal(torch.cat(parts), scene.audio.load(16000))


def test_tags_are_not_handed_to_windows():
    clip = Clip("a.wav", SimpleNamespace(duration=12.0), (), "weak", ("dog",))
    assert cut_into_windows([clip], 10, 0.064) == [clip]
    assert [each.tags for each in cut_into_windows([clip], 10, 0.064, cut_weak=True)] == [(), ()]


def test_soft_labels_keep_the_highest_confidence():
    events = [Event(0.0, 0.3, "a"), Event(0.2, 0.5, "a"), Event(0.1, 0.2, "b")]
    labeller, confidences = Labeller(["a", "b", "c"], 1, 0.1), (0.75, 0.25, 0.5)
    assert labeller.strong(events, 6, confidences).tolist() == [
        [0.75, 0.75, 0.75, 0.25, 0.25, 0],
        [0, 0.5, 0, 0, 0, 0],
        [0] * 6,
    ]
    assert labeller.weak(events, confidences).tolist() == [0.75, 0.5, 0]


@pytest.mark.parametrize(("hertz", "db"), [(50, -12), (200, -12), (400, -3), (800, 6), (5000, 6)])
def test_a_microphone_changes_levels_and_no_time(tmp_path, hertz, db):
    write_tone(tmp_path / "a.wav", 1.0, hertz=hertz)
    clip = Clip("a", AudioFile.from_path(tmp_path / "a.wav"), ())
    [other] = apply_microphone([clip], [[800, 6], [200, -12]])
    expected = clip.audio.load(16000) * 10 ** (db / 20)
    torch.testing.assert_close(
        other.audio.load(16000)[4000:12000], expected[4000:12000], atol=1e-3, rtol=0
    )


def test_soft_labels_keep_a_gap_too():
    events = [Event(0, 0.049, "a"), Event(0.051, 0.1, "a")]
    labeller = Labeller(["a"], 1, 0.01, keep_gaps=True)
    assert labeller.strong(events, 10, (1, 0.5))[0].tolist() == [1] * 5 + [0] + [0.5] * 4


@pytest.mark.parametrize("preset", ["desed", "whisper", "ast"])
def test_an_event_that_runs_through_a_window_fills_it(tmp_path, preset):
    write_tone(tmp_path / "a.wav", 2.7)
    clip = Clip("a.wav", AudioFile.from_path(tmp_path / "a.wav"), (Event(0, 2.7, "tone"),))
    data = SEDDataModule(Corpus(["tone"], {"val": [clip]}), LogMel.preset(preset), window_seconds=1)
    assert data.dataset("val")[0].strong.all()
