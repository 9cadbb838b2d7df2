"""The LightningDataModule that loads a corpus in batches."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from sed_aug import arguments, limits
from sed_aug.batch import Batch
from sed_aug.data.corpus import Clip, Corpus, fingerprint
from sed_aug.data.dataset import ClipDataset, Collator, Example, FeatureCache, Labeller
from sed_aug.data.sampler import ClipSampler, group_clips
from sed_aug.data.stored_streams import Folder, Folders, open_stored_streams
from sed_aug.data.synthetic import synthetic_scenes
from sed_aug.data.transforms import cut_into_windows
from sed_aug.features import FrontEnd, LogMel, OnLabelGrid
from sed_aug.features.front_end import check_half_precision
from sed_aug.lightning_compat import DataModule
from sed_aug.scale import Scale
from sed_aug.storage import check_version

STATE_VERSION = 1
_CHECKED_ON_RESUME = "train", "val"


class SEDDataModule(DataModule):
    """A LightningDataModule that makes batches of padded log-mel features and their labels.

    A batch is a dict, which the augmentation callbacks can read without `keys`. It has
    `features` (B, F, T), `scale`, `lengths` (B,), `strong` (B, K, T / label_pool), `weak` (B, K)
    and `clip_ids`. If any event of the split has frequency bounds, it also has `events` (B, E, 5).
    If the corpus keeps its channels, features are (B, C, F, T), and waveforms (B, C, N).

    If some clips have no strong labels, it also has `groups` (B,), which is 0 for strong labels,
    1 for weak labels and 2 for none. If `quotas` names sources, those three numbers are in
    `supervision` (B,), and `groups` has positions in `sampler.groups.names`.

    If some clips are only partly reviewed, `extra_strong["unknown"]` has the shape of `strong`. A
    loss must leave out the frames in which it is above 0.

    Args:
        corpus: The clips. The default is `synthetic_scenes()`.
        front_end: Computes the features. The default is `LogMel.preset("desed")`. If it needs
            statistics, they are measured on the training clips and stored in `measured`.
        label_pool: The number of feature frames in a label frame. It should equal the model's
            pooling in time.
        keep_gaps: Whether to keep an inactive label frame between two events of one class, even
            if the pause is shorter. A model can then learn to separate repeated events.
        batch_size: The number of clips in a batch. In training, `quotas` replaces it.
        num_workers: The number of DataLoader worker processes.
        features_on: "workers" computes the features in the DataLoader, one clip at a time.
            "device" computes them for the whole batch on the training device.
        keep_in_memory: Whether to prepare each clip only once, instead of in every epoch.
        train_waveforms: Whether training batches have `waveform` (B, N), `sample_rate` and
            `lengths` in samples instead of features, so that waveforms can be augmented.
            `extractor.extract(batch)` then computes the features.
        window_seconds: If set, longer clips are cut into equal windows of at most this length.
            Training clips with weak labels stay whole, and the windows of others have no tags.
        quotas: How many clips of each kind or source a training batch has. See `ClipSampler`.
        bucket_by_length: Whether to put training clips of similar length in the same batch.
        balance_classes: Whether to draw training clips with rare classes more often.
        seed: The seed for the order of the training clips. See `ClipSampler`.
        cache_dir: A folder in which the features of audio files are kept between runs.
        embeddings: A folder with a file CLIP.npy (D, frames) for each clip, or a mapping from
            each split to such a folder. Batches have `embeddings` at the frame rate of `strong`.
        pseudo_labels: A folder with probabilities (K, frames) for each training clip. Batches
            have them as `pseudo_strong`.

    Examples:
        >>> from sed_aug.data import SEDDataModule, synthetic_scenes
        >>> corpus = synthetic_scenes(scenes={"train": 2}, duration=1.0)
        >>> batch = next(iter(SEDDataModule(corpus, batch_size=2).train_dataloader()))
        >>> batch["features"].shape, batch["strong"].shape
        (torch.Size([2, 128, 64]), torch.Size([2, 10, 16]))
    """

    def __init__(
        self,
        corpus: Corpus | None = None,
        front_end: FrontEnd | None = None,
        *,
        label_pool: int = 4,
        keep_gaps: bool = False,
        batch_size: int = 16,
        num_workers: int = 0,
        features_on: str = "workers",
        keep_in_memory: bool = False,
        train_waveforms: bool = False,
        window_seconds: float | None = None,
        quotas: Mapping[str, int] | None = None,
        bucket_by_length: bool = False,
        balance_classes: bool = False,
        seed: int | None = None,
        cache_dir: Folder | None = None,
        embeddings: Folders | None = None,
        pseudo_labels: Folder | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(corpus, Corpus | None):
            raise TypeError(f"corpus must be a Corpus, such as a data source gives, got {corpus!r}")
        if not isinstance(front_end, FrontEnd | None):
            raise TypeError(f"front_end must be a FrontEnd, such as LogMel, got {front_end!r}")
        self.corpus = corpus or synthetic_scenes()
        self.front_end = front_end or LogMel.preset("desed")
        self.label_pool = arguments.integer("label_pool", label_pool, 1, limits.MAX_LABEL_POOL)
        self.batch_size = arguments.integer("batch_size", batch_size, low=1)
        self.num_workers = arguments.integer("num_workers", num_workers, 0, limits.MAX_WORKERS)
        self.features_on = arguments.choice("features_on", features_on, ("workers", "device"))
        self.keep_in_memory = arguments.flag("keep_in_memory", keep_in_memory)
        self.train_waveforms = train_waveforms
        self._labeller = Labeller(self.classes, self.label_pool, self.label_seconds, keep_gaps)
        self._clips = dict(self.corpus.splits)
        self.window_seconds = window_seconds
        if window_seconds is not None:
            seconds = arguments.positive("window_seconds", window_seconds)
            for split, clips in self.corpus.splits.items():
                self._clips[split] = cut_into_windows(
                    clips, seconds, self.label_seconds, cut_weak=split != "train"
                )
        self.sampler = None
        if "train" in self._clips:
            self.sampler = ClipSampler(
                self.clips("train"),
                self.batch_size,
                quotas,
                bucket_by_length=bucket_by_length,
                balance_classes=balance_classes,
                seed=seed,
            )
        self._check_sizes()
        self._stored = open_stored_streams(self.corpus, embeddings, pseudo_labels)
        if cache_dir is not None and features_on == "device":
            raise ValueError('cache_dir requires features_on="workers"')
        self.measured = self.front_end.measure(self._load_training_audio())
        self._cache = None if cache_dir is None else FeatureCache(cache_dir, self.front_end)
        # This is a copy, because the front end that the workers use must stay on the CPU.
        self.extractor = OnLabelGrid(copy.deepcopy(self.front_end), self.label_pool)
        self._datasets: dict[str, ClipDataset | list[Example]] = {}

    @property
    def classes(self) -> Sequence[str]:
        """The names of the classes, in the order of the rows of the labels."""
        return self.corpus.classes

    @property
    def label_seconds(self) -> float:
        """The duration of a label frame in seconds."""
        return self.label_pool * self.front_end.hop_length / self.front_end.sample_rate

    def clips(self, split: str) -> Sequence[Clip]:
        """Return the clips of a split, with long recordings replaced by their windows."""
        if split not in self.corpus.splits:
            raise ValueError(f"the data has no {split} split, only {list(self.corpus.splits)}")
        return self._clips[split]

    def dataset(self, split: str) -> ClipDataset:
        """Return the torch Dataset of a split."""
        as_waveforms = self._signal_key(split) != "features"
        clips, stored = self.clips(split), self._stored[split]
        groups = self.sampler.groups if self.sampler is not None and split == "train" else None
        groups = groups or group_clips(clips)
        return ClipDataset(
            clips, self.front_end, self._labeller, as_waveforms, stored, self._cache, groups
        )

    def check_embeddings(self) -> None:
        """Read all embeddings, to find errors that would otherwise stop the first epoch."""
        for split, clips in self.corpus.splits.items():
            if embeddings := self._stored[split].get("embeddings"):
                for clip in clips:
                    embeddings.check_values(clip.id)

    def train_dataloader(self) -> DataLoader[Example]:
        return self._build_loader("train")

    def val_dataloader(self) -> DataLoader[Example] | list[DataLoader[Example]]:
        return self._build_loader("val") if "val" in self.corpus.splits else []

    def test_dataloader(self) -> DataLoader[Example]:
        return self._build_loader("test")

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> dict[str, Any]:
        batch = dict(batch)
        for key in batch.keys() & {"audio", "waveform", "events"}:
            if batch[key].dtype == torch.int32:  # see `as_bits` in Collator
                batch[key] = batch[key].view(torch.float32)
        if isinstance(scale := batch.get("scale"), Scale):  # Lightning does not look inside it.
            batch["scale"] = scale.map_tensors(lambda values: values.to(batch["features"].device))
        if "audio" not in batch:
            return batch
        waveforms = Batch(waveform=batch.pop("audio"), lengths=batch["lengths"])
        extracted = self.extractor.extract(waveforms)
        features = extracted.signal[..., : batch["strong"].shape[-1] * self.label_pool].contiguous()
        batch["lengths"] = extracted.lengths
        return {"features": features, "scale": extracted.scale, **batch}

    def state_dict(self) -> dict[str, Any]:
        if self.sampler is None or self.trainer is None:
            return {}
        next_epoch = self.trainer.fit_loop.epoch_progress.current.ready
        order = {"seed": self.sampler.current_seed(), "epoch": next_epoch}
        return {"version": STATE_VERSION, **order, "fingerprints": self._fingerprints}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.sampler is not None and state_dict:
            check_version("the checkpoint's order of clips", state_dict["version"], STATE_VERSION)
            # Workers start on the first batches before Lightning tells the sampler the epoch.
            self.sampler.fixed_seed, self.sampler.epoch = state_dict["seed"], state_dict["epoch"]
            if self.trainer is not None and self.trainer.state.fn == "fit":
                self._refuse_changes(state_dict.get("fingerprints", {}))

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        return {
            split: fingerprint(self.corpus.splits.get(split, ())) for split in _CHECKED_ON_RESUME
        }

    def _refuse_changes(self, fingerprints: Mapping[str, str]) -> None:
        for split, now in self._fingerprints.items():
            if fingerprints.get(split, now) != now:
                raise ValueError(
                    f"cannot resume, since the {split} clips or their labels have changed: to "
                    "train on other data, load the checkpoint's weights and leave out ckpt_path"
                )

    def _check_sizes(self) -> None:
        front = self.front_end
        samples = front.sample_rate * (self.corpus.channels or 1)  # values per second
        features = samples * front.n_mels / front.hop_length
        kept = 0.0
        size = self.batch_size if self.sampler is None else self.sampler.batch_size
        for split, clips in self._clips.items():
            seconds = [clip.audio.duration for clip in clips]
            longest = max(seconds, default=0)
            limits.check_batch_size(min(size, len(clips)), longest, max(features, samples))
            is_features = self._signal_key(split) == "features"
            kept += sum(seconds) * (features if is_features else samples)
        if self.keep_in_memory:
            limits.check_fits_in_memory(kept)

    def _load_training_audio(self) -> Iterator[Tensor]:
        for clip in self.clips("train"):
            yield clip.audio.load(self.front_end.sample_rate)

    def _build_loader(self, split: str) -> DataLoader[Example]:
        if split not in self._datasets:
            dataset = self.dataset(split)
            examples = map(dataset.__getitem__, range(len(dataset)))
            self._datasets[split] = list(examples) if self.keep_in_memory else dataset
        sampler = self.sampler if split == "train" else None
        is_cuda, self.extractor.dtype = False, None
        if self.trainer is not None:
            strategy, scale = self.trainer.strategy, self.front_end.scale
            is_cuda = strategy.root_device.type == "cuda"
            self.extractor.dtype = check_half_precision(strategy.precision_plugin, scale)
        is_half = self.extractor.dtype is not None
        return DataLoader(
            self._datasets[split],  # type: ignore[arg-type]
            self.batch_size if sampler is None else sampler.batch_size,
            sampler=sampler,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            pin_memory=is_cuda,
            collate_fn=Collator(self._signal_key(split), self.front_end, self.label_pool, is_half),
        )

    def _signal_key(self, split: str) -> str:
        """Return the name of the signal in a batch that has not reached the device yet."""
        if self.train_waveforms and split == "train":
            return "waveform"
        return "audio" if self.features_on == "device" else "features"
