"""Applies a trained model to audio of any length."""

import math
import os
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sed_aug import arguments
from sed_aug.data.stored_streams import StoredStream
from sed_aug.events import Event
from sed_aug.inference import streaming
from sed_aug.inference.checkpoint import open_checkpoint
from sed_aug.inference.tuning_file import TuningFile
from sed_aug.metrics import ClipScores
from sed_aug.metrics.clip_scores import add_frame_edges, count_median_frames
from sed_aug.metrics.postprocessing import ClassSettings, describe_postprocessing
from sed_aug.models.protocol import call_network

MAX_WINDOW_SECONDS = 3600
_BATCH_SECONDS = 60
_BATCH_FRAMES = 8192  # A second limit, because a minute of bat calls has over 100,000 label frames.


class Predictor:
    """Finds sound events in a file or a waveform of any length, with a trained model.

    Audio that is longer than one window is scored in windows that overlap by half. Their scores
    are cross-faded and then median-filtered, so an event across a border stays whole.

    Args:
        checkpoint: A checkpoint that `sed-aug train` wrote, or the folder of its run. With a list
            of them, their scores are averaged. They must have the same classes. The first one
            gives the frames, the order of the classes and the untuned post-processing.
        device: A torch device, or "auto" for a CUDA device if there is one.
        threshold: An event is a run of frames, or an event box, that scores above this, from 0
            to 1. The default is each class's tuned threshold, or else the training run's.
        median_seconds: The width of the median filter, in seconds. 0 turns it off. The default
            is each class's tuned width, or else the training run's.
        tuning: Whether to use the post-processing that `sed-aug tune` stored, if there is any.
        window_seconds: The length of a window, in seconds. The default is the length of the
            longest training clip.
        embeddings: A folder with a .npy file for each clip, if the model was trained with them.
        channel: Which channel of a file to use, counted from 0. The default is the training
            run's. If that has none, the channels are averaged. A model that was trained with
            `data.channels` takes all channels, and refuses this argument.
        trust: Whether to build any class that the checkpoint names, which can run any code.
            Otherwise only sed_aug's own front ends and models are built.

    Attributes:
        classes: The name of each row of the scores.
        is_tagger: Whether the model was trained on clip labels alone.
        bands: The lowest and highest frequency of each class in training, in Hz. Where they are
            not known, they are the front end's.
        channels: The number of channels that audio must have, or None for a mono model.
        sample_rate: The model's sample rate, in Hz. Other audio is resampled to it.
        label_seconds: The length of one frame of scores, in seconds.
        median_frames: The width of each class's median filter, an odd number of frames.
        thresholds: The threshold of each class. With event boxes, it applies to a box's score.
        tuning_path: The file of the tuning that is used, or None.

    Examples:
        This needs a run of `sed-aug train` and a recording.

        >>> from sed_aug.inference import Predictor
        >>> model = Predictor("run", threshold=0.4)  # doctest: +SKIP
        >>> for onset, offset, label in model.events("dawn.flac"):  # doctest: +SKIP
        ...     print(f"{onset:.2f} {offset:.2f} {label}")
    """

    def __init__(
        self,
        checkpoint: str | Path | Sequence[str | Path],
        *,
        device: str | torch.device = "cpu",
        threshold: float | None = None,
        median_seconds: float | None = None,
        tuning: bool = True,
        window_seconds: float | None = None,
        embeddings: str | Path | None = None,
        channel: int | None = None,
        trust: bool = False,
    ) -> None:
        self.device = _check_device(device)
        first, *others = list_checkpoints(checkpoint)
        trained = open_checkpoint(first, trust)
        self.channel = (
            trained.channel if channel is None else arguments.integer("channel", channel, 0)
        )
        self.channels = trained.channels
        if self.channels is not None and channel is not None:
            raise ValueError(
                f"this model was trained with data.channels={self.channels}, so it cannot use "
                f"only channel {channel}: leave out --channel (channel= in Python)"
            )
        self.checkpoint, self.classes = trained.path, trained.classes
        self.is_tagger, self.bands = trained.is_tagger, trained.bands
        self.front_end = trained.front_end.to(self.device).eval()
        self.network = trained.network.to(self.device).eval()
        self.sample_rate = self.front_end.sample_rate
        self._lowest_sample_rate = trained.lowest_sample_rate
        self._pool = trained.time_pool
        self.label_seconds = self._pool * self.front_end.hop_length / self.sample_rate

        shared: dict[str, Any] = {"window_seconds": window_seconds, "embeddings": embeddings}
        shared |= {"device": self.device, "channel": channel, "trust": trust, "tuning": False}
        self.others = [Predictor(each, **shared) for each in others]
        for other in self.others:
            _check_can_average(self, other)
        _refuse_repeats(each.checkpoint for each in (self, *self.others))
        self.collar = trained.scoring.get("collar", 0.2)
        self._set_postprocessing(trained.scoring, threshold, median_seconds, tuning)

        if window_seconds is None:
            window_seconds = min(trained.clip_seconds, MAX_WINDOW_SECONDS)
        self.window_seconds = arguments.number(
            "window_seconds", window_seconds, high=MAX_WINDOW_SECONDS
        )
        samples = round(arguments.positive("window_seconds", window_seconds) * self.sample_rate)
        self._label_samples = self._pool * self.front_end.hop_length
        self._window_frames = max(arguments.ceil_div(samples, self._label_samples), 1)
        self._hop_frames = arguments.ceil_div(self._window_frames, 2)

        self._embedding_size = trained.embedding_size
        self.embeddings = None if embeddings is None else StoredStream(embeddings, "embeddings")
        if self._embedding_size and embeddings is None:
            raise ValueError(
                f"this model was trained with embeddings of size {self._embedding_size}: name "
                "their folder with --embeddings (embeddings= in Python)"
            )
        if embeddings is not None and not self._embedding_size:
            raise ValueError("this model was trained without embeddings, and cannot use them")
        if embeddings is not None and not Path(embeddings).is_dir():
            raise FileNotFoundError(f"there is no folder of embeddings {embeddings}")

    def _set_postprocessing(
        self,
        scoring: Mapping[str, Any],
        threshold: float | None,
        median_seconds: float | None,
        use_tuning: bool,
    ) -> None:
        """Take each setting from the caller, or else from the tuning, or else from the run."""
        file = self.open_tuning_file() if arguments.flag("tuning", use_tuning) else None
        tuning = file.read(self.classes) if file else None
        self.tuning_path = file.path if file and tuning else None
        if tuning is None:
            threshold = scoring.get("threshold", 0.5) if threshold is None else threshold
            if median_seconds is None:
                median_seconds = scoring.get("median_seconds", 0.45)
        # These two are None where each class has its own value.
        self.threshold = self.median_seconds = None
        shared: dict[str, Any] = {}
        if threshold is not None:
            shared["threshold"] = self.threshold = arguments.number("threshold", threshold, 0, 1)
        if median_seconds is not None:
            shared["median_frames"] = count_median_frames(median_seconds, self.label_seconds)
            self.median_seconds = float(median_seconds)
        self.postprocessing = {
            name: tuning.postprocessing[name]._replace(**shared)
            if tuning
            else ClassSettings(**shared)
            for name in self.classes
        }
        self.median_frames = [each.median_frames for each in self.postprocessing.values()]
        self.thresholds = [each.threshold for each in self.postprocessing.values()]

    def open_tuning_file(self) -> TuningFile:
        return TuningFile(self.checkpoint, [each.network for each in (self, *self.others)])

    def describe_postprocessing(self) -> dict[str, dict[str, Any]]:
        """Return each class's `median_frames`, `threshold` and `boxes`, as plain JSON values."""
        return describe_postprocessing(self.postprocessing)

    def scores(
        self, audio: Any, sample_rate: int | None = None, clip_id: str | None = None
    ) -> ClipScores:
        """Compute the score of each class in each frame, after the median filter.

        Event boxes do not change these scores.

        Args:
            audio: The path of an audio file, or float samples of shape (N,). They are
                (`channels`, N) for a model that takes several channels.
            sample_rate: The rate of those samples, in Hz. The default is the model's.
            clip_id: The name under which to find the embeddings. The default is the file's name.

        Returns:
            The scores (classes, frames), from 0 to 1, and the edges of the frames in seconds.
        """
        pieces = list(self.stream(audio, sample_rate, clip_id))
        edges = np.concatenate([[0.0], *(piece.edges[1:] for piece in pieces)])
        return ClipScores(np.concatenate([piece.scores for piece in pieces], axis=1), edges)

    def events(
        self, audio: Any, sample_rate: int | None = None, clip_id: str | None = None
    ) -> list[Event]:
        """Detect one event for each run of frames, or each box, that scores above the threshold.

        Args:
            audio, sample_rate, clip_id: As for `scores`.

        Returns:
            The events, ordered by onset.
        """
        return [Event(*each[:3]) for each in self.detections(audio, sample_rate, clip_id)]

    def detections(
        self, audio: Any, sample_rate: int | None = None, clip_id: str | None = None
    ) -> list[streaming.Detection]:
        """Detect the same events as `events`, each with its confidence.

        Args:
            audio, sample_rate, clip_id: As for `scores`.
        """
        pieces = self.stream(audio, sample_rate, clip_id)
        return streaming.detect_events_in_pieces(pieces, self.postprocessing)

    def clip_scores(
        self, audio: Any, sample_rate: int | None = None, clip_id: str | None = None
    ) -> dict[str, float]:
        """Compute the probability that each class occurs anywhere in the audio.

        It is the network's highest clip probability in any window, averaged over the runs.

        Args:
            audio, sample_rate, clip_id: As for `scores`.
        """
        pieces, get_clip_scores = self.stream_and_tag(audio, sample_rate, clip_id)
        deque(pieces, maxlen=0)
        return get_clip_scores()

    def stream(
        self, audio: Any, sample_rate: int | None = None, clip_id: str | None = None
    ) -> Iterator[ClipScores]:
        """Yield the result of `scores` in consecutive pieces.

        The memory that this takes does not grow with the length of a file.

        Args:
            audio, sample_rate, clip_id: As for `scores`.
        """
        return self.stream_and_tag(audio, sample_rate, clip_id)[0]

    def stream_and_tag(
        self, audio: Any, sample_rate: int | None, clip_id: str | None
    ) -> tuple[Iterator[ClipScores], Callable[[], dict[str, float]]]:
        """Return `stream`, and a function that gives `clip_scores` after its last piece."""
        runs = self, *self.others
        peaks = np.zeros((len(runs), len(self.classes)))

        def get_clip_scores() -> dict[str, float]:
            rows = [row[self._find_rows_in(run)] for row, run in zip(peaks, runs, strict=True)]
            return dict(zip(self.classes, np.mean(rows, axis=0).tolist(), strict=True))

        scores, reader = self.stream_unfiltered(audio, sample_rate, clip_id, peaks)
        filtered = streaming.median_filter_pieces(scores, self.median_frames)
        return self._add_edges(filtered, reader), get_clip_scores

    def stream_unfiltered(
        self,
        audio: Any,
        sample_rate: int | None,
        clip_id: str | None,
        peaks: np.ndarray | None = None,
    ) -> tuple[Iterator[np.ndarray], streaming.SampleReader]:
        """A row of `peaks` for each run is raised to that run's highest clip probabilities."""
        if peaks is None:
            peaks = np.zeros((1 + len(self.others), len(self.classes)))
        scores, reader = self._stream_own(audio, sample_rate, clip_id, peaks[0])
        if not self.others:
            return scores, reader
        rate = None if reader.name else reader.sample_rate
        others = []
        for other, own_peaks in zip(self.others, peaks[1:], strict=True):
            own_pieces = other._stream_own(audio, rate, clip_id, own_peaks)[0]
            pieces = map(itemgetter(self._find_rows_in(other)), own_pieces)
            others.append((pieces, self.label_seconds / other.label_seconds))
        return streaming.average_pieces(scores, others), reader

    def _find_rows_in(self, other: "Predictor") -> list[int]:
        rows = {name: row for row, name in enumerate(other.classes)}
        return [rows[name] for name in self.classes]

    def _stream_own(
        self, audio: Any, sample_rate: int | None, clip_id: str | None, peaks: np.ndarray
    ) -> tuple[Iterator[np.ndarray], streaming.SampleReader]:
        reader = streaming.SampleReader(
            audio, sample_rate, self.sample_rate, self.channel, self.channels
        )
        if reader.sample_rate < self._lowest_sample_rate:
            raise ValueError(
                f"{reader.name or 'the audio'} has a sample rate of {reader.sample_rate} Hz and "
                f"holds nothing above {reader.sample_rate / 2:g} Hz, but the model listens for "
                f"sounds around {self._lowest_sample_rate / 2:.0f} Hz. Use a recording made at a "
                f"higher rate, ideally {self.sample_rate} Hz; resampling this one will not help"
            )
        clip_id = clip_id or reader.name
        if self.embeddings and clip_id is None:
            raise ValueError("a waveform needs a clip_id, so that its embeddings can be found")
        if self.embeddings and clip_id and reader.name:
            _refuse_ambiguous_embeddings(self.embeddings, clip_id, Path(audio))
        size, hop = self._window_frames, self._hop_frames
        windows = streaming.cut_windows(
            reader, size * self._label_samples, hop * self._label_samples
        )
        window_scores = self._score_windows(windows, clip_id or "", reader.duration, peaks)
        return streaming.cross_fade(window_scores, size, hop), reader

    def _score_windows(
        self, windows: Iterator[Tensor], clip_id: str, duration: float, peaks: np.ndarray
    ) -> Iterator[np.ndarray]:
        frames = min(_BATCH_SECONDS / self.label_seconds, _BATCH_FRAMES)
        size = math.ceil(frames / self._window_frames)
        numbered = enumerate(windows)
        batches = iter(lambda: dict(islice(numbered, size)), dict[int, Tensor]())
        # Without a free core, a thread that decodes would only hold up those of the model.
        has_free_core = self.device.type != "cpu" or torch.get_num_threads() < (os.cpu_count() or 1)
        for batch in streaming.read_ahead(batches) if has_free_core else batches:
            scores, probabilities = self._score_batch(batch, clip_id, duration)
            np.maximum(peaks, probabilities.max(axis=0), out=peaks)
            yield from scores

    @torch.inference_mode()
    def _score_batch(
        self, windows: dict[int, Tensor], clip_id: str, duration: float
    ) -> tuple[list[np.ndarray], np.ndarray]:
        sizes = [window.shape[-1] for window in windows.values()]
        # A network may not ignore padding, so the last window gets the same in any batch.
        size = self._window_frames * self._label_samples if max(windows) > 0 else sizes[0]
        padded = [pad(window, (0, size - window.shape[-1])) for window in windows.values()]
        waveforms, samples = torch.stack(padded).to(self.device), torch.tensor(sizes)
        features, lengths = self.front_end(waveforms, samples.to(self.device))
        valid = arguments.ceil_div(lengths, self._pool).clamp(min=1).tolist()
        width = max(*valid, arguments.ceil_div(self.front_end.frame_count(size), self._pool))
        inputs = [pad(features, (0, width * self._pool - features.shape[-1])), lengths]
        if self.embeddings:
            starts = [number * self._hop_frames * self.label_seconds for number in windows]
            read = self.embeddings.read
            stored = [read(clip_id, duration, at, width, self.label_seconds) for at in starts]
            if len(stored[0]) != self._embedding_size:
                raise ValueError(
                    f"{self.embeddings.path(clip_id)} must have shape "
                    f"({self._embedding_size}, frames), got {len(stored[0])} rows"
                )
            inputs.append(torch.stack(stored).to(self.device))
        logits, probabilities = call_network(self.network, *inputs)
        scores = logits.float().sigmoid().cpu().numpy()
        trimmed = [clip[:, :frames] for clip, frames in zip(scores, valid, strict=True)]
        if any(np.isnan(clip).any() for clip in trimmed):
            raise ValueError("the model's scores are NaN: its weights or the samples are too large")
        return trimmed, probabilities.float().cpu().numpy()

    def _add_edges(
        self, pieces: Iterable[np.ndarray], reader: streaming.SampleReader
    ) -> Iterator[ClipScores]:
        first = 0
        for piece, following in pairwise(chain(pieces, [None])):
            assert piece is not None
            edges = (first + np.arange(piece.shape[1] + 1)) * self.label_seconds
            first += piece.shape[1]
            if following is None:
                piece = add_frame_edges(
                    piece, self.label_seconds, reader.duration - edges[0]
                ).scores
                edges = np.append(edges[: piece.shape[1]], reader.duration)
            yield ClipScores(piece, edges)


def list_checkpoints(checkpoint: str | Path | Sequence[str | Path]) -> list[str | Path]:
    paths = [checkpoint] if isinstance(checkpoint, str | os.PathLike) else list(checkpoint)
    if not paths:
        raise ValueError("name at least one checkpoint or run folder, got an empty list")
    return paths


def _check_can_average(first: Predictor, other: Predictor) -> None:
    both = f"cannot average {first.checkpoint} and {other.checkpoint}"
    if different := sorted(set(first.classes) ^ set(other.classes)):
        raise ValueError(f"{both}: only one of them has the classes {different}")
    if first.is_tagger != other.is_tagger:
        raise ValueError(f"{both}: one was trained for tagging, and the other for detection")
    if first.channels != other.channels:
        raise ValueError(
            f"{both}: they were trained with data.channels={first.channels or 'null'} and "
            f"{other.channels or 'null'}"
        )


def _refuse_repeats(checkpoints: Iterable[Path]) -> None:
    for path, following in pairwise(sorted(map(Path.resolve, checkpoints))):
        if path == following:
            raise ValueError(
                f"{path} is named twice, so it would count twice in the average: name each run once"
            )


def _refuse_ambiguous_embeddings(embeddings: StoredStream, clip_id: str, audio: Path) -> None:
    """Raise if two files could be meant. Recorders at different sites use the same file names."""
    parts = audio.absolute().parts
    for count in range(len(Path(clip_id).parts) + 1, len(parts)):
        if (other := embeddings.path("/".join(parts[-count:]))).exists():
            folder = shlex.quote(str(audio.absolute().parents[count - 1]))
            raise ValueError(
                f"both {embeddings.path(clip_id)} and {other} could be the embeddings of {audio}: "
                f"predict on the folder {folder}, or name the right subfolder with --embeddings"
            )


def _check_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"cannot use the device {str(device)!r}: {cause}") from error
    return torch.device(device)
