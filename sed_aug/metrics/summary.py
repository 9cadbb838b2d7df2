"""The four standard figures in one call."""

from collections.abc import Sequence

from sed_aug.metrics.corpus import Corpus, Durations, Scores, Truth
from sed_aug.metrics.f1 import count_events, count_segments, macro_f1
from sed_aug.metrics.roc import PSDS1, PSDS2, overall_roc


def evaluate(
    scores: Scores,
    truth: Truth,
    classes: Sequence[str],
    *,
    collar: float = 0.2,
    threshold: float = 0.5,
    durations: Durations | None = None,
) -> dict[str, float]:
    """`psds1`, `psds2`, `event_f1` and `segment_f1`, each from 0 to 1.

    Args:
        scores: the `ClipScores` of each clip id.
        truth: the events of each clip id; an empty sequence for a clip with none.
        classes: the name of each row of the scores. Those with no event are left out.
        collar: the event F1's tolerance in seconds.
        threshold: both F1 figures detect the frames that score above this.
        durations: the seconds of each clip id, where that is not the clip's last edge.
    """
    corpus = Corpus(scores, truth, classes, durations)
    return {
        "psds1": overall_roc(corpus, PSDS1).area,
        "psds2": overall_roc(corpus, PSDS2).area,
        "event_f1": macro_f1(count_events(corpus, collar, threshold)),
        "segment_f1": macro_f1(count_segments(corpus, 1.0, threshold)),
    }
