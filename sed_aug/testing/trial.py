"""One draw of a transform, replayed on a plain batch and on marked ones."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sed_aug.primitives.planes import along_time
from sed_aug.testing.calls import Caller, Streams, differing_frames
from sed_aug.testing.marks import Bits, Presence, Trace, Waves
from sed_aug.testing.report import Finding

TEXTURED = ("features", "embeddings")

_OTHER_PADDING = (1e-3, 100.0)  # below and above the texture, to move a minimum or a maximum


class Trial:
    def __init__(
        self, call: Caller, shapes: Mapping[str, tuple[int, ...]], padded: bool, seed: int
    ) -> None:
        self.call, self.shapes, self.seed = call, shapes, seed
        self.inputs = _plain_streams(shapes, padded, np.random.default_rng(seed))
        self.outputs = call(self.inputs, seed)
        if any(changed.any() for changed in self._changes(self.inputs).values()):
            raise ValueError(
                "transform gave two results under one seed; it must draw from the global "
                "generators of random, numpy.random or torch, and keep no state"
            )

    @property
    def acted(self) -> bool:
        before, after = self.inputs, self.outputs
        return any(not torch.equal(before[name], after[name]) for name in self.shapes)

    @property
    def spans(self) -> Tensor:
        """(B,): each source's valid share of the padded duration."""
        return self.inputs["lengths"] / self.shapes["features"][-1]

    @cached_property
    def traces(self) -> dict[str, Trace]:
        codes = {name: _code(name, shape) for name, shape in self.shapes.items()}
        read: dict[str, list[Trace]] = {name: [] for name in codes}
        for source in range(len(self.spans)):
            probes = zip(*(code.marks for code in codes.values()), strict=True)
            runs = [self._marked(source, dict(zip(codes, marks, strict=True))) for marks in probes]
            for name, code in codes.items():
                read[name].append(code.read(self._response(name, runs)))
        return {name: Trace(*map(torch.stack, zip(*read[name], strict=True))) for name in read}

    def is_linear(self) -> bool:
        """Whether the features' response grows in proportion to a large change of one clip."""
        once, twice = (
            self._response("features", [self._marked(0, {"features": torch.tensor(step)})])
            for step in (5.0, 10.0)
        )
        return bool(((twice - 2 * once).abs() > 0.05).float().mean() < 0.01)

    def padding_findings(self) -> Iterator[Finding]:
        for name in self.shapes:
            stream = self.inputs[name]
            for value in _OTHER_PADDING if name in TEXTURED else (1.0,):
                other = torch.where(_valid(self.inputs, stream), stream, value)
                changes = self._changes(self.inputs | {name: other})
                reached = max(changes, key=lambda n: (bool(changes[n].any()), n == name))
                if frames := int(changes[reached].sum(-1).max()):
                    detail = f"its padding reaches {frames} valid frames of {reached}"
                    yield Finding(name, "padding", frames, detail)

    def _marked(self, source: int, marks: Streams) -> Streams:
        marked = dict(self.inputs)
        for name, mark in marks.items():
            stream = marked[name] = marked[name].clone()
            stream[source] += mark * _valid(self.inputs, stream)[source]
        return self.call(marked, self.seed)

    def _response(self, name: str, runs: list[Streams]) -> Tensor:
        """(runs, B, rows, T), or (runs, B, K) for clip labels; zero in the padding."""
        plain = self.outputs[name]
        response = torch.stack([run[name] for run in runs]).sub_(plain).nan_to_num_(0, 0, 0)
        response *= _valid(self.outputs, plain)
        return response.flatten(2, -2) if plain.ndim > 2 else response

    def _changes(self, inputs: Streams) -> Streams:
        """For each stream, (B, T): the valid frames in which these inputs give another output."""
        outputs = self.call(inputs, self.seed)
        changes = {}
        for name in self.shapes:
            plain = self.outputs[name]
            if outputs[name].shape != plain.shape:
                changes[name] = torch.ones(len(plain), plain.shape[-1], dtype=torch.bool)
                continue
            valid = _valid(self.outputs, plain).flatten(1)
            changes[name] = differing_frames(outputs[name], plain) & valid
        return changes


def _code(name: str, shape: tuple[int, ...]) -> Waves | Bits | Presence:
    if name in TEXTURED:
        return Waves(shape[-1])
    return Presence(shape[1]) if name == "weak" else Bits(shape[-1], shape[1])


def _plain_streams(
    shapes: Mapping[str, tuple[int, ...]], padded: bool, rng: np.random.Generator
) -> Streams:
    """No labels, and a texture that is positive, as every scale allows, and has a variance."""
    streams = {name: torch.zeros(shape) for name, shape in shapes.items()}
    for name in TEXTURED:
        if name in shapes:
            streams[name] = torch.from_numpy(rng.random(shapes[name], np.float32) + 0.5)
    clips, *_, frames = shapes["features"]
    lengths = np.full(clips, frames)
    if padded:
        grid = min(shape[-1] for shape in shapes.values() if len(shape) > 2)
        lengths[1:] = rng.integers(grid * 6 // 10, grid * 9 // 10, clips - 1) * frames // grid
    return streams | {"lengths": torch.from_numpy(rng.permutation(lengths))}


def _valid(streams: Streams, stream: Tensor) -> Tensor:
    """A mask that broadcasts against `stream`."""
    if stream.ndim == 2:
        return torch.ones(len(stream), 1, dtype=torch.bool)
    frames = stream.shape[-1]
    valid = -(-streams["lengths"] * frames // streams["features"].shape[-1])
    return along_time(torch.arange(frames) < valid[:, None], stream)
