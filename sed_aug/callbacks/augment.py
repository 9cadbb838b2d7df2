"""The callback that runs an Augmenter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sed_aug.augment.base import Augmentation, check_augmentation
from sed_aug.augment.front_end import front_end_steps
from sed_aug.augmenter import Augmenter
from sed_aug.augmenter.axes import TimeMajor
from sed_aug.augmenter.calls import Call, augment_in_turn
from sed_aug.augmenter.containers import Key, Keys, Path
from sed_aug.augmenter.deferred import DeferredAugmenter, DeferredDraw
from sed_aug.augmenter.layout import signal_place
from sed_aug.callbacks.hook import BatchCallback, Turn
from sed_aug.callbacks.interception import Interception
from sed_aug.scale import Scale

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer


class AugmentCallback(BatchCallback):
    """Augments every training batch before `training_step` receives it.

    Callbacks that follow one another with the same keys run as one chain.

    Args:
        augmentation: any augmentation or `Compose`.
        keys: for each Batch field, its position, key or attribute name in the batch, or a tuple
            of them for a nested entry, or None to ignore it. Fields that go by their Batch name
            need no entry. "extra_strong.NAME" and its like add further streams, and
            "class_index" names integer classes (B,).
        scale: the features' scale, unless the batch or the front end carries it.
        groups: the sizes of the groups of rows that are mixed only within themselves.
        weak_group: the group whose weak labels sit in frame 0 of `strong`, and must stay there.
        sample_rate: of the waveform, unless the batch carries it.
        time_major: the fields that come, and go back, as (B, T, F) or (B, T, K). An empty tuple
            states that time is last in all of them.
        batched: False if the loader gives single examples without a batch axis.
        num_classes: for "class_index", which the step gets as (B, num_classes) probabilities.
        passthrough: the entries that are meant to stay as they are.
        after: the submodule or method that computes features inside `training_step`, or several.
            The step gets labels that have already moved, and the features get the same draw.
        embeddings_after: those that compute embeddings from the same audio there.
        frontend: or a front end for the callback to run; features replace the waveform.
        frontend_in_eval: run `frontend`, alone, on validation, test and predict batches too.
        backend: as for `Augmentation.transform`.
    """

    def __init__(
        self,
        augmentation: Augmentation,
        keys: Keys | None = None,
        scale: Scale | str | None = None,
        *,
        groups: Sequence[int] | None = None,
        weak_group: int | None = None,
        sample_rate: int | None = None,
        time_major: TimeMajor | None = None,
        batched: bool = True,
        num_classes: int | None = None,
        passthrough: Sequence[Key] = (),
        after: str | Sequence[str] | None = None,
        embeddings_after: str | Sequence[str] | None = None,
        frontend: Callable[..., Any] | None = None,
        frontend_in_eval: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if after is not None and frontend is not None:
            raise ValueError("features come either from after= or from frontend=, not from both")
        if after is not None and not batched:
            raise ValueError("after= needs batches, so it cannot be used with batched=False")
        if embeddings_after is not None and after is None:
            raise ValueError("embeddings_after needs after=")
        if frontend_in_eval and frontend is None:
            raise ValueError("frontend_in_eval needs frontend=")
        self.acts_in_eval = frontend_in_eval
        self.interception = None if after is None else Interception(after, embeddings_after or ())
        self.augmenter = (Augmenter if after is None else DeferredAugmenter)(
            check_augmentation("augmentation", augmentation),
            keys,
            scale,
            groups=groups,
            weak_group=weak_group,
            sample_rate=sample_rate,
            time_major=time_major,
            batched=batched,
            num_classes=num_classes,
            passthrough=passthrough,
            frontend=frontend,
            backend=backend,
        )

    @property
    def augmentation(self) -> Augmentation:
        return self.augmenter.augmentation

    @staticmethod
    def change(turns: Sequence[Turn], batch: Any) -> Any:
        augmenters = [turn.callback.augmenter for turn in turns]
        calls = [
            Call(own, turn.rng, turn.epoch, turn.observers, others, turn.on_host)
            for own, turn, others in zip(
                augmenters, turns, _other_signals(augmenters, batch), strict=True
            )
        ]
        batch = augment_in_turn([call for call in calls if call.augmenter.has_steps()], batch)
        # Last, because features that are yet to come get their steps after all the others.
        earlier: list[DeferredDraw] = []
        for turn, call in zip(turns, calls, strict=True):
            if turn.callback.interception is not None:
                draw = DeferredDraw(call, batch)
                turn.callback.interception.prepare(draw, earlier)
                batch, earlier = draw.container, [*earlier, draw]
        return batch

    def front_end_scales(self) -> list[Scale | None]:
        if self.interception is not None or not self.augmenter.layout.audio:
            return []
        steps = front_end_steps(self.augmenter.chain())
        scales = [step.scale or getattr(step.front_end, "scale", None) for step in steps]
        return [scale if isinstance(scale, Scale) else None for scale in scales]

    def change_in_eval(self, batch: Any) -> Any:
        return self.augmenter.extract(batch)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self.interception is not None:
            self.interception.attach(pl_module)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self.interception is not None:
            was_skipped = pl_module.automatic_optimization and not outputs
            self.interception.finish(was_skipped)

    def _release(self, trainer: Trainer) -> None:
        super()._release(trainer)
        if self.interception is not None:
            self.interception.release()


def _other_signals(augmenters: list[Augmenter], batch: Any) -> list[set[Path]]:
    """For each, the entries of those other parts of a CombinedLoader that have a callback."""
    parts = [(signal_place(each.layout.given_paths()) or ("",))[:-1] for each in augmenters]
    entries: list[set[Path]] = [set() for _ in augmenters]
    for own, augmenter in zip(entries, augmenters, strict=True) if len(set(parts)) > 1 else ():
        with suppress(ValueError):  # An earlier callback may yet make its features.
            own |= {*augmenter.locate(batch).values(), *augmenter.layout.passed_through(batch)}
    return [
        {
            path
            for other_part, others in zip(parts, entries, strict=True)
            if other_part and other_part != part and others.isdisjoint(own)
            for path in others
            if path[: len(other_part)] == other_part
        }
        for part, own in zip(parts, entries, strict=True)
    ]
