"""A Callback for the Trainers of `lightning` and of `pytorch_lightning`, from 1.9 on.

Each package knows a callback by its own class, so ours have both. The two may be of different
versions, as in a recipe that pins `pytorch_lightning` 1.9.
"""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Callbacks
else:
    _installed = []
    for _package in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(ModuleNotFoundError):
            _installed.append(import_module(_package).Callback)
    if not _installed:
        raise ModuleNotFoundError("sed_aug.callbacks needs lightning or pytorch_lightning")
    _Callbacks = type("_Callbacks", tuple(dict.fromkeys(_installed)), {})


class Callback(_Callbacks):
    @property
    def state_key(self) -> str:
        """Unique, since one package takes the other's empty `state_dict` for a state."""
        return f"{type(self).__name__}-{id(self)}"

    def _do_nothing(self, *args: Any, **kwargs: Any) -> None:
        """For the hooks whose arguments differ between versions."""

    on_before_optimizer_step = on_predict_epoch_end = _do_nothing
    on_validation_batch_start = on_validation_batch_end = _do_nothing
    on_test_batch_start = on_test_batch_end = _do_nothing
    on_predict_batch_start = on_predict_batch_end = _do_nothing
