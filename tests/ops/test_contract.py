"""What holds for every operation: kinds of input, precision, gradients and device."""

import numpy as np
import pytest
import torch

from sed_aug import ops
from tests.optional import torch_dtype

MATRIX = np.eye(5) * 0.6 + np.random.default_rng(0).uniform(0.01, 0.2, (5, 5))
IDS = [2, 0, 2, -1, 1]

CALLS = {
    "erf": ops.erf,
    "erfinv": ops.erfinv,
    "extract_sequences": lambda x: ops.extract_sequences(x, 3, 1),
    "fft": lambda x: ops.fft((x, x)),
    "fft2": lambda x: ops.fft2((x, x)),
    "ifft": lambda x: ops.ifft((x, x)),
    "ifft2": lambda x: ops.ifft2((x, x)),
    "in_top_k": lambda x: ops.in_top_k(IDS, x, 1),
    "irfft": lambda x: ops.irfft((x, x)),
    "istft": lambda x: ops.istft((x, x), 6, 2, 8, window="hamming", center=False),
    "logdet": ops.logdet,
    "logsumexp": ops.logsumexp,
    "norm": lambda x: ops.norm(x, "nuc"),
    "overlap_sequences": lambda x: ops.overlap_sequences(x, 2),
    "qr": ops.qr,
    "rfft": ops.rfft,
    "rsqrt": ops.rsqrt,
    "segment_max": lambda x: ops.segment_max(x, IDS),
    "segment_sum": lambda x: ops.segment_sum(x, IDS),
    "solve": lambda x: ops.solve(x, x[0]),
    "stft": lambda x: ops.stft(x, 3, 1, 4),
    "top_k": lambda x: ops.top_k(x, 1),
}


@pytest.fixture(params=ops.__all__)
def call(request):
    def results(x):
        result = CALLS[request.param](x)
        return result if isinstance(result, tuple) else (result,)

    return results


@pytest.mark.filterwarnings("error")
def test_arrays_of_any_layout_and_lists_give_what_tensors_give(call):
    expected = call(torch.tensor(MATRIX))
    read_only = np.broadcast_to(MATRIX, MATRIX.shape)
    backwards = MATRIX[::-1, ::-1].copy()[::-1, ::-1]
    rows = list(torch.tensor(MATRIX))
    for x in MATRIX, read_only, backwards, MATRIX.astype(">f8"), list(MATRIX), rows:
        torch.testing.assert_close(call(x), expected)
    torch.testing.assert_close(call(MATRIX.tolist()), call(torch.tensor(MATRIX).float()))


def test_integers_give_the_values_that_floats_give(call):
    x = torch.ones(5, 5, dtype=torch.int16).triu()
    torch.testing.assert_close(call(x), call(x.float()), check_dtype=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_precision_is_kept_and_input_is_not_changed(call, dtype):
    x = torch.tensor(MATRIX).to(dtype)
    expected = [y.to(dtype) if y.is_floating_point() else y for y in call(x.double())]
    with torch.autocast("cpu", enabled=dtype == torch.float32):
        torch.testing.assert_close(call(x), expected)
    assert torch.equal(x, torch.tensor(MATRIX).to(dtype))


def test_gradients_match_finite_differences(call):
    def as_floats(x):
        return tuple(result.double() for result in call(x))

    x = torch.tensor(MATRIX, requires_grad=True)
    assert torch.autograd.gradcheck(as_floats, x, fast_mode=True)


@pytest.mark.parametrize("x", ["text", [[1.0, 2.0], [3.0]], [None], np.array(["a"])])
def test_what_is_not_numbers_is_a_type_error(call, x):
    with pytest.raises(TypeError, match="must be a tensor, an array or a rectangular list"):
        call(x)


@pytest.mark.gpu
def test_results_stay_on_the_gpu(call):
    x = torch.tensor(MATRIX)
    torch.testing.assert_close(call(x.cuda()), [y.cuda() for y in call(x)])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_unsigned_integers_stay_exact_past_their_top_bit(dtype):
    torch_dtype(dtype.__name__)
    top = int(np.iinfo(dtype).max)
    x, ids = np.array([1, top - 1, top // 2, top // 2 + 1], dtype), np.array([0, 0, 2, 2], dtype)
    results = [
        (ops.segment_sum(x, ids), [top, 0, top]),
        (ops.segment_max(x, ids), [top - 1, 0, top // 2 + 1]),
        (ops.top_k(x, 2)[0], [top - 1, top // 2 + 1]),
        (ops.top_k(x, 1, sorted=False)[0], [top - 1]),
        (ops.extract_sequences(x, 1, 3), [[1], [top // 2 + 1]]),
        (ops.overlap_sequences(x.reshape(4, 1), 1), x),
        (ops.overlap_sequences(x[[2, 0, 1, 3]].reshape(2, 2), 1), [top // 2, top, top // 2 + 1]),
    ]
    for result, expected in results:
        np.testing.assert_array_equal(result.numpy(), np.array(expected, dtype), strict=True)
    assert ops.in_top_k([0, 1, 2, 3], np.stack([x] * 4), 2).tolist() == [False, True, False, True]
