"""Threads for kernels that release the GIL.

numba's `parallel=True` aborts forked DataLoader workers and changes torch's thread count, and a
pool that outlives the call hangs after a fork. So each call starts and joins its own threads.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from queue import Empty, SimpleQueue
from typing import TypeVar

import torch

Task = TypeVar("Task")


def run_in_threads(work: Callable[[Task], object], tasks: Sequence[Task]) -> None:
    """Calls `work` on each task, on up to `torch.get_num_threads()` threads, the caller's too."""
    waiting: SimpleQueue[Task] = SimpleQueue()
    for task in tasks:
        waiting.put(task)

    def drain() -> None:
        while True:
            try:
                task = waiting.get_nowait()
            except Empty:
                return
            work(task)

    extra_threads = min(torch.get_num_threads(), len(tasks)) - 1
    if extra_threads < 1:
        drain()
        return
    with ThreadPoolExecutor(extra_threads) as pool:
        futures = [pool.submit(drain) for _ in range(extra_threads)]
        drain()
        for future in futures:
            future.result()


def split_evenly(count: int, parts: int) -> list[range]:
    """`range(count)` as at most `parts` consecutive, non-empty ranges of nearly equal length."""
    parts = max(1, min(parts, count))
    edges = [count * part // parts for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(edges) if stop > start]
