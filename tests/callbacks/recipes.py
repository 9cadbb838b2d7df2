"""Small stand-ins for published trainers, which compute their mels inside `training_step`."""

import torch
from torch import nn

HOP = 8


class Mel(nn.Module):
    """Each band is the waveform's mean over a frame, so that features show what the audio holds."""

    def __init__(self, frames, channels=False):
        super().__init__()
        self.frames, self.channels = frames, channels

    def forward(self, audio):
        mel = nn.functional.adaptive_avg_pool1d(audio[:, None], self.frames).repeat(1, 16, 1)
        return mel[:, None] if self.channels else mel


def module_class(lightning):
    class Recipe(lightning.LightningModule):
        def __init__(self, mel, calls=1):
            super().__init__()
            self.model = nn.ModuleDict({"mel": mel})
            self.mel_spec = mel  # the same submodule, under the DCASE baseline's name
            self.weight, self.calls = nn.Parameter(torch.ones(())), calls
            self.steps, self.validated = [], []

        def training_step(self, batch, batch_idx):
            audio, *streams = batch.values() if isinstance(batch, dict) else batch
            views = [stream[:] for stream in streams]  # unpacked and sliced before the mel exists
            mels = [self.model.mel(audio) for _ in range(self.calls)]
            self.steps.append((mels, *views))
            return self.weight.square()

        def validation_step(self, batch, batch_idx):
            self.validated.append(self.model.mel(batch[0]))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Recipe


def events(clips, classes, frames):
    """Labels in which clip i has one event of class i % classes, and audio that is 1 during it."""
    strong = torch.zeros(clips, classes, frames)
    for clip in range(clips):
        strong[clip, clip % classes, frames // 4 + clip : frames // 2 + clip] = 1
    return strong.sum(1).repeat_interleave(4 * HOP, -1), strong


def dcase_batch(sizes, classes):
    """Group 1 has its labels in frame 0, and the last group has none."""
    audio, strong = events(sum(sizes), classes, 156)
    embeddings = nn.functional.adaptive_avg_pool1d(audio[:, None], 496).repeat(1, 3, 1)
    weak_rows = slice(sizes[0], sizes[0] + sizes[1])
    strong[weak_rows] = nn.functional.pad(strong[weak_rows].amax(-1, keepdim=True), (0, 155))
    strong[-sizes[-1] :] = 0
    return [audio, strong, torch.ones(sum(sizes)), embeddings]


def assert_aligned(features, stream, frames_off=1):
    """Both are above 0 at the same times, but for that many of the stream's frames at each edge."""
    middles = (torch.arange(stream.shape[-1]) + 0.5) * features.shape[-1] / stream.shape[-1]
    heard = features.flatten(1, -2).amax(1, True)[..., middles.long()]
    differs = ((heard > 0) != (stream.amax(1, True) > 0)).float()
    assert nn.functional.avg_pool1d(differs, frames_off + 1, 1).max() < 1
