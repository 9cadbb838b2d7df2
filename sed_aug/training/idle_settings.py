"""The settings that change a run's speed or what it writes, and never a score."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

_IDLE = (
    "assume_unseen",
    "data.cache_dir",
    "data.keep_in_memory",
    "data.num_workers",
    "derived",
    "overwrite",
    "preview",
    "resume",
    "trainer.default_root_dir",
    "trainer.enable_*",
    "trainer.log_every_n_steps",
    "trainer.num_sanity_val_steps",
    "trainer.profiler",
)


def is_idle(key: str, also: Iterable[str] = ()) -> bool:
    """Whether a dotted `key` is one of them, or of the patterns in `also`, or lies inside one."""
    return any(fnmatchcase(f"{key}.", f"{pattern}.*") for pattern in (*_IDLE, *also))
