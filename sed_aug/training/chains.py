"""Teaches Hydra that `aug=a+b` means the files `aug/a.yaml` and `aug/b.yaml`, in that order."""

import argparse
import os
import re
import sys

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from sed_aug.configured import chain_names, use_config_dir

_GROUP = "aug/"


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
        return config_path.startswith(_GROUP) and "+" in config_path

    def load_config(self, config_path: str) -> ConfigResult:
        chain = config_path.removeprefix(_GROUP).removesuffix(".yaml")
        try:
            names = chain_names(chain)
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


def register_chains(arguments: list[str] | None = None) -> None:
    """Call before Hydra composes a config. `arguments` are the command's, by default sys.argv's."""
    use_config_dir(_config_dir(sys.argv[1:] if arguments is None else arguments))
    Plugins.instance().register(ChainSource)
    Plugins.instance().register(ChainSearchPath)


def _config_dir(arguments: list[str]) -> str | None:
    """What is wrong with the flag is left for Hydra to say."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", nargs="?")
    parser.add_argument("-c", nargs="?")  # Hydra's --cfg, which would pass for a short -cd
    folder = parser.parse_known_args(arguments)[0].config_dir
    return folder if folder and os.path.isdir(folder) else None


def for_swept_chains(arguments: list[str]) -> list[str]:
    """Lets `aug.NAME.key=` stand beside a sweep over chains, some of which have that step.

    Hydra first composes the config without the sweep, where it would find no such key.
    """
    chains = next((each[4:] for each in arguments if each.startswith("aug=") and "," in each), "")
    prefixes = tuple(f"aug.{name}." for name in re.findall(r"\w+", chains))
    return [f"++{each}" if each.startswith(prefixes) else each for each in arguments]
