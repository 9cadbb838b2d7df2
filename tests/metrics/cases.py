"""Small literal clips and seeded random sets of clips."""

import numpy as np

from sed_aug.events import Event
from sed_aug.metrics import ClipScores


def clip(*rows, hop=1.0):
    scores = np.array(rows, dtype=np.float64)
    return ClipScores(scores, np.arange(scores.shape[1] + 1) * hop)


def random_case(seed, max_frames=60):
    """Scores, truth, classes and durations that are hard on conventions.

    Most times lie on a coarse grid, so events touch and land exactly on tolerances and collars.
    """
    rng = np.random.default_rng(seed)
    classes = ["dog", "cat", "bell", "alarm"][: rng.integers(2, 5)]
    hop = rng.choice([0.1, 0.1, 0.05, 0.25, 0.064, 10 / 156, 1 / 16000 * 1001])
    levels = rng.choice([2, 4, 10, 1000])
    noise = rng.choice([0.05, 0.15, 0.3])
    scores, truth, durations = {}, {}, {}
    for index in range(rng.integers(3, 7)):
        frames = int(rng.integers(1 if index else max_frames // 2, max_frames))
        steps = rng.integers(1, 3, frames) if seed % 5 == 0 else np.ones(frames)
        edges = (np.append(0, np.cumsum(steps)) + 3 * (seed % 7 == 0)) * hop
        labels = [] if rng.random() < 0.25 else rng.choice(classes, rng.integers(1, 9)).tolist()
        events = [_random_event(rng, label, edges[-1], hop) for label in labels]
        if index == 0:
            events += [_random_event(rng, label, edges[-1] / 2, hop) for label in classes]
        values = 0.2 + _heard(rng, events, classes, edges, hop)
        values += rng.normal(0, noise, values.shape)
        values = np.round(values.clip(0, 1) * levels) / levels
        name = f"clip{index}"
        scores[name], truth[name] = ClipScores(values.astype(np.float32), edges), events
        # Long durations bring a few false alarms within 100 an hour.
        durations[name] = float(edges[-1] * rng.choice([0.8, 1, 30, 100]))
    return scores, truth, classes, durations


def _random_event(rng, label, end, hop):
    onset = rng.integers(0, end / hop + 2) * hop
    length = rng.choice([1, 1, 2, 3, 5, 10, 10, 20]) * hop
    if rng.random() < 0.2:
        onset, length = onset + rng.random() * hop, length + rng.random() * hop
    return Event(float(onset), float(onset + length), label)


def _heard(rng, events, classes, edges, hop):
    """A detector that is a few frames off and sometimes picks the wrong class."""
    values = np.zeros((len(classes), len(edges) - 1))
    centres = (edges[1:] + edges[:-1]) / 2
    for onset, offset, label in events:
        row = classes.index(label) if rng.random() < 0.85 else rng.integers(len(classes))
        early, late = rng.choice([-3, -2, -1, 0, 0, 0, 1, 2, 3], 2) * hop
        values[row, (centres > onset + early) & (centres < offset + late)] = rng.uniform(0.3, 0.8)
    return values


# (dtc, gtc, cttc, alpha_ct, alpha_st, max_efpr), with limits high enough to see whole curves.
SCENARIOS = [
    dict(zip(["dtc", "gtc", "cttc", "alpha_ct", "alpha_st", "max_efpr"], values, strict=True))
    for values in [
        (0.7, 0.7, None, 0.0, 0.0, 5000.0),
        (0.1, 0.1, 0.3, 0.5, 1.0, 5000.0),
        (0.5, 0.5, 0.5, 1.0, 0.5, 2000.0),
        (1.0, 0.3, 1.0, 0.1, 0.0, 20000.0),
        (0.2, 1.0, 0.1, 0.2, 0.0, 3000.0),
    ]
]
