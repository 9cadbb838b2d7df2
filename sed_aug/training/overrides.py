"""From overrides such as `aug=shift+mixup` to a config: chains, quoting and error messages."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import (
    ConfigCompositionException,
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from sed_aug.configured import CONFIGS, config_names, open_config_dir, split_chain, unknown_name
from sed_aug.training.config import Invocation, RunConfig

_JOINED_GROUPS = "aug/", "callbacks/", "logger/"
_NOT_ASCII = re.compile(r"(?<![^\[{,:])[^\[\]{},:]*[^\x00-\x7f][^\[\]{},:]*")
_PATH_KEY = re.compile(
    r"\+*(\w+\.)*(root|audio|folder|checkpoint|reviews|background|dir|cache_dir)"
)


def compose_config(overrides: Sequence[Any], config_dir: str | Path | None = None) -> RunConfig:
    """Return the config that `sed-aug train` makes of these overrides, without running Hydra."""
    for override in overrides:
        if not isinstance(override, str):
            raise TypeError(f"an override must be a string such as 'seed=1', got {override!r}")
        if override.startswith(("-", "hydra.run.", "hydra.sweep.")):
            raise ValueError(
                f"{override} is only for the command line: use output=, config_dir= or a loop"
            )
    folders = [] if config_dir is None else [open_config_dir(config_dir)]
    search_path = [f"hydra.searchpath=[{quote(f'file://{folder}')}]" for folder in folders]
    try:
        composed = _compose([*map(quote_override, overrides), *search_path])
        with open_dict(composed):
            runtime = composed.pop("hydra")
        if runtime.mode == RunMode.MULTIRUN:
            raise ValueError("a search makes many runs: start it with sed-aug train")
        return RunConfig.from_hydra(composed, make_invocation(composed, runtime))
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(explain_error(error, *folders)) from error


def _compose(overrides: list[str]) -> DictConfig:
    register_chains()
    callers_hydra = GlobalHydra.instance().hydra  # the caller may be a Hydra application itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module(CONFIGS, version_base="1.3"):
            return hydra.compose("train", overrides, return_hydra_config=True)
    finally:
        GlobalHydra.instance().hydra = callers_hydra


def make_invocation(composed: DictConfig, runtime: Any) -> Invocation:
    """Describe how a run was started, from Hydra's own section of the config, `runtime`."""
    overrides = runtime.overrides.task
    files = {}
    # Hydra would write these before a run can refuse its folder, so the run writes them itself.
    if runtime.output_subdir is None:
        contents = {"config": composed, "hydra": {"hydra": runtime}, "overrides": overrides}
        files = {f".hydra/{name}.yaml": OmegaConf.to_yaml(each) for name, each in contents.items()}
    sources, features = runtime.runtime.config_sources, runtime.runtime.choices.get("features")
    folders = tuple(source.path for source in sources if source.schema == "file")
    return Invocation(tuple(overrides), runtime.mode == RunMode.MULTIRUN, files, folders, features)


def register_chains() -> None:
    """Teach Hydra that `aug=a+b` means the files `aug/a.yaml` and `aug/b.yaml`, in that order."""
    Plugins.instance().register(ChainSource)
    Plugins.instance().register(ChainSearchPath)


class ChainSource(ConfigSource):
    """Answers `aug/a+b` with a defaults list, so that Hydra itself finds and merges the files."""

    @staticmethod
    def scheme() -> str:
        return "augchain"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith(_JOINED_GROUPS) and "+" in config_path

    def load_config(self, config_path: str) -> ConfigResult:
        try:
            group, _, joined = config_path.removesuffix(".yaml").partition("/")
            names = split_chain(joined, group)
        except ValueError as error:
            raise ConfigCompositionException(str(error)) from None
        config = OmegaConf.create({"defaults": [*names, "_self_"]})
        return ConfigResult(self.provider, self.full_path(), config, header={"package": None})

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return []


class ChainSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        # First, because the other sources raise on a chain that is too long for a file name.
        search_path.prepend("sed_aug", f"{ChainSource.scheme()}://")


def quote_override(override: str) -> str:
    """Add the quotes that Hydra's grammar needs for a path, or for letters outside ASCII."""
    key, _, value = override.partition("=")
    is_path_key = bool(_PATH_KEY.fullmatch(key))
    is_pattern = key == "data.split_by" and re.match(r"(?!['\"]).*[^\w,]", value)
    if is_pattern or (is_path_key and _would_be_misread(override, value)):
        return f"{key}={quote(value)}"
    if override.startswith("-") or not value or _can_parse(override):
        return override
    path = os.path.expanduser(value)
    is_one_path = is_path_key and not re.search(r"[,$]|^['\"\[{]", value)
    if path != value or os.path.exists(path) or is_one_path:
        quoted = f"{key}={quote(path)}"
    else:
        quoted = f"{key}={_NOT_ASCII.sub(lambda part: quote(part[0].strip()), value)}"
    return quoted if _can_parse(quoted) else override


def quote(text: str) -> str:
    """Return `text` as a quoted string of Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def _would_be_misread(override: str, path: str) -> bool:
    """Hydra reads the path 2024_05 as the number 202405, and the path a,b as a sweep."""
    if "," in path or not _can_parse(override):
        return "," in path and os.path.exists(path)
    parsed = OverridesParser.create().parse_override(override).value()
    return type(parsed) in (int, float) and str(parsed) != path


def _can_parse(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True


def instantiate_section(key: str, node: Any, **extra: Any) -> Any:
    try:
        return instantiate(node, _convert_="all", **extra)
    except InstantiationException as error:
        raise ValueError(f"{explain_error(error)}\n(in {key})") from error


def explain_error(error: BaseException, *config_dirs: Path) -> str:
    """Return a message for the user, which for Hydra's errors says what to type."""
    while isinstance(error, InstantiationException) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value: add {error.full_key}=... to the command"
    if isinstance(error, OverrideParseException):
        if "=" not in (typed := error.override):
            root = shlex.quote(typed)
            return f"{typed} is not KEY=VALUE. For recordings, write data=folder data.root={root}"
        return (
            f"cannot read {typed}: a value with special characters needs quotes, as in "
            "\"KEY='a (1)'\""
        )
    if str(error).startswith("Could not override 'data.root'"):
        return "this data reads no files: add data=folder, data=tables or data=scenes"
    if isinstance(error, MissingConfigException):
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if group and (known := sorted(error.options or config_names(group, *config_dirs))):
            return unknown_name(group, name, known)
    return str(error)
