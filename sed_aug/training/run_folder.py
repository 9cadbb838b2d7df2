"""The files of a run."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sed_aug.storage import replacing

RESULTS_VERSION = 1
_MAY_CHANGE_ON_RESUME = (
    *("resume.", "microphone.", "preview.", "trainer.max_epochs.", "trainer.enable_progress_bar."),
    *("trainer.max_time.", "data.num_workers.", "data.keep_in_memory.", "data.cache_dir."),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.last = path / "last.ckpt"
        self.results = path / "metrics.json"
        self.config = path / "config.yaml"

    def checkpoint_to_resume(self, settings: dict[str, Any], resume: bool) -> Path | None:
        """Refuses to go on with other settings, or to overwrite a run that has not finished."""
        if not self.last.exists():
            return None
        if not resume:
            if not self.results.exists():
                raise ValueError(
                    f"{self.path} holds a run that has not finished: add resume=true to go on "
                    "with it, or delete its last.ckpt to start again"
                )
            return None
        old = dict(_leaves(OmegaConf.to_container(OmegaConf.load(self.config))))
        new = dict(_leaves(settings))
        changes = [
            f"{key} was {old.get(key)!r} and is {new.get(key)!r}"
            for key in old | new
            # Outside the chain, a key that only one side has comes from another release.
            if (key in old and key in new) or key.startswith("aug.")
            if old.get(key) != new.get(key) and not f"{key}.".startswith(_MAY_CHANGE_ON_RESUME)
        ]
        if changes:
            raise ValueError(f"cannot resume {self.path}, since {'; '.join(changes[:5])}")
        return self.last

    def begin(self, settings: dict[str, Any], resumes: bool) -> None:
        stale = [self.results] if resumes else [self.last, self.path / "best.ckpt", self.results]
        for path in stale:
            path.unlink(missing_ok=True)
        with replacing(self.config) as partial:
            OmegaConf.save(settings, partial)

    def write_results(self, results: dict[str, Any]) -> None:
        with replacing(self.results) as partial:
            partial.write_text(json.dumps({"version": RESULTS_VERSION, **results}, indent=2) + "\n")


def _leaves(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if prefix == "":
        yield "the chain", "+".join(settings.get("aug", {})) or "none"
    for name, value in settings.items():
        if isinstance(value, dict):
            yield f"{prefix}{name}", "set"
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
