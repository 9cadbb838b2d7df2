"""What training and prediction require of a network, and the trial calls that check it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from sed_aug import arguments, limits
from sed_aug.torch_compat import without_fused_attention

Outputs = tuple[Tensor, Tensor]  # frame logits (B, K, T'), and clip probabilities (B, K)

_TRIAL_FRAMES = 192, 672  # The usual poolings divide their difference.
_NEWTON_STEPS = 12
_HABITS = "_sed_aug_habits"  # an attribute of the network
_SMALLEST_PROBABILITY = 1e-7
_ROUNDING = 1e-3  # how far a sum of probabilities may lie outside [0, 1]


class Network(Protocol):
    """The interface of an `nn.Module` that `model=` can name. It need not inherit from this class.

    The network is built with the keyword arguments `n_mels` and `n_classes`, and with the settings
    in its config file. A run with `data.embeddings` also passes `embedding_size`, and then calls
    the network with embeddings (B, D, T') as a third argument. A run with `data.channels` passes
    `audio_channels`, and its features are (B, C, F, T).

    Two attributes are optional. `time_pool` is the number of feature frames in one output frame;
    without it, trial calls find that number. `encoder` is the part that `optim.encoder_lr` trains.

    Examples:
        >>> import torch
        >>> class Strided(torch.nn.Module):
        ...     def __init__(self, n_mels, n_classes):
        ...         super().__init__()
        ...         self.layer = torch.nn.Conv1d(n_mels, n_classes, kernel_size=2, stride=2)
        ...
        ...     def forward(self, features, lengths):
        ...         return self.layer(features)
        >>> Strided(64, 10)(torch.randn(2, 64, 50), torch.tensor([50, 30])).shape
        torch.Size([2, 10, 25])
    """

    def __call__(self, features: Tensor, lengths: Tensor, /) -> Tensor | Outputs:
        """Score a batch of clips of any length.

        Args:
            features: The output of the front end, (B, F, T) or (B, C, F, T).
            lengths: The number of valid frames in each clip, (B,).

        Returns:
            Frame logits (B, K, T'), without a sigmoid, alone or with clip probabilities (B, K).
        """


class Shapes(NamedTuple):
    """The sizes of what a network takes and gives."""

    n_mels: int
    n_classes: int
    audio_channels: int | None = None
    embedding_size: int | None = None


class _Habits(NamedTuple):
    """What trial calls have shown about a network, and what it is trained for."""

    fewest_frames: int = 1  # of output. A shorter clip is padded for it.
    drops_padding: bool = False  # Its output ends with the longest clip, like a packed sequence.
    is_tagger: bool = False


def _get_habits(network: nn.Module) -> _Habits:
    return getattr(network, _HABITS, _Habits())


def call_network(
    network: Any, features: Tensor, lengths: Tensor, embeddings: Tensor | None = None
) -> Outputs:
    """Call a `Network` that has its `time_pool`. Return logits at the labels' rate, and the clips'.

    Without clip probabilities of its own, it gets the mean of the frames' probabilities, weighted
    by themselves: the linear softmax of Wang et al. 2019. A tagger's loss says nothing about the
    frames that its attention ignores, so its frames' probabilities are scaled by the clip's.
    """
    pool, (fewest, drops_padding, is_tagger) = network.time_pool, _get_habits(network)
    frames = arguments.ceil_div(features.shape[-1], pool)
    missing = (fewest - frames) * (frames < fewest)  # In a trace, these are tensors.
    inputs = [features, lengths, *([] if embeddings is None else [embeddings])]
    if fewest > 1:
        inputs[:2] = pad(features, (0, missing * pool)), lengths.clamp(min=(fewest - 1) * pool + 1)
        inputs[2:] = (pad(each, (0, missing)) for each in inputs[2:])
    with without_fused_attention():
        result = network(*inputs)
    logits, probabilities = (result, None) if isinstance(result, Tensor) else result
    positions = torch.arange(frames, device=logits.device)
    if drops_padding:  # Each clip's last whole frame is repeated, whatever else is in the batch.
        last = (lengths // pool - 1).clamp(0, logits.shape[-1] - 1)[:, None, None]
        logits = logits.gather(2, positions.minimum(last).expand(*logits.shape[:2], -1))
    elif torch.jit.is_tracing() or logits.shape[-1] != frames or missing:
        logits = interpolate(logits, [frames + missing], mode="linear")[..., :frames]
    if probabilities is None:
        scores = logits.float().sigmoid().where(positions * pool < lengths[:, None, None], 0)
        probabilities = scores.square().sum(-1) / scores.sum(-1).clamp(min=1e-12)
    if is_tagger:
        logits = (logits.float().sigmoid() * probabilities[..., None]).logit(_SMALLEST_PROBABILITY)
    return logits, probabilities


def measure_frames(network: Any, shapes: Shapes, is_tagger: bool = False) -> int:
    """Return the network's `time_pool`. Trial calls set it, and what else `call_network` needs."""
    if not isinstance(network, nn.Module):
        raise TypeError(f"model= must build a torch.nn.Module, got {type(network).__name__}")
    rate: Any
    if hasattr(network, "time_pool"):
        rate = network.time_pool
    else:
        rate = _find_rate(network, shapes)
        vars(network)["time_pool"] = max(round(rate), 1)
    pool = arguments.integer("the model's time_pool", network.time_pool, 1, limits.MAX_LABEL_POOL)
    for fewest in 1, 2, 4, 8, 16, 32, 64:
        with suppress(ValueError):  # A convolution without padding cannot take a short clip.
            _count_frames(network, shapes, fewest * pool, [(fewest - 1) * pool + 1] * 2)
            size = (fewest + 8) * pool
            padded, full = (
                _count_frames(network, shapes, size, [n] * 2) for n in (fewest * pool, size)
            )
            vars(network)[_HABITS] = _Habits(fewest, padded < full)
            break
    vars(network)[_HABITS] = _get_habits(network)._replace(is_tagger=is_tagger)
    if _get_habits(network).drops_padding and rate != pool:
        raise _broken(
            network,
            "its output must span the padding too: pass total_length= to pad_packed_sequence",
        )
    return pool


def _find_rate(network: nn.Module, shapes: Shapes) -> float:
    if shapes.embedding_size is not None:
        raise _broken(network, "with embeddings, it must have the attribute time_pool")
    try:
        short, long = (_count_frames(network, shapes, size, [size] * 2) for size in _TRIAL_FRAMES)
    except ValueError as error:
        hint = "This call was to find its frame rate, which an attribute time_pool can also give"
        raise ValueError(f"{error}\n({hint})") from error
    if long <= short:
        problem = f"it gives {long} frames however long the clip is, so they have no rate"
        raise _broken(network, problem)
    return (_TRIAL_FRAMES[1] - _TRIAL_FRAMES[0]) / (long - short)


def check_lengths(network: Any, shapes: Shapes, shortest: int, longest: int) -> None:
    """Raise a ValueError unless the network takes these clips, and its rate is right."""
    pool, fewest = network.time_pool, _get_habits(network).fewest_frames
    shortest, longest = (max(each, fewest * pool) for each in (shortest, longest))
    expected = arguments.ceil_div(longest, pool)
    for lengths in [shortest, longest], [longest]:
        given = _count_frames(network, shapes, expected * pool, lengths)
    # Resampling suits a rate between two whole numbers, and frames that are lost at the ends.
    if abs(longest / given - pool) > 0.5 and abs(given - expected) > max(fewest, expected / 8):
        raise _broken(
            network,
            f"with time_pool={pool}, {longest} frames of features must give about {expected} "
            f"frames of logits, but it gave {given}",
        )


def check_gives_logits(network: Any, shapes: Shapes, frames: int) -> None:
    """Raise a ValueError if the network ends in a sigmoid, or its clip outputs do not.

    An untrained network's values do not show this. So a copy of it is pushed towards a logit
    below -1, and another towards one above 1, by Newton's method.
    """
    frames = max(frames, _get_habits(network).fewest_frames * network.time_pool)
    inputs = _make_inputs(network, shapes, frames, [frames] * 2)
    for sign, problem in {
        -1: "are never below -1, as after a sigmoid, a softmax, a tanh or a ReLU",
        1: "are never above 1, as after a log_softmax or a logsigmoid",
    }.items():
        with in_trial(pushed := copy.deepcopy(network)), torch.enable_grad():
            if not _reaches_sign(pushed, lambda net: _call(net, inputs, shapes), sign):
                problem = f"its frame outputs {problem}. Remove that last step, and return logits"
                raise _broken(network, problem)


def _reaches_sign(network: nn.Module, call: Callable[[nn.Module], Any], sign: int) -> bool:
    weights = [each for each in network.parameters() if each.requires_grad]
    for step in range(_NEWTON_STEPS):
        logits, probabilities = call(network)
        if probabilities is not None and ((probabilities - 0.5).abs() > 0.5 + _ROUNDING).any():
            problem = "its second output must be clip probabilities from 0 to 1, not logits"
            raise _broken(network, problem)
        if step and (sign * logits > 1 + _ROUNDING).any():
            return True
        if not logits.requires_grad:
            raise _broken(network, "its logits have no gradient, so nothing would be trained")
        found = torch.autograd.grad(logits.mean(), weights, allow_unused=True)
        pairs = [pair for pair in zip(weights, found, strict=True) if pair[1] is not None]
        norm = sum(float(gradient.square().sum()) for _, gradient in pairs)
        if not norm > 1e-20:  # The outputs have saturated.
            break
        for weight, gradient in pairs:
            weight.data.add_(gradient, alpha=(3 * sign - logits.mean().item()) / norm)
    return False


def _count_frames(network: nn.Module, shapes: Shapes, frames: int, lengths: list[int]) -> int:
    with in_trial(network), torch.no_grad():
        logits, _ = _call(network, _make_inputs(network, shapes, frames, lengths), shapes)
    if not logits.isfinite().all():
        raise _broken(network, "its logits are NaN or infinite before any training")
    return logits.shape[-1]


def _make_inputs(network: Any, shapes: Shapes, frames: int, lengths: list[int]) -> list[Tensor]:
    """The values are positive, so that they suit every scale of features."""
    channels = [] if shapes.audio_channels is None else [shapes.audio_channels]
    generator = torch.Generator().manual_seed(0)
    features = 1 - torch.rand(len(lengths), *channels, shapes.n_mels, frames, generator=generator)
    inputs = [features, torch.tensor(lengths)]
    if shapes.embedding_size is not None:
        size = arguments.ceil_div(frames, network.time_pool)
        inputs.append(torch.rand(len(lengths), shapes.embedding_size, size, generator=generator))
    return inputs


def _call(network: nn.Module, inputs: list[Tensor], shapes: Shapes) -> tuple[Tensor, Tensor | None]:
    """Call the network, and check the types and shapes of its outputs."""
    names = ", ".join(("features", "lengths", "embeddings")[: len(inputs)])
    call = f"({names}) with features {tuple(inputs[0].shape)} and lengths {inputs[1].tolist()}"
    try:
        result = network(*inputs)
    except Exception as error:  # The user's code can raise anything.
        raise _broken(network, f"the call {call} failed: {error}") from error
    parts: list[Any] = [*result] if isinstance(result, tuple | list) else [result, None]
    if len(parts) != 2 or not isinstance(parts[0], Tensor):
        got = f"{len(parts)} values" if len(parts) != 2 else f"a {type(parts[0]).__name__}"
        problem = f"it must return frame logits, alone or with clip probabilities, but gave {got}"
        raise _broken(network, problem)
    (logits, probabilities), leading = parts, (len(inputs[1]), shapes.n_classes)
    if logits.ndim != 3 or logits.shape[:2] != leading:
        raise _broken(
            network,
            f"its logits must be (clips, classes, frames), here {leading} and frames, "
            f"but the call {call} gave {tuple(logits.shape)}",
        )
    if probabilities is not None and (shape := getattr(probabilities, "shape", None)) != leading:
        got = f"a {type(probabilities).__name__}" if shape is None else str(tuple(shape))
        problem = f"its clip probabilities must be (clips, classes), here {leading}, but are {got}"
        raise _broken(network, problem)
    return logits, probabilities


@contextmanager
def in_trial(network: nn.Module) -> Iterator[None]:
    """A trial changes neither the statistics of a normalisation nor the random state."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        with torch.random.fork_rng(devices=[]), without_fused_attention():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _broken(network: nn.Module, problem: str) -> ValueError:
    return ValueError(f"the model {type(network).__name__} cannot be used: {problem}")
