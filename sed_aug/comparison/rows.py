"""Gathers the runs that differ only in their seed, and labels each group by what sets it apart."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from sed_aug.comparison.runs import Result
from sed_aug.comparison.same_data import data_follows_seed
from sed_aug.comparison.settings import Part, split_settings


@dataclass(eq=False)
class Row:
    steps: list[Part]
    sections: list[Part]
    results: list[Result] = field(default_factory=list)
    chain: str = ""  # as in "shift+mixup mixup.p=0.5"
    setup: str = ""  # what differs outside the chain, as in "model=dcase"

    @property
    def label(self) -> str:
        return f"{self.chain} {self.setup}".strip()

    def scores(self, metric: str) -> dict[int, float]:
        """One score for each seed: repeated runs are no new evidence, so they are averaged."""
        by_seed = defaultdict(list)
        for result in self.results:
            if metric in result.scores:
                by_seed[result.seed].append(result.scores[metric])
        return {seed: fmean(by_seed[seed]) for seed in sorted(by_seed)}


def gather_rows(results: list[Result], ignore: Collection[str]) -> tuple[list[Row], list[str]]:
    """The rows, and notes on the settings that their labels leave out."""
    if follows_seed := data_follows_seed(results):
        ignore = [*ignore, "data.seed"]
    if all(each.fingerprints and each.fingerprints == results[0].fingerprints for each in results):
        ignore = [*ignore, "data.root"]  # the same data, moved
    if len({_typed(each.settings.get("microphone")) for each in results} - {"null"}) < 2:
        ignore = [*ignore, "microphone"]  # it adds scores, and changes none
    rows: list[Row] = []
    for result in results:
        settings = _as_typed(result.settings) if follows_seed else result.settings
        parts = split_settings(settings, ignore)
        row = next((row for row in rows if (row.steps, row.sections) == parts), None)
        if row is None:
            rows.append(row := Row(*parts))
        row.results.append(result)
    return rows, [*_label_setups(rows), *_label_chains(rows)]


def _as_typed(settings: dict[str, Any]) -> dict[str, Any]:
    """With `auto` again for the values that followed the data, which differ from seed to seed."""
    settings = copy.deepcopy(settings)
    for key in (settings.get("derived") or {}).get("reasons", {}):
        section, _, name = key.partition(".")
        settings.setdefault(section, {})[name] = "auto"
    return settings


def _label_chains(rows: list[Row]) -> Iterator[str]:
    """Shows the arguments that vary, in the rows where they are not at their default."""
    seen = _values([step for row in rows for step in row.steps])
    shared = {}
    for row in rows:
        words = ["+".join(step.name for step in row.steps) or "none"]
        for step in row.steps:
            for key, values in seen[step.key, step.name].items():
                value = _typed(step.values.get(key))
                if value == _typed(step.defaults.get(key)):
                    continue
                word = f"{key.removeprefix('aug.').replace('.augmentations.', '.')}={value}"
                if len(values) > 1:
                    words.append(word)
                elif step.defaults:
                    shared[word] = True
        row.chain = " ".join(words)
    if shared:
        yield f"In every row with that step: {' '.join(shared)}"


def _label_setups(rows: list[Row]) -> Iterator[str]:
    """Shows the other settings in the rows that depart from most, or else from the default."""
    seen = _values([section for row in rows for section in row.sections])
    everywhere = set.intersection(*({each.name for each in row.sections} for row in rows))
    differing: dict[str, str] = {}
    for row in rows:
        words = [each.name for each in row.sections if each.name not in {"", *everywhere}]
        differing |= dict.fromkeys(words, "")
        for section in row.sections:
            for key, values in seen[section.key, section.name].items():
                if len(values) > 1:
                    [(commonest, most), (_, fewer)] = values.most_common(2)
                    usual = commonest if most > fewer else _typed(section.defaults.get(key))
                    if (value := _typed(section.values.get(key))) != usual:
                        words.append(f"{key}={value}")
                    differing[key] = f" ({usual} unless shown)" if usual in values else ""
        row.setup = " ".join(words)
    if differing:
        listed = ", ".join(key + remark for key, remark in differing.items())
        yield f"The rows differ in more than augmentation, which can explain a difference: {listed}"


def _values(parts: list[Part]) -> dict[tuple[str, str], dict[str, Counter[str]]]:
    """For each kind of part and each of its keys, how often each value occurs."""
    kinds = defaultdict(list)
    for part in parts:
        kinds[part.key, part.name].append(part)
    return {
        kind: {
            key: Counter(_typed(part.values.get(key)) for part in alike)
            for key in dict.fromkeys(key for part in alike for key in part.defaults | part.values)
        }
        for kind, alike in kinds.items()
    }


def _typed(value: Any) -> str:
    """As it would be typed in an override, with 1.0 the same as 1."""
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{key}:{_typed(each)}" for key, each in value.items())) + "}"
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
