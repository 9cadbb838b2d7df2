"""The settings of a run, and the comparison of two runs' settings."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, cast

from omegaconf import DictConfig, OmegaConf

from sed_aug import arguments
from sed_aug.models.registry import use_import_paths

AUTO = "auto"  # a value that `AutoSettings` derives from the training data
ABSENT: Any = object()  # the value of a key that is not there, which differs from None

Auto = Literal["auto"]
Section = Mapping[str, Any]  # the arguments of a class that the user can choose

# The keys under `data` that are arguments of the DataModule, and not of the source of the clips.
_LOADER_KEYS = (
    *("keep_gaps", "batch_size", "num_workers", "features_on", "keep_in_memory", "window_seconds"),
    *("quotas", "bucket_by_length", "balance_classes", "cache_dir", "embeddings", "pseudo_labels"),
)
_DEFAULT_FEATURES = "mel64", "auto"
_OPTIONAL_SECTIONS = "logger", "callbacks", "derived"  # which are not stored if they are empty
# These change the speed of a run or the files that it writes, but never a score.
_KEYS_WITHOUT_EFFECT = (
    *("assume_unseen", "derived", "overwrite", "preview", "resume"),
    *("aug.*.memory_mb", "data.cache_dir", "data.keep_in_memory", "data.num_workers"),
    *("trainer.default_root_dir", "trainer.enable_*", "trainer.log_every_n_steps"),
    *("logger", "trainer.logger", "trainer.num_sanity_val_steps", "trainer.profiler"),
)


@dataclass(frozen=True)
class OptimConfig:
    """The section `optim`: the optimiser and the weights of the losses."""

    lr: float = 3e-3  # the peak learning rate of AdamW
    encoder_lr: float | None = None  # the same for the network's `encoder`, if it differs
    weight_decay: float = 0.01
    schedule: Literal["cosine", "ramp"] = "cosine"
    warm_up: float = 0.1  # the fraction of the steps in which the learning rate rises
    weak_weight: float | Auto = 0.5  # the weight of the loss on clip labels
    weak_on_strong: bool = True  # whether clips with frame labels have that loss too
    pseudo_weight: float = 1.0  # the weight of the loss on pseudo-labels


@dataclass(frozen=True)
class ScoringConfig:
    """The section `scoring`: how frame scores become metrics."""

    median_seconds: float | Auto = 0.45  # the width of the median filter
    collar: float | Auto = 0.2  # the tolerance of event F1, in seconds
    threshold: float = 0.5  # the score above which the F1 metrics count a detection


@dataclass(frozen=True)
class TeacherConfig:
    """The section `teacher`, which turns on mean-teacher training."""

    decay: float = 0.999  # the EMA decay of the teacher's weights
    weight: float = 2.0  # the weight of the consistency loss
    warm_up: float = 0.25  # the fraction of the steps in which that weight rises
    scored: Literal["teacher", "student"] = "teacher"  # which is validated, tested and predicts


@dataclass(frozen=True)
class Invocation:
    """How a run was started. Checkpoints do not store this."""

    overrides: tuple[str, ...] = ()  # as the user typed them
    in_sweep: bool = False
    files: Mapping[str, str] = field(default_factory=dict)  # Hydra's, by path in the run folder
    config_dirs: tuple[str, ...] = ()  # the user's own
    features_file: str | None = None  # the choice in the group `features`

    @property
    def chose_features(self) -> bool:
        is_typed = any(key.partition(".")[0] == "features" for key in self.typed_keys)
        return is_typed or self.features_file not in _DEFAULT_FEATURES

    @property
    def typed_keys(self) -> list[str]:
        return [override.partition("=")[0].lstrip("+") for override in self.overrides]


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The settings of configs/train.yaml, with interpolations resolved. It is read-only throughout.

    The values in each section are checked by the class that is built from that section.
    """

    seed: int = 0
    task: Literal["detection", "tagging", "auto"] = "auto"
    monitor: str = AUTO
    checkpoint: str | None = None
    assume_unseen: bool = False
    overwrite: bool = False
    resume: bool = False
    teacher: TeacherConfig | None = None
    preview: int | None = None
    microphone: tuple[tuple[float, float], ...] | None = None
    data: Section
    optim: OptimConfig = OptimConfig()
    scoring: ScoringConfig = ScoringConfig()
    aug: Mapping[str, Section] = field(default_factory=dict)
    features: Section
    model: Section
    trainer: Section
    logger: Section | None = None
    callbacks: Section | None = None
    # The `reasons` for the values that replaced `auto`, the `lowest_sample_rate` of a recording
    # that can hold the sounds, the `class_bands` in hertz, and the `code_folders` in which the
    # user's own classes were found.
    derived: Section | None = None

    invocation: Invocation = field(default=Invocation(), compare=False, repr=False)
    _unresolved: Section | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        arguments.integer("seed", self.seed, 0, 2**32 - 1)
        for name in "assume_unseen", "overwrite", "resume":
            arguments.flag(name, getattr(self, name))
        for name in "data", "aug", "features", "model", "trainer":
            _check_section(name, getattr(self, name))
        for name in _KEYS:
            object.__setattr__(self, name, _freeze(getattr(self, name)))

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any], invocation: Invocation) -> "RunConfig":
        _refuse_unknown_keys("", settings, _KEYS)
        for name in "data", "features", "model", "trainer":
            _check_section(name, settings.get(name))
        values = dict(settings)
        for name, section_type in _TYPED_SECTIONS.items():
            if name in values and (name, values[name]) != ("teacher", None):
                _check_section(name, values[name])
                _refuse_unknown_keys(f"{name}.", values[name], _field_names(section_type))
                values[name] = section_type(**values[name])
        if values.get("checkpoint") is not None:
            values["checkpoint"] = str(values["checkpoint"])  # Hydra reads `3` as a number
        return cls(**values, invocation=invocation)

    @classmethod
    def from_hydra(cls, composed: DictConfig, invocation: Invocation) -> "RunConfig":
        """Convert a composed config. It may name registered classes as any release did."""
        unresolved = use_import_paths(OmegaConf.to_container(composed))
        if invocation.in_sweep:  # drop the overrides that are for other chains of the sweep
            steps = unresolved.get("aug", {}).items()
            unresolved["aug"] = {name: step for name, step in steps if "_target_" in step}
        resolved = OmegaConf.to_container(
            OmegaConf.create(unresolved), resolve=True, throw_on_missing=True
        )
        config = cls.from_dict(cast(dict[str, Any], resolved), invocation)
        object.__setattr__(config, "_unresolved", _freeze(unresolved))
        return config

    def to_dict(self) -> dict[str, Any]:
        """Return a plain copy, as config.yaml stores it."""
        names = (name for name in _KEYS if name not in _OPTIONAL_SECTIONS or getattr(self, name))
        return {name: _thaw(getattr(self, name)) for name in names}

    def to_hydra(self) -> DictConfig:
        """Return an editable copy, in which the interpolations of `from_hydra` follow the edits."""
        return OmegaConf.create(_thaw(self._unresolved) or self.to_dict())

    def get(self, key: str, default: Any = None) -> Any:
        """Return a plain copy of the value of a dotted key."""
        return select(self.to_dict(), key, default)

    def with_value(self, key: str, value: Any) -> "RunConfig":
        """Return a config in which a dotted key has another value."""
        node = settings = self.to_dict()
        *parents, name = key.split(".")
        for parent in parents:
            node = node[parent]
        node[name] = value
        return self.from_dict(settings, self.invocation)

    @property
    def chain_name(self) -> str:
        return name_chain(self.aug)

    @property
    def source_arguments(self) -> dict[str, Any]:
        """The part of `data` that describes the source of the clips."""
        others = (*_LOADER_KEYS, "keep_labels", "reviews")
        return {key: _thaw(value) for key, value in self.data.items() if key not in others}

    @property
    def loader_arguments(self) -> dict[str, Any]:
        """The part of `data` that the DataModule takes."""
        return {key: _thaw(value) for key, value in self.data.items() if key in _LOADER_KEYS}


def _field_names(config_type: type) -> list[str]:
    return [each.name for each in fields(config_type) if each.compare]


_KEYS = _field_names(RunConfig)
_TYPED_SECTIONS = {"optim": OptimConfig, "scoring": ScoringConfig, "teacher": TeacherConfig}


def _check_section(name: str, value: Any) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a group of settings, got {value!r}")


def _refuse_unknown_keys(prefix: str, settings: Mapping[str, Any], known: list[str]) -> None:
    if unknown := sorted(set(map(str, settings)) - set(known)):
        raise ValueError(f"there is no setting {prefix}{unknown[0]}, only {', '.join(known)}")


def _freeze(node: Any) -> Any:
    if isinstance(node, Mapping):
        return MappingProxyType({key: _freeze(value) for key, value in node.items()})
    return tuple(map(_freeze, node)) if isinstance(node, list | tuple) else node


def _thaw(node: Any) -> Any:
    if is_dataclass(node):
        node = vars(node)
    if isinstance(node, Mapping):
        return {key: _thaw(value) for key, value in node.items()}
    return list(map(_thaw, node)) if isinstance(node, list | tuple) else node


def select(settings: Any, key: str, default: Any = ABSENT) -> Any:
    """Return the value of a dotted key in plain settings."""
    for name in key.split("."):
        if not isinstance(settings, Mapping) or name not in settings:
            return default
        settings = settings[name]
    return settings


def select_stored_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out the loggers. Their settings can hold a key, and a checkpoint is passed on."""
    trainer = {key: value for key, value in settings.get("trainer", {}).items() if key != "logger"}
    kept = {key: value for key, value in settings.items() if key != "logger"}
    return kept | {"trainer": trainer}


def name_chain(steps: Iterable[str]) -> str:
    return "+".join(steps) or "none"


class ChangedSetting(NamedTuple):
    """A dotted key whose values differ. A value is `ABSENT` where the key is missing."""

    key: str
    old: Any
    new: Any

    @property
    def is_missing_option(self) -> bool:
        """Whether one run lacks a key such as `seed` or `optim.lr`, as older releases can.

        A key that is missing further down, as in a map of class names, is a real difference.
        """
        return (self.old is ABSENT or self.new is ABSENT) and self.key.count(".") < 2

    @property
    def values(self) -> tuple[Any, Any]:
        """The old and the new value, with None for a missing key."""
        return None if self.old is ABSENT else self.old, None if self.new is ABSENT else self.new


def find_changes(
    old: Mapping[str, Any], new: Mapping[str, Any], ignore: Iterable[str] = ()
) -> list[ChangedSetting]:
    """Compare the plain settings of two runs, and return the differences that can affect a score.

    The order of keys is not compared. `ignore` is as for `affects_scores`.
    """

    def compare(prefix: str, old: Any, new: Any) -> Iterator[ChangedSetting]:
        for name in {**old, **new}:
            values = old.get(name, ABSENT), new.get(name, ABSENT)
            if all(isinstance(value, Mapping) for value in values):
                yield from compare(f"{prefix}{name}.", *values)
            elif values[0] != values[1]:
                yield ChangedSetting(f"{prefix}{name}", *values)

    patterns = tuple(ignore)
    return [change for change in compare("", old, new) if affects_scores(change.key, patterns)]


def affects_scores(key: str, ignore: Iterable[str] = ()) -> bool:
    """Whether a dotted key can change a score, and is not in a key or pattern of `ignore`."""
    patterns = (*_KEYS_WITHOUT_EFFECT, *ignore)
    return not any(fnmatchcase(f"{key}.", f"{pattern}.*") for pattern in patterns)
