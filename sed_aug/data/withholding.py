"""Taking labels away from a corpus, to try semi-supervised training on it."""

import numpy as np

from sed_aug import arguments
from sed_aug.data.corpus import Clip, Corpus


def with_fewer_labels(corpus: Corpus, strong: int, weak: int = 0) -> Corpus:
    """Leaves `strong` of the strongly labelled training clips as they are, and `weak` their tags.

    The others lose all labels. A clip that loses labels leaves its named source. The choice is a
    shuffle that no seed changes.
    """
    clips = list(corpus.splits["train"])
    labelled = [number for number, clip in enumerate(clips) if clip.supervision == "strong"]
    kept = arguments.integer("strong", strong, low=0) + arguments.integer("weak", weak, low=0)
    if kept > len(labelled):
        raise ValueError(
            f"cannot keep {strong} strong and {weak} weak labels, since only {len(labelled)} "
            "training clips have strong ones. In the recipe, data.keep_labels=null keeps them all"
        )
    for place, number in enumerate(np.random.default_rng(0).permutation(labelled)[strong:]):
        clip = clips[number]
        tags = tuple(sorted({event.label for event in clip.true_events}))
        clips[number] = (
            Clip(clip.id, clip.audio, (), "weak", tags)
            if place < weak
            else Clip(clip.id, clip.audio, (), "unlabelled")
        )
    return Corpus(corpus.classes, {**corpus.splits, "train": clips})
