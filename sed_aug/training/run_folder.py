"""The files of a run, and the rules that keep them from being lost."""

import filecmp
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import Any

from sed_aug.storage import atomic_write, lock_folder, refuse_to_replace

RESULTS_VERSION = 1
BEST, LAST, RESULTS, LOG = "best.ckpt", "last.ckpt", "metrics.json", "train_sed.log"
# The files are copied and moved in this order, because the last two show how far a run has come.
_FILES = (
    *("config.yaml", "splits.tsv", LOG, "logs/metrics.csv", "logs/hparams.yaml"),
    *("psd_roc.png", "detections.png", "confusion.png", "previews/epoch_*_batch_*.png"),
    *("best.tuning*.json", "last.tuning*.json", BEST, LAST, RESULTS),
)
_UNFINISHED = ".unfinished"  # marks the files beside it as those of a run that has begun
_LOG_FORMAT = "[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"
_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"),
    *("OMPI_COMM_WORLD_RANK", "JSM_NAMESPACE_RANK"),
)


def is_later_rank() -> bool:
    """Whether Lightning, torchrun or a cluster started this process as a rank above 0."""
    return any(os.environ.get(name, "0") not in ("", "0") for name in _RANK_VARIABLES)


class RunFolder:
    """The folder of one run.

    A run that replaces files, or extends a finished run, works in a staging subfolder, and moves
    its files up when it has finished. So a run that fails leaves the earlier files as they were.

    Args:
        extra_files: The text of other files of the run, by their paths in the folder.

    Attributes:
        working: Where the run writes. Later ranks learn it when the checkpoints are set up.
        resumed: The checkpoint from which the run continues, if any.
    """

    def __init__(
        self, path: Path, resume: bool, overwrite: bool, extra_files: Mapping[str, str]
    ) -> None:
        self.path = self.working = path
        self.resume, self.overwrite = resume, overwrite
        self.resumed: Path | None = None
        self._staging = path / "unfinished_run"
        self._extra_files = extra_files
        self._log = MemoryHandler(capacity=1)  # keeps its records until it has a target

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Lock the folder, and refuse at once if the run would replace what is there."""
        with ExitStack() as stack:
            if is_later_rank():
                self._prepare_later_rank()
            else:
                stack.enter_context(lock_folder(self.path))
                stack.callback(self._discard_unused_staging)
                stack.callback(self._close_log)
                logging.root.addHandler(self._log)
                self._prepare()
            yield

    def refuse_own_checkpoint(self, source: str) -> None:
        folders = self.path, self._staging
        replaced = [(folder / name).resolve() for folder in folders for name in ("", BEST, LAST)]
        if Path(source).resolve() in replaced:
            raise ValueError(
                f"this run would replace {source}: give it another folder (hydra.run.dir)"
            )

    def begin(self, config: str, splits: str) -> None:
        """Write config.yaml and splits.tsv. Call this when all checks have passed."""
        if self.resumed is None:
            self._delete_run(self._staging)
            if (self.working / _UNFINISHED).exists():
                self._delete_run(self.working)
        self.working.mkdir(exist_ok=True)
        (self.working / _UNFINISHED).touch()
        files = {**self._extra_files, "config.yaml": config}
        if splits and not (self.working / "splits.tsv").exists():
            files["splits.tsv"] = splits
        for name, text in files.items():
            with atomic_write(self.working / name) as temporary:
                temporary.write_text(text, "utf-8", "backslashreplace")
        handler = logging.FileHandler(self.working / LOG, encoding="utf-8")
        handler.setFormatter(logging.Formatter(_LOG_FORMAT))
        self._log.setTarget(handler)

    def finish(self, results: dict[str, Any]) -> None:
        self._close_log()
        with atomic_write(self.working / RESULTS) as temporary:
            temporary.write_text(json.dumps(results, indent=2) + "\n")
        self._promote_finished_staging()
        (self.path / _UNFINISHED).unlink(missing_ok=True)

    def _prepare(self) -> None:
        self._promote_finished_staging()
        (self.path / ".hydra").mkdir(exist_ok=True)  # so that `compare` can find a failed run
        self._find_resumed()
        if self.resumed is None:
            if self._needs_overwrite():
                self.working = self._staging
        elif self.resumed.parent == self._staging:
            self.working = self._staging
        elif (self.path / RESULTS).exists():
            self.working = self._staging
            self._delete_run(self._staging)
            for file in self._list_files(self.path)[:-1]:
                with atomic_write(self._staging / file.relative_to(self.path)) as temporary:
                    shutil.copyfile(file, temporary)

    def _prepare_later_rank(self) -> None:
        """A later rank writes nothing, and must not mistake the first rank's files for old ones."""
        self._find_resumed()
        # Without hydra.run.dir, its folder is the working directory.
        if self.resumed is None and not self.overwrite and self.path != Path.cwd():
            self._refuse_earlier_run()

    def _find_resumed(self) -> None:
        candidates = (self._staging / LAST, self.path / LAST) if self.resume else ()
        self.resumed = next(filter(Path.exists, candidates), None)

    def _needs_overwrite(self) -> bool:
        """Whether a new run would replace files. It raises if that is not allowed."""
        present = [file for file in self._list_files(self.path) if file.stat().st_size]
        if (self.path / _UNFINISHED).exists():  # the other files are of a run that failed early
            protected = (LAST, RESULTS) if self.resume else (BEST, LAST, RESULTS)
            present = [file for file in present if file.name in protected]
        if not self.overwrite:
            self._refuse_earlier_run()
            refuse_to_replace(present, "overwrite=true")
        return bool(present)

    def _refuse_earlier_run(self) -> None:
        can_resume = (self.path / LAST).exists() or (self._staging / LAST).exists()
        if (self.path / RESULTS).exists() and (can_resume or (self.path / BEST).exists()):
            state = "a finished run" + (" with no last.ckpt to resume from" if self.resume else "")
            raise FileExistsError(
                f"{self.path} holds {state}: choose another folder, or add overwrite=true to "
                "replace it"
            )
        if can_resume:
            raise FileExistsError(
                f"{self.path} holds a run that has not finished: add resume=true to continue "
                "it, or overwrite=true to start again"
            )

    def _promote_finished_staging(self) -> None:
        """Move the files up, which needs no disk space. The next run completes a partial move."""
        if not (self._staging / RESULTS).exists():
            return
        if (self._staging / _UNFINISHED).exists():
            self._delete_run(self.path)
            (self._staging / _UNFINISHED).unlink()
        for file in self._list_files(self._staging):
            target = self.path / file.relative_to(self._staging)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)
        self._delete_run(self._staging)

    def _discard_unused_staging(self) -> None:
        """Delete what a failed run left in the subfolder, unless it is worth resuming."""
        new, old = self._staging / LAST, self.path / LAST
        has_progressed = new.exists() and not (old.exists() and filecmp.cmp(new, old, False))
        if not has_progressed and not (self._staging / RESULTS).exists():
            self._delete_run(self._staging)

    def _list_files(self, folder: Path) -> list[Path]:
        return [file for name in (*self._extra_files, *_FILES) for file in folder.glob(name)]

    def _delete_run(self, folder: Path) -> None:
        for file in reversed(self._list_files(folder)):
            file.unlink()
        (folder / _UNFINISHED).unlink(missing_ok=True)
        for name in ("logs", "previews", ".hydra", "") if folder == self._staging else ():
            with suppress(OSError):  # it is not there, or holds files that are not ours
                (folder / name).rmdir()

    def _close_log(self) -> None:
        logging.root.removeHandler(self._log)
        target = self._log.target
        with suppress(OSError):  # a full disk is reported by the more important writes
            self._log.close()
            if target is not None:
                target.close()
