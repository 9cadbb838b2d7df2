"""Moving a batch's labels now, and its features later, when a model has computed them.

The draw is first applied to the labels and a silent placeholder for the features. When the real
features appear, they are moved to exactly the positions that the labels took.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sed_aug.arguments import ceil_div
from sed_aug.augment import Augmentation
from sed_aug.augment.front_end import attach_features
from sed_aug.augmenter.adapter import Paths, find_mixable_clips, get_signal_path
from sed_aug.augmenter.augmenter import Augmenter, BatchContext, sample_steps
from sed_aug.augmenter.containers import as_key, find_arrays, get_entry, replace_entry
from sed_aug.batch import KINDS_WITH_FRAMES, Batch, Kind
from sed_aug.primitives import AxisMap, Chain, Primitive, Remap
from sed_aug.primitives.execute import check_steps, execute, lengths_after
from sed_aug.primitives.lengths import refuse_resizing
from sed_aug.primitives.picking import pick_events
from sed_aug.primitives.retarget import retarget
from sed_aug.primitives.signal import per_clip
from sed_aug.scale import Scale

_FRAMES_WITHOUT_STREAMS = 1000
_FRAMES_LOST_AT_THE_END = 3  # Kaldi's and Step-Audio's front ends drop a few from a full clip.


class DeferredAugmenter(Augmenter):
    """Runs only the steps on the waveform. A `DeferredDraw` applies the steps on features."""

    def chain(self) -> Augmentation:
        return self.split_chain().on_waveform

    @property
    def has_waveform_steps(self) -> bool:
        return len(self.split_chain().on_waveform.augmentations) > 0

    def locate(self, container: Any) -> Paths:
        """If `keys` does not name the audio, take the entry with the longest last axis."""
        paths = self.adapter.locate_streams(container)
        if "waveform" not in paths:
            sizes = {
                path: (array.shape[-1], math.prod(array.shape))
                for path, array in find_arrays(container, set(paths.values()))
                if array.ndim >= 2
            }
            if sizes:
                paths["waveform"] = max(sizes, key=sizes.__getitem__)
        return paths

    def read(self, container: Any, paths: Paths) -> Batch | None:
        """Return the streams, with silent features that have as many frames as the finest stream.

        Return None if nothing in the batch has a row for each clip.
        """
        if "events" in paths:
            raise ValueError(
                "after= cannot move events, because the labels move before the bands are known: "
                f"use frontend= instead, or pass passthrough={(as_key(paths['events']),)}"
            )
        values = self.adapter.read_fields(container, _omit_audio(paths))
        tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
        audio = get_entry(container, paths["waveform"]) if "waveform" in paths else None
        if audio is None and not tensors:
            return None
        if audio is None and "lengths" in values:
            raise ValueError(
                "lengths counts samples, but the batch holds no audio: say where it is, as in "
                "keys={'waveform': 0}"
            )
        clips = len(next(iter(tensors.values())) if audio is None else audio)
        streams = [value for name, value in tensors.items() if name not in ("lengths", "groups")]
        silence = torch.zeros((), device=streams[0].device if streams else "cpu")
        samples = silence.expand(clips, 1 if audio is None else audio.shape[-1])
        batch = self.adapter.make_batch(
            values | {"waveform": samples, "scale": None, "level_channels": None}
        )
        in_time = batch.streams(*KINDS_WITH_FRAMES).values()
        frames = max((stream.shape[-1] for stream in in_time), default=_FRAMES_WITHOUT_STREAMS)
        # A ChannelSwap inside another step is drawn for the placeholder, and counts its channels.
        channels = (2,) if audio is not None and audio.shape[1:-1] == (2,) else ()
        return attach_features(batch, silence.repeat(clips, *channels, 1, frames), Scale.of("db"))

    def _takes_audio(self) -> bool:
        return True


class DeferredDraw:
    """A draw that moves the labels when it is created, and the features when they appear.

    Its `container` is the batch with the moved labels. All features of the same clips then get the
    same steps in time and the same mixing, and their own spectral steps.
    """

    def __init__(self, augmenter: DeferredAugmenter, container: Any, context: BatchContext) -> None:
        self.augmenter, self.adapter, self.context = augmenter, augmenter.adapter, context
        paths = augmenter.locate(container)
        self.chain = augmenter.split_chain().on_features
        self._seed = int(context.rng.integers(2**63))
        self.path = get_signal_path(paths)
        audio = paths.get("waveform")
        self.audio: Any = None if audio is None else get_entry(container, audio)
        self.audio_key = audio and as_key(audio)
        self.audio_is_passed_through = audio in self.adapter.locate_passthrough(container)
        self._audio_is_named = audio == () or "waveform" in self.adapter.locate_streams(container)
        self.has_features = False
        given: Paths = {name: paths[name] for name in ("scale", "level_channels") if name in paths}
        settings = self.adapter.fixed | self.adapter.read_fields(container, given)
        self.scale, self.level_channels = settings.get("scale"), settings.get("level_channels")
        # The batch's lengths in samples, before and after the mixing.
        self.samples = self.mixed_samples = None
        if "lengths" in paths:
            self.samples = self.mixed_samples = get_entry(container, paths["lengths"])

        self.before = self.after = augmenter.read(container, paths)
        if self.before is not None and self.before.groups is not None:
            # `retarget` needs the partners on the host.
            groups = context.find_on_host(container, paths.get("groups"))
            groups = self.adapter.as_field(
                "groups", self.before.groups if groups is None else groups
            )
            self.before.groups = groups.cpu().view(-1)
        self._moves: list[Primitive] | None = None
        if self.before is not None:
            container = self._move_labels(container, paths, self.before)
        self.container = container

    @property
    def moves_labels(self) -> bool:
        return bool(self._moves)

    @property
    def is_waiting(self) -> bool:
        """Whether the labels have moved, and no features have followed them yet."""
        return self.moves_labels and not self.has_features

    def check_audio(self, inputs: list[Tensor], frames: int, front_end: str) -> None:
        """Raise unless the `inputs` of the front end can be the batch's audio."""
        if self.audio is None or self.audio_is_passed_through or not self.moves_labels:
            return
        key, shape = self.audio_key, tuple(self.audio.shape)
        if any(each.numel() == math.prod(shape) for each in inputs):
            return
        if not self._audio_is_named and shape[-1] <= 2 * frames:  # It may be labels.
            raise ValueError(
                f"the chain moves time or mixes clips, but the entry {key!r} of shape {shape} "
                "would not change with them. Name its field in keys, or pass "
                f"passthrough={(key,)}"
            )
        samples = inputs[0].shape[-1] if inputs and inputs[0].ndim else 0
        if samples > 2 * frames and abs(samples - shape[-1]) > shape[-1] / frames:
            raise ValueError(
                f"{front_end!r} gets {samples} samples, but the batch's audio has {shape[-1]}. "
                "Features must span the same time as the labels, so cut or pad both before they "
                "are batched. If they do span the same time, as when the step only resamples, "
                f"pass passthrough={(key,)}"
            )

    def read_features(self, features: Tensor, frames: Tensor | None, scale: Scale | None) -> Batch:
        """Return a Batch of a front end's features and their numbers of valid `frames`."""
        features = self.adapter.as_field("features", features)
        size = features.shape[-1]
        if self.samples is not None:
            samples = self.adapter.as_field("lengths", self.samples).long()
            in_proportion = ceil_div(samples * size, self.audio.shape[-1])
            # A front end that was given the mixed lengths reports too many valid frames.
            most = in_proportion + (samples == lengths_after(samples, self._moves or ()))
            frames = in_proportion if frames is None else frames.minimum(most.to(frames))
        values = {"features": features, "lengths": frames, "scale": self.scale or scale}
        values["level_channels"] = self.level_channels
        if self.before is None:
            return self.adapter.make_batch(values)
        if len(features) != self.before.clips:
            raise ValueError(
                f"the features have {len(features)} clips, but the batch has {self.before.clips}. "
                "They must be computed for the whole batch at once; on several GPUs, use "
                "strategy='ddp' and not 'dp'"
            )
        self.augmenter.checker.check_axes(
            self.before.updated({"features": features}), self._moves or []
        )
        return Batch(**values, groups=self.before.groups)

    def steps_for(self, signal: Batch) -> list[Primitive]:
        """Return the steps that make `signal` follow the labels, with new spectral steps."""
        self.has_features = True
        if self.before is None or self._moves is None:
            return check_steps(signal, Chain(self._draw(signal, self.context.rng)))
        moves = self._moves
        if moves and self.before.streams(*KINDS_WITH_FRAMES):
            self._check_lengths_were_known(signal, self.before)
            moves = retarget(moves, self.before, signal)
        steps = self._draw(signal, self.context.rng, eligible=find_mixable_clips(self.before))
        places = [at for at, step in enumerate(steps) if step.moves_labels]
        if len(places) != len(moves):
            raise ValueError(
                "after= needs a chain whose steps do not depend on the features' shape"
            )
        for at, move in zip(places, moves, strict=True):
            steps[at] = _with_frequency(move, getattr(steps[at], "frequency", None))
        return check_steps(signal, Chain(steps))

    def move_embeddings(self, embeddings: Tensor) -> Tensor:
        """Move embeddings (B, D, T) or (B, D) that a model has computed from the batch's audio."""
        if self.before is None or not self._moves:
            return embeddings
        name = "clip_embeddings" if embeddings.ndim == 2 else "embeddings"
        values = {name: self.adapter.as_field(name, embeddings)}
        self.adapter.time_axes.check(self.before.streams(Kind.FRAME_LABELS) | values)
        silence = self.before.signal.to(embeddings.device)
        batch = Batch(silence, "db", self.before.lengths, **values)
        return self.adapter.as_entry(name, getattr(self._apply_moves(batch), name), embeddings)

    def _move_labels(self, container: Any, paths: Paths, before: Batch) -> Any:
        drawn = self._draw(before, np.random.default_rng(0), labels_only=True)
        self._moves = [_with_frequency(step, None) for step in drawn if step.moves_labels]
        refuse_resizing(self._moves, "after=")
        self.augmenter.check(container, paths, before, self._moves, self.context)
        check_steps(before, Chain(self._moves))
        self._moves = pick_events(before, self._moves)
        after = self.after = self._apply_moves(before)
        if self.chain.softens_labels:  # in every batch, so that the step always gets one dtype
            labels = after.streams(Kind.FRAME_LABELS, Kind.CLIP_LABELS).items()
            after = after.updated({n: v.float() for n, v in labels if not v.is_floating_point()})
        if after.lengths is not None:
            after = _clear_nan_past_the_end(after)
        streams = {name: path for name, path in _omit_audio(paths).items() if name != "lengths"}
        container = self.adapter.write(container, streams, before, after)
        if self.samples is None or not any(step.mixes for step in self._moves):
            return container
        samples = self.adapter.as_field("lengths", self.samples)
        mixed = lengths_after(samples, self._moves or ())
        self.mixed_samples = self.adapter.as_entry("lengths", mixed, self.samples)
        container = replace_entry(container, paths["lengths"], self.mixed_samples)
        if not isinstance(self.audio, Tensor):
            return container
        # What was padding now counts as valid, so it has to be silence.
        positions = torch.arange(self.audio.shape[-1], device=self.audio.device)
        is_padding = positions >= per_clip(samples.to(self.audio.device), self.audio)
        return replace_entry(container, paths["waveform"], self.audio.masked_fill(is_padding, 0))

    def _draw(self, batch: Batch, spectral_rng: Generator, **settings: Any) -> list[Primitive]:
        shared = np.random.default_rng(self._seed)
        settings |= {"generator": shared, "spectral_generator": spectral_rng}
        return sample_steps(self.chain, batch, self.context, **settings)

    def _apply_moves(self, batch: Batch) -> Batch:
        steps = check_steps(batch, Chain(self._moves or ()))
        return execute(batch, steps, "torch" if self.augmenter.backend == "torch" else "auto")

    @staticmethod
    def _check_lengths_were_known(signal: Batch, labels: Batch) -> None:
        if labels.lengths is not None or signal.lengths is None:
            return
        missing = signal.frames - int(signal.lengths.min())
        if missing > max(signal.frames / labels.frames, _FRAMES_LOST_AT_THE_END):
            raise ValueError(
                "the front end says that some clips are shorter than the batch, but their labels "
                "were moved as if they were not: name the clips' samples in keys, as 'lengths'"
            )


def _omit_audio(paths: Paths) -> Paths:
    return {
        name: path
        for name, path in paths.items()
        if name not in ("waveform", "scale", "level_channels")
    }


def _clear_nan_past_the_end(batch: Batch) -> Batch:
    """Clear NaN in the first padding frame, which the features' rounded-up length can reach."""
    values = {}
    for name, stream in batch.streams(*KINDS_WITH_FRAMES).items():
        positions = torch.arange(stream.shape[-1], device=stream.device)
        is_next = positions == per_clip(batch.valid_frames(stream.shape[-1]), stream)
        values[name] = stream.masked_fill(is_next & stream.isnan(), 0)
    return batch.updated(values)


def _with_frequency(step: Primitive, frequency: AxisMap | None) -> Primitive:
    return dataclasses.replace(step, frequency=frequency) if isinstance(step, Remap) else step
