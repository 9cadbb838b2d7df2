"""Augmenting features that a submodule computes inside `training_step`."""

import difflib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sed_aug.augment import Augmentation
from sed_aug.batch import Batch, Kind
from sed_aug.callbacks.containers import read, replaced
from sed_aug.callbacks.hook import Turn
from sed_aug.callbacks.layout import Layout
from sed_aug.primitives.execute import checked_steps, execute
from sed_aug.primitives.transfer import steps_on
from sed_aug.scale import Scale


@dataclass
class _Step:
    """What the hook needs during one training step."""

    augmentation: Augmentation
    layout: Layout
    turn: Turn
    backend: str
    seed: int
    batch: Any = None
    first_call: Batch | None = None


class SubmoduleHook:
    """A forward hook that exists only while a training step runs.

    The step may have unpacked its labels by the time the features exist, so it is given copies
    of its own, which the hook then changes in place.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"after must be the name of a submodule, got {type(name).__name__}")
        self.name = name
        self._step: _Step | None = None
        self._handle: RemovableHandle | None = None

    def prepared(
        self, batch: Any, augmentation: Augmentation, layout: Layout, turn: Turn, backend: str
    ) -> Any:
        self.detach()
        self._step = _Step(augmentation, layout, turn, backend, int(turn.rng.integers(2**63)))
        for name, path in layout.locate_without_signal(batch).items():
            kind = next((kind for kind in Kind if name.partition(".")[0] in kind.value), None)
            if name in ("scale", "sample_rate", "groups"):
                continue
            if not isinstance(stream := read(batch, path), Tensor):
                raise TypeError(
                    f"{name} must be a tensor to follow after=, got {type(stream).__name__}"
                )
            softens = augmentation.softens_labels and kind not in (None, Kind.CLASS_MASKS)
            dtype = torch.float32 if softens and not stream.is_floating_point() else stream.dtype
            batch = replaced(batch, path, stream.to(dtype, copy=True))
        return batch

    def attach(self, module: LightningModule, batch: Any) -> None:
        if self._step is None:
            return
        submodules = dict(module.named_modules(remove_duplicate=False))
        if self.name not in submodules:
            nearest = difflib.get_close_matches(self.name, submodules, cutoff=0.3)
            raise ValueError(f"after={self.name!r} names no submodule; the nearest are {nearest}")
        step, step.batch = self._step, batch

        def hook(submodule: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
            if module._current_fx_name != "training_step":
                return None
            return _augmented(step, submodule, [*args, *kwargs.values()], output)

        self._handle = submodules[self.name].register_forward_hook(hook, with_kwargs=True)

    def finish(self) -> None:
        step = self._step
        self.detach()
        if step is not None and step.first_call is None:
            raise ValueError(
                f"training_step never called {self.name!r}, so nothing was augmented. "
                "Calling its .forward() directly bypasses hooks"
            )

    def detach(self) -> None:
        if self._handle is not None:
            self._handle.remove()
        self._step = self._handle = None


@torch.compiler.disable
def _augmented(step: _Step, submodule: nn.Module, inputs: list[Any], output: Any) -> Any:
    has_lengths = isinstance(output, tuple) and len(output) == 2
    features, lengths = output if has_lengths else (output, None)
    if not isinstance(features, Tensor):
        raise TypeError(
            f"after= needs features or (features, lengths), got {type(output).__name__}"
        )
    layout, paths = step.layout, step.layout.locate_without_signal(step.batch)
    if step.first_call is not None:
        streams = step.first_call.replace(features=features)
    else:
        if lengths is None and "lengths" in paths:
            samples = next(each for each in inputs if isinstance(each, Tensor)).shape[-1]
            lengths = -(-read(step.batch, paths["lengths"]).long() * features.shape[-1] // samples)
        own_scale = getattr(submodule, "scale", None)
        scale = layout.fixed.get("scale", own_scale if isinstance(own_scale, Scale) else None)
        known = {"features": features, "lengths": lengths} | ({"scale": scale} if scale else {})
        streams = layout.read(step.batch, paths, **known)

    # Every call shares the draws that move labels, and has spectral ones of its own.
    rng = np.random.default_rng(step.seed)
    params = step.augmentation.sample(
        streams, rng, epoch=step.turn.epoch, spectral_rng=step.turn.rng
    )
    steps = checked_steps(streams, params)
    if step.first_call is not None:
        result = execute(Batch(features, streams.scale, streams.lengths), steps, step.backend)
        return (result.features, result.lengths) if has_lengths else result.features

    step.first_call = streams
    layout.warn_of_lost_labels(step.batch, paths, streams, steps)
    result = execute(streams, steps, step.backend)
    with torch.no_grad():
        for name, stream in layout.changed_streams(streams, result).items():
            if name in paths and name not in ("lengths", "scale"):
                read(step.batch, paths[name]).copy_(stream)
        if "lengths" in paths:
            counts = read(step.batch, paths["lengths"])
            for each in steps_on(counts.device, steps):
                counts.copy_(each.lengths_after(counts))
    return (result.features, result.lengths) if has_lengths else result.features
