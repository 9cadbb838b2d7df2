"""Reads a run's settings as a few parts, each against the shipped file that it came from."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from sed_aug.comparison.runs import read_settings
from sed_aug.configured import CONFIGS, config_files
from sed_aug.training.idle_settings import is_idle


@dataclass(frozen=True)
class Part:
    """A step of the chain, or a section such as `model`. Keys are dotted, and None is absent."""

    key: str  # such as "aug.mixup" or "model"
    name: str  # as typed, such as "mixup" or "model=dcase"; empty for what every run has
    values: dict[str, Any]
    defaults: dict[str, Any]


def split_settings(
    settings: dict[str, Any], ignore: Collection[str]
) -> tuple[list[Part], list[Part]]:
    """The steps of the chain in their order, and the other sections."""

    def relevant(key: str, node: Any) -> dict[str, Any]:
        return {
            path: value
            for path, value in _flat(key, node)
            if value is not None and not is_idle(path, ignore)
        }

    def part(name: str, key: str, node: Any, shipped: Any) -> Part:
        return Part(key, name, relevant(key, _filled(node, shipped)), relevant(key, shipped))

    steps = [
        part(name, f"aug.{name}", step, _closest(f"aug.{name}", step, _step_file(name))[1])
        for name, step in (settings.get("aug") or {}).items()
    ]
    usual = _usual_sections()
    sections = []
    for key in sorted({*usual, *settings} - {"aug"}, key=str):
        node = settings.get(key, usual.get(key))
        choice, shipped = _closest(key, node, _group_files(key))
        if choice:
            name = "" if shipped == usual.get(key) else f"{key}={choice}"
        else:
            shipped = usual.get(key) if _target(node) == _target(usual.get(key)) else None
            name = key if isinstance(node, dict) and shipped is None else ""
            if isinstance(node, str) and shipped is None:  # the other runs have no such part
                name = f"{key}={node}"
        section = part(name, key, node, shipped)
        if section.values or section.defaults:
            sections.append(section)
    return steps, sections


def _filled(node: Any, shipped: Any) -> Any:
    """A key that an older release did not write had the value that is now its default."""
    if not (isinstance(node, dict) and isinstance(shipped, dict)):
        return node
    inner = {
        name: _filled(value, shipped[name])
        for name, value in node.items()
        if _target(value) and _target(value) == _target(shipped.get(name))
    }
    return node | inner | {name: value for name, value in shipped.items() if name not in node}


def _flat(key: str, node: Any) -> Iterator[tuple[str, Any]]:
    """A plain mapping inside a section, such as a schedule, counts as one value."""
    if isinstance(node, dict) and ("." not in key or any(map(_target, [node, *node.values()]))):
        if key.endswith(".augmentations"):
            yield f"{key}.order", "+".join(node)
        for name, value in node.items():
            yield from _flat(f"{key}.{name}", value)
    else:
        yield key, node


def _closest(key: str, node: Any, choices: dict[str, Any]) -> tuple[str, Any]:
    """Of the files that build the same kind of thing, the one that differs from `node` least."""
    values = dict(_flat(key, node))

    def distance(choice: tuple[str, Any]) -> int:
        return sum(values.get(name) != value for name, value in _flat(key, choice[1]))

    alike = [each for each in choices.items() if node and _target(each[1]) == _target(node)]
    return min(alike, key=distance, default=("", None))


def _target(node: Any) -> str | None:
    return node.get("_target_") if isinstance(node, dict) else None


def _step_file(name: str) -> dict[str, Any]:
    return {name: _group_files("aug").get(name, {}).get(name)}


@cache
def _group_files(group: str) -> dict[str, Any]:
    """Each on top of what train.yaml itself sets in that section."""
    common = _train_file().get(group) or {}
    found = sorted(config_files(group).items())
    return {name: common | read_settings(file.read_text("utf-8")) for name, file in found}


@cache
def _usual_sections() -> dict[str, Any]:
    """The settings of a command with no arguments."""
    root = dict(_train_file())
    for entry in root["defaults"]:
        for group, name in entry.items() if isinstance(entry, dict) else ():
            if name in _group_files(group):
                root[group] = _group_files(group)[name]
    return {key: node for key, node in root.items() if key not in ("defaults", "hydra", "seed")}


def loading_keys() -> set[str]:
    """The keys under `data` that say how clips are served, whichever clips they are."""
    return set(_train_file()["data"])


@cache
def _train_file() -> dict[str, Any]:
    return read_settings((files(CONFIGS) / "train.yaml").read_text("utf-8"))
