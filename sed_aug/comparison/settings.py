"""Splits a run's settings into parts, each with the defaults of the config file it came from."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, cast

from omegaconf import OmegaConf

from sed_aug.configured import CONFIGS, config_files
from sed_aug.training.config import affects_scores


@dataclass(frozen=True)
class ConfigPart:
    """A step of the chain, or a section such as `model`. Keys are dotted; None is left out."""

    key: str  # such as "aug.mixup" or "model"
    name: str  # as typed, such as "mixup" or "model=dcase"; empty for a default section
    values: dict[str, Any]
    defaults: dict[str, Any]


def parse_settings(text: str) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(text)))


def split_settings(
    settings: dict[str, Any], ignore: Collection[str]
) -> tuple[list[ConfigPart], list[ConfigPart]]:
    """Return the steps of the chain in their order, and the other sections."""

    def select_relevant(key: str, node: Any) -> dict[str, Any]:
        return {
            path: value
            for path, value in _flatten(key, node)
            if value is not None and affects_scores(path, ignore)
        }

    def make_part(name: str, key: str, node: Any, shipped: Any) -> ConfigPart:
        return ConfigPart(
            key,
            name,
            select_relevant(key, _fill_defaults(node, shipped)),
            select_relevant(key, shipped),
        )

    steps = [
        make_part(
            name, f"aug.{name}", step, _find_closest(f"aug.{name}", step, _load_step_file(name))[1]
        )
        for name, step in (settings.get("aug") or {}).items()
    ]
    defaults = _load_default_sections()
    sections = []
    for key in sorted({*defaults, *settings} - {"aug"}, key=str):
        node = settings.get(key, defaults.get(key))
        choice, shipped = _find_closest(key, node, _load_group_files(key))
        if choice:
            name = "" if shipped == defaults.get(key) else f"{key}={choice}"
        else:
            shipped = (
                defaults.get(key) if _get_target(node) == _get_target(defaults.get(key)) else None
            )
            name = key if isinstance(node, dict) and shipped is None else ""
            # A path or a user's own class names the part, which the other runs do not have.
            if shipped is None and (own := node if isinstance(node, str) else _get_target(node)):
                name = f"{key}={own}"
        section = make_part(name, key, node, shipped)
        if section.values or section.defaults:
            sections.append(section)
    return steps, sections


def _fill_defaults(node: Any, shipped: Any) -> Any:
    """Add the keys that an older release did not write. It used what is now their default."""
    if not (isinstance(node, dict) and isinstance(shipped, dict)):
        return node
    inner = {
        name: _fill_defaults(value, shipped[name])
        for name, value in node.items()
        if _get_target(value) and _get_target(value) == _get_target(shipped.get(name))
    }
    return node | inner | {name: value for name, value in shipped.items() if name not in node}


def _flatten(key: str, node: Any) -> Iterator[tuple[str, Any]]:
    """Yield dotted keys and values. A plain mapping, such as a schedule, is one value."""
    if isinstance(node, dict) and ("." not in key or any(map(_get_target, [node, *node.values()]))):
        if key.endswith(".augmentations"):
            yield f"{key}.order", "+".join(node)
        for name, value in node.items():
            yield from _flatten(f"{key}.{name}", value)
    else:
        yield key, node


def _find_closest(key: str, node: Any, choices: dict[str, Any]) -> tuple[str, Any]:
    """Return the name and content of the file with the same target that is most like `node`."""
    values = dict(_flatten(key, node))

    def distance(choice: tuple[str, Any]) -> int:
        return sum(values.get(name) != value for name, value in _flatten(key, choice[1]))

    candidates = [
        each for each in choices.items() if node and _get_target(each[1]) == _get_target(node)
    ]
    return min(candidates, key=distance, default=("", None))


def _get_target(node: Any) -> str | None:
    return node.get("_target_") if isinstance(node, dict) else None


def _load_step_file(name: str) -> dict[str, Any]:
    return {name: _load_group_files("aug").get(name, {}).get(name)}


@cache
def _load_group_files(group: str) -> dict[str, Any]:
    """Return each config file of a group, merged over what train.yaml sets in that section."""
    common = _load_train_file().get(group) or {}
    found = sorted(config_files(group).items())
    return {name: common | parse_settings(file.read_text("utf-8")) for name, file in found}


@cache
def _load_default_sections() -> dict[str, Any]:
    """Return the settings of `sed-aug train` without arguments."""
    root = dict(_load_train_file())
    for entry in root["defaults"]:
        for group, name in entry.items() if isinstance(entry, dict) else ():
            if name in _load_group_files(group):
                root[group] = _load_group_files(group)[name]
    return {key: node for key, node in root.items() if key not in ("defaults", "hydra", "seed")}


def list_loading_keys() -> set[str]:
    """Return the keys under `data` that say how clips are loaded, and not which clips."""
    return set(_load_train_file()["data"])


@cache
def _load_train_file() -> dict[str, Any]:
    return parse_settings((files(CONFIGS) / "train.yaml").read_text("utf-8"))
