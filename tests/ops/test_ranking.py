import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from sed_aug import ops


@pytest.mark.parametrize("k", [0, 1, 7, 50])
def test_top_k_matches_a_stable_sort(k):
    x = np.random.default_rng(0).integers(10, size=(2, 3, 50))
    order = np.argsort(-x, kind="stable")[..., :k]
    values, indices = ops.top_k(x, k)
    assert_array_equal(indices, order)
    assert_array_equal(values, np.take_along_axis(x, order, -1))

    unsorted, indices = ops.top_k(x, k, sorted=False)
    assert_array_equal(np.sort(unsorted), np.sort(values))
    assert_array_equal(np.take_along_axis(x, indices.numpy(), -1), unsorted)


def test_in_top_k_matches_ranks():
    rng = np.random.default_rng(0)
    scores, targets = rng.random((4, 5, 9)), rng.integers(9, size=(4, 5))
    expected = (np.argsort(-scores)[..., :3] == targets[..., None]).any(-1)
    assert_array_equal(ops.in_top_k(targets, scores, 3).numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("target", "scores", "k", "expected"),
    [
        (2, [0.5, 0.5, 0.5], 1, True),
        (2, [0.9, 0.5, 0.5], 2, True),
        (2, [0.9, 0.5, 0.5], 1, False),
        (0, [np.nan, 0.1, 0.2], 3, False),
        (2, [np.nan, 0.1, 0.2], 1, True),
        (3, [0.1, 0.2, 0.3], 3, False),
        (-1, [0.3, 0.2, 0.3], 3, False),
        (0, [0.1, 0.2, 0.3], 9, True),
        (0, [0.9, 0.2, 0.3], 0, False),
        (0, [], 1, False),
    ],
)
def test_in_top_k_edge_cases(target, scores, k, expected):
    assert ops.in_top_k([target], [scores], k).tolist() == [expected]


def test_wrong_input():
    with pytest.raises(ValueError, match="k must be at most 2, got 3"):
        ops.top_k([1, 2], 3)
    with pytest.raises(ValueError, match=r"targets.*\(2,\).*\(3,\)"):
        ops.in_top_k([0, 1, 2], torch.zeros(2, 4), 1)
    with pytest.raises(TypeError, match="targets"):
        ops.in_top_k([0.5], torch.zeros(1, 4), 1)
