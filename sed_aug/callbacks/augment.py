"""The callback that runs an augmentation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lightning.pytorch import LightningModule, Trainer

from sed_aug import arguments
from sed_aug.augment import Compose, FrontEndStep
from sed_aug.augment.base import Augmentation, check_augmentation
from sed_aug.augment.compose import around_front_end, holds_front_end, unnested
from sed_aug.augment.front_end import evaluating
from sed_aug.batch import Batch
from sed_aug.callbacks.containers import Path
from sed_aug.callbacks.hook import BatchCallback, Turn
from sed_aug.callbacks.layout import Keys, Layout
from sed_aug.callbacks.standalone import StandaloneCallback
from sed_aug.callbacks.submodule import SubmoduleHook
from sed_aug.primitives import Primitive
from sed_aug.primitives.execute import checked_steps, execute
from sed_aug.primitives.extract import Extract
from sed_aug.scale import Scale


class AugmentCallback(BatchCallback, StandaloneCallback):
    """Augments every training batch before `training_step` receives it.

    Callbacks that follow one another with the same keys run as one chain.

    Args:
        augmentation: any augmentation or `Compose`.
        keys: for each Batch field, its position, key or attribute name in the batch, or a tuple
            of them for a nested entry, or None to ignore it. Fields that go by their Batch name
            need no entry. "extra_strong.NAME" and its like add further streams.
        scale: the features' scale, unless the batch or the front end carries it.
        groups: the sizes of the groups of rows that are mixed only within themselves.
        weak_group: the group whose weak labels sit in frame 0 of `strong`, and must stay there.
        sample_rate: of the waveform, unless the batch carries it.
        after: the name of the submodule that computes features inside `training_step`. Its
            output is augmented, and the batch's other streams follow in place at that moment.
        frontend: or a front end for the callback to run; features replace the waveform.
        frontend_in_eval: run `frontend`, alone, on validation, test and predict batches too.
        backend: as for `Augmentation.transform`.
    """

    _parts: _Parts | None = None

    def __init__(
        self,
        augmentation: Augmentation,
        keys: Keys | None = None,
        scale: Scale | str | None = None,
        *,
        groups: Sequence[int] | None = None,
        weak_group: int | None = None,
        sample_rate: int | None = None,
        after: str | None = None,
        frontend: Callable[..., Any] | None = None,
        frontend_in_eval: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.augmentation = check_augmentation("augmentation", augmentation)
        self.backend = arguments.choice("backend", backend, arguments.BACKENDS)
        if after is not None and frontend is not None:
            raise ValueError("features come either from after= or from frontend=, not from both")
        if frontend_in_eval and frontend is None:
            raise ValueError("frontend_in_eval needs frontend=")
        self.acts_in_eval = frontend_in_eval
        self._front_end = None if frontend is None else FrontEndStep(frontend, scale)
        self.hook = None if after is None else SubmoduleHook(after)
        sample_rate = sample_rate or getattr(frontend, "sample_rate", None)
        audio = after is not None or frontend is not None or holds_front_end(augmentation)
        self.layout = Layout(keys, scale, groups, weak_group, sample_rate, audio)

    @staticmethod
    def change(turns: Sequence[Turn], batch: Any) -> Any:
        waiting: _Waiting | None = None
        for turn in turns:
            callback: AugmentCallback = turn.callback
            if callback.hook is not None:
                batch = batch if waiting is None else waiting.applied_to(batch)
                batch, waiting = callback._prepared(callback.hook, batch, turn), None
                continue
            if waiting is not None and waiting.changes_the_signal():
                batch, waiting = waiting.applied_to(batch), None
            own = callback._read(batch)
            if waiting is not None and not waiting.can_take(own):
                batch, waiting = waiting.applied_to(batch), None
                own = callback._read(batch)
            waiting = waiting or own
            waiting.take(own, callback._draw(callback.chain(), batch, own, turn))
        return batch if waiting is None else waiting.applied_to(batch)

    def change_in_eval(self, batch: Any) -> Any:
        if self._front_end is None:
            return batch
        with evaluating(self._front_end):
            return self.layout.with_front_end_alone(batch, self._front_end)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self.hook is not None:
            self.hook.attach(pl_module, batch)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self.hook is not None:
            self.hook.finish()

    def _release(self, trainer: Trainer) -> None:
        super()._release(trainer)
        if self.hook is not None:
            self.hook.detach()

    def chain(self) -> Augmentation:
        return self.augmentation if self._front_end is None else self._split().whole

    def _split(self) -> _Parts:
        """Made anew only if the steps have been changed since the last batch."""
        steps = list(unnested(self.augmentation))
        if self._parts is None or self._parts.steps != steps:
            on_waveform, on_features = around_front_end(self.augmentation)
            between = [] if self._front_end is None else [self._front_end]
            whole = Compose([on_waveform, *between, on_features])
            self._parts = _Parts(steps, on_waveform, on_features, whole)
        return self._parts

    def _prepared(self, hook: SubmoduleHook, batch: Any, turn: Turn) -> Any:
        """Runs the steps on the waveform now, and leaves the others to the hook."""
        parts = self._split()
        if len(parts.on_waveform.augmentations):
            own = self._read(batch)
            own.steps = self._draw(parts.on_waveform, batch, own, turn)
            batch = own.applied_to(batch)
        return hook.prepared(batch, parts.on_features, self.layout, turn, self.backend)

    def _read(self, batch: Any) -> _Waiting:
        paths = self.layout.locate(batch)
        return _Waiting(self.layout, paths, self.layout.read(batch, paths), self.backend)

    def _draw(self, chain: Augmentation, batch: Any, own: _Waiting, turn: Turn) -> list[Primitive]:
        steps = checked_steps(own.streams, chain.sample(own.streams, turn.rng, epoch=turn.epoch))
        self.layout.warn_of_lost_labels(batch, own.paths, own.streams, steps)
        return steps


class _Parts(NamedTuple):
    """A chain's steps, those before and after the front end, and all with it between them."""

    steps: list[Augmentation]
    on_waveform: Compose
    on_features: Compose
    whole: Compose


@dataclass
class _Waiting:
    """Streams of a batch, and the steps that have been drawn for them but not yet run."""

    layout: Layout
    paths: dict[str, Path]
    streams: Batch
    backend: str
    steps: list[Primitive] = field(default_factory=list)

    def changes_the_signal(self) -> bool:
        return any(isinstance(step, Extract) for step in self.steps)

    def can_take(self, other: _Waiting) -> bool:
        scales = self.streams.scale, other.streams.scale
        agree = "scale" in self.paths or None in scales or scales[0] == scales[1]
        return agree and self._setting() == other._setting()

    def take(self, other: _Waiting, steps: list[Primitive]) -> None:
        self.steps += steps
        self.streams.scale = self.streams.scale or other.streams.scale

    def applied_to(self, batch: Any) -> Any:
        result = execute(self.streams, self.steps, self.backend)
        return self.layout.write(batch, self.paths, self.streams, result)

    def _setting(self) -> tuple[object, ...]:
        groups = None if self.layout.weak_group is None else self.layout.fixed.get("groups")
        return self.paths, self.backend, self.streams.sample_rate, self.layout.weak_group, groups
