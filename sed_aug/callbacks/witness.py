"""A training batch as features before and after its augmentation, without changing either."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sed_aug.augment import FrontEndStep
from sed_aug.augment.front_end import evaluating
from sed_aug.batch import Batch
from sed_aug.callbacks.augment import AugmentCallback
from sed_aug.callbacks.containers import Path, entries, read
from sed_aug.callbacks.hook import BatchCallback
from sed_aug.callbacks.layout import Layout, locate
from sed_aug.callbacks.submodule import NotCopied
from sed_aug.scale import Scale

Report = Callable[[Batch, Batch], None]
_SIGNALS = ("features", "waveform")


class _Call(NamedTuple):
    """Of a submodule that computes features."""

    submodule: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any

    @property
    def audio(self) -> Tensor:
        return next(arg for arg in (*self.args, *self.kwargs.values()) if isinstance(arg, Tensor))


class Witness:
    """Reads one batch as the `AugmentCallback`s among `callbacks` do.

    Args:
        own: a layout that goes before theirs.
        original, augmented: the user's container before and after the callbacks' turns.
    """

    def __init__(
        self,
        callbacks: Sequence[object],
        own: Layout,
        module: LightningModule,
        original: Any,
        augmented: Any,
    ) -> None:
        self.module, self.original, self.augmented = module, original, augmented
        augmenters = [each for each in callbacks if isinstance(each, AugmentCallback)]
        self._own_scale = own.fixed.get("scale")
        # A name that is none of these is for its own callback to report.
        submodules = dict(module.named_modules(remove_duplicate=False))
        hooks = [(each.hook.name, each.layout) for each in augmenters if each.hook is not None]
        self._hooked = [(submodules[name], layout) for name, layout in hooks if name in submodules]
        self._waits = bool(hooks)
        self._steps = [step for each in callbacks for step in _front_end_steps(each)]
        layouts = [each.layout for each in augmenters]
        locate(original, own.given, ())  # raises if its keys lead nowhere
        has_keys = any(own.given.values())
        self.paths = _paths([own, *layouts] if has_keys else layouts or [own], original)
        if "features" in self.paths and any(layout.audio for layout in layouts):
            self.paths["waveform"] = self.paths.pop("features")  # as those layouts read that key
        if not (self._waits or self.paths.keys() & set(_SIGNALS)):
            own.locate(original)  # raises, saying what to pass
        fixed = {k: v for layout in (*reversed(layouts), own) for k, v in layout.fixed.items()}
        weak_group = next((x.weak_group for x in layouts if x.weak_group is not None), None)
        self._reader = Layout(
            None,
            fixed.get("scale"),
            fixed.get("groups"),
            weak_group,
            fixed.get("sample_rate"),
            False,
        )
        self._handles: list[RemovableHandle] = []
        self._unaugmented: _Call | None = None

    @property
    def front_ends(self) -> list[object]:
        return [*(submodule for submodule, _ in self._hooked), *self._steps]

    def watch(self, report: Report) -> None:
        """Calls `report(before, after)` now or, under `after=`, once the features exist."""
        if not self._waits:
            self._tell(report, self._in_containers)
        if not self._hooked:
            return

        @torch.compiler.disable
        def first(*call: Any) -> None:
            if self._unaugmented is None and self.module._current_fx_name == "training_step":
                self._unaugmented = _Call(*call)

        @torch.compiler.disable
        def last(*call: Any) -> None:
            if (unaugmented := self._unaugmented) is not None:
                self.leave()
                self._tell(report, lambda: self._in_calls(unaugmented, _Call(*call)))

        @torch.compiler.disable
        def join_last(submodule: nn.Module, args: Any) -> None:
            """Only now are the other callbacks' hooks in place, whatever their order."""
            self._handles.append(submodule.register_forward_hook(NotCopied(last), with_kwargs=True))

        early, late = self._hooked[0][0], self._hooked[-1][0]
        self._handles = [
            early.register_forward_hook(NotCopied(first), prepend=True, with_kwargs=True),
            late.register_forward_pre_hook(NotCopied(join_last)),
        ]

    def leave(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles, self._unaugmented = [], None

    def _tell(self, report: Report, sides: Callable[[], tuple[Batch, Batch]]) -> None:
        # A user's front end may dither, and has to run once more.
        with torch.no_grad(), isolate_rng(include_cuda=self.module.device.type == "cuda"):
            report(*sides())

    def _in_containers(self) -> tuple[Batch, Batch]:
        before = self._through_front_ends(self._reader.read(self.original, self.paths))
        paths = dict(self.paths)
        if before.features is not None and "waveform" in paths:
            place = paths["features"] = paths.pop("waveform")
            paths.pop("sample_rate", None)
            if place and entries(read(self.augmented, place[:-1])).get(place[-1]) is None:
                paths |= {name: (*place[:-1], name) for name in ("features", "scale")}
        known: dict[str, Any] = {} if "lengths" in paths else {"lengths": before.lengths}
        if self._steps and "scale" not in paths:
            known["scale"] = _if_shared(before.scale)
        return before, self._reader.read(self.augmented, paths, **known)

    def _in_calls(self, unaugmented: _Call, augmented: _Call) -> tuple[Batch, Batch]:
        path = self.paths.get("waveform")
        if path is not None and read(self.original, path) is not read(self.augmented, path):
            unaugmented = self._on_original_audio(unaugmented, read(self.original, path))
        before = self._with_output(self.original, unaugmented, self._hooked[0][1])
        after = self._with_output(self.augmented, augmented, self._hooked[-1][1])
        if not self._steps:
            return before, after
        before = self._through_front_ends(before)
        return before, after.replace(scale=_if_shared(before.scale))

    def _on_original_audio(self, call: _Call, waveform: Tensor) -> _Call:
        audio = call.audio
        swaps = {id(audio): waveform.to(audio).reshape(len(waveform), *audio.shape[1:-1], -1)}
        if (path := self.paths.get("lengths")) is not None:
            swaps[id(read(self.augmented, path))] = read(self.original, path)
        args = tuple(swaps.get(id(arg), arg) for arg in call.args)
        kwargs = {name: swaps.get(id(arg), arg) for name, arg in call.kwargs.items()}
        with evaluating(call.submodule):  # and `forward`, which runs no hook
            return _Call(call.submodule, args, kwargs, call.submodule.forward(*args, **kwargs))

    def _with_output(self, container: Any, call: _Call, layout: Layout) -> Batch:
        features, frames = call.output if isinstance(call.output, tuple) else (call.output, None)
        paths = {name: path for name, path in self.paths.items() if name not in _SIGNALS}
        if frames is None and "lengths" in paths:
            samples = read(container, paths["lengths"]).long()
            frames = -(-samples * features.shape[-1] // call.audio.shape[-1])
        scales = self._own_scale, layout.fixed.get("scale"), getattr(call.submodule, "scale", None)
        scale = next((scale for scale in scales if isinstance(scale, Scale)), None)
        known = {} if scale is None else {"scale": scale}
        return self._reader.read(container, paths, features=features, lengths=frames, **known)

    def _through_front_ends(self, batch: Batch) -> Batch:
        for step in self._steps:
            with evaluating(step):
                batch = step(batch, backend="torch")
        return batch


def _front_end_steps(callback: object) -> list[FrontEndStep]:
    """Any `BatchCallback` may hold a chain with a front end, as the mean teacher's does."""
    held = vars(callback).values() if isinstance(callback, BatchCallback) else ()
    chains = [callback.chain()] if isinstance(callback, AugmentCallback) else held
    parts = (part for chain in chains if isinstance(chain, nn.Module) for part in chain.modules())
    return [part for part in parts if isinstance(part, FrontEndStep)]


def _paths(layouts: Sequence[Layout], container: Any) -> dict[str, Path]:
    """All that any layout finds. The first to find a signal or a field decides where it is."""
    paths: dict[str, Path] = {}
    for layout in layouts:
        found: dict[str, Path] = {}
        # The signal may not be there yet, if a front end is to make it.
        with suppress(ValueError):
            found = layout.locate_without_signal(container)
            found |= {name: at for name, at in layout.locate(container).items() if name in _SIGNALS}
        if paths.keys() & set(_SIGNALS):
            found = {name: at for name, at in found.items() if name not in _SIGNALS}
        paths = found | paths
    return paths


def _if_shared(scale: Scale | str | None) -> Scale | str | None:
    """A scale for each clip was measured on the clip before augmentation, and fits no other."""
    return None if isinstance(scale, Scale) and scale.per_clip else scale
