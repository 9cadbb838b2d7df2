"""What the torch backend asks of a GPU, counted on torch's `meta` device, which needs none."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sed_aug
from benchmarks.timing import median_seconds, on_threads, report
from sed_aug import Augmentation, Batch

_ALLOCATIONS = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view"}


class DeviceWork(TorchDispatchMode):
    """Counts the operations that would start a kernel, and the bytes that they read and write."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        leaves = tree_leaves((args, kwargs, result))
        tensors = [each for each in leaves if isinstance(each, Tensor) and each.is_meta]
        if tensors and not function.is_view and name not in _ALLOCATIONS:
            self.launches[name] += 1
            self.bytes[name] += sum(map(_count_distinct_bytes, tensors))
        return result


def _count_distinct_bytes(tensor: Tensor) -> int:
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return int(np.prod(list(sizes))) * tensor.element_size()


def make_batch(clips: int, device: str) -> Batch:
    lengths = torch.from_numpy(np.random.default_rng(0).integers(300, 628, clips, endpoint=True))
    features = torch.zeros(clips, 128, 628, device=device)
    strong = torch.zeros(clips, 10, 157, device=device)
    return Batch(features, "db", lengths, strong, weak=strong.amax(-1))


def count_work(chain: Augmentation, batch: Batch) -> DeviceWork:
    with DeviceWork() as work:
        chain(batch, np.random.default_rng(0))
    return work


def run() -> dict[str, dict[str, float]]:
    chain, batch = sed_aug.load_chain("recommended"), make_batch(48, "meta")
    for place, each in {"host": batch, "device": batch.to("meta")}.items():
        work = count_work(chain, each)
        report(f"recommended, lengths on the {place}", work.launches.total(), "launches")
        report("  memory traffic", work.bytes.total() / (2 * batch.signal.nbytes), "copies")
    batch, rng = make_batch(64, "cpu"), np.random.default_rng(0)
    seconds = median_seconds({"draw": on_threads(1, lambda: chain.sample(batch, rng))}, 301)
    report("drawing recommended for 64 clips", seconds["draw"] * 1e3, "ms")
    return {}
