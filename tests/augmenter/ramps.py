"""Features and labels that show where each of their frames came from."""

import numpy as np
import torch


def rng(seed=0):
    return np.random.default_rng(seed)


def ramps(clips=4):
    """Features and labels at a quarter of their rate, which both count label frames."""
    strong = torch.arange(16.0).repeat(clips, 1, 1) / 16
    return strong.repeat_interleave(4, -1).repeat(1, 8, 1), strong


def assert_shifted_together(features, strong):
    assert torch.equal(features[:, :1, ::4], strong)
    assert not torch.equal(strong.float().cpu(), ramps(len(strong))[1])
