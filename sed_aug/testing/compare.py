"""Where one stream's trace disagrees with another's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sed_aug.testing.marks import Trace, centres
from sed_aug.testing.report import Finding

_SILENT = 1e-5  # a weight that is only rounding
_HEARD = 0.2  # a share of the mix that no gain or statistic explains away
_WEIGHT_TOLERANCE = 0.04
_TIME_SLACK = 0.3  # frames: how well a time can be read


@dataclass(frozen=True)
class Comparison:
    """Holds `trace`, of the stream `name`, against that of the stream `leader`.

    Args:
        spans: (B,) each source's valid share of the padded duration, at which shifts wrap.
        frames: the stream's frames before the transform.
        tolerance: in frames of the coarser of the two streams.
        true_weights: whether the leader's weights are those of the mix, with no gain in them.
    """

    name: str
    trace: Trace
    leader: str
    lead: Trace
    spans: Tensor
    frames: int
    tolerance: float
    true_weights: bool

    def findings(self) -> Iterator[Finding]:
        if self.name == "weak":
            yield from self._clip_mix()
        else:
            yield from (*self._offset(), *self._mask(), *self._mix())

    def lateness(self) -> Tensor:
        """(sources, clips, T): frames by which the stream is late; NaN where that is unknown."""
        own, lead = self.trace, self.lead
        off_centre = centres(own.times.shape[-1]) - self._at_own_rate(centres(lead.times.shape[-1]))
        late = self._at_own_rate(lead.times) + off_centre - own.times
        spans = self.spans[:, None, None]
        late = (late + spans / 2) % spans - spans / 2
        clear = (_shares(self._at_own_rate(lead.weights)) > 0.3) & (_shares(own.weights) > 0.05)
        return torch.where(clear, late * self.frames, math.nan)

    @property
    def _coarse_frame(self) -> float:
        return max(1, self.trace.weights.shape[-1] / self.lead.weights.shape[-1])

    @property
    def _seam(self) -> int:
        """The most frames in a row that may disagree at a cut, where both streams round."""
        unresolved = 0.01 * self.trace.weights.shape[-1]
        return math.ceil(max((self.tolerance + 1) * self._coarse_frame, unresolved))

    def _at_own_rate(self, values: Tensor) -> Tensor:
        return values[..., (centres(self.trace.weights.shape[-1]) * values.shape[-1]).long()]

    def _offset(self) -> Iterator[Finding]:
        late = self.lateness().nan_to_num(0)
        windows = late.unfold(-1, min(self._seam + 2, late.shape[-1]), 1).flatten(0, 2)
        lasting = windows.amin(1).maximum(-windows.amax(1))
        if lasting.max() > (self.tolerance + _TIME_SLACK) * self._coarse_frame:
            worst = float(windows[lasting.argmax()].median())
            frames, side = round(abs(worst), 1), "late" if worst > 0 else "early"
            detail = f"up to {frames:g} frames {side} against the {self.leader}"
            yield Finding(self.name, "offset", frames, detail)

    def _mask(self) -> Iterator[Finding]:
        own, lead = self.trace.weights.sum(0), self._at_own_rate(self.lead.weights.sum(0))
        cases = (lead, own, self.leader, self.name), (own, lead, self.name, self.leader)
        for silent, heard, silenced, kept in cases:
            typical = heard.amax(-1, keepdim=True)
            gone = silent <= (0.02 * silent.amax(-1, keepdim=True)).clamp(min=_SILENT)
            left = heard > (0.3 * typical).clamp(min=_SILENT)
            if (frames := _longest_run(gone & left)[0]) > self._seam:
                detail = f"{frames} frames in a row are masked in {silenced}, but not in {kept}"
                yield Finding(self.name, "mask", frames, detail)

    def _mix(self) -> Iterator[Finding]:
        own, lead = self.trace.weights, self._at_own_rate(self.lead.weights)
        frames, clip, last = _longest_run(
            self._mixed_differently(lead, self._at_own_rate(self.lead.exact))
        )
        if frames > 2 * self._seam:
            middle = last - frames // 2
            yield self._mix_finding(frames, clip, own[:, clip, middle], lead[:, clip, middle])

    def _clip_mix(self) -> Iterator[Finding]:
        """Where a source fills only part of a clip, any weight but zero can be meant for it."""
        own, weights = self.trace.weights[..., 0], self.lead.weights
        heard = weights.sum(0) > 0.02 * weights.sum(0).amax(-1, keepdim=True)
        shares = _shares(weights) * heard
        mean = shares.sum(-1) / heard.sum(-1).clamp(min=1)
        steady = ((shares - mean[..., None]).abs().amax(0) < _WEIGHT_TOLERANCE) | ~heard
        blended = steady.float().mean(-1) > 0.98
        missing = ((mean > _HEARD) & (own < _SILENT)).any(0)
        exact = (self.lead.exact | ~heard).float().mean(-1, keepdim=True) > 0.9
        wrong = torch.where(blended, self._mixed_differently(mean[..., None], exact)[:, 0], missing)
        for clip in wrong.nonzero().flatten().tolist():
            yield self._mix_finding(0, clip, own[:, clip], mean[:, clip])

    def _mixed_differently(self, lead: Tensor, lead_exact: Tensor) -> Tensor:
        """(clips, T), from the leader's weights at this stream's rate."""
        own, exact = self.trace.weights, self.trace.exact
        own_shares, lead_shares = _shares(own), _shares(lead)
        missing = (lead_shares > _HEARD) & (own_shares < _SILENT) & exact
        extra = (own_shares > _HEARD) & (lead_shares < _SILENT) & lead_exact
        wrong = (missing | extra).any(0)
        if self.true_weights:
            # Labels whose weights add up to more than 1 are a union, which ignores weights.
            union = own.sum(0).amax(-1, keepdim=True) > 1.05
            blended = (~union | (self.name == "embeddings")) & (exact & lead_exact).all(0)
            wrong |= blended & ((own_shares - lead_shares).abs().amax(0) > _WEIGHT_TOLERANCE)
        return wrong & (own.sum(0) > _SILENT) & (lead.sum(0) > _SILENT)

    def _mix_finding(self, frames: int, clip: int, own: Tensor, lead: Tensor) -> Finding:
        detail = f"clip {clip} holds {_recipe(own)}, but in {self.leader} {_recipe(lead)}"
        return Finding(self.name, "mix", frames, detail)


def _shares(weights: Tensor) -> Tensor:
    total = weights.sum(0)
    return torch.where(total > _SILENT, weights / total, 0.0)


def _recipe(weights: Tensor) -> str:
    parts = enumerate(_shares(weights).tolist())
    return " + ".join(f"{w:.2f} of clip {clip}" for clip, w in parts if w > 0.005) or "nothing"


def _longest_run(flags: Tensor) -> tuple[int, int, int]:
    """The length, row and last position of the longest run in (rows, T)."""
    count = flags.cumsum(-1)
    runs = count - (count * ~flags).cummax(-1).values
    return int(runs.max()), *divmod(int(runs.argmax()), flags.shape[-1])
