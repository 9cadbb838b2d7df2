"""Augmenting what a submodule or a method computes inside `training_step`."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sed_aug.augment.front_end import evaluating, front_end_steps
from sed_aug.augmenter.calls import Change, run_front_ends
from sed_aug.augmenter.containers import arrays, replaced
from sed_aug.augmenter.deferred import DeferredDraw
from sed_aug.batch import Batch, Kind
from sed_aug.callbacks.audio_readers import AudioReaders
from sed_aug.primitives import Primitive
from sed_aug.primitives.execute import execute
from sed_aug.scale import Scale


class Interception:
    """Wraps the named submodules and methods of a model, only while a training step runs."""

    def __init__(self, features: str | Sequence[str], embeddings: str | Sequence[str]) -> None:
        self.features = _names("after", features)
        self.embeddings = _names("embeddings_after", embeddings)
        if not self.features:
            raise ValueError("after must name a submodule or a method, got none")
        self._step: _Step | None = None
        self._wrappers: list[_Wrapper] = []

    def prepare(self, draw: DeferredDraw, earlier: Sequence[DeferredDraw]) -> None:
        """`earlier` are the draws of other callbacks, which the labels have followed first."""
        self._detach()
        self._step = _Step(draw, earlier)

    def attach(self, module: nn.Module) -> None:
        if (step := self._step) is None:
            return
        step.module = module
        if not self._wrappers:
            self._wrappers = self._wrappers_for(module)
            torch.compiler.reset()  # Code that was compiled before would not call the wrappers.
            if step.draw.moves_labels and not step.draw.audio_is_passed_through:
                step.readers.watch(module)
        for wrapper in self._wrappers:
            wrapper.install(step)

    def finish(self, was_skipped: bool) -> None:
        step = self._step
        self._detach()
        if step is None or was_skipped:
            return
        if not step.draw.has_features:
            raise ValueError(
                f"training_step never called {' or '.join(map(repr, self.features))}, so the "
                "features were not augmented as the labels were. Calls inside a TorchScript "
                "module cannot be reached: name that module instead"
            )
        if reader := step.readers.unaugmented():
            raise ValueError(
                f"{reader!r} reads the same audio as {self.features[0]!r}, but its output does not "
                "move with the labels. Say what it computes:\n"
                f"  embeddings: embeddings_after={[*self.embeddings, reader]}\n"
                f"  features: after={[*self.features, reader]}\n"
                f"  something from the clean audio: passthrough={(step.draw.audio_key,)}"
            )

    def release(self) -> None:
        self._detach()
        self._wrappers = []

    def _wrappers_for(self, module: nn.Module) -> list[_Wrapper]:
        """Made once for a fit, since compiled code is compiled again for each new wrapper."""
        wrappers: dict[tuple[int, str], _Wrapper] = {}
        for name in (*self.features, *self.embeddings):
            owner, attribute = _find(module, name)
            wrapper = _Wrapper(name, owner, attribute, gives_features=name in self.features)
            wrappers.setdefault((id(owner), attribute), wrapper)  # A module may have two names.
        return list(wrappers.values())

    def _detach(self) -> None:
        for wrapper in self._wrappers:
            wrapper.remove()
        if self._step is not None:
            self._step.readers.stop()
        self._step = None


class _Invocation(NamedTuple):
    wrapper: _Wrapper
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def tensors(self) -> list[Tensor]:
        return [each for each in (*self.args, *self.kwargs.values()) if isinstance(each, Tensor)]

    def swapped(self, old: Any, new: Any) -> _Invocation:
        args = tuple(new if each is old else each for each in self.args)
        kwargs = {name: new if each is old else each for name, each in self.kwargs.items()}
        return _Invocation(self.wrapper, args, kwargs)


class _Step:
    """The augmentation of one training step, for each call of a wrapper in it."""

    def __init__(self, draw: DeferredDraw, earlier: Sequence[DeferredDraw]) -> None:
        self.draw, self.earlier = draw, earlier
        self.module: Any = None
        self._running: str | None = None  # the name of the wrapper that has been entered
        self._output_shapes: dict[str, torch.Size] = {}
        self.readers = AudioReaders()
        self._draws: dict[str, list[list[Primitive]]] = {}

    def is_running(self) -> bool:
        return _is_recomputing() or self.module._current_fx_name == "training_step"

    def begin(self, call: _Invocation) -> _Invocation:
        """Mixing lengthens the batch's clips, but the audio still has its own lengths."""
        name, inputs = call.wrapper.name, call.tensors()
        if self._running is not None and not _is_recomputing():
            raise _augmented_twice(name, self._running, "is called inside")
        for other, shape in self._output_shapes.items():
            if other != name and inputs and _without_ones(inputs[0].shape) == _without_ones(shape):
                raise _augmented_twice(other, name, "computes the input of")
        self._running = name
        self.readers.enter_wrapper()
        draw = self.draw
        return call if draw.samples is None else call.swapped(draw.mixed_samples, draw.samples)

    def end(self, call: _Invocation, output: Any) -> Any:
        self._running = None
        self.readers.leave_wrapper()
        return (self._on_features if call.wrapper.gives_features else self._on_embeddings)(
            call, output
        )

    def _on_features(self, call: _Invocation, output: Any) -> Any:
        draw, name = self.draw, call.wrapper.name
        if any(each.place == draw.place and each.is_waiting for each in self.earlier):
            raise ValueError(
                f"{name!r} runs before the after= of an earlier callback, so features and labels "
                "would get the draws in different orders: list the callbacks in the order of "
                "those calls"
            )
        signal = self._signal(call, output)
        draw.check_audio(call.tensors(), signal.frames, name)
        self.readers.note_audio(call.tensors(), signal.frames)
        if [each.shape for each in call.tensors()[:1]] != [signal.signal.shape]:
            self._output_shapes[name] = signal.signal.shape
        draws = self._draws.setdefault(name, [])
        if not (_is_recomputing() and draws):
            draws.append(draw.steps_for(signal))
        elif len(draws) > 1:
            raise ValueError("after= can serve a checkpointed submodule only once in a step")
        result = execute(signal, draws[-1], draw.call.augmenter.backend)
        if len(self._draws) == 1 and len(draws) == 1 and not _is_recomputing():
            self._show(call, signal, result)
        features = draw.layout.as_entry("features", result.features, signal.features)
        if isinstance(output, Tensor):
            return features
        return replaced(replaced(output, (0,), features), (1,), result.lengths)

    def _on_embeddings(self, call: _Invocation, output: Any) -> Any:
        for path, embeddings in list(arrays(output)):
            if isinstance(embeddings, Tensor) and embeddings.ndim >= 2:
                output = replaced(output, path, self.draw.move_embeddings(embeddings))
        return output

    def _signal(self, call: _Invocation, output: Any) -> Batch:
        has_lengths = type(output) is tuple and len(output) == 2
        features, frames = output if has_lengths else (output, None)
        if not isinstance(features, Tensor):
            raise TypeError(
                f"after= needs features or (features, lengths), got {type(output).__name__}"
            )
        scale = getattr(call.wrapper.owner, "scale", None)
        return self.draw.signal(features, frames, scale if isinstance(scale, Scale) else None)

    def _show(self, call: _Invocation, signal: Batch, result: Batch) -> None:
        draw = self.draw
        for observe in draw.call.observers:
            before, after = (
                each
                if labels is None
                else each.updated(labels.streams(*Kind)).to(each.signal.device)
                for each, labels in ((signal, draw.before), (result, draw.after))
            )
            front_ends = [call.wrapper.owner]
            observe(Change(draw.place, before, after, front_ends, partial(self._extract, call)))

    def _extract(self, call: _Invocation, batch: Batch) -> Batch:
        """Where steps have changed the waveform, features of the clean one are computed anew."""
        if batch.waveform is not None:
            audio = call.tensors()[0]
            clean = batch.waveform.to(audio).reshape(batch.clips, *audio.shape[1:-1], -1)
            call = call.swapped(audio, clean)
            if self.draw.samples is not None:
                call = call.swapped(self.draw.samples, batch.lengths)
            with evaluating(self.module):
                signal = self._signal(call, call.wrapper.function(*call.args, **call.kwargs))
            batch = signal.updated(batch.streams(*Kind)).to(audio.device)
        return run_front_ends(front_end_steps(self.draw.chain), batch)


class _Wrapper:
    """Stands in for a method of one object. A copy of the object gets the plain method."""

    def __init__(self, name: str, owner: Any, attribute: str, gives_features: bool) -> None:
        self.name, self.owner, self._attribute = name, owner, attribute
        self.gives_features = gives_features
        self._step: _Step | None = None

    def install(self, step: _Step) -> None:
        self._step, self.function = step, getattr(self.owner, self._attribute)
        self._replaces_an_attribute = self._attribute in vars(self.owner)
        vars(self.owner)[self._attribute] = self

    @torch.compiler.disable
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        step = self._step
        if step is None or not step.is_running():
            return self.function(*args, **kwargs)
        call = step.begin(_Invocation(self, args, kwargs))
        return step.end(call, self.function(*call.args, **call.kwargs))

    def remove(self) -> None:
        """If another callback's wrapper lies around this one, both go when that one does."""
        self._step = None
        attributes = vars(self.owner)
        while isinstance(top := attributes.get(self._attribute), _Wrapper) and top._step is None:
            del attributes[self._attribute]
            if top._replaces_an_attribute:
                attributes[self._attribute] = top.function

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.function,), 0)


def _find(module: nn.Module, name: str) -> tuple[Any, str]:
    """The object whose method is to be wrapped, and that method's name."""
    *parents, last = name.split(".")
    owner: Any = module
    for parent in parents:
        owner = getattr(owner, parent, None)
    target = getattr(owner, last, None)
    if isinstance(target, nn.Module):
        return target, "forward"
    if not callable(target):
        known = [each for each, _ in module.named_modules(remove_duplicate=False)]
        known += [".".join([*parents, each]) for each in dir(owner) if not hasattr(nn.Module, each)]
        nearest = difflib.get_close_matches(name, dict.fromkeys(known), cutoff=0.3)
        raise ValueError(f"{name!r} names no submodule or method; the nearest are {nearest}")
    while isinstance(target, _Wrapper):
        target = target.function
    # A wrapper such as torch.compile's or FSDP's hands out the methods of the module inside it.
    inner = getattr(target, "__self__", None)
    is_handed_on = isinstance(owner, nn.Module) and not hasattr(type(owner), last)
    return (inner if is_handed_on and last not in vars(owner) and inner else owner), last


def _names(option: str, names: str | Sequence[str]) -> list[str]:
    listed = list(names) if isinstance(names, Sequence) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(
            f"{option} must be the name of a submodule or a method, got {type(names).__name__}"
        )
    return list(dict.fromkeys(listed))


def _without_ones(shape: torch.Size) -> list[int]:
    return sorted(size for size in shape if size != 1)


def _augmented_twice(first: str, second: str, relation: str) -> ValueError:
    return ValueError(
        f"{first!r} {relation} {second!r}, so the draw would be applied twice: name only {first!r}"
    )


def _is_recomputing() -> bool:
    """Activation checkpointing calls a module again in the backward pass."""
    return torch._C._current_graph_task_id() != -1
