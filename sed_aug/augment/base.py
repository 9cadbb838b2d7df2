"""The base class of all augmentations."""

from abc import ABC, abstractmethod
from typing import ClassVar, final

import numpy as np
from torch import nn

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.primitives import Chain, Params
from sed_aug.primitives.execute import check_steps, execute
from sed_aug.rng import PER_CHOICES, BatchRNG, Probability, check_probability


class Augmentation(nn.Module, ABC):
    """The base class of all augmentations. A subclass only has to implement `draw`.

    An augmentation draws random parameters, and describes them as primitives. The primitives then
    change all streams of the batch together. In `eval()` mode, a call changes nothing.

    Args:
        p: The probability that a clip is changed. To schedule it, pass a function of the epoch, or
            a dict from epochs to probabilities, which is interpolated.
        per: "clip" makes a separate draw for each clip, and "batch" makes one draw for all clips.
            "batch_chance" changes either all clips or none, with a separate draw for each clip.

    Attributes:
        domain: "features" or "waveform" if the augmentation needs that signal, and otherwise None.
        spectral: True if it neither moves time nor mixes labels. Aligned `Views` then draw it
            separately for each view.
        moves_bands: True if it moves or removes frequencies. That can change `events` and their
            labels, so aligned `Views` share its draw if the batch has `events`.

    Shape:
        A call takes a `Batch`, and returns a new one with the same shapes.

    Examples:
        >>> import torch
        >>> from sed_aug import Augmentation, Batch
        >>> from sed_aug.primitives import BandGain
        >>> class Tilt(Augmentation):
        ...     domain, spectral = "features", True
        ...
        ...     def draw(self, batch, rng):
        ...         slope = rng.uniform(-6, 6, 1)
        ...         return BandGain(rng.chosen, slope * torch.linspace(-0.5, 0.5, batch.bands))
        >>> Tilt(p=0.5)(Batch(torch.randn(4, 64, 100), "db")).features.shape
        torch.Size([4, 64, 100])
    """

    domain: ClassVar[str | None] = None
    spectral: ClassVar[bool] = False
    moves_bands: bool = False

    def __init__(self, p: Probability = 1.0, per: str = "clip") -> None:
        super().__init__()
        self.p = check_probability(p)
        self.per = arguments.choice("per", per, PER_CHOICES)

    @property
    def softens_labels(self) -> bool:
        """Whether labels of 0 and 1 can become values in between."""
        return any(
            step.softens_labels for step in self.children() if isinstance(step, Augmentation)
        )

    @abstractmethod
    def draw(self, batch: Batch, rng: BatchRNG) -> Params:
        """Return the primitives for the clips in `rng.chosen`.

        It may read the shapes in `batch`, but not the values: earlier steps have not run yet.
        """

    @final
    def sample(
        self,
        batch: Batch,
        rng: np.random.Generator | None = None,
        *,
        epoch: int | None = None,
        spectral_rng: np.random.Generator | None = None,
    ) -> Params:
        """Draw random parameters, which `transform` can then apply any number of times.

        Args:
            batch: The batch to draw for.
            rng: The source of random numbers. Without it, `torch.manual_seed` decides the draw.
            epoch: The current epoch, for a scheduled `p`.
            spectral_rng: Replaces `rng` in the steps that do not change labels.
        """
        clips = _require_batch(batch).clips
        if not self.training:
            return self._params_in_eval(batch)
        return self._sample(batch, BatchRNG.for_all(clips, rng, epoch, spectral_rng))

    @final
    def transform(self, batch: Batch, params: Params, *, backend: str = "auto") -> Batch:
        """Apply a draw, and return a new Batch. Streams that do not change are not copied.

        Args:
            batch: The batch to augment. It is not changed.
            params: A draw from `sample`, for the same number of clips.
            backend: "auto", "torch", "numba" or "cupy". For a signal that needs no gradient, "auto"
                uses numba on the CPU, and CuPy on a GPU if it is installed. All else runs in torch.
        """
        batch = _require_batch(batch).rechecked()  # The kernels trust its lengths and shapes.
        return execute(batch, check_steps(batch, params), backend)

    def forward(
        self,
        batch: Batch,
        rng: np.random.Generator | None = None,
        *,
        epoch: int | None = None,
        backend: str = "auto",
    ) -> Batch:
        """Call `sample` and then `transform`, which describe the arguments."""
        return self.transform(batch, self.sample(batch, rng, epoch=epoch), backend=backend)

    def _sample(self, batch: Batch, rng: BatchRNG) -> Params:
        if self.spectral and rng.labels_only:
            return Chain()
        if not self.training:
            return self._params_in_eval(batch)
        if self.domain not in (None, batch.signal_name):
            raise ValueError(
                f"{type(self).__name__} needs {self.domain}, but the batch holds "
                f"{batch.signal_name}: steps on the waveform go before the front end, and steps "
                "on features after it"
            )
        if self.moves_bands and batch.events is not None:
            rng = rng._replace(spectral_generator=None)
        rng = rng.spectral() if self.spectral else rng
        return self.draw(batch, rng.choose_with_probability(self.p, self.per))

    def _params_in_eval(self, batch: Batch) -> Params:
        return Chain()

    def extra_repr(self) -> str:
        settings = {k: v for k, v in vars(self).items() if k != "training" and k[0] != "_"}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def check_augmentation(name: str, value: object) -> Augmentation:
    if not isinstance(value, Augmentation):
        raise TypeError(f"{name} must be an Augmentation, got {value!r}")
    return value


def _require_batch(batch: Batch) -> Batch:
    if not isinstance(batch, Batch):
        raise TypeError(f"batch must be a Batch(features=...), got {type(batch).__name__}")
    return batch
