"""The files of a run."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sed_aug.storage import replacing
from sed_aug.training.idle_settings import is_idle
from sed_aug.training.stored_model import read_model

RESULTS_VERSION = 1
_MAY_CHANGE_ON_RESUME = "microphone", "trainer.max_epochs", "trainer.max_time"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "best.ckpt"
        self.last = path / "last.ckpt"
        self.results = path / "metrics.json"
        self.config = path / "config.yaml"

    def checkpoint_to_resume(
        self, settings: dict[str, Any], classes: Sequence[str], resume: bool
    ) -> Path | None:
        """Refuses to go on with other settings, or to start anew over a model that is wanted."""
        if resume and self.last.exists():
            old = OmegaConf.to_container(OmegaConf.load(self.config))
            changes = list(_changes(dict(_leaves(old)), dict(_leaves(settings))))
            if (trained := read_model(self.last).classes) != list(classes):
                changes.append(f"the classes were {trained} and are {list(classes)}")
            if changes:
                raise ValueError(f"cannot resume {self.path}, since {'; '.join(changes[:5])}")
            return self.last
        if self.last.exists() and not self.results.exists():
            raise ValueError(
                f"{self.path} holds a run that has not finished: add resume=true to go on "
                "with it, or delete its last.ckpt to start again"
            )
        if resume and self.best.exists() and self.results.exists():
            raise ValueError(f"{self.path} holds a finished run with no last.ckpt to resume from")
        source = settings.get("checkpoint")
        replaced = [path.resolve() for path in (self.path, self.best, self.last)]
        if source is not None and Path(str(source)).resolve() in replaced:
            raise ValueError(f"this run would replace {source}: give it another hydra.run.dir")
        return None

    def begin(self, settings: dict[str, Any], resumes: bool) -> None:
        """Leaves a finished run that is to be replaced until `make_room`."""
        if resumes or not self.results.exists():
            self._take_over(settings, resumes)

    def make_room(self, settings: dict[str, Any]) -> None:
        if self.results.exists():
            self._take_over(settings, resumes=False)

    def _take_over(self, settings: dict[str, Any], resumes: bool) -> None:
        stale = [self.results] if resumes else [self.last, self.best, self.results]
        for path in stale:
            path.unlink(missing_ok=True)
        with replacing(self.config) as partial:
            OmegaConf.save(settings, partial)

    def write_results(self, results: dict[str, Any]) -> None:
        with replacing(self.results) as partial:
            partial.write_text(json.dumps({"version": RESULTS_VERSION, **results}, indent=2) + "\n")


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in old | new:
        is_of_a_later_release = key not in old and key.count(".") < 2 and "trainer." not in key
        is_free = is_of_a_later_release or is_idle(key, _MAY_CHANGE_ON_RESUME)
        if old.get(key) != new.get(key) and not is_free:
            yield f"{key} was {old.get(key)!r} and is {new.get(key)!r}"


def _leaves(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if prefix == "":
        yield "the chain", "+".join(settings.get("aug", {})) or "none"
    for name, value in settings.items():
        if isinstance(value, dict):
            yield f"{prefix}{name}", "set"
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
