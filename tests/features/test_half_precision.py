"""Features of half-precision waveforms, against those of the same samples in float32."""

import pytest
import torch

from sed_aug import PCEN, Batch, Compose, FrontEndStep, LogMel
from sed_aug.features import OnLabelGrid

# The tone's band is above float16's largest value, and the noise's are below its smallest.
LOUD = torch.sin(torch.arange(8000) * 0.4)
QUIET = 1e-6 * torch.randn(8000, generator=torch.Generator().manual_seed(0))
WAVEFORMS = torch.stack([LOUD, QUIET]).half()


def linear():
    return LogMel(n_fft=2048, norm=None, compression=None)


@pytest.mark.parametrize(
    "make",
    [
        lambda: linear().extract,
        lambda: OnLabelGrid(linear(), 4).extract,
        lambda: Compose([FrontEndStep(linear()), FrontEndStep(PCEN(frame_rate=100))]),
    ],
    ids=["extract", "label grid", "chain"],
)
def test_linear_features_of_float16_waveforms_keep_their_range(make):
    expected = make()(Batch(waveform=WAVEFORMS.float())).features
    assert torch.equal(make()(Batch(waveform=WAVEFORMS)).features, expected)


@pytest.mark.parametrize(
    ("dtype", "front"),
    [(torch.float16, LogMel()), (torch.bfloat16, LogMel()), (torch.bfloat16, linear())],
)
def test_features_that_fit_keep_the_dtype_of_the_waveform(dtype, front):
    waveforms = WAVEFORMS.to(dtype)
    features = front.extract(Batch(waveform=waveforms)).features
    torch.testing.assert_close(features, front(waveforms.float())[0].to(dtype), atol=0, rtol=0)
