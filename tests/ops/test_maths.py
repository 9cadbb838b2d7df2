import numpy as np
import pytest
import scipy.special
import torch

from sed_aug import ops

X = np.random.default_rng(0).standard_normal((3, 4, 4))


def assert_same(result, expected):
    expected = torch.from_numpy(np.array(expected))
    torch.testing.assert_close(result, expected, atol=1e-12, rtol=1e-7, equal_nan=True)


def test_elementwise_functions_match_scipy():
    x = np.linspace(-1, 1, 21)
    assert_same(ops.erf(3 * x), scipy.special.erf(3 * x))
    assert_same(ops.erfinv(x), scipy.special.erfinv(x))
    assert_same(ops.rsqrt(np.array([0, 0.25, 4, -1])), np.array([np.inf, 2, 0.5, np.nan]))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
def test_logsumexp_matches_scipy(axis, keepdims):
    x = 1000 * X
    assert_same(ops.logsumexp(x, axis, keepdims), scipy.special.logsumexp(x, axis, None, keepdims))


def test_logsumexp_at_the_limits():
    assert ops.logsumexp([-np.inf, -np.inf]) == ops.logsumexp([]) == -np.inf
    assert ops.logsumexp([np.inf, 0.0]) == np.inf
    assert ops.logsumexp(3.0) == 3


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("x", "axis", "orders"),
    [
        (X, None, [None]),
        (X[0, 0], None, [None, 0, 1, -1, 2, 3, 0.5, np.inf, -np.inf]),
        (X, 1, [None, 0, 1, -2, np.inf]),
        (X[0], None, [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]),
        (X, (2, 0), [None, "fro", "nuc", 1, 2, np.inf]),
    ],
)
def test_norm_matches_numpy(x, axis, orders, keepdims):
    for order in orders:
        assert_same(ops.norm(x, order, axis, keepdims), np.linalg.norm(x, order, axis, keepdims))


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_matches_numpy(mode):
    tall = X[..., :2]
    for result, expected in zip(ops.qr(tall, mode), np.linalg.qr(tall, mode), strict=True):
        assert_same(result, expected)


def test_solve_takes_vectors_and_matrices():
    assert_same(ops.solve(X, X[0, 0]), np.linalg.solve(X, X[:1, 0, :, None])[..., 0])
    assert_same(ops.solve(X, X[:, 0]), np.linalg.solve(X, X[:, 0, :, None])[..., 0])
    assert_same(ops.solve(X, X[..., :2]), np.linalg.solve(X, X[..., :2]))
    assert_same(ops.solve(X[0], X), np.linalg.solve(X[:1], X))
    assert_same(ops.solve([[2, 0], [0, 4]], np.ones(2)), np.array([0.5, 0.25]))


def test_logdet():
    positive = 1e100 * X @ X.swapaxes(1, 2)
    assert_same(ops.logdet(positive), np.linalg.slogdet(positive)[1])
    assert ops.logdet([[1, 1], [1, 1]]) == -np.inf
    assert ops.logdet([[0, 1], [1, 0]]).isnan()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.logsumexp(X, 3), "axis.*3"),
        (lambda: ops.logsumexp(X, (0, -3)), "axis must not repeat"),
        (lambda: ops.norm(X, 2), "one or two axes"),
        (lambda: ops.norm(X, axis=(0, 1, 2)), "one or two axes"),
        (lambda: ops.norm(X[0], 3), "ord.*matrix, got 3"),
        (lambda: ops.norm(X, "fro", 0), "ord.*vector, got 'fro'"),
        (lambda: ops.qr(X, "r"), "mode.*'r'"),
        (lambda: ops.qr([1.0, 2.0]), "x must be at least 2-D"),
        (lambda: ops.solve(X[:, :2], X), "a must be square"),
        (lambda: ops.solve(X, np.ones(5)), r"\(5,\) does not fit"),
        (lambda: ops.solve(X, X[:2]), r"\(2, 4, 4\) does not fit"),
        (lambda: ops.solve(np.zeros((2, 2)), [1, 1]), "a must be invertible"),
        (lambda: ops.logdet(X[:, :2]), "x must be square"),
    ],
)
def test_wrong_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
