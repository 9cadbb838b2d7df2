"""Signatures for constructors that pass their arguments on, for `help()` and LightningCLI."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import TypeVar

Init = TypeVar("Init", bound=Callable[..., None])


def parameters(function: Callable[..., object]) -> list[Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())


def forwards_to(target: type, options: Sequence[Parameter] = ()) -> Callable[[Init], Init]:
    """Spells out the *args and **kwargs of an `__init__`: `target`'s, then `options` by keyword."""

    def spell_out(init: Init) -> Init:
        self, *own = parameters(init)
        listed = [self, *parameters(target)]
        listed += [each for each in own if each.kind is Parameter.KEYWORD_ONLY]
        listed += [each.replace(kind=Parameter.KEYWORD_ONLY) for each in options]
        vars(init)["__signature__"] = inspect.Signature(listed, return_annotation=None)
        init.__doc__ = inspect.getdoc(target)
        return init

    return spell_out
