"""An exported front end takes any number of clips, of any length."""

import pytest
import torch

from sed_aug import PCEN, ClipNorm, DatasetNorm, LogMel, Pipeline
from sed_aug.features import PRESETS, OnLabelGrid
from tests.features.test_log_mel import noise
from tests.optional import needs_symbolic_fft

pytestmark = needs_symbolic_fft

FRONT_ENDS = {
    **{name: lambda name=name: LogMel.preset(name) for name in PRESETS},
    "odd": lambda: LogMel(n_fft=225, win_length=200, hop_length=85, n_mels=20),
    "pcen": lambda: Pipeline(LogMel(compression=None), PCEN(warm_start=True)),
    "standard": lambda: Pipeline(LogMel.preset("whisper"), ClipNorm()),
    "minmax": lambda: Pipeline(LogMel(), ClipNorm("minmax")),
    "dataset": lambda: Pipeline(LogMel(), DatasetNorm(-20, 10)),
    "label grid": lambda: OnLabelGrid(Pipeline(LogMel.preset("ast"), ClipNorm()), 4),
}
# No frame, one frame, less than the reflected half frame, and far more than the example.
SHAPES = [(2, 0), (2, 1), (1, 170), (5, 400), (2, 561), (1, 100_001)]


def exported(front, with_lengths):
    clips, samples = torch.export.Dim("clips"), torch.export.Dim("samples")
    example = (noise(3, 4000), torch.tensor([4000, 900, 0]))[: 1 + with_lengths]
    shapes = ({0: clips, 1: samples}, {0: clips})[: 1 + with_lengths]
    return torch.export.export(front, example, dynamic_shapes=shapes, strict=False).module()


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_any_length_and_batch_size(name):
    front = FRONT_ENDS[name]()
    graph = exported(front, with_lengths=False)
    for shape in SHAPES:
        torch.testing.assert_close(graph(noise(*shape)), front(noise(*shape)), atol=5e-3, rtol=0)


@pytest.mark.parametrize("name", ["passt", "pcen", "label grid"])
def test_valid_lengths_are_an_input(name):
    front = FRONT_ENDS[name]()
    graph = exported(front, with_lengths=True)
    inputs = noise(4, 9000), torch.tensor([9000, 0, 450, 5000])
    torch.testing.assert_close(graph(*inputs), front(*inputs), atol=5e-3, rtol=0)
    with pytest.raises(RuntimeError, match="lengths must be from 0"):
        graph(noise(1, 900), torch.tensor([901]))
