"""Loading the validation and test clips of a finished run again, exactly as they were."""

from collections.abc import Sequence
from pathlib import Path

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from sed_aug.data import Clip
from sed_aug.data.corpus import fingerprint
from sed_aug.data.identity import data_fingerprint, sample_digests
from sed_aug.data.splitting import RandomlySplitCorpus
from sed_aug.models.checkpoint import StoredModel
from sed_aug.models.registry import find_untrusted
from sed_aug.training.config import RunConfig
from sed_aug.training.overrides import explain_error
from sed_aug.training.provenance import Provenance

_OWN_SOURCES = [
    f"sed_aug.data.{name}"
    for name in (
        *("class_folder_clips", "folder_recordings", "labelled_recordings"),
        *("folder_scenes", "synthetic_scenes"),
    )
]


def load_held_out(
    stored: StoredModel, splits: Sequence[str], root: str | Path | None, trust: bool
) -> dict[str, Sequence[Clip]]:
    """Return the clips of `splits`, or raise if they differ from those that the run scored.

    `root` replaces the run's `data.root`. No augmentation is built, so none of its files is read.
    """
    data = stored.settings.get("data", {})
    recorded = stored.record["fingerprints"] if stored.record else stored.clip_fingerprints
    if unknown := [split for split in splits if split not in recorded]:
        raise ValueError(
            f"{stored.path} is from an earlier release, and does not record its {unknown[0]} "
            "split, so that cannot be loaded again. Train a new run, which can start from this "
            "one with checkpoint="
        )
    if root is not None:
        if "root" not in data:
            raise ValueError(f"the data of {stored.path} has no root: leave out --data-root")
        data = data | {"root": str(root)}
    config = RunConfig(data=data, features={}, model={}, trainer={})
    if not trust and (name := find_untrusted(config.source_arguments, _OWN_SOURCES)):
        raise ValueError(
            f"{stored.path} loads its data with {name!r}, which is not one of sed_aug's sources, "
            "and could run any code. If you trust it, pass --trust (trust=True in Python)"
        )
    moved = "\nIf the data has moved, name its folder with --data-root." if "root" in data else ""
    try:
        corpus = instantiate(config.source_arguments, _convert_="all")
    except InstantiationException as error:
        raise ValueError(
            f"cannot load the data of {stored.path}: {explain_error(error)}{moved}"
        ) from error
    if isinstance(corpus, RandomlySplitCorpus):
        corpus = Provenance(corpus, config, stored.path).corpus

    clips = {split: corpus.splits.get(split, ()) for split in splits}
    for split, each in clips.items():
        now = data_fingerprint(each, sample_digests(each)) if stored.record else fingerprint(each)
        if now != recorded[split]:
            raise ValueError(
                f"the recordings or labels of the {split} split have changed since {stored.path} "
                f"was trained. Put them back as they were, or train again.{moved}"
            )
    return clips
