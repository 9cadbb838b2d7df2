"""Which stored settings can be built without running a stranger's code."""

from collections.abc import Mapping
from typing import Any

from sed_aug import features
from sed_aug.training.crnn import CRNN

_OWN_PARTS = (
    CRNN,
    features.LogMel,
    features.LogMel.preset,
    features.Pipeline,
    features.OnLabelGrid,
    features.PCEN,
    features.ClipNorm,
    features.DatasetNorm,
)
_OWN_TARGETS = {
    f"{module}.{part.__qualname__}"
    for part in _OWN_PARTS
    for module in (part.__module__, "sed_aug.features", "sed_aug")
}


def find_untrusted(node: Any) -> str | None:
    """The first `_target_` that is not this package's, or interpolation, which can make one."""
    if isinstance(node, Mapping):
        if "_target_" in node and str(node["_target_"]) not in _OWN_TARGETS:
            return str(node["_target_"])
        node = list(node.values())
    if isinstance(node, list | tuple):
        return next((found for found in map(find_untrusted, node) if found is not None), None)
    return node if isinstance(node, str) and "${" in node else None
