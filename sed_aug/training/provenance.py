"""Which recordings have trained a model, so that none of them is ever scored."""

import csv
import inspect
import io
import posixpath
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

from sed_aug.audio.files import audio_info
from sed_aug.data import folder_recordings, folder_scenes, labelled_recordings
from sed_aug.data.corpus import AudioFile, Clip, Corpus, fingerprint
from sed_aug.data.identity import (
    data_fingerprint,
    find_shared_recordings,
    sample_digest,
    sample_digests,
    source_files,
)
from sed_aug.data.reviewed_clips import add_reviews
from sed_aug.data.scenes import SceneMixer
from sed_aug.data.splitting import RandomlySplitCorpus, split_by_recording
from sed_aug.data.transforms import subsample_labels
from sed_aug.models.checkpoint import RECORD_VERSION, StoredModel, read_model
from sed_aug.training.config import RunConfig

_SOURCES: dict[str, Callable[..., Corpus]] = {
    f"sed_aug.data.{source.__name__}": source
    for source in (folder_recordings, labelled_recordings, folder_scenes)
}
_MAX_ANCESTORS = 100  # the paths in older checkpoints may by now form a circle


class History(NamedTuple):
    """The recordings, by `sample_digest`, of a checkpoint and of those that it started from."""

    trained: frozenset[str] = frozenset()
    held_out: Mapping[str, str] = {}  # "val" or "test"
    is_complete: bool = True


class Provenance:
    """Splits `corpus` as the checkpoint that is resumed or started from requires, or refuses it."""

    def __init__(self, corpus: Corpus, config: RunConfig, resumed: Path | None) -> None:
        self.corpus, self._history = corpus, History()
        self._data = config.data
        if resumed is not None:
            last = read_model(resumed)
            if last.record is not None:
                self._history = self._read_history(last)
                self._restore_split()
                return
            self._restore_legacy_split(resumed)
        if config.checkpoint is None:
            return
        stored = read_model(config.checkpoint)
        self._history = self._read_history(stored)
        if resumed is None:
            self._split_after(stored)
        self._refuse_to_score_trained(stored, config.assume_unseen)

    @cached_property
    def digests(self) -> dict[Path, str]:
        return sample_digests(chain(*self.corpus.splits.values()))

    def add_reviews(self, reviews: Any) -> None:
        """Add the verdicts of `data.reviews` to the training split."""
        if reviews not in (None, []):
            paths = reviews if isinstance(reviews, list) else [reviews]
            new_classes = self._data.get("classes") is None
            self.corpus, found = add_reviews(
                self.corpus, [*map(str, paths)], self.digests, new_classes
            )
            self.digests |= found

    def compute_fingerprints(self, corpus: Corpus) -> dict[str, str]:
        """Return a hash of each split. `corpus` is `self.corpus`, possibly with fewer labels."""
        return {name: data_fingerprint(each, self.digests) for name, each in corpus.splits.items()}

    def make_record(self, corpus: Corpus) -> dict[str, Any]:
        """Return what the checkpoints of this run store about its recordings."""
        digests = {
            split: {self.digests[p] for p in self._list_files(split)} for split in corpus.splits
        }
        return {
            "version": RECORD_VERSION,
            "trained": sorted(digests.pop("train") | self._history.trained),
            "held_out": {split: sorted(each) for split, each in digests.items()},
            "is_complete": self._history.is_complete,
            "fingerprints": self.compute_fingerprints(corpus),
        }

    def format_splits(self) -> str:
        """Return the text of splits.tsv, which is empty for generated sounds."""
        rows = [
            (s, path, self.digests[path])
            for s in self.corpus.splits
            for path in self._list_files(s)
        ]
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        writer.writerows([("split", "filename", "sample_digest"), *rows] if rows else [])
        return text.getvalue()

    def refuse_to_mix_in(self, folder: Path, sounds: Iterable[Path]) -> None:
        """Raise if one of `sounds`, which augmentation adds to training clips, is also scored."""
        scored = {
            path: s for s in self.corpus.splits if s != "train" for path in self._list_files(s)
        }
        lengths = {audio_info(path).samples for path in scored}
        candidates = [sound for sound in sounds if audio_info(sound).samples in lengths]
        by_digest = {self.digests[path]: path for path in scored} if candidates else {}
        for sound in candidates:
            if path := by_digest.get(sample_digest(sound)):
                raise ValueError(
                    f"{sound} would be mixed into training clips, but it is the recording {path} "
                    f"in {scored[path]}: keep only sounds that are not scored in {folder}"
                )

    def _list_files(self, split: str) -> list[Path]:
        return sorted({path for clip in self.corpus.splits[split] for path in source_files(clip)})

    def _get_digest(self, clip: Clip) -> str:
        return self.digests[source_files(clip)[0]]

    def _restore_split(self) -> None:
        if isinstance(corpus := self.corpus, RandomlySplitCorpus):
            splits: dict[str, list[Clip]] = {split: [] for split in corpus.splits}
            for clip in corpus.clips:
                split = self._history.held_out.get(self._get_digest(clip), "train")
                splits.setdefault(split, []).append(clip)
            self.corpus = replace(corpus, splits={**splits, **corpus.given})

    def _restore_legacy_split(self, resumed: Path) -> None:
        if isinstance(corpus := self.corpus, RandomlySplitCorpus):
            self.corpus = _make_legacy_split(corpus, corpus.clips)
            files = {
                split: [cast(AudioFile, clip.audio) for clip in clips]
                for split, clips in self.corpus.splits.items()
            }
            if shared := next(find_shared_recordings(files), None):
                raise ValueError(
                    f"cannot resume {resumed.parent}, since {shared}. A new run does that itself"
                )

    def _split_after(self, stored: StoredModel) -> None:
        """Redo a random split, so that the recordings that trained `stored` stay in training.

        If the fractions are the same, the recordings that it held out also keep their split.
        """
        if not isinstance(corpus := self.corpus, RandomlySplitCorpus):
            return
        earlier, history = stored.settings.get("data", {}), self._history
        same_fractions = all(
            earlier.get(k) == self._data.get(k) for k in ("val_share", "test_share")
        )
        places = {**(history.held_out if same_fractions else {})}
        places |= dict.fromkeys(history.trained, "train")
        digests = {clip.id: self._get_digest(clip) for clip in corpus.clips}
        fixed = {name: places[digest] for name, digest in digests.items() if digest in places}
        trained = {name: split for name, split in fixed.items() if split == "train"}
        for each in fixed, trained:
            with suppress(ValueError):
                splits = split_by_recording(
                    corpus.clips, corpus.fractions, corpus.seed, corpus.groups, each
                )
                self.corpus = replace(corpus, splits={**splits, **corpus.given})
                return
        if trained:
            raise ValueError(
                f"{stored.path} was trained on {len(trained)} of these {len(digests)} recordings, "
                "which leaves too few with events to validate and test on: add new recordings"
            )

    def _refuse_to_score_trained(self, stored: StoredModel, assume_unseen: bool) -> None:
        scored = [
            (s, path) for s in self.corpus.splits if s != "train" for path in self._list_files(s)
        ]
        if seen := [each for each in scored if self.digests[each[1]] in self._history.trained]:
            split, path = seen[0]
            raise ValueError(
                f"{stored.path} was trained on {len(seen)} of the recordings that would be scored, "
                f"such as {path} in {split}, so the scores would be too high: move them to train"
            )
        if scored and not self._history.is_complete and not assume_unseen:
            raise ValueError(
                f"{stored.path}, or a checkpoint that it started from, does not record which "
                "recordings trained it, and its data is no longer as its settings describe it. "
                "Put that data back as it was or, if none of the present recordings trained it, "
                "add assume_unseen=true"
            )

    def _read_history(self, stored: StoredModel, depth: int = 0) -> History:
        if (record := stored.record) is not None:
            held_out = {
                each: split for split, digests in record["held_out"].items() for each in digests
            }
            return History(frozenset(record["trained"]), held_out, record["is_complete"])
        own, earlier = self._reconstruct_history(stored), History()
        if (source := stored.settings.get("checkpoint")) is not None:
            earlier = History(is_complete=False)
            with suppress(OSError, ValueError):
                if depth < _MAX_ANCESTORS:
                    earlier = self._read_history(read_model(str(source)), depth + 1)
        is_complete = own.is_complete and earlier.is_complete
        return History(own.trained | earlier.trained, own.held_out, is_complete)

    def _reconstruct_history(self, stored: StoredModel) -> History:
        """Load the data of a checkpoint that has no record, if that data is still the same."""
        data = stored.settings.get("data", {})
        if data.get("_target_") == "sed_aug.data.synthetic_scenes":
            return History()
        expected = stored.clip_fingerprints.get("train")
        # The data may have moved to this run's root, but only a fingerprint can confirm that.
        roots = [data.get("root"), *([self._data.get("root")] if expected else [])]
        for root in filter(None, dict.fromkeys(roots)):
            with suppress(OSError, TypeError, ValueError):
                for corpus in _reload_corpora(data | {"root": root}):
                    kept = data.get("keep_labels")
                    clips = (subsample_labels(corpus, **kept) if kept else corpus).splits["train"]
                    if expected in (None, fingerprint(clips)):
                        digests = {s: sample_digests(c).values() for s, c in corpus.splits.items()}
                        trained = frozenset(digests.pop("train"))
                        return History(trained, {d: s for s in digests for d in digests[s]})
        return History(is_complete=False)


def _reload_corpora(data: dict[str, Any]) -> Iterator[Corpus]:
    """Yield each corpus that the stored settings may have loaded, from our own sources only."""
    if (source := _SOURCES.get(str(data.get("_target_")))) is None:
        return
    names = {*inspect.signature(source).parameters}
    if source is folder_scenes:
        names |= {*inspect.signature(SceneMixer).parameters}
        data = data | {"scenes": {"train": data.get("scenes", {}).get("train")}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        only_training = data | {"val": None, "test": None}
        corpus = source(**{name: value for name, value in only_training.items() if name in names})
    if not isinstance(corpus, RandomlySplitCorpus):
        yield corpus
        return
    yield _make_legacy_split(corpus, corpus.clips)
    # The recordings may have been sorted into folders since.
    bare = [replace(clip, id=posixpath.basename(clip.id)) for clip in corpus.clips]
    yield _make_legacy_split(corpus, sorted(bare, key=lambda clip: clip.id))


def _make_legacy_split(corpus: RandomlySplitCorpus, clips: Sequence[Clip]) -> Corpus:
    """Split as the releases without a record did: at random, ignoring copies and classes."""
    splits = split_by_recording(clips, corpus.fractions, corpus.seed, spread_classes=False)
    return Corpus(corpus.classes, splits)
