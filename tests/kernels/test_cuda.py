import sys
import warnings
from types import SimpleNamespace
from unittest.mock import MagicMock, call

import numpy as np
import pytest
import torch

from sed_aug.kernels import cuda
from tests.kernels.without_gpu import compile_with_nvrtc, run_cuda_on_cpu

SCALE = """
extern "C" __global__ void scale(Value* values, int count, float factor) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] *= factor;
}
"""


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "scale.cu"
    path.write_text(SCALE)
    return cuda.source_with_types(path, {"Value": torch.float64})


@pytest.fixture
def fresh_cupy(monkeypatch):
    caches = (cuda._load_cupy, cuda.cupy_is_usable, cuda._raw_kernel)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


def scale(source, values, factor):
    with cuda.launcher(source, values.device) as launch:
        grid = (cuda.blocks_for(len(values), 4),)
        launch("scale", grid, (4,), values, np.int32(len(values)), factor)
    return values.tolist()


@pytest.mark.parametrize(
    "error", ["raise ImportError", "raise TypeError", "def RawKernel(*_): raise OSError"]
)
def test_a_broken_cupy_warns_once_and_names_the_extras(error, fresh_cupy, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(f"{error}('built for another CUDA')")
    monkeypatch.syspath_prepend(tmp_path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [cuda.cupy_is_usable() for _ in range(3)] == [False] * 3
    (warning,) = caught
    assert "sed_aug[cuda12] or sed_aug[cuda13]" in str(warning.message)
    with pytest.raises(ImportError, match=r"another CUDA.*cuda12"):
        cuda.require_cupy()


@pytest.mark.parametrize("has_protocol", [True, False])
def test_launches_go_to_torchs_device_and_stream(has_protocol, fresh_cupy, source, monkeypatch):
    cupy = MagicMock()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    cupy.__spec__ = None
    cuda.require_cupy().reset_mock()
    stream = SimpleNamespace(cuda_stream=77)
    if has_protocol:
        stream.__cuda_stream__ = lambda: (0, 77)
    monkeypatch.setattr(torch.cuda, "current_stream", {torch.device("cuda:1"): stream}.get)
    with cuda.launcher(source, torch.device("cuda:1")) as launch:
        launch("scale", (2,), (4,), None, np.int32(5))
        so_far = list(cupy.mock_calls)
    wrap = (
        call.cuda.Stream.from_external(stream) if has_protocol else call.cuda.ExternalStream(77, 1)
    )
    assert so_far == [
        *call.cuda.Device(1).__enter__().call_list(),
        *wrap.__enter__().call_list(),
        *call.RawKernel(source, "scale")((2,), (4,), (0, 5)).call_list(),
    ]


def test_arguments_of_unclear_type_or_on_another_device_are_refused():
    with pytest.raises(TypeError, match=r"argument 1 .* got 2\.0"):
        cuda.by_value([None, 2.0], torch.device("cpu"))
    with pytest.raises(ValueError, match="argument 0 must be on cuda:0, got cpu"):
        cuda.by_value([torch.ones(1)], torch.device("cuda:0"))


def test_cuda_on_cpu_runs_each_thread_once_and_checks_types(source, monkeypatch):
    run_cuda_on_cpu(monkeypatch)
    values = torch.arange(6.0).double()
    assert scale(source, values, np.float32(2)) == [0, 2, 4, 6, 8, 10]
    with pytest.raises(AssertionError, match="wrong argument types"):
        scale(source, values, np.float64(2))


def test_nvrtc_reports_a_mistake(source):
    assert ".entry scale" in compile_with_nvrtc(source)
    with pytest.raises(AssertionError, match="factr"):
        compile_with_nvrtc(source.replace("*= factor", "*= factr"))


@pytest.mark.gpu
def test_a_kernel_writes_to_torchs_memory(source):
    pytest.importorskip("cupy")
    values = torch.arange(6.0, device="cuda").double()
    assert scale(source, values, np.float32(2)) == [0, 2, 4, 6, 8, 10]
