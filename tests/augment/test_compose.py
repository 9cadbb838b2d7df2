import pytest
import torch

from sed_aug import Batch, Compose, FilterAugment, Mixup, TimeMask, Views
from tests.augment.batches import assert_same, changed_clips, random_batch, rng, tensors


def test_steps_run_in_order():
    batch, mask, gain = (
        Batch(torch.ones(1, 2, 2), "db"),
        TimeMask((1, 1), fill=0),
        FilterAugment((3, 3)),
    )
    assert (Compose([mask, gain])(batch).features == 3).all()
    assert (Compose([gain, Compose([mask])])(batch).features == 0).all()


def test_an_empty_chain_and_a_step_in_eval_change_nothing():
    batch = random_batch(0)
    assert_same(Compose([])(batch), batch)
    assert_same(Compose([TimeMask().eval()])(batch), batch)


@pytest.mark.parametrize("aug", [FilterAugment(), Mixup(p=0)])
def test_views_share_no_memory(aug):
    batch = random_batch(0, clips=3).replace(lengths=[64, 9, 30])
    views = Views(aug, 3)(batch, rng())
    addresses = [
        t.untyped_storage().data_ptr() for b in (batch, *views) for t in tensors(b).values()
    ]
    assert len(views) == 3
    assert len(set(addresses)) == len(addresses)


def test_views_are_drawn_apart_and_repeat():
    batch, views = random_batch(0, clips=3), Views(FilterAugment())
    student, teacher = views(batch, rng())
    assert changed_clips(student, teacher).all()
    assert_same(views(batch, rng())[1], teacher)
    assert_same(views.eval()(batch)[0], batch)


def test_wrong_members_are_named():
    with pytest.raises(TypeError, match=r"augmentations\[1\] must be an Augmentation, got <class"):
        Compose([Mixup(), Mixup])
    with pytest.raises(ValueError, match="n must be at least 1, got 0"):
        Views(Mixup(), 0)
