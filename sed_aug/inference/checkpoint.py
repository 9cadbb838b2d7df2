"""Building the front end and the network that a checkpoint describes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from sed_aug import arguments, features
from sed_aug.configured import make_importable
from sed_aug.data.measurements import Band
from sed_aug.models.checkpoint import StoredModel, read_model
from sed_aug.models.protocol import Shapes, measure_frames
from sed_aug.models.registry import find_untrusted, without_download


class TrainedModel(NamedTuple):
    """A trained model, and the settings of its run that prediction needs."""

    front_end: features.FrontEnd
    network: nn.Module
    time_pool: int
    classes: list[str]
    clip_seconds: float
    embedding_size: int | None
    scoring: dict[str, Any]
    channel: int | None
    channels: int | None  # their number, if the run kept them
    path: Path
    lowest_sample_rate: float  # of a recording that can hold the model's sounds
    bands: dict[str, Band]  # of each class
    is_tagger: bool


def open_checkpoint(path: str | Path, trust: bool = False) -> TrainedModel:
    """Open a checkpoint or a run folder. Only registered classes are built, unless `trust`."""
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    stored = read_model(path)
    try:
        return _build_model(stored, arguments.flag("trust", trust))
    except KeyError as error:
        raise ValueError(f"{stored.path} lacks the entry {error}") from error
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"cannot use {stored.path}: {error}") from error
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ or error
        hint = (
            "\nIf your own code has moved, run this in its folder" if "locat" in str(error) else ""
        )
        raise ValueError(f"cannot build the model of {stored.path}: {cause}{hint}") from error


def _build_model(stored: StoredModel, trust: bool) -> TrainedModel:
    settings, classes = stored.settings, stored.classes
    if trust:
        make_importable(settings.get("derived", {}).get("code_folders", []))
    front_end, model = _build(settings["features"], trust), settings["model"]
    network = _build(
        without_download(model), trust, n_mels=front_end.n_mels, n_classes=len(classes)
    )
    sizes = model.get("audio_channels"), model.get("embedding_size")
    is_tagger = settings.get("task") == "tagging"
    time_pool = measure_frames(network, Shapes(front_end.n_mels, len(classes), *sizes), is_tagger)
    network.load_state_dict(stored.weights)
    derived, whole = settings.get("derived", {}), _find_band(front_end)
    # Without a measurement, the sounds are assumed to fill the front end's band.
    lowest_rate = derived.get("lowest_sample_rate")
    if lowest_rate is None:
        lowest_rate = 2 * whole.centre if whole else 0
    bands = dict.fromkeys(classes, whole or Band(0, front_end.sample_rate / 2))
    for name, (low, high) in (derived.get("class_bands") or {}).items():
        low = arguments.number("class_bands", low, low=0)
        bands[name] = Band(low, arguments.number("class_bands", high, low=low))
    return TrainedModel(
        front_end,
        network,
        time_pool,
        classes,
        stored.clip_seconds,
        model.get("embedding_size"),
        settings.get("scoring", {}),
        settings.get("data", {}).get("channel"),
        model.get("audio_channels"),
        stored.path,
        arguments.number("lowest_sample_rate", lowest_rate, low=0),
        bands,
        is_tagger,
    )


def _find_band(front_end: features.FrontEnd) -> Band | None:
    """Return the frequencies that a log-mel front end hears."""
    mel = next((part for part in front_end.modules() if isinstance(part, features.LogMel)), None)
    if mel is None:
        return None
    # The band is one bin wider at each end, because a filter has no weight at its very edges.
    bins = mel.filters.any(0).nonzero()[:, 0].tolist() or [0]
    hertz = mel.sample_rate / mel.n_fft
    return Band(max(bins[0] - 1, 0) * hertz, min((bins[-1] + 1) * hertz, mel.sample_rate / 2))


def _build(node: Mapping[str, Any], trust: bool, **extra: Any) -> Any:
    from hydra.utils import instantiate

    if not trust and (name := find_untrusted(node)) is not None:
        raise ValueError(
            f"it asks for {name!r}, which is not one of sed_aug's front ends and models, and could "
            "run any code. If you trust its source, pass --trust (trust=True in Python)"
        )
    return instantiate({**node, "_target_": node["_target_"]}, _convert_="all", **extra)
