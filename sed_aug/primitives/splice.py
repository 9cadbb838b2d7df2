"""Replacing a span of each clip with the same span of a partner."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sed_aug.batch import Batch, Kind
from sed_aug.primitives.axis_maps import SILENT, Axis, Erase
from sed_aug.primitives.base import Primitive, check_partners
from sed_aug.primitives.planes import active, along_time, per_clip, widened
from sed_aug.primitives.remap import time_axis
from sed_aug.scale import Scale


@dataclass(frozen=True, eq=False)
class Splice(Primitive):
    """Takes `span`, within the shorter of the two clips, from clip `partners` (B,).

    A weak label goes with its frames. One that has no frames to go by counts as much as the
    fraction of its clip that is heard or, with `union`, in full. Clip embeddings are blended by
    the fraction of time that each clip fills.
    """

    partners: Tensor
    span: Erase
    union: bool = False

    @property
    def moves_labels(self) -> bool:
        return True

    @property
    def mixes(self) -> bool:
        return True

    def check(self, batch: Batch) -> None:
        check_partners(self.partners)

    def run(self, batch: Batch) -> Batch:
        signal, inside = batch.signal, self.inside(batch, batch.frames)
        taken = signal[self.partners]
        if isinstance(batch.scale, Scale) and batch.scale.per_clip:
            db = batch.scale.to_db(widened(signal))
            taken = batch.scale.from_db(db[self.partners]).to(signal.dtype)
        spliced = torch.where(along_time(inside, signal), taken, signal)
        return self.move_streams(batch).updated({batch.signal_name: spliced})

    def move_streams(self, batch: Batch) -> Batch:
        values, inside = {}, self.inside(batch, batch.frames)
        for name, labels in batch.streams(Kind.FRAME_LABELS).items():
            (own, brought), other = self._heard(batch, labels.shape[-1]), labels[self.partners]
            values[name] = torch.where(brought, labels.maximum(other).where(own, other), labels)
        for name, stream in batch.streams(Kind.EMBEDDINGS).items():
            frames = self.inside(batch, stream.shape[-1])[:, None]
            values[name] = torch.where(frames, stream[self.partners], stream)
        spliced = inside.any(-1, keepdim=True)
        for name, weak in batch.streams(Kind.CLIP_LABELS).items():
            weak = weak if self.union or weak.is_floating_point() else weak.float()
            values[name] = torch.where(spliced, self._weak(batch, name, weak, inside), weak)
        for name, vectors in batch.streams(Kind.CLIP_EMBEDDINGS).items():
            vectors = vectors if vectors.is_floating_point() else vectors.float()
            own = widened(vectors)
            fraction = inside.sum(-1).to(own.dtype) / batch.valid_frames().clamp(min=1)
            blended = own.lerp(own[self.partners], fraction[:, None]).to(vectors.dtype)
            values[name] = torch.where(spliced, blended, vectors)
        for name, mask in batch.streams(Kind.CLASS_MASKS).items():
            values[name] = torch.where(spliced, mask.minimum(mask[self.partners]), mask)
        return batch.updated(values)

    def inside(self, batch: Batch, frames: int) -> Tensor:
        """(B, frames): what a stream of that size takes from the partner."""
        return self.span.sources(self._shared_axis(batch), frames) == SILENT

    def _shared_axis(self, batch: Batch) -> Axis:
        valid = batch.valid_frames()
        shared = torch.where(self.chosen, valid.minimum(valid[self.partners]), 0)
        return Axis(batch.frames, shared[:, None])

    def _heard(self, batch: Batch, frames: int) -> tuple[Tensor, Tensor]:
        """(B, 1, frames) twice: the label frames in which the clip is heard, and its partner.

        A frame that an edge of the span cuts in two holds both.
        """
        shared = self._shared_axis(batch)
        inside = self.span.sources(shared, frames) == SILENT
        own, brought = self.span.overlaps(shared, *time_axis(batch).owned(frames))
        return (own | ~inside)[:, None], (brought | inside)[:, None]

    def _weak(self, batch: Batch, name: str, weak: Tensor, inside: Tensor) -> Tensor:
        values, valid = widened(weak), per_clip(batch.valid_frames().clamp(min=1), weak)
        count = inside.sum(-1, keepdim=True).to(values.dtype)
        kept, brought = 1 - count / valid, count / valid[self.partners]
        if self.union:
            kept, brought = kept.ceil(), brought.ceil()
        if name in (pairs := batch.label_pairs()):
            strong = batch.streams(Kind.FRAME_LABELS)[pairs[name]]
            (stays, comes), placed = self._heard(batch, strong.shape[-1]), active(batch, strong)
            kept = torch.where(placed, active(batch, (strong > 0) & stays), kept)
            arrives = ((strong[self.partners] > 0) & comes).any(-1)
            brought = torch.where(placed[self.partners], arrives, brought)
        own, other = values * kept, values[self.partners] * brought
        larger = values.maximum(values[self.partners])
        return (own + other).minimum(larger).to(weak.dtype)
