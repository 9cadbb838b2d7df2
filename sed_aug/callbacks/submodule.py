"""Augmenting features that a submodule computes inside `training_step`."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, field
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
from sed_aug.primitives import Primitive
from sed_aug.primitives.execute import checked_steps, execute
from sed_aug.primitives.transfer import steps_on
from sed_aug.scale import Scale


@dataclass
class _Step:
    """The augmentation of one training step, for each call of the submodule in it."""

    augmentation: Augmentation
    layout: Layout
    turn: Turn
    backend: str
    seed: int
    module: Any = None
    batch: Any = None
    first_call: Batch | None = None
    draws: list[list[Primitive]] = field(default_factory=list)
    lengths: tuple[Tensor, Tensor] | None = None  # the batch's, and a copy from before mixing

    def before(self, submodule: nn.Module, args: Any, kwargs: Any) -> Any:
        """Mixing lengthens the batch's clips but not its audio, which later calls read again."""
        if self.lengths is None:
            return None
        mixed, original = self.lengths
        args = tuple(original if each is mixed else each for each in args)
        return args, {name: original if each is mixed else each for name, each in kwargs.items()}

    @torch.compiler.disable
    def after(self, submodule: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        recomputing = torch._C._current_graph_task_id() != -1  # activation checkpointing
        if not recomputing and self.module._current_fx_name != "training_step":
            return None
        has_lengths = isinstance(output, tuple) and len(output) == 2
        features, lengths = output if has_lengths else (output, None)
        if not isinstance(features, Tensor):
            raise TypeError(
                f"after= needs features or (features, lengths), got {type(output).__name__}"
            )
        if self.first_call is None:
            result = self._first(submodule, [*args, *kwargs.values()], features, lengths)
        elif recomputing and len(self.draws) > 1:
            raise ValueError("after= can serve a checkpointed submodule only once in a step")
        else:
            streams = self.first_call.replace(features=features)
            steps = self.draws[0] if recomputing else self._draw(streams)
            result = execute(Batch(features, streams.scale, streams.lengths), steps, self.backend)
        return (result.features, result.lengths) if has_lengths else result.features

    def _first(
        self, submodule: nn.Module, inputs: list[Any], features: Tensor, frames: Any
    ) -> Batch:
        layout, paths = self.layout, self.layout.locate_without_signal(self.batch)
        lengths = read(self.batch, paths["lengths"]) if "lengths" in paths else None
        if frames is None and lengths is not None:
            samples = next(each for each in inputs if isinstance(each, Tensor)).shape[-1]
            frames = -(-lengths.long() * features.shape[-1] // samples)
        own_scale = getattr(submodule, "scale", None)
        scale = layout.fixed.get("scale", own_scale if isinstance(own_scale, Scale) else None)
        known = {"features": features, "lengths": frames} | ({"scale": scale} if scale else {})
        streams = self.first_call = layout.read(self.batch, paths, **known)
        steps = self._draw(streams)
        layout.warn_of_lost_labels(self.batch, paths, streams, steps)
        result = execute(streams, steps, self.backend)
        with torch.no_grad():
            for name, stream in layout.changed_streams(streams, result).items():
                if name in paths and name not in ("lengths", "scale"):
                    read(self.batch, paths[name]).copy_(stream)
            if lengths is not None:
                self.lengths = lengths, lengths.clone()
                for each in steps_on(lengths.device, steps):
                    lengths.copy_(each.lengths_after(lengths))
        return result

    def _draw(self, streams: Batch) -> list[Primitive]:
        """Every call shares the draws that move labels, and has spectral ones of its own."""
        shared, turn = np.random.default_rng(self.seed), self.turn
        params = self.augmentation.sample(streams, shared, epoch=turn.epoch, spectral_rng=turn.rng)
        self.draws.append(checked_steps(streams, params))
        return self.draws[-1]


class NotCopied:
    """A hook that does nothing in a copy of its module, such as a teacher made during a step."""

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return None if self.function is None else self.function(*args)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return NotCopied, ()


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
        self._handles: list[RemovableHandle] = []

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
        step, submodule = self._step, submodules[self.name]
        step.module, step.batch = module, batch
        self._handles = [
            submodule.register_forward_pre_hook(NotCopied(step.before), with_kwargs=True),
            submodule.register_forward_hook(NotCopied(step.after), with_kwargs=True),
        ]

    def finish(self) -> None:
        step = self._step
        self.detach()
        if step is not None and step.first_call is None:
            raise ValueError(
                f"training_step never called {self.name!r}, so nothing was augmented. "
                "Calling its .forward() directly bypasses hooks"
            )

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._step, self._handles = None, []
