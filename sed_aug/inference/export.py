"""Writing a trained model as one ONNX file, which goes from samples to `predict`'s frame scores."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sed_aug import arguments
from sed_aug.arguments import ceil_div
from sed_aug.extras import import_extra
from sed_aug.features import LogMel
from sed_aug.inference.predictor import Predictor
from sed_aug.inference.tracing import trace_to_onnx
from sed_aug.models.checkpoint import read_model
from sed_aug.models.protocol import call_network
from sed_aug.storage import atomic_write, refuse_to_replace

EXPORT_VERSION = 1
LARGEST_N_FFT = 8192  # The DFT is a matrix, which then takes 270 MB when the file is loaded.
TOLERANCE = 1e-3
# The clips and the windows of the input that is traced, and of those that check the graph.
_TRACED, _CHECKED = (2, 1.7), ((1, 0.04), (3, 0.63), (1, 1), (2, 2.31))


def export_onnx(
    checkpoint: str | Path, output: str | Path, *, trust: bool = False, overwrite: bool = False
) -> None:
    """Write a trained model, with its front end, as one ONNX file.

    The graph takes `samples` (clips, N), or (clips, channels, N), at the model's sample rate. It
    gives `scores` (clips, classes, frames), which are those of `Predictor.scores`. A tagger also
    gives `clip_scores` (clips, classes). The file is written only after onnxruntime has given the
    same scores for several lengths and batch sizes.

    Args:
        checkpoint: A checkpoint that `sed-aug train` wrote, or the folder of its run.
        output: The file to write.
        trust: As for `Predictor`.
        overwrite: Whether to replace `output` if it exists.

    Raises:
        ValueError: If the front end or the network cannot be exported. No file is left.

    Examples:
        >>> from sed_aug.inference import export_onnx
        >>> export_onnx("run", "model.onnx")  # doctest: +SKIP
    """
    onnx, runtime = (import_extra(name, "onnx", "export") for name in ("onnx", "onnxruntime"))
    if (output := Path(output)).suffix.lower() != ".onnx" or output.is_dir():
        raise ValueError(f"the output must be a file whose name ends in .onnx, got {output}")
    if not arguments.flag("overwrite", overwrite):
        refuse_to_replace([output], "--overwrite (overwrite=True in Python)")
    if read_model(checkpoint).settings.get("model", {}).get("embedding_size"):
        raise ValueError(
            "a model that was trained with data.embeddings cannot be exported, because it needs "
            "more than samples"
        )
    model = Predictor(checkpoint, trust=trust)
    front_end = _FrontEndGraph(model)
    parts = (type(part).__name__ for part in model.front_end.modules())
    with _refuse_by_name(f"the front end {'/'.join(parts)}"):
        for part in model.front_end.modules():
            if isinstance(part, LogMel) and part.n_fft > LARGEST_N_FFT:
                raise ValueError(f"n_fft must be at most {LARGEST_N_FFT}, got {part.n_fft}")
        _trace(front_end, model)
    with _refuse_by_name(f"the model {type(model.network).__name__}"):
        graph = onnx.load_from_string(_trace(_ScoringGraph(model), model))
        onnx.helper.set_model_props(graph, _describe(model))
        content = graph.SerializeToString()
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # An error is raised, and need not be printed too.
        _check(runtime.InferenceSession(content, options, ["CPUExecutionProvider"]), model)
    with atomic_write(output) as temporary:
        temporary.write_bytes(content)


class _FrontEndGraph(nn.Module):
    """Cuts clips into the windows of `streaming.cut_windows`, and computes their features."""

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.front_end = model.front_end
        self.frame = model._label_samples
        self.size, self.hop = model._window_frames, model._hop_frames

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        total: Any = samples.shape[-1]  # In a trace, a size is a tensor.
        size, hop = self.size * self.frame, self.hop * self.frame
        starts = torch.arange(ceil_div((total - size).clamp(min=0), hop) + 1) * hop
        positions = starts[:, None] + torch.arange(total.clamp(max=size))
        windows = pad(samples, (0, size))[..., positions]
        if samples.ndim == 3:
            windows = windows.transpose(1, 2)
        lengths = (total - starts).clamp(max=size).repeat(samples.shape[0])
        return self.front_end(windows.flatten(0, 1), lengths)


class _ScoringGraph(nn.Module):
    """What `Predictor.scores` does piece by piece, for whole clips and in operations of ONNX."""

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.windows, self.network = _FrontEndGraph(model), model.network
        self.median_frames, self.is_tagger = model.median_frames, model.is_tagger

    def forward(self, samples: Tensor) -> tuple[Tensor, ...]:
        features, lengths = self.windows(samples)
        pool: Any = self.network.time_pool
        valid: Any = ceil_div(lengths, pool).clamp(min=1)
        features = pad(features, (0, pool))[..., : valid.max() * pool]
        logits, probabilities = call_network(self.network, features, lengths)
        scores = logits.float().sigmoid()
        clips, classes = samples.shape[0], len(self.median_frames)
        scores = scores.reshape(clips, -1, classes, scores.shape[-1]).transpose(1, 2)
        scores = self._filter(self._cross_fade(scores, valid[: scores.shape[2]]))
        scores = scores[..., : ceil_div(samples.shape[-1], self.windows.frame)]
        clip_scores = probabilities.float().reshape(clips, -1, classes).amax(1)
        return (scores, clip_scores) if self.is_tagger else (scores,)

    def _cross_fade(self, scores: Tensor, valid: Tensor) -> Tensor:
        """Join (clips, classes, windows, frames) as `streaming.cross_fade` does."""
        hop, overlap = self.windows.hop, self.windows.size - self.windows.hop
        last: Any = valid.shape[0] - 1
        times = torch.arange(last * hop + valid[-1].maximum(overlap * (last > 0)))
        window = (times // hop).minimum(last)
        frame = times - window * hop

        def read(window: Tensor, frame: Tensor) -> Tensor:
            places = window * scores.shape[-1] + frame.minimum(valid[window] - 1)
            return scores.flatten(2)[..., places]

        own, earlier = read(window, frame), read((window - 1).clamp(min=0), frame + hop)
        falling = (torch.pi / 2 * (frame + 0.5) / max(overlap, 1)).cos().square()
        return own + falling.where((window > 0) & (frame < overlap), 0) * (earlier - own)

    def _filter(self, scores: Tensor) -> Tensor:
        """Apply each class's median filter, as `metrics.median_filter` does."""
        frames, rows = scores.shape[-1], dict[int, Tensor]()
        for width in set(self.median_frames):
            classes = [row for row, own in enumerate(self.median_frames) if own == width]
            places = (torch.arange(frames)[:, None] + torch.arange(width) - width // 2) % (
                2 * frames
            )
            around = scores[:, classes][..., places.minimum(2 * frames - 1 - places)]
            medians = around.topk(width // 2 + 1).values[..., -1]
            rows |= {row: medians[:, at] for at, row in enumerate(classes)}
        return torch.stack([rows[row] for row in sorted(rows)], 1)


def _trace(graph: nn.Module, model: Predictor) -> bytes:
    example = torch.from_numpy(_make_sounds(model, *_TRACED))
    axes = {"samples": {0: "clips", example.ndim - 1: "N"}, "scores": {0: "clips", 2: "frames"}}
    if model.is_tagger:
        axes["clip_scores"] = {0: "clips"}
    return trace_to_onnx(graph, example, axes)


def _check(session: Any, model: Predictor) -> None:
    for clips, windows in _CHECKED:
        samples = _make_sounds(model, clips, windows)
        expected = [np.stack([model.scores(clip).scores for clip in samples])]
        if model.is_tagger:
            expected.append(np.array([[*model.clip_scores(clip).values()] for clip in samples]))
        if not all(map(_are_close, session.run(None, {"samples": samples}), expected)):
            raise ValueError(
                f"for samples of shape {samples.shape}, the graph gives other scores than predict. "
                "That happens if the code of the model or its front end turns a size or a tensor "
                "into a Python number, or branches on one"
            )


def _are_close(scores: np.ndarray, expected: np.ndarray) -> bool:
    # Most scores are tiny, and would pass whatever the graph had computed.
    allowed = np.minimum(TOLERANCE, 1e-6 + 0.02 * np.minimum(expected, 1 - expected))
    return scores.shape == expected.shape and bool((abs(scores - expected) <= allowed).all())


def _make_sounds(model: Predictor, clips: int, windows: float) -> np.ndarray:
    """Return noise whose level changes, with a tone that glides."""
    samples = max(round(windows * model.window_seconds * model.sample_rate), 1)
    shape = clips, *([] if model.channels is None else [model.channels])
    rng, progress = np.random.default_rng(0), np.arange(samples) / samples
    level = 10 ** (np.sin(rng.uniform(5, 20, (*shape, 1)) * progress) - 2)
    tone = np.sin(samples * progress**2) * level[..., ::-1]
    return (rng.standard_normal((*shape, samples)) * level + tone).astype(np.float32)


def _describe(model: Predictor) -> dict[str, str]:
    metadata = {
        "sed_aug_version": EXPORT_VERSION,
        "classes": model.classes,
        "sample_rate": model.sample_rate,
        "frame_seconds": model.label_seconds,
        "window_seconds": model.window_seconds,
        "channel": model.channel,
        "postprocessing": model.describe_postprocessing(),
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}


@contextmanager
def _refuse_by_name(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code, torch and onnxruntime each have their own.
        cause = str(error).strip().partition("\n")[0][:500]
        raise ValueError(f"{part} cannot be exported to ONNX: {cause}") from error
