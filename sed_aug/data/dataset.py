"""Clips as tensors."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor
from torch.utils.data import Dataset

from sed_aug.data.cache import FeatureCache, Features
from sed_aug.data.corpus import SUPERVISIONS, Clip
from sed_aug.data.groups import Groups, group_clips
from sed_aug.data.labeller import Labeller
from sed_aug.data.stored_streams import StoredStream
from sed_aug.data.windows import origin
from sed_aug.features import FrontEnd
from sed_aug.scale import Scale


class Example(NamedTuple):
    clip_id: str
    signal: Tensor  # features (F, T) or a waveform (N,), without padding
    strong: Tensor
    weak: Tensor
    scale: Scale | None  # of features
    stored: dict[str, Tensor]  # embeddings and pseudo-labels, at the rate of `strong`
    group: dict[str, int]  # `groups` and `supervision`, where batches have them


class ClipDataset(Dataset[Example]):
    """Each clip's features, or its waveform, and its labels."""

    def __init__(
        self,
        clips: Sequence[Clip],
        front_end: FrontEnd,
        labeller: Labeller,
        as_waveforms: bool,
        stored: Mapping[str, StoredStream] | None = None,
        cache: FeatureCache | None = None,
        groups: Groups | None = None,
    ) -> None:
        self.clips = clips
        self.front_end = front_end
        self.labeller = labeller
        self.as_waveforms = as_waveforms
        self.stored = stored or {}
        self.cache = cache
        self.groups = groups or group_clips(clips)
        self._is_all_strong = all(clip.supervision == "strong" for clip in clips)

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Example:
        clip = self.clips[index]
        if self.as_waveforms:
            signal, scale = clip.audio.load(self.front_end.sample_rate), None
            frames = int(self.front_end.frame_count(len(signal)))
        else:
            cache = self.cache
            signal, scale = cache.features(clip, self._features) if cache else self._features(clip)
            frames = signal.shape[-1]
        strong = self.labeller.strong(clip.events, frames, clip.confidences)
        weak = self.labeller.weak(clip.events, clip.confidences, clip.tags)
        whole, start = origin(clip)
        if whole is not clip:  # a centred front end has a frame past the end of the window
            inside = math.ceil(clip.audio.duration / self.labeller.frame_seconds - 1e-6)
            strong[:, inside:] = strong[:, inside - 1 : inside]
        grid = strong.shape[-1], self.labeller.frame_seconds
        stored = {
            name: stream.read(whole.id, whole.audio.duration, start, *grid)
            for name, stream in self.stored.items()
        }
        return Example(clip.id, signal, strong, weak, scale, stored, self._group(index))

    def _group(self, index: int) -> dict[str, int]:
        kind = SUPERVISIONS.index(self.clips[index].supervision)
        if self.groups.names != SUPERVISIONS:
            return {"groups": int(self.groups.numbers[index]), "supervision": kind}
        return {} if self._is_all_strong else {"groups": kind}

    def _features(self, clip: Clip) -> Features:
        samples = clip.audio.load(self.front_end.sample_rate)
        features, _, scale = self.front_end.with_scale(samples[None])
        return features[0, :, : int(self.front_end.frame_count(len(samples)))], scale
