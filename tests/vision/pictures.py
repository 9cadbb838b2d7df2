import torch


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def noise_levels(*shape):
    return (noise(*shape) * 256).to(torch.uint8)


def ramp(height, width):
    """A map that runs from 1 at the left to 5 at the right."""
    return torch.linspace(1, 5, width).expand(height, width).contiguous()


def levels_apart(first, second):
    white = 255 if first.dtype == torch.uint8 else 1
    return (first.double() - second.double()).abs().max().item() * 255 / white
