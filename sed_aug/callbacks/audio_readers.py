"""Finding a part of a model that reads the audio beside the front end, and so stays behind."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sed_aug.augmenter.containers import arrays


class AudioReaders:
    """Watches which modules are called during one step, and with which tensors."""

    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []
        self._audio: list[Tensor] = []  # what the wrapped functions were given
        self._depth = self._wrapper_calls = 0
        self._calls_at_entry: dict[str, int] = {}
        self._readers: list[tuple[str, Tensor]] = []

    def watch(self, model: nn.Module) -> None:
        # Hooks would break the graphs of a compiled model for good.
        if any(map(_is_compiled, model.modules())):
            return
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                self._handles += [
                    module.register_forward_pre_hook(_NotCopied(partial(self._enter, name))),
                    module.register_forward_hook(_NotCopied(partial(self._leave, name))),
                ]

    def stop(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles = []

    def enter_wrapper(self, inputs: list[Tensor]) -> None:
        self._depth += 1
        self._wrapper_calls += 1
        self._audio += inputs[:1]

    def leave_wrapper(self) -> None:
        self._depth -= 1

    def unaugmented(self) -> str | None:
        """The outermost module that made something of that audio, outside every wrapper."""
        audio = {(each.data_ptr(), each.numel()) for each in self._audio}
        names = [
            name for name, given in self._readers if (given.data_ptr(), given.numel()) in audio
        ]
        return min(names, key=lambda name: name.count("."), default=None)

    def _enter(self, name: str, module: nn.Module, args: Any) -> None:
        self._calls_at_entry[name] = self._wrapper_calls

    def _leave(self, name: str, module: nn.Module, args: Any, output: Any) -> None:
        if self._depth or self._calls_at_entry[name] != self._wrapper_calls:
            return
        if args and type(audio := args[0]) is Tensor and audio.ndim >= 2 and audio.grad_fn is None:
            made = [each for _, each in arrays(output) if each.ndim >= 2]
            if any(each.shape[-1] != audio.shape[-1] for each in made):
                self._readers.append((name, audio))


class _NotCopied:
    """A hook that does nothing in a copy of its module, such as a teacher made during a step."""

    def __init__(self, function: Callable[..., None] | None = None) -> None:
        self.function = function

    def __call__(self, *args: Any) -> None:
        if self.function is not None:
            self.function(*args)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _NotCopied, ()


def _is_compiled(module: nn.Module) -> bool:
    marks = "_orig_mod", "_compiled_call_impl", "_compiler_ctx"
    return any(getattr(module, mark, None) is not None for mark in marks)
