"""What holds for every exported augmentation, and for chains of them."""

import math
import pickle
import random

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool1d

import sed_aug
from sed_aug import Batch, Compose
from sed_aug.batch import Kind
from sed_aug.primitives.base import flatten
from sed_aug.primitives.signal import widen_float
from tests.augment.batches import (
    EXPORTED,
    FROM_DB,
    MAKERS,
    ON_FEATURES,
    SINGLES,
    assert_same,
    changed_clips,
    once,
    random_batch,
    reads_labels,
    rng,
    suited,
    takes_waveforms,
    tensors,
    timed_streams,
    valid,
    with_padding,
)

SEEDS = range(18)


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


@pytest.fixture(params=[*ON_FEATURES, "chain", "reversed chain"])
def make_on_features(request):
    return MAKERS[request.param]


def mixes(params):
    return any(step.mixes and step.chosen.any() for step in flatten(params))


@once
def test_the_suite_finds_the_exported_augmentations():
    assert {sed_aug.Mixup, sed_aug.FrameShift, sed_aug.RandomResizeCrop} < set(EXPORTED)


def test_inputs_are_never_changed(make):
    aug = make()
    for seed in SEEDS:
        batch, untouched = (suited(random_batch(seed), aug) for _ in range(2))
        assert aug(batch, rng(seed)) is not batch
        assert_same(batch, untouched)
        assert batch.scale == untouched.scale


def test_shapes_and_dtypes_are_kept(make):
    aug = make()
    for seed in SEEDS:
        batch = suited(random_batch(seed), aug)
        params = aug.sample(batch, rng(seed))
        after = tensors(aug.transform(batch, params))
        for name, before in tensors(batch).items():
            assert after[name].shape == before.shape
            if after[name].dtype != before.dtype:
                assert mixes(params)
                assert not before.is_floating_point()
                assert after[name].dtype == torch.float32


def test_results_are_finite_and_in_range(make):
    aug = make()
    for seed in SEEDS:
        batch = suited(random_batch(seed), aug)
        params = aug.sample(batch, rng(seed))
        out = aug.transform(batch, params)
        assert all(stream.isfinite().all() for stream in tensors(out).values())
        for labels in out.streams(Kind.FRAME_LABELS, Kind.CLIP_LABELS).values():
            assert ((labels >= 0) & (labels <= 1)).all()
        assert mixes(params) or set(out.strong.float().unique().tolist()) <= {0, 1}
        assert out.features is None or out.scale.is_log or (out.features >= 0).all()


def has_frames(batch):
    return ((batch.strong > 0) & valid(batch, batch.strong)).any(-1)


def with_short_events(seed, aug):
    """Each class has one frame or none, so that a step can easily remove a class's last frame."""
    batch, generator = suited(random_batch(seed, clips=6), aug), rng(seed)
    frames = batch.strong.shape[-1]
    at = (torch.from_numpy(generator.random((6, 12))) * batch.valid_frames(frames)[:, None]).long()
    strong = (torch.arange(frames) == at[..., None]) & (torch.arange(12) < 9)[:, None]
    strong = strong[:, generator.permutation(12)] & torch.tensor(generator.random((6, 12, 1)) < 0.7)
    return batch.replace(strong=strong.to(batch.strong.dtype), weak=None)


def test_a_weak_label_goes_only_with_its_last_frame(make):
    aug = make()
    for seed in SEEDS:
        batch = with_short_events(seed, aug)
        params, had = aug.sample(batch, rng(seed)), has_frames(batch)

        # Weak labels that agree with the frames still agree afterwards, also in a mix.
        out = aug.transform(batch.replace(weak=had.to(batch.strong.dtype)), params)
        has = has_frames(out)
        assert torch.equal(out.weak > 0, has)

        # A weak label that has no frames can never lose them.
        out = aug.transform(batch.replace(weak=torch.ones_like(out.weak)), params)
        removed = out.weak == 0
        if not mixes(params):
            assert torch.equal(removed, had & ~has)
        elif len(list(flatten(params))) == 1:
            assert not (removed & (has | ~had)).any()
        else:  # A class can gain frames in a mix, and then lose them.
            assert not (removed & has).any()


def longest_disagreement(one, other, end):
    """In fractions of the padded duration, between two on/off tracks at their own rates."""
    times = (torch.arange(20000) + 0.5) / 20000
    times = times[times < end]
    differs = one[(times * len(one)).long()] != other[(times * len(other)).long()]
    values, counts = differs.unique_consecutive(return_counts=True)
    return (max(counts[values].tolist(), default=0) - 1) / 20000


# The test finds the edge of a step at half its height. Loud noise, or the overshoot of a strong
# filter, crosses that height without moving anything.
GENTLE = {"ColoredNoise": {"snr_db": (25, 30)}, "Equalizer": {"db_range": (-2, 2)}}


@pytest.mark.parametrize("name", SINGLES)
@pytest.mark.parametrize("rates", [(400, 100, 200), (626, 156, 496), (1001, 250, 496)])
@pytest.mark.parametrize("ragged", [False, True])
def test_every_stream_follows_the_features(name, rates, ragged):
    aug, frames, generator = SINGLES[name](**GENTLE.get(name, {})), rates[0], rng(1)
    frames *= 16 if takes_waveforms(aug) else 1
    lengths = torch.from_numpy(generator.integers(frames * 0.7, frames, 12)) if ragged else None
    # Edges on the half-way point lie on the grid of every even rate; the clips differ by level.
    loud = torch.arange(12) % 2 == 0

    def track(size):
        return ((torch.arange(size) + 0.5 < size / 2) == loud[:, None]).float()[:, None]

    streams = {
        "strong": track(rates[1]),
        "pseudo_strong": track(rates[1]),
        "embeddings": track(rates[2]),
    }
    batch = suited(Batch(track(frames).expand(-1, 16, -1), "power", lengths, **streams), aug)
    params = aug.sample(batch, rng(2))
    out = aug.transform(batch, params)
    # A mix can be faint. Anything else may blur an edge or add noise, so half the height counts.
    for clip, signal in enumerate(with_padding(out, 0).signal.reshape(12, -1, frames)):
        end = 1 if lengths is None else out.lengths[clip] / frames
        level = signal.mean(0)
        if takes_waveforms(aug) and not mixes(params):
            level = avg_pool1d(level[None], 5, 1, 2)[0]
        is_faint = mixes(params) or isinstance(aug, sed_aug.GainTransition)
        heard = level > (0 if is_faint else level[: int(end * frames)].max() / 2)
        for name in streams:
            stream = getattr(out, name)
            error = longest_disagreement(heard, stream[clip, 0] > 0, end)
            # In a mix of rolled clips, the misplaced edges of two clips can meet.
            assert error <= (2 if isinstance(aug, sed_aug.MixAtSNR) else 1) / stream.shape[-1]


def test_a_clip_that_is_not_chosen_comes_back_bit_for_bit(make):
    aug, never = make(p=0.5), make(p=0)
    for seed in SEEDS:
        batch = suited(random_batch(seed, clips=8), aug)
        params = aug.sample(batch, rng(seed))
        chosen = torch.stack([step.chosen for step in flatten(params)]).any(0)
        assert not changed_clips(batch, aug.transform(batch, params))[~chosen].any()
        assert_same(never(batch, rng(seed)), batch)


@once
def test_p_is_each_clips_probability(make):
    batch = suited(Batch(torch.from_numpy(rng().normal(size=(1500, 12, 40))), "db"), make())
    always, sometimes = (changed_clips(batch, make(p=p)(batch, rng())).float() for p in (1, 0.3))
    assert always.mean() > 0.85
    assert sometimes.mean() / always.mean() == pytest.approx(0.3, abs=0.04)


def test_per_batch_makes_one_draw(make):
    clip = torch.from_numpy(rng().normal(size=(1, 24, 40)))
    batch = suited(Batch(torch.cat([clip, clip + 1] * 3), "db", groups=[2, 2, 2]), make())
    outs = [make(p=0.5, per="batch")(batch, rng(seed)).signal for seed in range(12)]
    for out in outs:
        torch.testing.assert_close(out[:4], out[2:])
    assert 0 < sum(torch.equal(out, batch.signal) for out in outs) < 12
    each = make()(batch, rng(3)).signal
    assert not torch.allclose(each[:4], each[2:])


def test_padding_is_neither_read_nor_written(make):
    aug = make()
    for seed in SEEDS:
        expected = aug(suited(random_batch(seed), aug), rng(seed))
        for filler in math.nan, 1e4:
            dirty = suited(random_batch(seed, padding=filler), aug)
            out = aug(dirty, rng(seed))
            assert_same(with_padding(out, 0), expected)
            for name, stream in timed_streams(out).items():
                padding, before = ~valid(out, stream), timed_streams(dirty)[name].to(stream.dtype)
                assert stream[padding].allclose(before[padding], 0, 0, equal_nan=True), name


def test_more_padding_changes_nothing(make):
    batch = suited(random_batch(0, clips=6, dtype=torch.float64), make()).replace(
        lengths=[64, 40, 33, 7, 1, 52]
    )
    longer = batch.updated({n: torch.cat([s, s], -1) for n, s in timed_streams(batch).items()})
    out, longer_out = make()(batch, rng()), make()(longer, rng())
    halves = {n: s[..., : s.shape[-1] // 2] for n, s in timed_streams(longer_out).items()}
    assert_same(longer_out.updated(halves), out, rtol=1e-9, atol=1e-9)


def test_the_log_scales_agree(make_on_features):
    make = make_on_features
    db = torch.from_numpy(rng().normal(-20, 10, (4, 16, 32)))
    batch = suited(Batch(db, "db", lengths=[32, 20, 9, 30]), make())
    expected = make()(batch, rng()).features
    for name in "ln", "whisper":
        out = make()(batch.replace(features=FROM_DB[name](db), scale=name), rng())
        torch.testing.assert_close(out.features, FROM_DB[name](expected), atol=2e-3, rtol=0)


def test_a_missing_scale_is_never_guessed(make_on_features):
    make = make_on_features
    features = torch.from_numpy(rng().random((4, 16, 32)))
    batch = suited(Batch(features, lengths=[32, 20, 9, 30]), make())
    results = [make()(batch.replace(scale=name), rng()).features for name in ("db", "power")]
    if torch.equal(*results):
        assert torch.equal(make()(batch, rng()).features, results[0])
    else:
        for p in 0, 1:
            with pytest.raises(ValueError, match="'amplitude', 'power', 'db', 'ln', 'whisper'"):
                make(p=p)(batch)


def test_a_draw_repeats_and_touches_no_global_state(make):
    def global_state():
        legacy = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), legacy, torch.get_rng_state().tolist()))

    batch, aug, before = suited(random_batch(0, clips=6), make()), make(), global_state()
    out = aug(batch, rng(5))
    assert global_state() == before
    params = aug.sample(batch, rng(5))
    for _ in range(2):
        assert_same(aug.transform(batch, params), out)
    assert changed_clips(out, aug(batch, rng(6))).any()


def test_without_a_generator_torchs_seed_decides(make):
    batch, aug = suited(random_batch(0, clips=6), make()), make()
    torch.manual_seed(1)
    first, second = aug(batch), aug(batch)
    torch.manual_seed(1)
    assert_same(aug(batch), first)
    assert changed_clips(first, second).any()


def test_a_draw_replays_on_other_streams(make):
    batch, aug = suited(random_batch(2, clips=6), make()), make()
    params = aug.sample(batch, rng())
    strong = batch.strong if reads_labels(aug) else None
    bare = batch.replace(strong=strong, weak=None, embeddings=None, extra_strong={})
    full, replayed = aug.transform(batch, params), aug.transform(bare, params)
    assert torch.equal(replayed.signal, full.signal)
    assert torch.equal(replayed.pseudo_strong, full.pseudo_strong)
    with pytest.raises(ValueError, match="drawn for 6 clips, but the batch has 2"):
        aug.transform(suited(random_batch(2, clips=2), make()), params)


def test_eval_is_the_identity_and_there_is_no_state(make):
    batch, aug = suited(random_batch(0, clips=6), make()), make()
    pickled = pickle.dumps(aug)
    aug(batch)
    assert pickle.dumps(aug) == pickled
    assert not aug.state_dict()
    assert_same(aug.eval()(batch), batch)


@pytest.mark.parametrize("scale", FROM_DB)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@once
def test_degenerate_clips_give_finite_results_and_gradients(make, scale, dtype):
    spiky = torch.zeros(3, 2, 200)
    spiky[0, :, 0], spiky[1, :, ::2], spiky[1, :, 1::2], spiky[2] = 6e4, 6e4, 1e-7, 1
    cases = torch.ones(1, 2, 1), torch.ones(3, 2, 1), torch.zeros(3, 2, 9), spiky
    aug = make()
    for features, lengths in [*((case, None) for case in cases), (spiky, [0, 200, 1])]:
        features = features.to(dtype).clone().requires_grad_()
        labels = torch.ones(len(features), 1, 1)
        out = aug(suited(Batch(features, scale, lengths, strong=labels), aug), rng())
        assert out.signal.isfinite().all()
        if dtype == torch.float32:  # the spikes' true gradients are past float16's range
            assert torch.autograd.grad(out.signal.sum(), features)[0].isfinite().all()


@once
def test_gradients_reach_the_valid_features(make):
    for seed in range(5):
        batch = suited(random_batch(seed, clips=3, dtype=torch.float32, padding=math.nan), make())
        batch = batch.map_tensors(torch.clone)
        batch.signal.requires_grad_()
        out = make()(batch, rng(seed))
        out.signal[valid(out, out.signal)].sum().backward()
        gradient = batch.signal.grad
        assert gradient.isfinite().all()
        assert gradient.any() or batch.bands == 2  # which a chain of masks can silence
        assert not gradient[~valid(batch, gradient)].any()


def test_torchs_default_dtype_changes_nothing(make):
    features = torch.from_numpy(rng().random((4, 5, 999), np.float32))
    batch = suited(Batch(features, "db", [999, 777, 300, 1], strong=features[:, :2]), make())
    expected = make()(batch, rng())
    torch.set_default_dtype(torch.bfloat16)  # as Lightning does in a step under bf16-true
    try:
        out = make()(batch, rng())
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(out, expected)


@pytest.mark.parametrize("name", SINGLES)
def test_half_precision_is_computed_in_float32(name):
    batch = suited(
        random_batch(0, clips=6, dtype=torch.bfloat16).replace(scale="db"), SINGLES[name]()
    )
    with torch.autocast("cpu", torch.bfloat16):
        out = SINGLES[name]()(batch, rng())
    wide = SINGLES[name]()(batch.updated({batch.signal_name: batch.signal.float()}), rng())
    assert torch.equal(out.signal, wide.signal.bfloat16())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"p": 1.5}, r"p must be at most 1, got 1\.5"),
        ({"per": "row"}, "'clip', 'batch', .*got 'row'"),
    ],
)
@once
def test_wrong_arguments_are_named(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**arguments)


@once
def test_wrong_calls_are_named(make):
    with pytest.raises(TypeError, match=r"must be a Batch.*got Tensor"):
        make()(torch.zeros(2, 3, 4))
    with pytest.raises(TypeError, match=r"rng must be a numpy\.random\.Generator, got int"):
        make()(suited(random_batch(0), make()), 3)


def test_a_chain_equals_its_steps_in_turn():
    for seed in SEEDS:
        batch = expected = random_batch(seed)
        batch.features = widen_float(batch.features)  # A chain rounds to half precision only once.
        steps = [ON_FEATURES[name](p=0.8) for name in rng(seed).choice(list(ON_FEATURES), 4)]
        params = Compose(steps).sample(batch, rng(seed))
        for step, step_params in zip(steps, params, strict=True):
            expected = step.transform(expected, step_params)
        assert_same(Compose(steps).transform(batch, params), expected)


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(make):
    for seed in SEEDS:
        batch = suited(random_batch(seed, dtype=torch.float64), make())
        out = make()(batch.to("cuda"), rng(seed))
        assert all(stream.is_cuda for stream in tensors(out).values())
        assert_same(out.to("cpu"), make()(batch, rng(seed)), rtol=1e-5, atol=1e-5)
