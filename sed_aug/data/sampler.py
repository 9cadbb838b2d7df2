"""The order of the training clips, and the groups that quotas count."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch.distributed
from torch.utils.data import DistributedSampler

from sed_aug import arguments
from sed_aug.data.corpus import SUPERVISIONS, Clip

_LENGTH_JITTER = 0.1  # so that a batch does not have the same clips in every epoch


class Groups(NamedTuple):
    """The groups of a list of clips. Augmentations mix clips only within a group."""

    names: tuple[str, ...]  # of groups 0, 1, ...
    numbers: np.ndarray  # the group of each clip


def group_clips(clips: Sequence[Clip], quotas: Mapping[str, int] | None = None) -> Groups:
    """Groups 0, 1 and 2 are the strong, weak and unlabelled clips, unless `quotas` names sources.

    Then those sources come first, in the order of `quotas`, and are followed by each kind of
    labels that the remaining clips have. A quota of 0 keeps its number, so that leaving a source
    out does not change which clips an augmentation is applied to.
    """
    sources = [] if quotas is None else _find_named_sources(clips, quotas)
    own = [clip.source if clip.source in sources else clip.supervision for clip in clips]
    names = (*sources, *(kind for kind in SUPERVISIONS if kind in own or not sources))
    if sources and (missing := [name for name in names if name not in (quotas or {})]):
        clip = clips[own.index(missing[0])]
        raise ValueError(
            f"quotas has no count for the {clip.supervision} clips such as {clip.id}: add one for "
            f"{clip.source or clip.supervision!r}. A count of 0 leaves them out"
        )
    return Groups(names, np.array([names.index(name) for name in own], int))


def _find_named_sources(clips: Sequence[Clip], quotas: Mapping[str, int]) -> list[str]:
    """Check `quotas`, and return those of its keys that are not kinds of labels."""
    if not isinstance(quotas, Mapping):
        raise TypeError(
            f"quotas must map {', '.join(SUPERVISIONS)} or names of sources to counts, "
            f"got {quotas!r}"
        )
    kinds: dict[str, set[str]] = {}
    for clip in clips:
        if clip.source is not None:
            kinds.setdefault(clip.source, set()).add(clip.supervision)
    for name, quota in quotas.items():
        if name not in kinds and name not in SUPERVISIONS:
            choices = ", ".join(map(repr, dict.fromkeys([*kinds, *SUPERVISIONS])))
            raise ValueError(
                f"a key of quotas must be one of {choices}, got {name!r}. No training clip has "
                "that source. To name an entry of train, write {name: NAME, labels: PATH}"
            )
        arguments.integer(f"quotas.{name}", quota, low=0)
        found = kinds.get(name, {name})
        if len(found) > 1:
            raise ValueError(
                f"the source {name!r} has {' and '.join(sorted(found))} clips, which cannot be "
                "mixed with each other: give each kind of labels its own name"
            )
        if name in SUPERVISIONS and name not in found:
            raise ValueError(f"the source {name!r} has {min(found)} clips: give it another name")
    if not any(quotas.values()):
        raise ValueError(f"quotas must ask for at least one clip, got {dict(quotas)}")
    return [name for name in quotas if name not in SUPERVISIONS]


class ClipSampler(DistributedSampler[int]):
    """Chooses the order of the training clips, with a fixed composition of each batch if wanted.

    It yields the indices of this rank's clips for one epoch. Give the DataLoader this sampler's
    `batch_size`, because each run of that many indices is meant to be one batch.

    The order depends only on `seed`, the epoch and the number of ranks. Within an epoch, no clip
    goes to two ranks. It is a `DistributedSampler`, so Lightning does not replace it.

    Args:
        clips: The training clips.
        batch_size: The number of clips in a batch, if there are no `quotas`.
        quotas: The number of clips that each batch takes from each group. A group is a kind of
            labels ("strong", "weak" or "unlabelled") or a `Clip.source`. The rows of a batch are
            in the order of `groups.names`. An epoch ends when one group has too few clips left.
        bucket_by_length: Whether to put clips of similar length in the same batch.
        balance_classes: Whether to draw with replacement, so that rare classes come more often.
            The weight of a clip is the sum of 1 / count over its classes. Having no event counts
            as a class.
        seed: The default is torch's seed or, with several ranks, the seed of `seed_everything`.

    Examples:
        >>> from sed_aug.data import Clip, ClipSampler
        >>> clips = [Clip(kind, None, (), kind) for kind in ["strong", "unlabelled"] * 4]
        >>> sampler = ClipSampler(clips, quotas={"strong": 1, "unlabelled": 2}, seed=0)
        >>> [clips[index].supervision for index in sampler][: sampler.batch_size]
        ['strong', 'unlabelled', 'unlabelled']
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        batch_size: int = 16,
        quotas: Mapping[str, int] | None = None,
        *,
        bucket_by_length: bool = False,
        balance_classes: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(clips, num_replicas=1, rank=0)  # type: ignore[arg-type]
        self.fixed_seed = None if seed is None else arguments.integer("seed", seed, low=0)
        self.has_quotas = quotas is not None
        self.groups = group_clips(clips, quotas)
        if quotas is None:
            self._pools = {"": (np.arange(len(clips)), batch_size)}
        else:
            names = np.array(self.groups.names)[self.groups.numbers]
            self._pools = {
                name: (np.flatnonzero(names == name), quotas[name])
                for name in (*self.groups.names, *SUPERVISIONS)  # a kind may have no clips left
                if quotas.get(name)
            }
        self.batch_size = sum(quota for _, quota in self._pools.values())
        self._durations = self._weights = None
        if arguments.flag("bucket_by_length", bucket_by_length):
            self._durations = np.array([clip.audio.duration for clip in clips])
        if arguments.flag("balance_classes", balance_classes):
            self._weights = np.zeros(len(clips))
            for pool, _ in self._pools.values():
                self._weights[pool] = _class_balance_weights(
                    [clips[number] for number in pool.tolist()]
                )
        self._count_per_rank(ranks=1)

    def __len__(self) -> int:
        return sum(self._count_per_rank(_rank_and_world_size()[1]))

    def __iter__(self) -> Iterator[int]:
        self.epoch += 1  # for loops that never call set_epoch
        yield from self.order(self.epoch - 1, *_rank_and_world_size()).tolist()

    def drawn_clips(self) -> list[int]:
        """Return the indices of the clips that the quotas do not leave out."""
        return np.concatenate([pool for pool, _ in self._pools.values()]).tolist()

    def current_seed(self) -> int:
        """Return `seed`, or its default if none was given."""
        if self.fixed_seed is not None:
            return self.fixed_seed
        is_alone = _rank_and_world_size()[1] == 1
        return torch.initial_seed() if is_alone else int(os.environ.get("PL_GLOBAL_SEED", 0))

    def order(self, epoch: int, rank: int = 0, ranks: int = 1) -> np.ndarray:
        """Return the indices of the clips that `rank`, out of `ranks`, gets in `epoch`."""
        shared, own = (
            np.random.default_rng(np.random.SeedSequence(self.current_seed(), spawn_key=key))
            for key in ((epoch,), (epoch, rank))
        )
        columns = []
        for (pool, quota), count in zip(
            self._pools.values(), self._count_per_rank(ranks), strict=True
        ):
            chosen = shared.permutation(pool)[rank % len(pool) :: ranks]
            if self._weights is not None:
                chosen = own.choice(
                    chosen, count, p=self._weights[chosen] / self._weights[chosen].sum()
                )
            chosen, rest = np.split(chosen[:count], [count - count % quota])
            if self._durations is not None:
                jitter = 1 + own.uniform(-_LENGTH_JITTER, _LENGTH_JITTER, len(chosen))
                chosen = chosen[np.argsort(self._durations[chosen] * jitter)]
            columns.append(chosen.reshape(-1, quota))
        # All ranks shuffle in the same way, so their batches have similar lengths at each step.
        return np.append(shared.permutation(np.hstack(columns)), rest)

    def _count_per_rank(self, ranks: int) -> list[int]:
        """Return how many clips one rank takes from each pool in an epoch."""
        if not self.has_quotas:
            clips = len(self._pools[""][0])
            return [clips // ranks or min(clips, 1)]
        for name, (pool, quota) in self._pools.items():
            if len(pool) < quota * ranks:
                on_ranks = f" on each of {ranks} ranks" if ranks > 1 else ""
                is_rest = name in SUPERVISIONS and self.groups.names != SUPERVISIONS
                besides = " besides the named sources" if is_rest else ""
                raise ValueError(
                    f"quotas asks for {quota} {name} clips in a batch{on_ranks}, "
                    f"but the training data has {len(pool)}{besides}"
                )
        steps = min(len(pool) // (quota * ranks) for pool, quota in self._pools.values())
        return [steps * quota for _, quota in self._pools.values()]


def _rank_and_world_size() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def _class_balance_weights(clips: Sequence[Clip]) -> list[float]:
    classes = [clip.true_tags or ("",) for clip in clips]
    counts = Counter(name for names in classes for name in names)
    return [sum(1 / counts[name] for name in names) for names in classes]
