"""The callback that draws training batches."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from sed_aug import arguments
from sed_aug.augmenter.axes import TimeMajor
from sed_aug.augmenter.calls import Change
from sed_aug.augmenter.containers import Keys, Path, entries
from sed_aug.augmenter.layout import SIGNALS, Layout, signal_place
from sed_aug.batch import Batch, Kind
from sed_aug.callbacks.hook import BatchWatcher
from sed_aug.features import LogMel
from sed_aug.scale import Scale

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from matplotlib.figure import Figure


class PreviewCallback(BatchWatcher):
    """Draws training batches before and after the `AugmentCallback`s of its Trainer.

    Pictures go to TensorBoard if that is a logger, and otherwise to `previews/` in the Trainer's
    `log_dir`. Only rank 0 draws, and no draw or result changes.

    Args:
        keys, scale, time_major: as for `AugmentCallback`; by default those of the ones beside it.
        clips: how many of a batch to draw, at even steps through it.
        batches: how many to draw at the start of an epoch.
        every_n_epochs: from epoch 0 on.
        classes: the names of the labels' rows; by default the DataModule's `classes`.
        frame_seconds, band_hertz: the time from frame to frame, and the middle of each band. By
            default they come from the callbacks' front end or the DataModule's `front_end`.
            Without them the axes count frames and bands.
        folder: for the pictures, with or without TensorBoard.
    """

    def __init__(
        self,
        keys: Keys | None = None,
        scale: Scale | str | None = None,
        *,
        time_major: TimeMajor | None = None,
        clips: int = 4,
        batches: int = 1,
        every_n_epochs: int = 1,
        classes: Sequence[str] | None = None,
        frame_seconds: float | None = None,
        band_hertz: Sequence[float] | None = None,
        folder: str | None = None,
    ) -> None:
        from sed_aug.pictures.before_after import MAX_CLIPS  # and so fails now without matplotlib

        if isinstance(keys, Mapping):  # Class indices are drawn as the other callbacks read them.
            keys = {name: key for name, key in keys.items() if name != "class_index"}
        self._layout = Layout(keys, scale, time_major=time_major)
        self.clips = arguments.integer("clips", clips, 1, MAX_CLIPS)
        self.batches = arguments.integer("batches", batches, low=1)
        self.every_n_epochs = arguments.integer("every_n_epochs", every_n_epochs, low=1)
        self.classes = classes
        self._units: dict[str, Any] = {}
        if frame_seconds is not None:
            self._units["frame_seconds"] = arguments.positive("frame_seconds", frame_seconds)
        if band_hertz is not None:
            hertz = [arguments.number("band_hertz", float(each), low=0) for each in band_hertz]
            if hertz != sorted(hertz):
                raise ValueError(f"band_hertz must rise from the first band on, got {hertz}")
            self._units["band_hertz"] = hertz
        self.folder = folder
        self._log_dir: str | None = None  # None on the ranks that do not draw
        self._changes: list[Change] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        log_dir = trainer.log_dir  # a broadcast, which every rank must join
        self._log_dir = (log_dir or trainer.default_root_dir) if trainer.is_global_zero else None

    def is_due(self, epoch: int, index: int) -> bool:
        return (
            self._log_dir is not None and index < self.batches and not epoch % self.every_n_epochs
        )

    def observe(self, change: Change) -> None:
        """Joins the change to the earlier ones of its signal. The step may write to its tensors."""
        before, after = (each.map_tensors(_snapshot) for each in (change.before, change.after))
        front_ends = list(change.front_ends)
        for earlier in [each for each in self._changes if each.place == change.place]:
            self._changes = [each for each in self._changes if each is not earlier]
            before, after = _completed(earlier.before, before), _completed(after, earlier.after)
            front_ends = [*earlier.front_ends, *front_ends]
        devices = [before.signal.device] if before.signal.is_cuda else []
        with torch.no_grad(), torch.random.fork_rng(devices):  # A user's front end may dither.
            before = change.extract(before)
        self._changes.append(change._replace(before=before, after=after, front_ends=front_ends))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        changes, self._changes = self._changes, []
        if batch is not None and self.is_due(trainer.current_epoch, batch_idx):
            self._draw(trainer, batch_idx, batch, self._shown(changes, batch))

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self._changes = []

    def _shown(self, changes: list[Change], container: Any) -> Change:
        """The change of the signal that `keys` names, with the streams that only `keys` names."""
        layout = self._layout
        paths = layout.locate_streams(container) if changes else layout.locate(container)
        place: Path | None = signal_place(paths) if layout.keys.keys() & SIGNALS else None
        changes = [each for each in changes if place in (None, each.place)]
        if not changes:
            own = layout.read(container, paths)
            return Change(place, own, own, [], lambda batch: batch)
        change = changes[0]
        named = {name: paths[name] for name in paths if name in layout.keys and name not in SIGNALS}
        own = change.after.updated(layout.values(container, named) | layout.fixed)
        before, after = (_completed(each, own) for each in (change.before, change.after))
        if "scale" in layout.fixed and after.features is not None:
            before, after = (each.replace(scale=own.scale) for each in (before, after))
        return change._replace(before=before, after=after)

    def _draw(self, trainer: Trainer, index: int, container: Any, change: Change) -> None:
        from sed_aug.pictures import Ruler, before_after_figure
        from sed_aug.pictures.label_bars import drawn_streams
        from sed_aug.pictures.style import spread

        before, after = change.before, change.after
        data = vars(trainer).get("datamodule")
        rulers = map(Ruler.of, [*change.front_ends, getattr(data, "front_end", None)])
        ruler = next((r for r in rulers if len(r.band_hertz or ()) == before.bands), Ruler())
        ruler = ruler._replace(**self._units)
        if before.features is None:  # The model takes waveforms, which need some front end.
            mel = LogMel(before.sample_rate or 16000, backend="torch").to(before.signal.device)
            ruler = Ruler.of(mel) if before.sample_rate else Ruler()
            before, after = mel.extract(before), mel.extract(after)

        counts = {labels.shape[1] for labels in drawn_streams(before).values()}
        classes = _names(getattr(data, "classes", None), counts)
        epoch = trainer.current_epoch
        figure = before_after_figure(
            before,
            after,
            ruler,
            classes if self.classes is None else self.classes,
            rows=spread(before.clips, self.clips),
            names=_names(entries(container).get("clip_ids"), {before.clips})
            or [f"row {row}" for row in range(before.clips)],
            titles=("before", f"after (epoch {epoch}, batch {index})"),
        )
        self._publish(trainer, figure, epoch, index)

    def _publish(self, trainer: Trainer, figure: Figure, epoch: int, index: int) -> None:
        import fsspec
        from PIL import Image

        png = io.BytesIO()
        figure.savefig(png, format="png")
        # By name, since `lightning` and `pytorch_lightning` each have such a class.
        boards: list[Any] = [
            logger
            for logger in trainer.loggers
            if any(kind.__name__ == "TensorBoardLogger" for kind in type(logger).__mro__)
        ]
        for board in boards:
            pixels = np.array(Image.open(png).convert("RGB"))
            tag = f"augmentation/batch_{index}"
            board.experiment.add_image(tag, pixels, trainer.global_step, dataformats="HWC")
        if self.folder is not None or not boards:
            folder = self.folder or f"{self._log_dir}/previews"
            files, _ = fsspec.core.url_to_fs(str(folder))  # a Trainer's folder may be a URL
            files.makedirs(folder, exist_ok=True)
            files.pipe_file(f"{folder}/epoch_{epoch:03}_batch_{index}.png", png.getvalue())


def _snapshot(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone()


def _completed(batch: Batch, other: Batch) -> Batch:
    """`batch` with what only `other`, another callback's reading of it, knows."""
    missing: dict[str, Any] = other.streams(*Kind)
    for name in batch.streams(*Kind):
        missing.pop(name, None)
    if batch.signal_name == other.signal_name:
        known = (name for name in ("scale", "lengths", "sample_rate") if vars(batch)[name] is None)
        missing |= {name: vars(other)[name] for name in known}
    return batch.updated(missing)


def _names(found: Any, counts: set[int]) -> Sequence[str] | None:
    """What was only found by its name is used only if it fits."""
    return found if isinstance(found, list | tuple) and counts == {len(found)} else None
