"""The geometry is computed once, and all streams but the signal follow it in one piece of code."""

import numpy as np
import pytest
import torch

from sed_aug import Batch, Compose, CutMix, FrameShift, Mixup, TimeMask
from sed_aug.batch import Kind
from sed_aug.primitives import Erase, Splice, execute, streams
from sed_aug.primitives.base import flatten
from tests.augment.batches import BUILT_IN, assert_same, random_batch, rng
from tests.primitives.backends import BACKENDS, force_backend


def random_chain(seed):
    generator = rng(seed)
    names = generator.choice(list(BUILT_IN), generator.integers(2, 6))
    return Compose([BUILT_IN[name](p=generator.choice([0.5, 1])) for name in names])


@pytest.mark.parametrize("backend", BACKENDS[:3])
def test_geometry_in_torch_as_for_lengths_on_a_gpu_equals_that_in_numpy(backend, monkeypatch):
    force_backend(backend, monkeypatch)
    for seed in range(150):
        batch, chain = random_batch(seed), random_chain(seed)
        params = chain.sample(batch, rng(seed))
        expected = chain.transform(batch, params)
        with monkeypatch.context() as patch:
            patch.setattr(execute, "_is_on_host", lambda batch, steps: False)
            assert_same(chain.transform(batch, params), expected, rtol=0, atol=0)


def test_composed_time_maps_move_streams_as_the_steps_do_one_by_one():
    for seed in range(300):
        batch, chain = random_batch(seed), random_chain(seed)
        batch.features = batch.features.float()  # A chain rounds to half precision only once.
        params, expected = chain.sample(batch, rng(seed)), batch
        for step in flatten(params):
            expected = chain.transform(expected, step, backend="torch")
        assert_same(chain.transform(batch, params, backend="torch"), expected, rtol=0, atol=0)


def test_neighbouring_time_maps_read_a_stream_once(monkeypatch):
    reads, read = [], streams._read_frames
    monkeypatch.setattr(streams, "_read_frames", lambda *args: reads.append(1) or read(*args))
    batch = Batch(torch.rand(4, 2, 40), "db", [40, 8, 24, 36], strong=torch.rand(4, 3, 10))
    Compose([FrameShift(), TimeMask(), TimeMask(), Mixup(), TimeMask(), FrameShift()])(batch)
    assert len(reads) == 2


class CountMoves(streams.StreamRule):
    def gather(self, values, move, link):
        return values + 1

    def mix(self, values, move, link):
        return values + 10

    def insert(self, values, move, link):
        return values + 100


@pytest.mark.parametrize("backend", BACKENDS[:3])
def test_one_new_rule_moves_its_streams_on_every_backend(backend, monkeypatch):
    force_backend(backend, monkeypatch)
    monkeypatch.setitem(streams.RULES, Kind.CLIP_EMBEDDINGS, CountMoves())
    batch = Batch(torch.rand(2, 2, 40), "db", clip_embeddings=torch.zeros(2, 1))
    out = Compose([FrameShift(), Mixup(), TimeMask(), CutMix()])(batch, np.random.default_rng(0))
    assert out.clip_embeddings.tolist() == [[112], [112]]


def test_a_splice_of_several_spans_is_refused():
    spans = Erase(torch.full((2, 3), 0.1), torch.zeros(2, 3), 8)
    step = Splice(torch.ones(2, dtype=torch.bool), torch.tensor([1, 0]), spans)
    with pytest.raises(ValueError, match=r"one width for each clip, got the shape \(2, 3\)"):
        CutMix().transform(Batch(torch.zeros(2, 1, 8)), step)
