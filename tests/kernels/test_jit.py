from sed_aug.kernels.jit import kernel


def test_a_kernel_with_nowhere_to_cache_still_runs():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # has no file for a cache to lie beside
    assert kernel(namespace["double"])(21) == 42
