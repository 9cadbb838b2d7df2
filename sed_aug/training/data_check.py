"""Loading a config's data as training does, but gathering the faults."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from sed_aug.data import Corpus
from sed_aug.data.audio_file import AudioFile
from sed_aug.data.corpus import SPLITS
from sed_aug.data.findings import Findings
from sed_aug.data.suspects import note_suspects
from sed_aug.features.folders import audio_files
from sed_aug.training.assembly import Assembly, corpus_settings
from sed_aug.training.learner import learner


class Checked(NamedTuple):
    corpus: Corpus  # as much of it as could be loaded
    files: Iterable[Path]
    findings: Findings


def check_data(config: DictConfig) -> Checked:
    settings = cast(
        dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    )
    source, findings = corpus_settings(settings["data"]), Findings()
    build = instantiate(source, _convert_="all", _partial_=True)
    gathers = "findings" in inspect.signature(build).parameters
    try:
        corpus = build(findings=findings) if gathers else build()
    except ValueError as error:
        if gathers:  # then the fault is in the settings
            raise
        for line in str(error).splitlines():
            findings.error("faults in the data", line)
        corpus = Corpus([], {})
    note_suspects(corpus, _label_seconds(settings, corpus, findings), findings)
    sounds = (clip.audio for clips in corpus.splits.values() for clip in clips)
    files = list(dict.fromkeys(each.path for each in sounds if isinstance(each, AudioFile)))
    if not gathers and "root" in source:  # scenes are mixed from the files
        files = files or audio_files(Path(str(source["root"])))
    return Checked(corpus, files, findings)


def loaded(source: Callable[[], Corpus], **settings: Any) -> Corpus:
    """Stands in for the config's source, so that the audio is not decoded a second time."""
    return source()


def _label_seconds(settings: dict[str, Any], corpus: Corpus, findings: Findings) -> float | None:
    """Builds all that training builds on the corpus, and notes what it would refuse."""
    data = settings["data"] | {"_target_": f"{__name__}.loaded", "source": lambda: corpus}
    if not corpus.classes:
        return None
    seconds = None
    try:
        parts = Assembly(OmegaConf.create(settings | {"data": data}, flags={"allow_objects": True}))
        seconds = parts.data.label_seconds
        learner(parts)
        for split in SPLITS:
            parts.data.clips(split)
    except (ValueError, OSError, InstantiationException) as error:
        if not findings.errors:  # otherwise this may only follow from those
            cause = error.__cause__ if isinstance(error, InstantiationException) else None
            findings.error("settings that do not fit the data", cause or error)
    return seconds
