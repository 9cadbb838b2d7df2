"""Calling a transform in the way that it expects, with the same draw each time."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.scale import Scale

STREAMS = ("features", "strong", "pseudo_strong", "embeddings", "weak", "lengths")

Streams = dict[str, Tensor]
Layout = Sequence[str | None] | Mapping[str, Any]  # streams in order, or each one's key


class Caller:
    """Runs `transform` on copies of named streams, and notes which copies it writes to."""

    def __init__(
        self,
        transform: Callable[..., Any],
        takes: Layout | None,
        keywords: Layout,
        returns: Layout | None,
        scale: Scale | str,
    ) -> None:
        if not callable(transform):
            raise TypeError(f"transform must be callable, got {transform!r}")
        self.transform, self.takes, self.returns = transform, takes, returns
        self.scale = Scale.of(scale)
        names = _names("keywords", keywords)
        self.keywords = keywords if isinstance(keywords, Mapping) else {n: n for n in names}
        if takes is None and (names or returns is not None):
            raise ValueError("keywords and returns need takes, such as ('features', 'strong')")
        self.names = list(STREAMS) if takes is None else _names("takes", takes) + names
        if "features" not in self.names or len(set(self.names)) < len(self.names):
            raise ValueError(
                f"takes and keywords must name 'features', and no stream twice, got {self.names}"
            )
        if returns is not None and not {*_names("returns", returns, gaps=True)} <= {*self.names}:
            raise ValueError(f"returns must be among the streams {self.names}, got {returns!r}")
        self.written: dict[str, int] = {}  # the most frames of one clip

    def __call__(self, streams: Streams, seed: int) -> Streams:
        """A stream that is not returned counts as left as it is."""
        given = {name: streams[name].clone() for name in self.names}
        with _seeded(seed), torch.no_grad():
            returned = self._call(given)
        for name, stream in given.items():
            if not torch.equal(stream, streams[name]):
                count = differing_frames(stream, streams[name]).sum(-1).max()
                self.written[name] = max(self.written.get(name, 0), int(count))
        outputs = streams | given | {n: _checked(n, v, streams[n]) for n, v in returned.items()}
        if "lengths" not in returned:
            frames, before = (each["features"].shape[-1] for each in (outputs, streams))
            outputs["lengths"] = -(-outputs["lengths"] * frames // before)
        return outputs

    def _call(self, given: Streams) -> dict[str, Any]:
        if self.takes is None:
            fields: dict[str, Any] = {"scale": self.scale, **given}
            batch = self.transform(Batch(**fields))
            if not isinstance(batch, Batch):
                raise TypeError(
                    f"transform must return a Batch, got {type(batch).__name__}; "
                    "for a function of tensors, set takes"
                )
            return {name: getattr(batch, name) for name in given}
        keywords = {key: given[name] for name, key in self.keywords.items()}
        if isinstance(self.takes, Mapping):
            container = {key: given[name] for name, key in self.takes.items()}
            return self._named(self.transform(container, **keywords))
        return self._named(self.transform(*(given[str(name)] for name in self.takes), **keywords))

    def _named(self, result: Any) -> dict[str, Any]:
        layout = self.takes if self.returns is None else self.returns
        if isinstance(result, Mapping):
            keys = layout if isinstance(layout, Mapping) else {n: n for n in layout or () if n}
            if missing := [key for key in keys.values() if key not in result]:
                raise ValueError(f"the transform's result lacks {missing}; set returns")
            return {name: result[key] for name, key in keys.items()}
        values = [result] if isinstance(result, Tensor) else result
        if not isinstance(values, tuple | list):
            raise TypeError(f"transform must return tensors or a dict, got {type(result).__name__}")
        names = list(self.names if self.returns is None else self.returns)
        if self.returns is None and len(values) < len(names):
            names = [name for name in names if name != "lengths"]
        if len(values) != len(names):
            raise ValueError(f"transform returned {len(values)} values for {names}; set returns")
        return {name: value for name, value in zip(names, values, strict=True) if name}


def differing_frames(one: Tensor, other: Tensor) -> Tensor:
    """(B, T), where a stream without time has one frame."""
    differs = ~torch.isclose(one, other, rtol=1e-5, atol=1e-6, equal_nan=True)
    return differs.reshape(len(one), -1, one.shape[-1] if one.ndim > 2 else 1).any(1)


def _names(argument: str, layout: Any, gaps: bool = False) -> list[str]:
    if isinstance(layout, str) or not isinstance(layout, Sequence | Mapping):
        raise TypeError(f"{argument} must be a tuple or a dict of stream names, got {layout!r}")
    names = [name for name in layout if name is not None or not gaps]
    return [arguments.choice(f"each of {argument}", name, STREAMS) for name in names]


def _checked(name: str, value: Any, given: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"transform must return {name} as a tensor, got {type(value).__name__}")
    kept = {"features": 1, "embeddings": 1}.get(name, 2)  # the axes that the marks need
    if value.shape[:kept] != given.shape[:kept] or min(value.ndim, 3) != min(given.ndim, 3):
        raise ValueError(
            f"transform turned {name} of shape {tuple(given.shape)} into {tuple(value.shape)}; "
            "is the order in returns right?"
        )
    return value.detach().to("cpu", given.dtype, copy=True)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    legacy: Any = np.random  # the global generator, which other people's functions use
    states = random.getstate(), legacy.get_state(), torch.get_rng_state()
    random.seed(seed)
    legacy.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        legacy.set_state(states[1])
        torch.set_rng_state(states[2])
