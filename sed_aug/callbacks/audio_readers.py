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
    """Watches which modules are called during one step, and with tensors of which size."""

    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []
        self._audio_sizes: set[tuple[int, int]] = set()
        self._is_in_wrapper, self._wrapper_calls = False, 0
        self._calls_at_entry: dict[str, int] = {}
        self._readers: list[tuple[str, tuple[int, int]]] = []

    def watch(self, module: nn.Module, name: str = "") -> None:
        # Hooks inside compiled code would break its graphs for good, and TorchScript takes none.
        marks = "_compiled_call_impl", "_compiler_ctx"
        if isinstance(module, torch.jit.ScriptModule) or any(map(vars(module).get, marks)):
            return
        if name:
            self._handles += [
                module.register_forward_pre_hook(_NotCopied(partial(self._enter, name))),
                module.register_forward_hook(_NotCopied(partial(self._leave, name))),
            ]
        for own_name, child in module.named_children():
            if own_name != "_orig_mod":  # the module inside a wrapper from torch.compile
                self.watch(child, f"{name}.{own_name}".lstrip("."))

    def stop(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._handles = []

    def enter_wrapper(self) -> None:
        self._is_in_wrapper = True
        self._wrapper_calls += 1

    def leave_wrapper(self) -> None:
        self._is_in_wrapper = False

    def note_audio(self, inputs: list[Tensor], frames: int) -> None:
        """The inputs of a front end whose features have that many frames."""
        if inputs and inputs[0].ndim and inputs[0].shape[-1] > 2 * frames:
            self._audio_sizes.add(_size(inputs[0]))

    def unaugmented(self) -> str | None:
        """The outermost module that made something of such audio, outside every wrapper."""
        names = [name for name, size in self._readers if size in self._audio_sizes]
        return min(names, key=lambda name: name.count("."), default=None)

    def _enter(self, name: str, module: nn.Module, args: Any) -> None:
        self._calls_at_entry[name] = self._wrapper_calls

    def _leave(self, name: str, module: nn.Module, args: Any, output: Any) -> None:
        if self._is_in_wrapper or self._calls_at_entry[name] != self._wrapper_calls:
            return
        if args and isinstance(audio := args[0], Tensor) and audio.ndim >= 2:
            made = [each for _, each in arrays(output) if each.ndim >= 2]
            # A filter before the front end changes the number of samples by little or nothing.
            if any(each.shape[-1] < audio.shape[-1] / 2 for each in made):
                self._readers.append((name, _size(audio)))


def _size(audio: Tensor) -> tuple[int, int]:
    return audio.shape[-1], audio.numel()


class _NotCopied:
    """A hook that does nothing in a copy of its module, such as a teacher made during a step."""

    def __init__(self, function: Callable[..., None] | None = None) -> None:
        self.function = function

    def __call__(self, *args: Any) -> None:
        if self.function is not None:
            self.function(*args)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _NotCopied, ()
