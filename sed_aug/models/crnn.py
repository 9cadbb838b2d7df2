"""A convolutional recurrent network with frame outputs and attention pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from sed_aug import arguments, limits
from sed_aug.models.layers import Bidirectional, apply_to_valid_frames, attend_over_time, mark_valid
from sed_aug.models.norm_pool import can_fuse, normalise_and_pool
from sed_aug.torch_compat import for_norm_or_pool

_RECURRENT = {"gru": nn.GRU, "lstm": nn.LSTM}
_MIN_ATTENTION = 1e-7  # so that the weights of a class never sum to 0


class CRNN(nn.Module):
    """A convolutional recurrent network with frame outputs and attention pooling.

    It maps features (B, F, T) or (B, C, F, T) and their lengths (B,) to frame logits
    (B, K, ceil(T / time_pool)) and clip probabilities (B, K). The outputs of a clip do not depend
    on padding, in training or in evaluation. With the settings of `model=dcase`, it is the DCASE
    task 4 baseline's network.

    Args:
        n_mels: The number of frequency bands, F.
        n_classes: The number of classes, K.
        channels: The number of output channels of each convolution block.
        time_pools: The pooling factor in time of each block. Their product is `time_pool`.
        band_pools: The pooling factor in frequency of each block.
        gated: Use gated linear units and mean pooling, in place of ReLU and max pooling.
        recurrent: The type of the recurrent layers, "gru" or "lstm". None puts convolutions over
            three frames in their place, which learn better from few clips with only tags.
        hidden: The number of recurrent units in each direction.
        layers: The number of recurrent layers.
        conv_dropout: The dropout probability in each convolution block.
        dropout: The dropout probability before the output layers.
        embedding_size: The size D of embeddings (B, D, T') at the rate of the outputs. A linear
            layer merges them with the output of the convolutions. None means no embeddings.
        audio_channels: The number of channels of the features, C.
        embedding_dropout: The dropout probability before that linear layer.
        input_norm: Apply batch normalisation to the features.
        conv_bias: Give each convolution a bias.
        norm_eps: The `eps` of every batch normalisation.
        norm_momentum: The `momentum` of every batch normalisation.
        ceil_mode: Also pool the last frames and bands, which do not fill a pooling window.
            Otherwise they are dropped, and the output for those frames repeats the previous one.
        attention: The axis of the softmax that weights the frames of a clip, "time" or "classes".
        initial_logit: The initial bias of the frame outputs, or None for torch's random one. A
            negative value saves the epochs that it would take to learn that events are rare.

    Examples:
        >>> import torch
        >>> from sed_aug.models import CRNN
        >>> network = CRNN(n_mels=64, n_classes=10)
        >>> logits, probabilities = network(torch.randn(2, 64, 100), torch.tensor([100, 60]))
        >>> tuple(logits.shape), tuple(probabilities.shape)
        ((2, 10, 25), (2, 10))
    """

    def __init__(
        self,
        n_mels: int,
        n_classes: int,
        channels: Sequence[int] = (16, 32, 64, 64),
        time_pools: Sequence[int] = (2, 2, 1, 1),
        band_pools: Sequence[int] = (2, 2, 2, 2),
        gated: bool = False,
        recurrent: str | None = "lstm",
        hidden: int = 64,
        layers: int = 1,
        conv_dropout: float = 0.0,
        dropout: float = 0.2,
        embedding_size: int | None = None,
        *,
        audio_channels: int = 1,
        embedding_dropout: float = 0.0,
        input_norm: bool = True,
        conv_bias: bool = False,
        norm_eps: float = 1e-5,
        norm_momentum: float = 0.1,
        ceil_mode: bool = True,
        attention: str = "time",
        initial_logit: float | None = -3.0,
    ) -> None:
        super().__init__()
        if not len(channels) == len(time_pools) == len(band_pools):
            raise ValueError(
                "channels, time_pools and band_pools must have the same length, "
                f"got {len(channels)}, {len(time_pools)} and {len(band_pools)}"
            )
        sizes = {"channels": channels, "time_pools": time_pools, "band_pools": band_pools}
        for name, values in (sizes | {"hidden": [hidden]}).items():
            for value in values:
                arguments.integer(name, value, 1, limits.MAX_LAYER_SIZE)
        self.audio_channels = arguments.integer(
            "audio_channels", audio_channels, 1, limits.MAX_CHANNELS
        )
        self.time_pool = math.prod(time_pools)
        self.ceil_mode = arguments.flag("ceil_mode", ceil_mode)
        self.attention = arguments.choice("attention", attention, ("time", "classes"))
        norm = partial(
            nn.BatchNorm2d,
            eps=arguments.positive("norm_eps", norm_eps),
            momentum=arguments.number("norm_momentum", norm_momentum, 0, 1),
        )
        has_input_norm = arguments.flag("input_norm", input_norm)
        self.input_norm = norm(audio_channels) if has_input_norm else nn.Identity()
        bias = arguments.flag("conv_bias", conv_bias)
        self.blocks = nn.ModuleList(
            _ConvBlock(
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias),
                norm(outputs),
                (time_pool, band_pool),
                gated,
                conv_dropout,
                ceil_mode,
            )
            for inputs, outputs, time_pool, band_pool in zip(
                (audio_channels, *channels[:-1]), channels, time_pools, band_pools, strict=True
            )
        )
        cell = None
        if recurrent is not None:
            cell = _RECURRENT[arguments.choice("recurrent", recurrent, _RECURRENT)]
        bands = n_mels / math.prod(band_pools)
        width = channels[-1] * (math.ceil(bands) if ceil_mode else max(int(bands), 1))
        self.embedding_dropout = nn.Dropout(embedding_dropout)
        self.merge = None
        if embedding_size is not None:
            size = arguments.integer("embedding_size", embedding_size, low=1)
            self.merge = nn.Linear(width + size, width)
        layers = arguments.integer("layers", layers, 1, limits.MAX_LAYERS)
        self.recurrent = nn.ModuleList(
            Bidirectional(cell, size, hidden) if cell else _LocalContext(size, norm(2 * hidden))
            for size in [width] + [2 * hidden] * (layers - 1)
        )
        self.dropout = nn.Dropout(dropout)
        self.frame_head = nn.Linear(2 * hidden, n_classes)
        if initial_logit is not None:
            nn.init.constant_(
                self.frame_head.bias, arguments.number("initial_logit", initial_logit)
            )
        self.attention_head = nn.Linear(2 * hidden, n_classes)

    def forward(
        self, features: Tensor, lengths: Tensor, embeddings: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the frame logits and the clip probabilities."""
        if (embeddings is None) != (self.merge is None):
            raise ValueError("pass embeddings if, and only if, the model has an embedding_size")
        x = features[:, None] if features.ndim == 3 else features
        if x.ndim != 4 or x.shape[1] != self.audio_channels:
            raise ValueError(
                f"the model has audio_channels={self.audio_channels}, so features must have the "
                f"shape (B, {self.audio_channels}, F, T), got {tuple(features.shape)}"
            )
        frames = arguments.ceil_div(features.shape[-1], self.time_pool)
        lengths = lengths.clamp(1, features.shape[-1]).cpu()
        # (B, C, T, F) with channels last keeps each frame together in memory.
        x = x[..., : lengths.max()].transpose(2, 3)
        x = apply_to_valid_frames(self.input_norm, x, lengths)
        for block in self.blocks:
            x, lengths = block(x, lengths)
        x, lengths = x.permute(0, 2, 3, 1).flatten(2), lengths.to(x.device)
        valid = mark_valid(lengths, x.shape[1])
        if self.merge is not None and embeddings is not None:
            embeddings = embeddings[..., : x.shape[1]].masked_fill(~valid[:, None], 0)
            x = torch.cat([x, embeddings.transpose(1, 2).to(x.dtype)], -1)
            x = self.merge(self.embedding_dropout(x))
        for layer in self.recurrent:
            x = layer(x, lengths)
        x = self.dropout(x)
        logits = self.frame_head(x).transpose(1, 2).float()
        clip_probabilities = (logits.sigmoid() * self._attend(x, valid)).sum(-1)
        logits = nn.functional.pad(logits, (0, frames - x.shape[1]))
        return logits if self.ceil_mode else _repeat_last_frame(logits, lengths), clip_probabilities

    def _attend(self, x: Tensor, valid: Tensor) -> Tensor:
        """Return attention weights (B, K, T'), which sum to 1 over the valid frames."""
        attention = self.attention_head(x).transpose(1, 2).float()
        if self.attention == "time":
            return attend_over_time(attention, valid)
        weights = attention.softmax(1).clamp(min=_MIN_ATTENTION).masked_fill(~valid[:, None], 0)
        return weights / weights.sum(-1, keepdim=True)


class _ConvBlock(nn.Module):
    def __init__(
        self,
        conv: nn.Conv2d,
        norm: nn.BatchNorm2d,
        pool: tuple[int, int],
        gated: bool,
        dropout: float,
        ceil_mode: bool,
    ) -> None:
        super().__init__()
        self.time_pool, self.band_pool = pool
        self.ceil_mode = ceil_mode
        self.is_fusable = ceil_mode and not gated and not dropout
        self.conv = conv
        self.conv.to(memory_format=torch.channels_last)
        self.per_frame = nn.Sequential(
            norm,
            _GatedLinearUnit(conv.out_channels) if gated else nn.Identity(),
            nn.Dropout(dropout),
        )
        # With both kinds of pooling, zeros after the end of a clip do not change the result.
        # ReLU gives the same result after the maximum as before it, and has fewer values to read.
        maximum = nn.Sequential(nn.MaxPool2d(pool, ceil_mode=True), nn.ReLU(inplace=True))
        self.pool = _MeanPool(pool) if gated else maximum

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, norm = self.conv(x), self.per_frame[0]
        if self.is_fusable and can_fuse(x, norm):
            x = normalise_and_pool(x, lengths, norm, (self.time_pool, self.band_pool))
            return x, arguments.ceil_div(lengths, self.time_pool)
        x = apply_to_valid_frames(self.per_frame, x, lengths)
        if self.ceil_mode:
            return self.pool(for_norm_or_pool(x)), arguments.ceil_div(lengths, self.time_pool)
        # One frame and one band always remain, so that any clip has an output.
        lengths = (lengths // self.time_pool).clamp(min=1)
        bands = max(x.shape[3] // self.band_pool, 1)
        x = self.pool(for_norm_or_pool(x))[:, :, : lengths.max(), :bands]
        return apply_to_valid_frames(nn.Identity(), x, lengths), lengths


class _LocalContext(nn.Module):
    """A convolution over frames (B, T, D), with the interface of `Bidirectional`."""

    def __init__(self, inputs: int, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, norm.num_features, 3, padding=1, bias=False)
        self.norm = norm

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = x.where(mark_valid(lengths, x.shape[1])[..., None], 0)
        # Each frame is repeated, since a normalisation refuses a batch of one value.
        x = self.conv(x.transpose(1, 2))[..., None].expand(-1, -1, -1, 2)
        return apply_to_valid_frames(self.norm, x, lengths)[..., 0].relu().transpose(1, 2)


class _MeanPool(nn.AvgPool2d):
    """Counts what a last window lacks as zeros. ONNX has no `divisor_override` to do that."""

    def forward(self, x: Tensor) -> Tensor:
        windows = zip(x.shape[2:], cast(tuple[int, int], self.kernel_size), strict=True)
        frames, bands = (arguments.ceil_div(size, pool) * pool - size for size, pool in windows)
        if torch.jit.is_tracing() or frames or bands:
            x = nn.functional.pad(x, (0, bands, 0, frames))
        return super().forward(x)


class _GatedLinearUnit(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x) * x.sigmoid()


def _repeat_last_frame(logits: Tensor, lengths: Tensor) -> Tensor:
    """Fill the padding with copies that are detached, so that their labels train nothing."""
    last = logits.detach().gather(2, (lengths[:, None, None] - 1).expand_as(logits))
    return logits.where(mark_valid(lengths, logits.shape[-1])[:, None], last)
