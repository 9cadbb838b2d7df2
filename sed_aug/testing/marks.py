"""Marks that tell where each output frame came from.

One clip at a time is marked, in `PROBES` ways. The response is what that changes in the output
under the same draw, so whatever the transform adds by itself cancels.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

PROBES = 6

_CYCLES = (9, 16, 21)  # no two times have nearly the same three phases
_DEPTH = 0.02  # small enough for logs and clamps to act linearly
_SEARCH_POINTS = 512


class Trace(NamedTuple):
    """What a stream's output holds of each source clip, as (sources, clips, frames).

    Args:
        weights: 1 where the source passes unchanged, 0 where it is absent.
        times: the source's time as a share of the padded duration; NaN where unknown.
        exact: where the weight is that of one path, with no fill or echo in it.
        blurred: where the frame holds several times of the source at once.
    """

    weights: Tensor
    times: Tensor
    exact: Tensor
    blurred: Tensor


def centres(frames: int) -> Tensor:
    return (torch.arange(frames) + 0.5) / frames


class Waves:
    """For features and embeddings: faint waves along time, whose phases outlast any gain."""

    def __init__(self, frames: int) -> None:
        self.speeds = 2 * math.pi * torch.tensor(_CYCLES) * min(1, frames / 100)
        self.lag = max(2, frames // 300)
        self.step = self.lag / frames
        self.marks = _DEPTH * self._waves(centres(frames)).T[:, None]

    def read(self, response: Tensor) -> Trace:
        """From one source's (PROBES, clips, rows, frames)."""
        waves = self._of_clearest_rows(response) / _DEPTH
        phasors = torch.complex(*waves.chunk(2, -1))
        sizes, phases = phasors.abs(), phasors.sgn()
        weights, evenness = sizes.mean(-1), sizes.amin(-1) / sizes.amax(-1)
        standing = self._standing(phases)
        clear = ~standing & (weights > 0.01 * weights.max()) & (evenness > 0.6)
        times = torch.full_like(weights, math.nan)
        times[clear] = self._times(phases[clear])
        exact = (weights < 0.02) | (times.isfinite() & (evenness > 0.95))
        return Trace(weights.masked_fill(standing, 0), times, exact, torch.zeros_like(exact))

    def _waves(self, times: Tensor) -> Tensor:
        phases = times[:, None] * self.speeds
        return torch.cat([phases.cos(), phases.sin()], -1)

    def _of_clearest_rows(self, response: Tensor) -> Tensor:
        """(clips, frames, PROBES) from the quarter of the rows least hidden by masks."""
        motion = response[-1].diff().abs().sum(-1)
        rows = motion.topk(-(-motion.shape[1] // 4)).indices
        return response[:, torch.arange(len(rows))[:, None], rows].mean(2).permute(1, 2, 0)

    def _standing(self, phases: Tensor) -> Tensor:
        """Where the response does not move, it is a statistic's, such as a mask's fill."""
        motion = (phases[:, self.lag :] - phases[:, : -self.lag]).abs().sum(-1)
        ends = torch.full_like(motion[:, : self.lag], math.inf)
        least = torch.cat([motion, ends], 1).minimum(torch.cat([ends, motion], 1))
        return least < 0.2 * (2 * (self.speeds * self.step / 2).sin()).sum()

    def _times(self, phasors: Tensor) -> Tensor:
        grid = centres(_SEARCH_POINTS)
        nearest = grid[(torch.cat([phasors.real, phasors.imag], 1) @ self._waves(grid).T).argmax(1)]
        misses = (phasors * torch.exp(-1j * nearest[:, None] * self.speeds)).angle()
        correction = misses @ self.speeds / self.speeds.square().sum()
        fits = (misses - correction[:, None] * self.speeds).abs().amax(1) < 0.2
        return torch.where(fits, nearest + correction, math.nan)


class Bits:
    """For frame labels, which stay hard: each frame's number and its complement, across classes.

    The number is in Gray code, so that interpolating between neighbours blurs only one bit.
    """

    def __init__(self, frames: int, classes: int) -> None:
        self.frames, self.bits = frames, (frames - 1).bit_length()
        if 2 * self.bits > PROBES * classes:
            needed = math.ceil(2 * self.bits / PROBES)
            raise ValueError(f"classes must be at least {needed} at these rates, got {classes}")
        numbers = torch.arange(frames)
        code = ((numbers ^ numbers >> 1) >> torch.arange(self.bits).flip(0)[:, None]) & 1
        rows = torch.cat([code, 1 - code])[torch.arange(PROBES * classes) % (2 * self.bits)]
        self.marks = rows.reshape(PROBES, classes, frames).float()

    def read(self, response: Tensor) -> Trace:
        rows = response.transpose(0, 1).flatten(1, 2)
        ones, zeros = rows[:, : self.bits], rows[:, self.bits : 2 * self.bits]
        weights = (ones + zeros).median(1).values.clamp(min=0)
        unsure = (ones.minimum(zeros) > 0.04 * weights[:, None]).sum(1)
        binary = (ones > zeros).cumsum(1) % 2
        numbers = (binary << torch.arange(self.bits).flip(0)[:, None]).sum(1)
        times = torch.where((weights > 0) & (unsure < 2), (numbers + 0.5) / self.frames, math.nan)
        return Trace(weights, times, unsure < 2, (weights > 0.01) & (unsure > 2))


class Presence:
    """For clip labels: every class is present."""

    def __init__(self, classes: int) -> None:
        self.marks = torch.ones(PROBES, classes)

    def read(self, response: Tensor) -> Trace:
        weights = response.amax((0, 2))[:, None]
        exact = torch.ones_like(weights, dtype=torch.bool)
        return Trace(weights, torch.full_like(weights, math.nan), exact, ~exact)
