"""Applying a draw to a batch."""

import dataclasses
from typing import Any

import torch

from sed_aug.batch import Batch
from sed_aug.primitives.base import Params, flatten


def execute(batch: Batch, params: Params) -> Batch:
    batch = batch.updated({})
    for step in flatten(params):
        if len(step.chosen) != batch.clips:
            raise ValueError(
                f"params were drawn for {len(step.chosen)} clips, but the batch has {batch.clips}"
            )
        step.check(batch)
        if step.chosen.any():
            batch = _moved(step, batch.signal.device).run(batch)
    return batch


def _moved(value: Any, device: torch.device) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {name: _moved(part, device) for name, part in vars(value).items()}
        return dataclasses.replace(value, **parts)
    return value.to(device) if isinstance(value, torch.Tensor) else value
