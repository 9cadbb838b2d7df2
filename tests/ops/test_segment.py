import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from sed_aug import ops
from tests.optional import torch_dtype


@pytest.mark.parametrize("shape", [(40,), (40, 3), (40, 2, 3)])
@pytest.mark.parametrize("count", [None, 0, 4, 12])
def test_unordered_ids_match_numpy(shape, count):
    rng = np.random.default_rng(0)
    data, ids = rng.integers(-99, 99, shape) / 8, rng.integers(-3, 8, 40)
    segments = range(8 if count is None else count)
    sums = [data[ids == i].sum(0) for i in segments]
    maxima = [data[ids == i].max(0, initial=-np.inf) for i in segments]
    for function, expected in (ops.segment_sum, sums), (ops.segment_max, maxima):
        expected = np.reshape(expected, (len(segments), *shape[1:]))
        assert_array_equal(function(data, ids, count).numpy(), expected, strict=True)


def test_int64_and_float64_stay_exact():
    assert ops.segment_sum([2**60, 1], [0, 0]).tolist() == [2**60 + 1]
    assert ops.segment_max([2**60, 2**60 + 1], [0, 0]).tolist() == [2**60 + 1]
    assert ops.segment_sum(np.array([1, 2**-50]), [0, 0]).tolist() == [1 + 2**-50]
    assert ops.segment_max(np.array([1, 1 + 2**-50]), [0, 0]).tolist() == [1 + 2**-50]


@pytest.mark.parametrize(
    ("dtype", "lowest"),
    [
        (np.float16, -np.inf),
        (np.int8, -128),
        (np.uint8, 0),
        (np.uint16, 0),
        (np.int64, -(2**63)),
        (np.bool_, False),
    ],
)
def test_an_empty_maximum_is_the_lowest_value(dtype, lowest):
    torch_dtype(np.dtype(dtype).name)
    result = ops.segment_max(np.ones(1, dtype), [1]).numpy()
    assert_array_equal(result, np.array([lowest, 1], dtype), strict=True)


def test_half_precision_sums_do_not_stall():
    ones = torch.ones(1024, 2, dtype=torch.bfloat16)
    assert ops.segment_sum(ones, [0] * 1024).tolist() == [[1024, 1024]]


def test_bools_are_counted():
    assert ops.segment_sum([True, True, False], [0, 0, 1]).tolist() == [2, 0]


@pytest.mark.parametrize("function", [ops.segment_sum, ops.segment_max])
def test_nan_stays_in_its_segment_and_dropped_rows_get_no_gradient(function):
    assert_array_equal(function([np.nan, 1.0, 2.0, np.nan], [0, 0, 1, -1]), [np.nan, 2])
    data = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    function(data, [-1, 0, 5], torch.tensor(2))[0].backward()
    assert data.grad.tolist() == [0, 1, 0]


@pytest.mark.parametrize("function", [ops.segment_sum, ops.segment_max])
def test_nothing_to_reduce(function):
    assert function([], []).shape == (0,)
    assert function(torch.zeros(0, 3), [], 2).shape == (2, 3)
    assert function([1.0, 2.0], [-5, -2]).shape == (0,)


def test_wrong_input():
    with pytest.raises(ValueError, match=r"segment_ids.*3 rows.*\(2,\)"):
        ops.segment_sum([1, 2, 3], [0, 1])
    with pytest.raises(TypeError, match=r"segment_ids.*float32"):
        ops.segment_max([1, 2], [0.0, 1.0])
    with pytest.raises(ValueError, match=r"num_segments.*-1"):
        ops.segment_sum([1], [0], -1)
