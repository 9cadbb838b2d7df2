import numpy as np
import pytest
from scipy.stats import binomtest

from sed_aug.review.precision import choose_sample, choose_threshold, estimate_precisions


def test_a_sample_is_seeded_and_reaches_the_rare_confidences():
    confidences = np.r_[np.full(9900, 0.99), np.linspace(0.5, 0.9, 100)]
    first, again, other = (
        choose_sample(confidences, 40, np.random.default_rng(seed)) for seed in (0, 0, 1)
    )
    assert len(set(first)) == 40
    assert first.tolist() == again.tolist() != other.tolist()
    assert np.histogram(confidences[first], 5)[0].min() >= 2  # a plain sample would have none
    assert len(set(choose_sample(confidences[-104:], 100, np.random.default_rng(0)))) == 100


def test_a_reviewed_detection_counts_for_all_that_it_stands_for():
    everything = [0.5] * 90 + [0.9] * 10
    low, high = estimate_precisions(everything, [0.5] * 2 + [0.9] * 8, [True, False] + [True] * 8)
    assert low.precision == pytest.approx(0.55)
    assert (low.reviewed, low.detections, high.reviewed, high.detections) == (10, 100, 8, 10)


@pytest.mark.parametrize("correct", [0, 17, 20])
def test_with_equal_weights_the_bound_is_clopper_and_pearsons(correct):
    (estimate,) = estimate_precisions([0.5] * 100, [0.5] * 20, np.arange(20) < correct)
    exact = binomtest(correct, 20, alternative="greater").proportion_ci(0.9)
    assert estimate.lower_bound == pytest.approx(exact.low)


@pytest.mark.parametrize("shape", [(0.6, 3), (1, 1), (3, 0.4)])
def test_the_chosen_threshold_reaches_the_precision_on_all_detections(shape):
    rng, reached = np.random.default_rng(0), []
    for _ in range(100):
        confidences = 0.5 + rng.beta(*shape, 2000) / 2
        correct = rng.random(2000) < 1 / (1 + np.exp(20 * (0.65 - confidences)))
        sample = choose_sample(confidences, 100, rng)
        estimates = estimate_precisions(confidences, confidences[sample], correct[sample])
        if chosen := choose_threshold(estimates, 0.8):
            reached.append(correct[confidences >= chosen.threshold].mean() >= 0.8)
    assert len(reached) > 80
    assert np.mean(reached) >= 0.9
