"""A batch of clips, with all the streams that an augmentation must change together."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments, boxes, limits
from sed_aug.scale import SCALE_CHOICES, Scale
from sed_aug.torch_compat import to_device


class Kind(Enum):
    """The kinds of stream apart from the signal. A field called `extra_...` holds named ones."""

    FRAME_LABELS = ("strong", "pseudo_strong", "extra_strong")
    EMBEDDINGS = ("embeddings", "extra_embeddings")
    CLIP_LABELS = ("weak", "extra_weak")
    CLASS_MASKS = ("class_mask", "extra_class_mask")
    CLIP_EMBEDDINGS = ("clip_embeddings", "extra_clip_embeddings")
    EVENTS = ("events",)
    DIRECTIONS = ("directions",)

    def __init__(self, *fields: str) -> None:
        # `value` is slow, and these are read many times for each batch.
        self.extra_field = fields[-1] if fields[-1].startswith("extra_") else None
        self.fields = tuple(name for name in fields if name != self.extra_field)


KINDS_WITH_FRAMES = Kind.FRAME_LABELS, Kind.EMBEDDINGS, Kind.DIRECTIONS


@dataclass(eq=False)  # not frozen, because Lightning refuses frozen dataclasses as batches
class Batch:
    """A batch of clips, with their labels and everything else that is aligned with them.

    Each tensor is called a stream. All streams span the same padded duration, so their frame rates
    follow from their shapes. In the shapes, B counts clips, C channels, F bands, K classes, N
    samples, and T, T' and T'' count frames.

    Args:
        features: (B, F, T) or (B, C, F, T). A batch holds either features or a waveform.
        scale: How the features relate to decibels: "amplitude", "power", "db", "ln", "whisper",
            "pcen" or a `Scale`.
        lengths: (B,) The number of valid feature frames, or of valid samples of a waveform. The
            rest is padding. None means that everything is valid.
        strong: (B, K, T') Frame labels from 0 to 1, at any frame rate.
        pseudo_strong: (B, K, T') Further frame labels, such as a teacher's predictions.
        embeddings: (B, D, T'') Any other values over time, at any frame rate.
        weak: (B, K) Clip labels from 0 to 1.
        waveform: (B, N) or (B, C, N) Audio samples. The channels of a clip share one draw.
        sample_rate: The waveform's rate in Hz.
        groups: A tensor (B,) of group numbers, or a list of the sizes of consecutive groups of
            rows. Clips are mixed only within their group.
        class_mask: (B, K) True for the classes that a clip's labels cover.
        extra_strong: Further streams like `strong`, by name.
        extra_embeddings: Further streams like `embeddings`, by name.
        extra_weak: Further streams like `weak`, by name. Each belongs to the stream of the same
            name in `extra_strong`, if there is one.
        extra_class_mask: Further streams like `class_mask`, by name.
        clip_embeddings: (B, D) One vector for each clip. It is mixed, but never moved in time.
        extra_clip_embeddings: Further streams like `clip_embeddings`, by name.
        events: (B, E, 5) Boxes, as rows of class, start, end, low and high. With features, they
            count frames and bands, and with a waveform samples and hertz. A class of -1 marks
            padding, and NaN for low and high means all frequencies.
        directions: (B, K, 3, T') A vector x, y, z for each class and frame, which is 0 where the
            class is not active (ACCDOA).
        level_channels: The channels of features (B, C, F, T) that `scale` describes. The others,
            such as intensity vectors, are moved and mixed, but get no gain. None means all.

    Raises:
        ValueError: If the shapes, lengths or devices do not fit together.
        TypeError: If a field has the wrong type or dtype.

    Examples:
        >>> import torch
        >>> from sed_aug import Batch
        >>> labels = torch.zeros(2, 10, 25)
        >>> batch = Batch(torch.randn(2, 64, 100), "db", lengths=[100, 60], strong=labels)
        >>> batch.valid_frames(25)  # at the labels' frame rate
        tensor([25, 15])
    """

    features: Tensor | None = None
    scale: Scale | str | None = None
    lengths: Tensor | None = None
    strong: Tensor | None = None
    pseudo_strong: Tensor | None = None
    embeddings: Tensor | None = None
    weak: Tensor | None = None
    waveform: Tensor | None = None
    sample_rate: int | None = None
    groups: Tensor | None = None
    class_mask: Tensor | None = None
    extra_strong: Mapping[str, Tensor] = field(default_factory=dict)
    extra_embeddings: Mapping[str, Tensor] = field(default_factory=dict)
    extra_weak: Mapping[str, Tensor] = field(default_factory=dict)
    extra_class_mask: Mapping[str, Tensor] = field(default_factory=dict)
    clip_embeddings: Tensor | None = None
    extra_clip_embeddings: Mapping[str, Tensor] = field(default_factory=dict)
    events: Tensor | None = None
    directions: Tensor | None = None
    level_channels: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self._check_signal()
        self._check_streams()
        if self.level_channels is not None:
            self.level_channels = self._check_level_channels(self.level_channels)
        if self.scale is not None:
            self.scale = Scale.of(self.scale)
            for name, values in self.scale.per_clip.items():
                self._check_clips(f"the scale's {name}", values)
        if isinstance(self.groups, list | tuple):
            sizes = [arguments.integer("a size in groups", size, low=0) for size in self.groups]
            if sum(sizes) != self.clips:
                raise ValueError(
                    f"groups has the sizes {sizes}, {sum(sizes)} clips in all, but "
                    f"{self.signal_name} has {self.clips}; group numbers go in a tensor"
                )
            self.groups = torch.from_numpy(np.arange(len(sizes)).repeat(sizes))
        self.groups = self._as_integers("groups", self.groups)
        self.lengths = self._as_integers("lengths", self.lengths)
        # Reading a GPU tensor's values would stall the device.
        if self.lengths is not None and self.lengths.is_cpu:
            frames = self.frames
            if wrong := [length for length in self.lengths.tolist() if not 0 <= length <= frames]:
                raise ValueError(
                    f"lengths must lie between 0 and the {frames} frames of "
                    f"{self.signal_name}, got {wrong[0]}"
                )

    @classmethod
    def from_dict(cls, entries: Mapping[str, Any]) -> Batch:
        """Make a Batch from the entries that have the names of fields, and ignore the others."""
        if not isinstance(entries, Mapping):
            raise TypeError(f"from_dict needs a dict, got {type(entries).__name__}")
        names = (each.name for each in dataclasses.fields(cls))
        return cls(**{name: entries[name] for name in names if entries.get(name) is not None})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, by name. Tensors are not copied."""
        values = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {
            name: dict(value) if isinstance(value, Mapping) else value
            for name, value in values.items()
            if value is not None and not (isinstance(value, Mapping) and not value)
        }

    @property
    def signal_name(self) -> str:
        return "waveform" if self.features is None else "features"

    @property
    def signal(self) -> Tensor:
        """The features, or the waveform if there are no features."""
        return getattr(self, self.signal_name)

    @property
    def clips(self) -> int:
        """The number of clips, B."""
        return self.signal.shape[0]

    @property
    def channels(self) -> int:
        """The number of channels, C. It is 1 for a signal without that axis."""
        axes_with_channels = 3 if self.features is None else 4
        return self.signal.shape[1] if self.signal.ndim == axes_with_channels else 1

    @property
    def bands(self) -> int:
        """The number of frequency bands, F. A waveform counts as one band."""
        return 1 if self.features is None else self.features.shape[-2]

    @property
    def frames(self) -> int:
        """The number of feature frames, or of samples of a waveform, with the padding."""
        return self.signal.shape[-1]

    @property
    def label_frames(self) -> int:
        """The number of frames in the time grid that shifts and masks are rounded to.

        It is the labels' frame count, or a smaller count of another stream that divides it.
        """
        labels = self.streams(Kind.FRAME_LABELS, Kind.DIRECTIONS).values()
        counts = [*(stream.shape[-1] for stream in labels), self.frames]
        return min(count for count in counts if counts[0] % count == 0)

    def valid_frames(self, frames: int | None = None) -> Tensor:
        """Return each clip's valid length (B,) in a stream of `frames`, or else in the signal."""
        frames = frames or self.frames
        if self.lengths is None:
            return torch.full((self.clips,), frames, device=self.signal.device)
        lengths = to_device(self.lengths, self.signal.device, torch.long)
        if frames == self.frames:
            return lengths.clone() if lengths is self.lengths else lengths
        return arguments.ceil_div(lengths * frames, self.frames)

    def valid_mask(self, frames: int | None = None) -> Tensor:
        """Return a mask (B, frames) that is true for valid frames, and false for padding."""
        positions = torch.arange(frames or self.frames, device=self.signal.device)
        return positions < self.valid_frames(frames)[:, None]

    def in_groups(self, numbers: Sequence[int]) -> np.ndarray:
        """Return a mask (B,) of the clips in these groups. Without groups, all are in group 0."""
        own = np.zeros(self.clips, int) if self.groups is None else self.groups.cpu().numpy()
        return np.isin(own, numbers)

    def require_features(self, purpose: str) -> Tensor:
        if self.features is None:
            raise ValueError(f"{purpose} needs features, but the batch holds a waveform")
        return self.features

    def require_sample_rate(self, purpose: str) -> int:
        if self.sample_rate is None:
            raise ValueError(f"{purpose} needs the waveform's rate: set sample_rate=, got None")
        return self.sample_rate

    def require_scale(self, purpose: str) -> Scale:
        self.require_features(purpose)
        if self.scale is None:
            raise ValueError(f"{purpose} needs the features' scale: set scale= to {SCALE_CHOICES}")
        return Scale.of(self.scale)

    def require_decibels(self, purpose: str) -> Scale:
        """Return the scale, or raise if it has no decibels. A waveform counts as amplitudes."""
        scale = Scale.of("amplitude") if self.features is None else self.require_scale(purpose)
        if not scale.has_decibels:
            raise ValueError(f"{purpose} needs decibels, but the {scale.name!r} scale has none")
        return scale

    def streams(self, *kinds: Kind) -> dict[str, Tensor]:
        """Return the streams of these kinds, with names such as "strong" or "extra_weak.tags"."""
        found: dict[str, Tensor] = {}
        for kind in kinds:
            for name in kind.fields:
                if (stream := getattr(self, name)) is not None:
                    found[name] = stream
            if kind.extra_field and (extras := getattr(self, kind.extra_field)):
                found |= {f"{kind.extra_field}.{key}": stream for key, stream in extras.items()}
        return found

    def get(self, name: str) -> Any:
        """Return a field, or a named stream such as "extra_weak.tags"."""
        field, dot, key = name.partition(".")
        return getattr(self, field)[key] if dot else getattr(self, field)

    def replace(self, **fields: Any) -> Batch:
        """Return a new Batch with these fields changed, and check it."""
        return dataclasses.replace(self, **fields)

    def rechecked(self) -> Batch:
        """Return a checked copy, because fields can be assigned after a Batch is made."""
        batch = copy.copy(self)
        if batch.features is not None:  # The user may have added them beside the waveform.
            batch.waveform = None
        Batch.__post_init__(batch)
        batch.waveform = self.waveform
        return batch

    def updated(self, values: Mapping[str, Any]) -> Batch:
        """Return a new Batch with these fields or named streams replaced, without any check."""
        batch = copy.copy(self)
        vars(batch).update(merge_fields(vars(self), values))
        return batch

    def aligned_after(self, before: Batch, band_hertz: np.ndarray | None = None) -> Batch:
        """Correct the ends of the streams, after the signal of `before` was replaced by this one.

        With another frame count, a stream's valid length can be rounded differently. Padding that
        would become valid is set to 0. Labels that would become padding are joined to the last
        valid frame by their maximum, so that no event is lost. If the signal was a waveform,
        `events` are converted to frames and to the bands whose centres are `band_hertz`.
        """
        values, labels = {}, self.streams(Kind.FRAME_LABELS)
        if self.events is not None and before.features is None and self.features is not None:
            ratio = self.frames / before.frames
            values["events"] = boxes.convert_to_features(self.events, ratio, band_hertz)
        if self.lengths is None and before.lengths is None:
            return self.updated(values)
        for name, stream in self.streams(*KINDS_WITH_FRAMES).items():
            positions = torch.arange(size := stream.shape[-1], device=stream.device)
            per_clip = (-1,) + (1,) * (stream.ndim - 1)
            old, new = (each.valid_frames(size).view(per_clip) for each in (before, self))
            if old.is_cpu and old.equal(new):
                continue
            stream = stream.masked_fill((positions >= old) & (positions < new), 0)
            joins = (positions == new - 1) & (new < old)
            if name in labels:
                last = stream.take_along_dim((new - 1).clamp(min=0), -1)
                tail = stream.where((positions >= new) & (positions < old), last)
                stream = torch.where(joins, tail.amax(-1, keepdim=True), stream)
            elif name == "directions":
                following = stream.take_along_dim(new.clamp(max=size - 1), -1)
                stream = torch.where(joins & (stream == 0).all(2, keepdim=True), following, stream)
            values[name] = stream
        return self.updated(values)

    def tensors(self) -> list[Tensor]:
        """Return the signal, every stream, and the scale's per-clip values."""
        of_scale = self.scale.per_clip.values() if isinstance(self.scale, Scale) else ()
        return [self.signal, *self.streams(*Kind).values(), *of_scale]

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Batch:
        """Return a new Batch with `function` applied to every tensor."""
        tensors = {**vars(self), **self.streams(*Kind)}
        values: dict[str, Any] = {
            name: function(value) for name, value in tensors.items() if isinstance(value, Tensor)
        }
        if isinstance(self.scale, Scale):
            values["scale"] = self.scale.map_tensors(function)
        return self.updated(values)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Batch:
        """Return a new Batch with every tensor on `device`."""
        return self.map_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def _check_signal(self) -> None:
        if (self.features is None) == (self.waveform is None):
            found = "neither" if self.features is None else "both"
            raise ValueError(f"a Batch holds either features or a waveform, got {found}")
        if self.features is None:
            _check_shape("waveform", self.waveform, {2: "(B, N)", 3: "(B, C, N)"})
            if self.channels > limits.MAX_CHANNELS:
                raise ValueError(
                    f"waveform must have the shape (B, N) or (B, C, N), with time last and at most "
                    f"{limits.MAX_CHANNELS} channels, got {tuple(self.signal.shape)}"
                )
        else:
            _check_shape("features", self.features, {3: "(B, F, T)", 4: "(B, C, F, T)"})
        if self.sample_rate is not None:
            self.sample_rate = arguments.integer("sample_rate", self.sample_rate, low=1)
        if not self.signal.is_floating_point():
            raise TypeError(f"{self.signal_name} must be floating point, got {self.signal.dtype}")

    def _check_streams(self) -> None:
        shapes = {
            Kind.FRAME_LABELS: {3: "(B, K, T)"},
            Kind.EMBEDDINGS: {3: "(B, D, T)"},
            Kind.CLIP_LABELS: {2: "(B, K)"},
            Kind.CLASS_MASKS: {2: "(B, K)"},
            Kind.CLIP_EMBEDDINGS: {2: "(B, D)"},
            Kind.DIRECTIONS: {4: "(B, K, 3, T)"},
        }
        for kind, shape in shapes.items():
            if kind.extra_field and not isinstance(extras := self.get(kind.extra_field), Mapping):
                raise TypeError(f"{kind.extra_field} must map names to tensors, got {extras!r}")
            for name, stream in self.streams(kind).items():
                _check_shape(name, stream, shape)
        if self.directions is not None and self.directions.shape[2] != 3:
            shown = tuple(self.directions.shape)
            raise ValueError(f"directions must have the shape (B, K, 3, T), got {shown}")
        if self.events is not None:
            if not isinstance(self.events, Tensor):
                raise TypeError(f"events must be a tensor, got {type(self.events).__name__}")
            labels = (
                each for each in (self.strong, self.weak, self.directions) if each is not None
            )
            boxes.check_events(self.events, min((each.shape[1] for each in labels), default=None))
        streams = self.streams(*Kind)
        for name, stream in streams.items():
            self._check_clips(name, stream)
            if stream.device != self.signal.device:
                raise ValueError(
                    f"{name} is on {stream.device}, but {self.signal_name} on {self.signal.device}"
                )
        for weak, strong in self.label_pairs().items():
            if streams[weak].shape[1] != streams[strong].shape[1]:
                raise ValueError(
                    f"{weak} has {streams[weak].shape[1]} classes, but {strong} has "
                    f"{streams[strong].shape[1]} (its shape must be (B, K, T), with time last)"
                )

    def label_pairs(self) -> dict[str, str]:
        """Return the name of the frame labels that belong to each stream of clip labels."""
        pairs = {name: name.replace("weak", "strong", 1) for name in self.streams(Kind.CLIP_LABELS)}
        present = self.streams(Kind.FRAME_LABELS)
        return {weak: strong for weak, strong in pairs.items() if strong in present}

    def _check_level_channels(self, given: Any) -> tuple[int, ...]:
        channels = given.tolist() if isinstance(given, Tensor | np.ndarray) else given
        if not isinstance(channels, Sequence) or not channels:
            raise ValueError(f"level_channels must list at least one channel, got {given!r}")
        # A front end may add channels to those of a waveform.
        last = np.inf if self.features is None else self.channels - 1
        name = "a channel in level_channels"
        return tuple(sorted({arguments.integer(name, each, 0, last) for each in channels}))

    def _check_clips(self, name: str, values: Tensor) -> None:
        if len(values) != self.clips:
            raise ValueError(
                f"{name} has {len(values)} clips, but {self.signal_name} has {self.clips}"
            )

    def _as_integers(self, name: str, values: Any) -> Tensor | None:
        if values is None:
            return None
        if isinstance(values, list | tuple | np.ndarray):
            values = torch.tensor(np.array(values))
        _check_shape(name, values, {1: "(B,)"})
        if values.is_floating_point() or values.dtype == torch.bool:
            raise TypeError(f"{name} must be whole numbers, got {values.dtype}")
        self._check_clips(name, values)
        return values


def merge_fields(fields: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` updated with `values`. A name such as "extra_weak.tags" sets one entry."""
    merged = dict(fields)
    for path, value in values.items():
        name, dot, key = path.partition(".")
        merged[name] = {**merged.get(name, {}), key: value} if dot else value
    return merged


def _check_shape(name: str, value: Any, shapes: dict[int, str]) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.ndim not in shapes or 0 in value.shape:
        expected = " or ".join(shapes.values())
        raise ValueError(f"{name} must have a non-empty shape {expected}, got {tuple(value.shape)}")
