"""Simulate how often the threshold of `sed-aug review --precision` reaches that precision."""

from itertools import product

import numpy as np

from sed_aug.review.precision import choose_sample, choose_threshold, estimate_precisions

DETECTIONS, TRIALS = 3000, 300
# The two shapes of a beta distribution, and the digits that the confidences are rounded to.
CONFIDENCES = {"even": (1, 1, 6), "low": (0.6, 3, 6), "high": (3, 0.4, 6), "tied": (2, 0.3, 1)}
# The chance that a detection of each confidence is correct.
DETECTORS = {
    "steep": lambda confidence: 1 / (1 + np.exp(30 * (0.65 - confidence))),
    "calibrated": lambda confidence: confidence,
    "shallow": lambda confidence: 0.7 + 0.55 * (confidence - 0.5),
    "flat": lambda confidence: 0.87,
}


def main() -> None:
    rng = np.random.default_rng(0)
    for clips, wanted in product((50, 200), (0.8, 0.9)):
        cases = [*product(CONFIDENCES.values(), DETECTORS.values())]
        given, missed = np.zeros((2, len(cases)))
        for (case, ((a, b, digits), chance)), _ in product(enumerate(cases), range(TRIALS)):
            confidences = np.round(0.5 + rng.beta(a, b, DETECTIONS) / 2, digits)
            correct = rng.random(DETECTIONS) < chance(confidences)
            sample = choose_sample(confidences, clips, rng)
            estimates = estimate_precisions(confidences, confidences[sample], correct[sample])
            if chosen := choose_threshold(estimates, wanted):
                given[case] += 1
                missed[case] += correct[confidences >= chosen.threshold].mean() < wanted
        print(
            f"{clips} clips, wanted {wanted}: a threshold in {given.mean() / TRIALS:.0%}, of which "
            f"{1 - missed.sum() / given.sum():.0%} reached it. In the worst case, "
            f"{missed.max() / TRIALS:.0%} of the reviews gave one that fell short"
        )


if __name__ == "__main__":
    main()
