import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from sed_aug import ops


def test_literal_values():
    assert ops.extract_sequences([1, 2, 3, 4, 5, 6], 3, 2).tolist() == [[1, 2, 3], [3, 4, 5]]
    assert ops.overlap_sequences([[1, 2, 3], [3, 4, 5]], 2).tolist() == [1, 2, 6, 4, 5]


@pytest.mark.parametrize(("length", "stride"), [(5, 1), (5, 2), (5, 5), (5, 8), (1, 1), (23, 4)])
def test_large_integers_match_numpy_exactly(length, stride):
    x = np.random.default_rng(0).integers(2**58, size=(2, 3, 23))
    sequences = np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::stride, :]
    assert_array_equal(ops.extract_sequences(x, length, stride), sequences)

    count = sequences.shape[-2]
    expected = np.zeros((2, 3, (count - 1) * stride + length), np.int64)
    for index in range(count):
        expected[..., index * stride : index * stride + length] += sequences[..., index, :]
    assert_array_equal(ops.overlap_sequences(sequences, stride), expected)


def test_sequences_share_no_memory_with_the_signal():
    x = torch.zeros(8)
    ops.extract_sequences(x, 4, 4).add_(1)
    assert not x.any()


@pytest.mark.parametrize("samples", [0, 3])
def test_a_short_signal_has_no_sequences(samples):
    sequences = ops.extract_sequences(torch.ones(2, samples), 4, 2)
    assert sequences.shape == (2, 0, 4)
    assert ops.overlap_sequences(sequences, 2).shape == (2, 0)


def test_wrong_input():
    with pytest.raises(ValueError, match=r"sequence_length.*0"):
        ops.extract_sequences([1, 2], 0, 1)
    with pytest.raises(ValueError, match=r"sequence_stride.*-1"):
        ops.overlap_sequences([[1, 2]], -1)
    with pytest.raises(ValueError, match="x must be at least 2-D"):
        ops.overlap_sequences([1, 2], 1)
