"""What every data source produces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from sed_aug.events import Event

SPLITS = ("train", "val", "test")
_PROBLEMS_SHOWN = 20


class Audio(Protocol):
    """Sound that is read or made only when it is asked for."""

    @property
    def duration(self) -> float:
        """In seconds."""

    def load(self, sample_rate: int) -> Tensor:
        """The mono float32 samples."""


@dataclass(frozen=True)
class Clip:
    id: str
    audio: Audio
    events: tuple[Event, ...]


@dataclass(frozen=True)
class Corpus:
    """The classes in label order, and the clips of "train", "val" and "test"."""

    classes: Sequence[str]
    splits: Mapping[str, Sequence[Clip]]


def raise_problems(problems: Sequence[str]) -> None:
    """Reports many faults at once, so that nobody has to find them one run at a time."""
    if problems:
        hidden = len(problems) - _PROBLEMS_SHOWN
        more = [f"... and {hidden} more"] if hidden > 0 else []
        raise ValueError("\n".join([*problems[:_PROBLEMS_SHOWN], *more]))
