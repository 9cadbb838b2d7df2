import pytest
import torch
from scipy import stats

from sed_aug import Batch, FilterAugment, Scale
from tests.augment.batches import FROM_DB, rng


def responses(bins, clips=2000, **arguments):
    batch = Batch(torch.zeros(clips, bins, 1, dtype=torch.float64), "db")
    return FilterAugment(**arguments)(batch, rng()).features[..., 0]


def band_widths(response):
    return response.unique_consecutive(return_counts=True)[1].tolist()


@pytest.mark.parametrize("scale", FROM_DB)
def test_gains_are_true_decibels(scale):
    db = torch.from_numpy(rng().normal(-20, 10, (5, 2, 40, 7)))
    out = FilterAugment()(Batch(FROM_DB[scale](db), scale), rng())
    expected = db + responses(40, clips=5)[:, None, :, None]
    torch.testing.assert_close(out.features, FROM_DB[scale](expected))


def test_gains_follow_each_clips_own_slope():
    out = FilterAugment((4, 4))(Batch(torch.zeros(2, 3, 1), Scale([0.5, -2.0], 7)))
    assert out.features[..., 0].tolist() == [[2, 2, 2], [-8, -8, -8]]


def test_steps_have_uniform_counts_and_gains_and_the_least_width():
    drawn = responses(64, kind="step", n_bands=(2, 4), min_bandwidth=4, db_range=(-3, 9))
    widths = [band_widths(response) for response in drawn]
    counts = torch.tensor([len(each) for each in widths]).bincount()
    assert counts[:2].sum() == 0
    assert len(counts) == 5
    assert stats.chisquare(counts[2:]).pvalue > 0.001
    assert min(each[0] for each in widths) == min(each[-1] for each in widths) == 4
    assert min(map(min, widths)) == 4
    assert stats.kstest(drawn[:, 30], stats.uniform(-3, 12).cdf).pvalue > 0.001


def test_the_edge_between_two_bands_is_uniform():
    drawn = responses(20, kind="step", n_bands=(2, 2), min_bandwidth=6)
    counts = torch.tensor([band_widths(response)[0] for response in drawn]).bincount()
    assert counts.nonzero().flatten().tolist() == list(range(6, 15))
    assert stats.chisquare(counts[6:]).pvalue > 0.001


def test_linear_responses_bend_only_at_band_edges():
    drawn = responses(128)
    bends = (drawn.diff(n=2).abs() > 1e-5).sum(-1)
    assert set(bends.tolist()) - {1} == {2, 3, 4}
    assert drawn.abs().max() <= 6
    for end in drawn[:, 0], drawn[:, -1]:
        assert stats.kstest(end, stats.uniform(-6, 12).cdf).pvalue > 0.001


@pytest.mark.parametrize(("bins", "widths"), [(10, [2] * 5), (2, [1, 1]), (1, [1])])
def test_bands_narrow_where_bins_are_few(bins, widths):
    drawn = responses(bins, clips=20, kind="step", n_bands=(5, 5))
    assert all(band_widths(response) == widths for response in drawn)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FilterAugment(n_bands=(0, 2)), "n_bands must be at least 1, got 0"),
        (lambda: FilterAugment(kind="smooth"), "kind must be one of 'linear', 'step'"),
        (lambda: FilterAugment()(Batch(torch.ones(1, 8, 2), "pcen")), "gain needs decibels"),
        (lambda: FilterAugment()(Batch(waveform=torch.ones(1, 8))), "needs features"),
    ],
)
def test_wrong_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_draw_does_not_replay_on_other_bands():
    params = FilterAugment().sample(Batch(torch.ones(1, 8, 2), "db"))
    with pytest.raises(ValueError, match="drawn for 8 bands, but features has 9"):
        FilterAugment().transform(Batch(torch.ones(1, 9, 2), "db"), params)
