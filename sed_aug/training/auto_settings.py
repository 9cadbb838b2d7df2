"""The rule for each setting whose value is `auto`. docs/recipe.md lists them."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import mean
from typing import Any

from sed_aug import arguments, limits
from sed_aug.data import Clip, Corpus
from sed_aug.data.corpus import AudioFile
from sed_aug.data.measurements import Band, Measurements
from sed_aug.data.sampler import ClipSampler
from sed_aug.data.transforms import AudioWindow, cut_into_windows
from sed_aug.features import FrontEnd
from sed_aug.features.filters import measure_narrowest_band
from sed_aug.training.config import AUTO, RunConfig, select

AUTO_KEYS = (
    *("features.sample_rate", "features.f_min", "features.f_max", "features.hop_length"),
    *("features.n_fft", "features.win_length", "model.recurrent"),
    *("model.time_pools", "model.time_pool"),
    *("scoring.median_seconds", "scoring.collar", "data.keep_gaps", "data.window_seconds"),
    *("data.batch_size", "data.balance_classes", "data.keep_in_memory", "optim.weak_weight"),
    *("trainer.max_epochs", "trainer.check_val_every_n_epoch"),
)

_BAND_MARGIN = 2 ** (1 / 3)
_DEFAULT_FRAME, _DEFAULT_COLLAR, _DEFAULT_EVENT = 0.064, 0.2, 0.45  # seconds, as in DCASE task 4
_TAGGING_FRAME = 0.128  # seconds; without an LSTM, longer frames give the network more context
_USUAL_RATES = 8000, 48000  # outside these, sounds are assumed to last as many samples
_DEFAULT_POOL, _DEFAULT_WEAK_WEIGHT = 4, 0.5
_MIN_FRAMES, _MAX_FRAMES = 5, 32  # label frames in a short event
_MIN_TAGGED_FRAMES = 3  # label frames in a short clip with tags
_WINDOW_FRAMES, _BATCH_FRAMES = 256, 640  # label frames
_MIN_WINDOWS = 64
_MAX_WEAK_CLIP = _MAX_MEDIAN = 30.0  # seconds
_DEFAULT_BATCHES = 500  # in an epoch; with more windows, the batches grow
_MIN_STEPS, _STEPS_FOR_ONE_MINUTE = 1000, 500
_MAX_EPOCHS = 100
_VALIDATIONS = 5  # with many, a small validation split would pick an early model by chance
_MEMORY_BYTES = 2e9


class AutoSettings:
    """Derives each `auto` from the training split, and from the settings before it.

    Call `derive_features`, those for the model, and `derive_training` in this order, because each
    needs a part that is built from the one before. `config` has the values so far.
    """

    def __init__(self, config: RunConfig, corpus: Corpus) -> None:
        self.config, self._corpus = config, corpus
        self._reasons: dict[str, str] = config.get("derived.reasons", {})
        self._is_needed = any(map(self._is_auto, AUTO_KEYS))
        if self._is_needed and not corpus.splits.get("train"):
            raise ValueError("the data has no train split, from which the settings are worked out")
        # The times of reviewed detections are the model's, so they are not measured.
        self._data = Measurements([c for c in corpus.splits.get("train", ()) if c.known is None])
        if self._data.short_event or not self._is_needed:
            self._short_event = self._data.short_event or _DEFAULT_EVENT
            fine, coarse = self._short_event / _MAX_FRAMES, self._short_event / _MIN_FRAMES
            self._wanted_frame = min(max(_DEFAULT_FRAME, fine), coarse)
            self._frame_reason = f"short events last {_format_time(self._short_event)}"
        else:
            rate, shortest = self._data.rates[-1], self._data.short_tagged_clip or math.inf
            speed = rate / min(max(rate, _USUAL_RATES[0]), _USUAL_RATES[1])
            self._short_event = min(_DEFAULT_EVENT / speed, shortest)
            frame = _TAGGING_FRAME if config.task == "tagging" else _DEFAULT_FRAME
            self._wanted_frame = min(frame / speed, shortest / _MIN_TAGGED_FRAMES)
            self._frame_reason = f"no event has times; the files have {rate} Hz"
            if shortest < math.inf:
                self._frame_reason += f", and short clips last {_format_time(shortest)}"

    def set(self, key: str, value: Any) -> None:
        self.config = self.config.with_value(key, value)

    def derive_features(self) -> RunConfig:
        if not any(self._is_auto(key) for key in AUTO_KEYS if key.startswith("features.")):
            return self.config
        rate, band = self._derive_band()
        pools = self.config.model.get("time_pools", AUTO)
        pool = _DEFAULT_POOL if pools == AUTO else math.prod(pools)
        hop = max(int(round(self._wanted_frame * rate / pool, 6)), 1)
        reason = f"label frames of {_format_time(self._wanted_frame)}; {self._frame_reason}"
        hop = arguments.integer("hop_length", self._derive("features.hop_length", hop, reason), 1)
        features = self.config.features
        n_mels = arguments.integer("n_mels", features["n_mels"], low=1)
        width = measure_narrowest_band(*band, n_mels)
        chosen = features.get("win_length")
        least = max(
            hop * _DEFAULT_POOL, 1.5 * rate / width, 0 if chosen in (AUTO, None) else chosen
        )
        reason = "spans four hops, and resolves the narrowest mel band"
        most = min(limits.MAX_N_FFT, limits.MAX_HOPS_PER_FFT * hop)
        n_fft = self._derive("features.n_fft", min(2 ** math.ceil(math.log2(least)), most), reason)
        longest = max(round(self._short_event * rate / 3), 2 * hop)
        length = min(arguments.integer("n_fft", n_fft, low=2), longest)
        self._derive("features.win_length", length, "n_fft, but at most a third of a short event")
        return self.config

    def _derive_band(self) -> tuple[int, Band]:
        data, features = self._data, self.config.features
        file_rate, found = data.rates[-1], [band for band in data.bands.values() if band]
        if found and len(found) == len(data.bands):
            low, high = min(band.low for band in found), max(band.high for band in found)
            labelled = len(data.labelled_bands) == len(found)
            reason = (
                "the labels' bounds are" if labelled else "events stand out from the background at"
            )
            reason += f" {low:.0f} to {high:.0f} Hz"
        else:
            low, high = 0, file_rate / 2
            reason = "all frequencies, since not every class stands out in a band"
        low = _round_digits(low / _BAND_MARGIN)
        high = min(_round_digits(high * _BAND_MARGIN), file_rate // 2)
        if features["f_max"] not in (AUTO, None):
            high = arguments.positive("f_max", features["f_max"])
        if 4 * high < file_rate:
            enough = 10 * math.ceil(_round_digits(2.5 * high) / 10)
            rate = self._derive(
                "features.sample_rate", enough, f"holds the band; files: {file_rate} Hz"
            )
        else:
            rate = self._derive(
                "features.sample_rate", max(file_rate, 2 * int(high)), "the files' rate"
            )
        rate = arguments.integer("sample_rate", rate, low=2)
        high = self._derive("features.f_max", min(high, rate // 2), reason) or rate / 2
        low = self._derive("features.f_min", low if low < high else 0, reason)
        if arguments.number("f_min", low, low=0) >= high:
            raise ValueError(f"features.f_min must be below f_max, which is {high}: {reason}")
        return rate, Band(low, high)

    def derive_time_pool(self, front_end: FrontEnd, stride: int, otherwise: int) -> int:
        """Return the pooling of a network that can pool any multiple of `stride` frames."""
        hop = front_end.hop_length / front_end.sample_rate
        pool = stride * max(math.floor(self._wanted_frame / hop / stride + 0.01), 1)
        reason = f"label frames of {_format_time(hop * pool)}; {self._frame_reason}"
        return self._derive("model.time_pool", pool, reason) or otherwise

    def derive_model(self, front_end: FrontEnd) -> None:
        if self.config.task == "tagging":
            self._derive("model.recurrent", None, "convolutions learn more from tags than an LSTM")
        self._derive("model.recurrent", "lstm", "the task is detection")
        hop = front_end.hop_length / front_end.sample_rate
        if self._is_auto("model.time_pools"):
            blocks = range(len(self.config.model["channels"]))
            halvings = min(round(math.log2(self._wanted_frame / hop)), 2, len(blocks))
            pools = [2 if block < halvings else 1 for block in blocks]
            frame = hop * math.prod(pools)
            reason = f"label frames of {_format_time(frame)}, from hops of {_format_time(hop)}"
            self._derive("model.time_pools", pools, reason)

    def derive_training(self, front_end: FrontEnd, time_pool: int, on_waveforms: bool) -> RunConfig:
        self._measure_class_bands()
        if not self._is_needed:
            return self.config
        frame = time_pool * front_end.hop_length / front_end.sample_rate
        self._derive_scoring(frame)
        windows = self._derive_window(frame)
        self._derive_weak_weight(windows)
        self._derive_epochs(windows, self._derive_batch(windows, frame))
        keeps_samples = on_waveforms or self.config.data.get("features_on") == "device"
        per_sample = 4 if keeps_samples else 4 * front_end.n_mels / front_end.hop_length
        per_sample *= self._corpus.channels or 1
        per_second = per_sample * front_end.sample_rate + 4 * len(self._corpus.classes) / frame
        # Only this rule looks at every split, and it does not change any result.
        clips = (clip for split in self._corpus.splits.values() for clip in split)
        size = per_second * sum(clip.audio.duration for clip in clips)
        fits = size <= _MEMORY_BYTES and self.config.data.get("embeddings") is None
        self._derive("data.keep_in_memory", fits, f"the clips take {size / 1e6:.0f} MB")
        self._check_band(front_end)
        centre = max((band.centre for band in self._data.bands.values() if band), default=0)
        lowest_rate = min(round(2 * centre), self._data.rates[0], front_end.sample_rate)
        derived = {"reasons": self._reasons, "lowest_sample_rate": lowest_rate}
        return self.config.with_value("derived", self.config.get("derived", {}) | derived)

    def _measure_class_bands(self) -> None:
        """Store each class's band, for the boxes of its detections. Scenes are too slow to read."""
        if self._data.clips and isinstance(self._data.clips[0].audio, AudioFile):
            derived, found = self.config.get("derived", {}), self._data.bands | self._data.tag_bands
            bands = {name: [round(hz, 1) for hz in band] for name, band in found.items() if band}
            self.set("derived", derived | {"class_bands": derived.get("class_bands", {}) | bands})

    def _derive_scoring(self, frame: float) -> None:
        pause, shortest = self._data.short_pause, self._data.shortest_pause
        # A median filter erases the events and pauses that are shorter than half of its width.
        long_of_shortest = self._data.long_of_shortest_class or _DEFAULT_EVENT
        widths = {
            "twice a short event": 2 * self._short_event,
            "a long event of the shortest class": long_of_shortest,
            "a short pause within a class": pause or math.inf,
            "the widest filter that keeps the shortest events": self._find_safe_median(frame),
            "the widest filter": _MAX_MEDIAN,
        }
        name, width = min(widths.items(), key=lambda each: each[1])
        reason = f"{name} is {_format_time(width)}"
        self._derive(
            "scoring.median_seconds", _round_digits(width) if width >= 2 * frame else 0.0, reason
        )
        if self._short_event < _DEFAULT_COLLAR:
            collar = self._short_event / 2
            reason = f"half of a short event of {_format_time(self._short_event)}"
        else:
            collar = max(_DEFAULT_COLLAR, self._short_event / 10)
            reason = f"{_DEFAULT_COLLAR} s, or a tenth of a short event if that is more"
        self._derive("scoring.collar", float(_round_digits(collar, digits=1)), reason)
        if shortest is None:
            self._derive("data.keep_gaps", False, "no recording repeats a class")
        else:
            reason = f"the shortest pause within a class is {_format_time(shortest)}"
            self._derive("data.keep_gaps", shortest < frame, reason)

    def _find_safe_median(self, frame: float) -> float:
        """Events shorter than a frame, and one in a hundred of a class, may be mistakes."""
        classes = self._data.whole_event_lengths.values()
        resolved = (sorted(length for length in each if length >= frame) for each in classes)
        shortest = min((each[len(each) // 100] for each in resolved if each), default=math.inf)
        return 0.95 * 2 * (shortest - frame)  # with room for rounding to two digits

    def _derive_window(self, frame: float) -> Sequence[Clip]:
        data = self._data
        long = data.long_event or _DEFAULT_EVENT
        seconds, reason = min(
            (_WINDOW_FRAMES * frame, f"{_WINDOW_FRAMES} label frames"),
            max(
                (4 * long, f"four long events of {_format_time(long)}"),
                (data.seconds / _MIN_WINDOWS, f"1/{_MIN_WINDOWS} of the training audio"),
                (_WINDOW_FRAMES / 4 * frame, f"{_WINDOW_FRAMES // 4} label frames"),
            ),
        )
        seconds = _round_digits(seconds)
        weak = max((c.audio.duration for c in data.clips if c.supervision == "weak"), default=0)
        if (whole := min(math.ceil(weak * 100) / 100, _MAX_WEAK_CLIP)) > seconds:
            seconds = whole
            reason = f"holds a tagged clip of up to {_MAX_WEAK_CLIP:g} s whole"
        clips = self._corpus.splits["train"]
        if (seconds := self._derive("data.window_seconds", seconds, reason)) is None:
            return clips
        return cut_into_windows(clips, arguments.positive("window_seconds", seconds), frame)

    def _derive_weak_weight(self, windows: Sequence[Clip]) -> None:
        if self.config.task == "tagging":
            self._derive("optim.weak_weight", 1.0, "the task is tagging")
        elif any(clip.supervision == "weak" for clip in windows):
            self._derive(
                "optim.weak_weight", _DEFAULT_WEAK_WEIGHT, "some clips have only weak labels"
            )
        elif any(isinstance(clip.audio, AudioWindow) for clip in windows):
            self._derive("optim.weak_weight", 0.0, "a window may hold only the edge of an event")
        else:
            self._derive(
                "optim.weak_weight", _DEFAULT_WEAK_WEIGHT, "no recording is cut into windows"
            )

    def _derive_batch(self, windows: Sequence[Clip], frame: float) -> int:
        strong = [bool(clip.true_events) for clip in windows if clip.supervision == "strong"]
        fraction = mean(strong or [1])
        reason = f"{fraction:.0%} of the windows hold an event"
        self._derive("data.balance_classes", fraction < 0.25, reason)
        frames = mean(self._list_trained_seconds(windows)) / frame
        size = round(max(_BATCH_FRAMES / frames, len(windows) / _DEFAULT_BATCHES, 4))
        size = min(size, 16, len(windows))
        reason = f"{len(windows)} windows of about {frames:.0f} label frames"
        return arguments.integer("batch_size", self._derive("data.batch_size", size, reason), low=1)

    def _derive_epochs(self, windows: Sequence[Clip], batch_size: int) -> None:
        sampler = ClipSampler(windows, batch_size, self.config.get("data.quotas"))
        batches = math.ceil(len(sampler) / sampler.batch_size)
        seconds = sum(self._list_trained_seconds(windows))
        steps = min(_STEPS_FOR_ONE_MINUTE * math.sqrt(seconds / 60), _MAX_EPOCHS * batches)
        epochs = math.ceil(max(steps, _MIN_STEPS) / batches)
        every = self.config.trainer.get("check_val_every_n_epoch") or 1
        if every == AUTO:
            every = max(epochs // _VALIDATIONS, 1)
        every = arguments.integer("trainer.check_val_every_n_epoch", every, low=1)
        epochs = max(round(epochs / every), 1) * every
        reason = f"{epochs * batches} steps for {_format_time(seconds)} of audio"
        epochs = self._derive("trainer.max_epochs", epochs, reason)
        most = max(arguments.integer("trainer.max_epochs", epochs, low=0) // _VALIDATIONS, 1)
        every = next(each for each in range(most, 0, -1) if epochs % each == 0)
        self._derive("trainer.check_val_every_n_epoch", every, f"validations: {epochs // every}")

    def _list_trained_seconds(self, windows: Sequence[Clip]) -> list[float]:
        """Of a long tagged clip, a step trains on as much as a window holds."""
        most = self.config.get("data.window_seconds") or math.inf
        return [min(clip.audio.duration, most) for clip in windows]

    def _check_band(self, front_end: FrontEnd) -> None:
        lows = [band.low if band else 0 for band in self._data.bands.values()]
        if (low := min(lows, default=0)) >= front_end.sample_rate / 2:
            raise ValueError(
                f"the events lie above {low:.0f} Hz, which a front end at {front_end.sample_rate} "
                "Hz cannot hold. Raise features.sample_rate, or leave out the features=, "
                "experiment= or checkpoint= that sets it"
            )

    def _is_auto(self, key: str) -> bool:
        return self.config.get(key) == AUTO

    def _derive(self, key: str, value: Any, reason: str) -> Any:
        """Use `value` if the setting is `auto`, and return the value that the setting now has."""
        if self._is_auto(key):
            self.set(key, value)
            self._reasons[key] = reason
        return self.config.get(key)


def describe_derived(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield a paragraph with each derived setting and its reason, if there are any."""
    reasons, rows = select(settings, "derived.reasons", {}), {}
    for key in filter(reasons.get, AUTO_KEYS):
        value = json.dumps(select(settings, key), separators=(",", ":"))
        rows[f"{key}={value}"] = reasons[key]
    if rows:
        width = max(map(len, rows))
        lines = (f"  {setting:<{width}}  {reason}" for setting, reason in rows.items())
        yield "\n".join(["Settings that follow the training data (type one to change it)", *lines])


def _round_digits(value: float, digits: int = 2) -> float:
    """Round to significant digits, and return an integer if the result is whole."""
    rounded = float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() else rounded


def _format_time(seconds: float) -> str:
    for unit, size in ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= size:
            return f"{_round_digits(seconds / size, 3)} {unit}"
    return f"{_round_digits(seconds * 1000, 3)} ms"
