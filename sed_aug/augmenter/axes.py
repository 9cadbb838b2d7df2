"""Which axis of a user's tensor is the batch, and which is time."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from sed_aug import arguments
from sed_aug.augmenter import class_index
from sed_aug.batch import Kind

TimeMajor = Sequence[str] | Mapping[str, bool]
_Sizes = tuple[int, ...]  # of a stream's last two axes

IN_TIME = ("features", *Kind.FRAME_LABELS.value, *Kind.EMBEDDINGS.value)
_SHAPES = {
    "features": "(B, F, T)",
    "waveform": "(B, N)",
    **dict.fromkeys(Kind.FRAME_LABELS.value, "(B, K, T)"),
    **dict.fromkeys(Kind.EMBEDDINGS.value, "(B, D, T)"),
    **dict.fromkeys(Kind.CLIP_LABELS.value + Kind.CLASS_MASKS.value, "(B, K)"),
    **dict.fromkeys(Kind.CLIP_EMBEDDINGS.value, "(B, D)"),
}
_FEWEST_AXES = {name: shape.count(",") + 1 for name, shape in _SHAPES.items()}
_OTHER_CAUSES = {
    "(B, K, T)": " Labels of a single class need an axis for it, as in labels[:, None].",
    "(B, D, T)": " One vector for each clip goes in keys as 'clip_embeddings'.",
    "(B, K)": " Class indices go in keys as 'class_index', with num_classes=.",
}

_POOLINGS = (1, 2, 4, 8, 16, 32)
_FEW_FRAMES, _MANY_BANDS = 32, 256
_EMBEDDING_WIDTHS = 128  # Those of nearly all encoders are multiples of this.
_NO_FIT, _CLEARLY_BETTER = 3, 2  # in points against a reading of the axes


def check_count(name: str, value: Tensor, batched: bool) -> None:
    """Raises if `value`, which has its batch axis by now, has too few or too many axes."""
    field = "class_index" if name == class_index.STREAM else name.partition(".")[0]
    fewest, shape = _FEWEST_AXES.get(field, 1), _SHAPES.get(field, "(B,)")
    most = fewest + (field in ("features", "class_index"))
    if batched and value.ndim < fewest:
        raise ValueError(
            f"{name.replace(class_index.STREAM, field)} has the shape {tuple(value.shape)}, but a "
            f"batch needs {shape}.{_OTHER_CAUSES.get(shape, '')} For one example without a batch "
            "axis, pass batched=False."
        )
    if not batched and not fewest <= value.ndim <= most:
        raise ValueError(
            f"with batched=False, {field} must have the shape {_without_batch_axis(shape)}, got "
            f"{tuple(value.shape[1:])}.{_OTHER_CAUSES.get(shape, '')}"
        )


def _without_batch_axis(shape: str) -> str:
    return shape.replace("B, ", "").replace("B,", "")


class TimeAxes:
    """What `time_major=` states, and a check of the fields that it says nothing about."""

    def __init__(self, time_major: TimeMajor | None) -> None:
        if isinstance(time_major, Mapping):
            self.stated = {
                k: arguments.flag(f"time_major[{k!r}]", v) for k, v in time_major.items()
            }
        else:
            names = [time_major] if isinstance(time_major, str) else time_major
            self.stated = dict.fromkeys(names or (), True)
        if time_major is not None and not self.stated:
            self.stated = dict.fromkeys(IN_TIME, False)
        for name in self.stated:
            arguments.choice("a field in time_major", str(name).partition(".")[0], IN_TIME)
        self._accepted: set[tuple[object, ...]] = set()

    def comes_first(self, name: str) -> bool:
        return bool(self.stated and self._statement(name))

    def _statement(self, name: str) -> bool | None:
        return self.stated.get(name, self.stated.get(name.partition(".")[0]))

    def check(self, values: Mapping[str, Any]) -> None:
        """Raises if the streams among `values` fit in time only with some axes exchanged."""
        sizes = {
            name: tuple(value.shape[-2:])
            for name, value in values.items()
            if name.partition(".")[0] in IN_TIME and value is not None and 0 not in value.shape
        }
        # Clips of other lengths must not fail by chance, once these axes have been accepted.
        key = tuple((name, rows) for name, (rows, _) in sizes.items())
        if key in self._accepted:
            return
        unstated = {name for name in sizes if self._statement(name) is None}
        if exchanged := _better_exchanged(sizes, unstated):
            raise ValueError(self._advice(exchanged, sizes))
        self._accepted.add(key)

    def _advice(self, exchanged: list[str], sizes: dict[str, _Sizes]) -> str:
        stated = [name for name, is_first in self.stated.items() if is_first]
        as_given = self.stated | dict.fromkeys(exchanged, False) if stated else ()

        def frames(names: list[str]) -> str:
            return ", ".join(f"{size[name not in names]} in {name}" for name, size in sizes.items())

        return (
            f"time should be the last axis, but in {' and '.join(exchanged)} it seems to be the "
            "one before. How many frames are there?\n"
            f"  {frames(exchanged)}: time_major={(*stated, *exchanged)}\n"
            f"  {frames([])}: time_major={as_given}"
        )


def fit(frames: int, label_frames: int) -> bool:
    return _misfit(frames, label_frames) < _CLEARLY_BETTER


def _better_exchanged(sizes: dict[str, _Sizes], unstated: set[str]) -> list[str]:
    """The fields to exchange for a clearly more plausible reading of all shapes, if there is one.

    A reading gets points against it for frame counts that do not fit those of the first stream,
    and for unusual shapes.
    """
    if not sizes:
        return []
    first, *others = sorted(sizes, key=lambda name: IN_TIME.index(name.partition(".")[0]))
    # Labels with as many rows as the first ones fit them either way, so they only go along.
    labels = [name for name in others if "strong" in first and "strong" in name]
    twins = [name for name in labels if name in unstated and sizes[name][0] == sizes[first][0]]
    others = [name for name in others if name not in twins]

    def readings(name: str) -> dict[tuple[str, ...], _Sizes]:
        return {(): sizes[name]} | ({(name,): sizes[name][::-1]} if name in unstated else {})

    def points(name: str, reading: _Sizes, frames: int, is_exchanged: bool) -> int:
        misfit = _misfit(frames, reading[1])
        return misfit + (is_exchanged and misfit == _NO_FIT) + _oddness(name, *reading)

    totals = []
    for exchanged, (rows, frames) in readings(first).items():
        total = _oddness(first, rows, frames)
        for name in others:
            least, own = min(
                (points(name, reading, frames, bool(exchanged[:1] == (first,) or own)), own)
                for own, reading in readings(name).items()
            )
            total, exchanged = total + least, exchanged + own
        totals.append((total, exchanged))
    as_given = _oddness(first, *sizes[first])
    as_given += sum(points(name, sizes[name], sizes[first][1], False) for name in others)
    least, exchanged = min(totals)
    if least > as_given - _CLEARLY_BETTER:
        return []
    return [*exchanged, *(twins if first in exchanged else ())]


def _misfit(frames: int, own: int) -> int:
    """0 if pooling `frames` gives `own`, and more the less likely it is that both count time."""
    for pooling in _POOLINGS:
        if abs(frames - own * pooling) < max(pooling, 3 if own >= _FEW_FRAMES else 1):
            return int(own < _FEW_FRAMES and pooling > 4)  # Small numbers often fit by chance.
    return 1 if frames % own == 0 else 2 if own % frames == 0 else _NO_FIT


def _oddness(name: str, rows: int, frames: int) -> int:
    """Time is usually the longer axis, except in embeddings, which have typical widths."""
    if "embeddings" in name:
        return 3 if frames % _EMBEDDING_WIDTHS == 0 and rows % _EMBEDDING_WIDTHS else 0
    if rows <= frames:
        return 0
    if name == "features":
        are_fft_bins = (rows - 1).bit_count() == 1
        return 3 if rows > _MANY_BANDS and not are_fft_bins else 1
    return 2 if frames < _FEW_FRAMES and rows > 4 * frames else 1
