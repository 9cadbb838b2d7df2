"""The files of a run."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sed_aug.data.corpus import SUPERVISIONS
from sed_aug.storage import replacing
from sed_aug.training.idle_settings import is_idle
from sed_aug.training.stored_model import read_model, upgrade_settings

RESULTS_VERSION = 1
_MAY_CHANGE_ON_RESUME = "microphone", "trainer.max_epochs", "trainer.max_time"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "best.ckpt"
        self.last = path / "last.ckpt"
        self.results = path / "metrics.json"
        self.config = path / "config.yaml"
        self.earlier = path / "being_replaced"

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
        folders, names = (self.path, self.earlier), ("", self.best.name, self.last.name)
        replaced = [(folder / name).resolve() for folder in folders for name in names]
        if source is not None and Path(str(source)).resolve() in replaced:
            raise ValueError(f"this run would replace {source}: give it another hydra.run.dir")
        return None

    def begin(self, settings: dict[str, Any], resumes: bool) -> None:
        """A finished run moves to `earlier`, so that one which fails at once loses no model."""
        if self.results.exists() and not resumes:
            self.drop_earlier()
            self.earlier.mkdir(exist_ok=True)
            for path in filter(Path.exists, self._kept()):
                path.replace(self.earlier / path.name)
        for path in [self.results] if resumes else [self.last, self.best]:
            path.unlink(missing_ok=True)
        with replacing(self.config) as partial:
            OmegaConf.save(settings, partial)

    def drop_earlier(self) -> None:
        if self.earlier.is_dir():
            for path in self._kept():
                (self.earlier / path.name).unlink(missing_ok=True)
            with suppress(OSError):  # it holds files that are not ours
                self.earlier.rmdir()

    def _kept(self) -> list[Path]:
        return [self.best, self.last, self.config, self.path / "logs/metrics.csv", self.results]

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
        settings = upgrade_settings(settings)
        # It numbers the groups, and comparing key by key would miss it.
        quotas = settings.get("data", {}).get("quotas") or {}
        yield "the order of the sources", [name for name in quotas if name not in SUPERVISIONS]
        yield "the chain", "+".join(settings.get("aug", {})) or "none"
    for name, value in settings.items():
        if isinstance(value, dict):
            yield f"{prefix}{name}", "set"
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
