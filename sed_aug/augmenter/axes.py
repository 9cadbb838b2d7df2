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

_CONVINCING = 0.1  # a coincidence that is rare enough to count as a fit
_MUCH_BETTER = 4
_MANY_BANDS, _FEW_CLASSES = 256, 32
_EMBEDDING_WIDTHS = 128  # Those of nearly all encoders are multiples of this.


def check_count(name: str, value: Tensor, batched: bool) -> None:
    """Raises if `value`, which has its batch axis by now, has too few or too many axes."""
    field = "class_index" if name == class_index.STREAM else name.partition(".")[0]
    fewest, shape = _FEWEST_AXES.get(field, 1), _SHAPES.get(field, "(B,)")
    most = fewest + (field in ("features", "class_index"))
    if batched and value.ndim < fewest:
        raise ValueError(
            f"{name.replace(class_index.STREAM, field)} has the shape {tuple(value.shape)}, but a "
            f"batch needs {shape}. For one example without a batch axis, pass batched=False."
            + _OTHER_CAUSES.get(shape, "")
        )
    if not batched and not fewest <= value.ndim <= most:
        raise ValueError(
            f"with batched=False, {field} must have the shape {shape} without its B, got "
            f"{tuple(value.shape[1:])}.{_OTHER_CAUSES.get(shape, '')}"
        )


def coincidence(frames: int, other_frames: int) -> float:
    """How likely two unrelated sizes are to be as near to whole multiples as these are.

    Frame counts of one clip differ by a pooling factor, so a small value says that both are time.
    """
    fewer, more = sorted((frames, other_frames))
    error = min(more % fewer, -more % fewer)
    return min(1.0, (2 * error + 1) / fewer)


def fit(frames: int, other_frames: int) -> bool:
    return coincidence(frames, other_frames) <= _CONVINCING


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
        if exchanged := self._exchanged(sizes, values.get("waveform")):
            raise ValueError(self._advice(exchanged, {name: values[name] for name in sizes}))
        self._accepted.add(key)

    def _exchanged(self, sizes: dict[str, _Sizes], waveform: Tensor | None) -> list[str]:
        """The fields whose time seems to be their last axis but one."""
        if not sizes:
            return []
        unstated = {name for name in sizes if self._statement(name) is None}
        first, *others = sorted(sizes, key=lambda name: IN_TIME.index(name.partition(".")[0]))
        if (
            waveform is not None
            and first in unstated
            and _fits_audio_exchanged(sizes[first], waveform)
        ):
            return [first]
        exchanged: list[str] = []
        for name in others:
            exchanged += _better_exchanged({each: sizes[each] for each in (first, name)}, unstated)
            if first in exchanged and first in unstated:
                sizes = sizes | {first: sizes[first][::-1]}
            unstated.discard(first)  # The first pair settles it.
        return exchanged

    def _advice(self, exchanged: list[str], values: dict[str, Tensor]) -> str:
        first = [name for name, is_first in self.stated.items() if is_first]
        shapes = ", ".join(
            f"{name} {tuple((value.mT if self.comes_first(name) else value).shape)}"
            for name, value in values.items()
        )
        as_given = self.stated | dict.fromkeys(exchanged, False) if first else ()
        return (
            f"time should be the last axis, but in {' and '.join(exchanged)} it seems to be the "
            f"one before ({shapes}). If so, pass time_major={(*first, *exchanged)}. If time is "
            f"last, pass time_major={as_given}"
        )


def _better_exchanged(pair: dict[str, _Sizes], unstated: set[str]) -> list[str]:
    """Those of two streams whose axes must be exchanged for the second to fit the first."""
    (first, first_sizes), (name, sizes) = pair.items()
    is_embedding = "embeddings" in name

    def misfit(exchanged: tuple[str, ...]) -> float:
        frames, own = (pair[each][each not in exchanged] for each in pair)
        bands, rows = (pair[each][each in exchanged] for each in pair)
        oddities = [
            first == "features" and own > 1.05 * frames,  # finer than the features
            first == "features" and bands > max(frames, _MANY_BANDS),
            name in exchanged and own < min(rows, _FEW_CLASSES),  # which divide many numbers
        ]
        return min(1.0, coincidence(frames, own) * _MUCH_BETTER ** sum(oddities))

    choices = [each for each in [(name,), (first,), (first, name)] if unstated.issuperset(each)]
    # The width of an embedding is often a multiple of the number of bands or classes.
    if is_embedding and first_sizes[0] < first_sizes[1] and first_sizes[0] not in sizes:
        choices = [each for each in choices if first not in each]
    best = min(choices, key=misfit, default=())
    if misfit(best) <= min(_CONVINCING, misfit(()) / _MUCH_BETTER):
        return list(best)
    # Embeddings may have any rate, so that no fit shows their time. Their width can.
    ends_in_width = sizes[1] % _EMBEDDING_WIDTHS == 0 and sizes[0] % _EMBEDDING_WIDTHS > 0
    is_suspect = is_embedding and ends_in_width and name in unstated and misfit(()) > _CONVINCING
    return [name] if is_suspect else []


def _fits_audio_exchanged(sizes: _Sizes, waveform: Tensor) -> bool:
    """Many numbers of classes divide a clip's samples, so time must also be the longer axis."""
    exchanged, as_given = (coincidence(waveform.shape[-1], size) for size in sizes)
    return sizes[0] > sizes[1] and exchanged <= min(_CONVINCING, as_given / _MUCH_BETTER)
