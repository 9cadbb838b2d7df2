"""The Augmenter, and the draw that it makes for each batch.

A batch passes through four stages. The `BatchAdapter` reads it into a `Batch`, the chain draws its
steps, the `BatchChecker` refuses a batch that those steps would corrupt, and the adapter writes the
result back into a container of the same type.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import default_collate

from sed_aug import arguments
from sed_aug.augment import ChannelSwap, Compose, FrontEndStep, Views
from sed_aug.augment.base import Augmentation, check_augmentation
from sed_aug.augment.compose import flatten_chain, split_at_front_end
from sed_aug.augment.front_end import eval_mode, find_front_ends
from sed_aug.augmenter.adapter import (
    SIGNALS,
    BatchAdapter,
    Paths,
    find_mixable_clips,
    get_signal_path,
)
from sed_aug.augmenter.axes import TimeAxes, TimeMajor
from sed_aug.augmenter.checks import BatchChecker, check_label_range
from sed_aug.augmenter.containers import EntryPath, Key, Keys, get_entry
from sed_aug.batch import Batch
from sed_aug.features import FeatureStep
from sed_aug.kernels.backend import BACKENDS
from sed_aug.primitives import Chain, Primitive
from sed_aug.primitives.base import flatten
from sed_aug.primitives.execute import check_steps, execute
from sed_aug.primitives.extract import Extract
from sed_aug.primitives.lengths import Resize
from sed_aug.rng import BatchRNG, as_generator
from sed_aug.scale import Scale

_NEW_SHAPES = Extract, Resize  # After these steps, the next draw needs the shapes of the result.


class Augmenter(nn.Module):
    """Augments a dict, list, tuple, NamedTuple, dataclass or tensor, and returns the same type.

    Use it in a plain training loop, as a `collate_fn`, or in a Dataset. It refuses a batch that
    the chain would corrupt, such as one with labels that `keys` does not name. In `eval()` mode it
    only runs the front end, if there is one.

    Args:
        augmentation: Any augmentation, or a `Compose` of several. With `Views`, each call returns
            a tuple of batches.
        keys: Where each `Batch` field is in your batch: a position, a key or an attribute name, a
            tuple of those for a nested entry, or None to ignore the field. An entry that has the
            field's own name is found without a key. Names such as "extra_strong.NAME" add further
            streams, and "class_index" names integer classes (B,).
        scale: The features' scale, unless the batch or the front end provides it.
        groups: The sizes of consecutive groups of rows. Clips are mixed only within their group.
        weak_group: The number of the group whose weak labels are stored in frame 0 of `strong`.
            Those labels are mixed, but never shifted or masked.
        sample_rate: The waveform's rate in Hz, unless the batch or the front end provides it.
        level_channels: The channels of the features that `scale` describes, as for `Batch`.
        time_major: The fields that are given, and returned, as (B, T, F) or (B, T, K). An empty
            tuple states that time is the last axis of every field.
        batched: False for a single example without a batch axis. Mixing steps do not change it.
        num_classes: The number of classes for "class_index". In training, the indices are
            returned as (B, num_classes) probabilities.
        passthrough: The entries that should stay as they are, although the clips change.
        frontend: A front end that computes features from the waveform. The features replace it.
        backend: "auto", "torch", "numba" or "cupy", as for `Augmentation.transform`.

    Shape:
        Each field has the shape that `Batch` describes, and keeps it. With `frontend`, the waveform
        (B, N) becomes features (B, F, T).

    Examples:
        >>> import torch
        >>> from sed_aug import Augmenter, TimeMask
        >>> augment = Augmenter(TimeMask((0.25, 0.25)), {"features": 0, "strong": 1}, "power")
        >>> mels, labels = augment((torch.ones(2, 8, 64), torch.ones(2, 1, 16)))
        >>> (mels[0, 0] == 0).sum().item(), (labels[0, 0] == 0).sum().item()
        (16, 4)
    """

    _last_split: _SplitChain | None = None

    def __init__(
        self,
        augmentation: Augmentation | Views,
        keys: Keys | None = None,
        scale: Scale | str | None = None,
        *,
        groups: Sequence[int] | None = None,
        weak_group: int | None = None,
        sample_rate: int | None = None,
        level_channels: Sequence[int] | None = None,
        time_major: TimeMajor | None = None,
        batched: bool = True,
        num_classes: int | None = None,
        passthrough: Sequence[Key] = (),
        frontend: Callable[..., Any] | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.views = augmentation if isinstance(augmentation, Views) else None
        self.augmentation = check_augmentation(
            "augmentation", augmentation if self.views is None else self.views.aug
        )
        sample_rate = sample_rate or getattr(frontend, "sample_rate", None)
        time_axes = TimeAxes(time_major)
        is_plain_function = callable(frontend) and not hasattr(frontend, "extract")
        if frontend is not None and is_plain_function and time_axes.is_time_major("features"):
            frontend = _TransposeOutput(frontend)
        self.front_end = None if frontend is None else FrontEndStep(frontend, scale)
        self.backend = arguments.choice("backend", backend, BACKENDS)
        self.adapter = BatchAdapter(
            keys,
            scale,
            time_axes,
            groups=groups,
            weak_group=weak_group,
            sample_rate=sample_rate,
            level_channels=level_channels,
            batched=batched,
            num_classes=num_classes,
            passthrough=passthrough,
            takes_audio=self._takes_audio(),
        )
        self.checker = BatchChecker(self.adapter)

    def forward(self, batch: Any, rng: Generator | None = None, *, epoch: int | None = None) -> Any:
        """Augment one batch. The tensors in `batch` are not changed.

        Args:
            batch: Any container that holds the fields.
            rng: The source of random numbers. Without it, `torch.manual_seed` decides the draw.
            epoch: The current epoch, for a scheduled `p`.

        Returns:
            A new container of the same type, or a tuple of them with `Views`.

        Raises:
            ValueError: If a field cannot be found, or if the chain would corrupt the batch.
        """
        if self.training:
            return run_augmenters([(self, BatchContext(as_generator(rng), epoch))], batch)
        batch = self.extract(batch)
        return batch if self.views is None else (batch,) * self.views.n

    def collate(
        self, examples: list[Any], rng: Generator | None = None, *, epoch: int | None = None
    ) -> Any:
        """Make a batch with torch's default collation, and augment it. Use it as a `collate_fn`.

        Args:
            examples: The items of a Dataset.
            rng: The source of random numbers. Without it, `torch.manual_seed` decides the draw.
            epoch: The current epoch, for a scheduled `p`.
        """
        if not self.adapter.batched:
            raise ValueError("collate makes a batch, so it cannot be used with batched=False")
        return self(default_collate(examples), rng, epoch=epoch)

    def extract(self, container: Any) -> Any:
        """Run the front ends and no augmentation. Of the labels, only `events` are converted.

        Args:
            container: A batch that holds the signal.
        """
        if not (front_ends := find_front_ends(self.chain())):
            return container
        adapter = self.adapter.restrict_to(*SIGNALS, "lengths", "scale", "sample_rate", "events")
        paths = adapter.locate(container)
        batch = adapter.read(container, paths)
        return adapter.write(container, paths, batch, run_front_ends(front_ends, batch))

    def chain(self) -> Augmentation:
        return self.augmentation if self.front_end is None else self.split_chain().with_front_end

    def split_chain(self) -> _SplitChain:
        steps = list(flatten_chain(self.augmentation))
        # Building modules is slow, so the split is reused until the user changes the steps.
        if self._last_split is None or self._last_split.steps != steps:
            on_waveform, on_features = _swap_channels_early(*split_at_front_end(self.augmentation))
            between = [] if self.front_end is None else [self.front_end]
            whole = Compose([on_waveform, *between, on_features])
            self._last_split = _SplitChain(steps, on_waveform, on_features, whole)
        return self._last_split

    def locate(self, container: Any) -> Paths:
        return self.adapter.locate(container)

    def read(self, container: Any, paths: Paths) -> Batch | None:
        return self.adapter.read(container, paths)

    def check(
        self,
        container: Any,
        paths: Paths,
        batch: Batch,
        steps: Sequence[Primitive],
        context: BatchContext,
    ) -> None:
        # It ignores which clips were chosen, so that a wrong batch fails at once.
        if not (moving := [step for step in steps if step.moves_labels]):
            return
        self.checker.check_entries(container, paths, batch, moving, context.other_entries)
        if (host_batch := context.host_batch) is not None:
            with suppress(ValueError):  # The host's copy has no features if a front end made them.
                batch = self.read(host_batch, self.locate(host_batch)) or batch
        check_label_range(batch)

    def _takes_audio(self) -> bool:
        steps = find_front_ends(self.chain())
        return any(not isinstance(step.front_end, FeatureStep) for step in steps)


class _SplitChain(NamedTuple):
    """A chain, split at the place where the front end belongs."""

    steps: list[Augmentation]
    on_waveform: Compose
    on_features: Compose
    with_front_end: Compose


def _swap_channels_early(on_waveform: Compose, on_features: Compose) -> tuple[Compose, Compose]:
    """Move each ChannelSwap to the waveform: a user's features may hold mid and side, or phases."""
    swaps = [step for step in on_features if isinstance(step, ChannelSwap)]
    rest = [step for step in on_features if step not in swaps]
    return Compose([*on_waveform, *swaps]), Compose(rest)


class _TransposeOutput(nn.Module):
    """Wraps a user's front end that returns (B, T, F), so that it returns (B, F, T)."""

    def __init__(self, front_end: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.front_end = front_end

    def forward(self, waveforms: Tensor) -> Tensor:
        return self.front_end(waveforms).mT


class Change(NamedTuple):
    """What an observer is shown: one signal and its streams, before and after augmentation."""

    path: EntryPath | None  # of the signal in the user's batch
    before: Batch
    after: Batch
    front_ends: Sequence[object]
    extract: Callable[[Batch], Batch]  # runs those front ends, and no augmentation


class BatchContext(NamedTuple):
    """What an Augmenter needs for one batch, apart from the batch itself."""

    rng: Generator
    epoch: int | None = None
    observers: Sequence[Callable[[Change], None]] = ()
    host_batch: Any = None  # the same batch before it was moved to a GPU
    moved_batch: Any = None  # and directly after that
    other_entries: Collection[EntryPath] = ()  # entries that another Augmenter takes care of

    def find_on_host(self, container: Any, path: EntryPath | None) -> Any:
        """Return an entry as it was before the batch moved, unless a callback has changed it."""
        if self.host_batch is None or path is None:
            return None
        is_unchanged = get_entry(container, path) is get_entry(self.moved_batch, path)
        return get_entry(self.host_batch, path) if is_unchanged else None


class Draw:
    """One Augmenter's random steps for one batch, from reading the batch to writing it back."""

    def __init__(self, augmenter: Augmenter, container: Any, context: BatchContext) -> None:
        self.augmenter, self.adapter, self.context = augmenter, augmenter.adapter, context
        self.container, self.paths = container, augmenter.locate(container)
        self.batch = self.adapter.read(container, self.paths)
        self.chains = [augmenter.chain()]
        self.steps: list[Primitive] = []
        # The host then draws partners and computes the geometry, in place of many small launches.
        for name in "groups", "lengths":
            entry = context.find_on_host(container, self.paths.get(name))
            if entry is not None and (name == "groups" or self.batch.features is not None):
                self.batch = self.batch.replace(**{name: self.adapter.as_field(name, entry)})

    def sample(self, **settings: Any) -> None:
        steps = sample_steps(self.chains[0], self.batch, self.context, **settings)
        self.augmenter.checker.check_axes(self.batch, steps)
        self.augmenter.check(self.container, self.paths, self.batch, steps, self.context)
        self.steps = check_steps(self.batch, Chain(steps))

    def can_merge(self, other: Draw) -> bool:
        """Return whether both draws read the container in the same way."""
        scales = self.batch.scale, other.batch.scale
        same_scale = "scale" in self.paths or None in scales or scales[0] == scales[1]
        return same_scale and self._settings() == other._settings()

    def merge(self, other: Draw) -> Draw:
        self.steps += other.steps
        self.chains += other.chains
        self.batch.scale = self.batch.scale or other.batch.scale
        return self

    def apply(self) -> Any:
        """Run the steps, and return the new container."""
        result = execute(self.batch, self.steps, self.augmenter.backend)
        self._notify_observers(result)
        return self.adapter.write(self.container, self.paths, self.batch, result)

    def make_views(self, views: Views) -> tuple[Any, ...]:
        """Draw and run the steps once for each view. Observers are shown the first view."""
        results = []
        for generator, spectral_generator in views.generators(self.context.rng):
            self.sample(generator=generator, spectral_generator=spectral_generator)
            result = execute(self.batch, self.steps, self.augmenter.backend)
            results.append(result.map_tensors(Tensor.clone))
        self._notify_observers(results[0])
        write = partial(self.adapter.write, self.container, self.paths, self.batch)
        return tuple(map(write, results))

    def _notify_observers(self, result: Batch) -> None:
        for observe in self.context.observers:
            front_ends = [step for chain in self.chains for step in find_front_ends(chain)]
            extract = partial(run_front_ends, front_ends)
            observe(Change(get_signal_path(self.paths), self.batch, result, front_ends, extract))

    def _settings(self) -> tuple[object, ...]:
        of_batch = self.batch.sample_rate, self.batch.level_channels
        return self.paths, self.augmenter.backend, of_batch, self.adapter.settings()


def run_augmenters(augmenters: Sequence[tuple[Augmenter, BatchContext]], container: Any) -> Any:
    """Apply each Augmenter in order, and return the new container.

    Neighbours that read the container in the same way run as one chain, which saves passes over
    memory.
    """
    pending: Draw | None = None
    for augmenter, context in augmenters:
        if pending is not None and any(isinstance(step, _NEW_SHAPES) for step in pending.steps):
            container, pending = pending.apply(), None
        draw = Draw(augmenter, container, context)
        if pending is not None and not pending.can_merge(draw):
            container, pending = pending.apply(), None
            draw = Draw(augmenter, container, context)
        if augmenter.views is not None:
            return draw.make_views(augmenter.views)
        draw.sample()
        pending = draw if pending is None else pending.merge(draw)
    return container if pending is None else pending.apply()


def sample_steps(
    chain: Augmentation, batch: Batch, context: BatchContext, **settings: Any
) -> list[Primitive]:
    """Draw every step of `chain`, even if it chooses no clip. `settings` are BatchRNG fields."""
    rng = BatchRNG.for_all(batch.clips, context.rng, context.epoch)
    rng = rng._replace(**{"eligible": find_mixable_clips(batch), **settings})
    return list(flatten(chain._sample(batch, rng)))


def run_front_ends(steps: Sequence[FrontEndStep], batch: Batch) -> Batch:
    """Run front ends in evaluation mode."""
    for step in steps:
        with eval_mode(step):
            batch = step(batch)
    return batch
