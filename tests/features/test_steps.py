"""`extract`, PCEN and normalisation."""

import pytest
import torch
from numpy.testing import assert_allclose

from sed_aug import Batch, FilterAugment, Scale
from sed_aug.features import PCEN, ClipNorm, DatasetNorm, LogMel, Pipeline
from tests.features.test_log_mel import noise

PIPELINES = {
    "pcen": lambda: Pipeline(LogMel(power=1, compression=None), PCEN(warm_start=True)),
    "standard": lambda: Pipeline(LogMel.preset("ast"), ClipNorm()),
    "minmax": lambda: Pipeline(LogMel.preset("desed"), ClipNorm("minmax")),
    "dataset": lambda: Pipeline(LogMel.preset("step_audio"), DatasetNorm(0.5, 0.3)),
}
NORMS = [ClipNorm(), ClipNorm("minmax"), DatasetNorm(-3, 7)]


def padded(features, scale, lengths):
    past = torch.arange(features.shape[-1]) >= torch.tensor(lengths)[:, None]
    shape = len(lengths), *[1] * (features.ndim - 2), -1
    features = features.masked_fill(past.view(shape), torch.nan)
    return Batch(features=features, scale=scale, lengths=lengths)


def test_extract_swaps_the_signal_and_keeps_the_other_streams():
    front = LogMel.preset("desed")
    streams = {"strong": torch.rand(2, 3, 4), "extra_weak": {"tags": torch.rand(2, 5)}}
    batch = Batch(waveform=noise(2, 4000), sample_rate=16000, lengths=[4000, 600], **streams)
    made = front.extract(batch)
    torch.testing.assert_close((made.features, made.lengths), front(batch.waveform, [4000, 600]))
    assert (made.waveform, made.sample_rate, made.scale) == (None, None, "db")
    assert made.strong is batch.strong
    assert made.extra_weak["tags"] is batch.extra_weak["tags"]


def test_extract_gives_lengths_only_where_some_frame_is_not_valid():
    batch = Batch(waveform=noise(1, 1600).bfloat16())
    made = LogMel.preset("whisper").extract(batch)
    assert (made.lengths, made.features.dtype) == (None, torch.bfloat16)
    assert LogMel.preset("step_audio").extract(batch).lengths.tolist() == [10]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (Batch(waveform=noise(1, 800), sample_rate=8000), "sample_rate is 8000.*16000"),
        (Batch(features=noise(1, 8, 8)), "needs a waveform"),
        (Batch(waveform=noise(1, 399)), "too short.*399"),
    ],
)
def test_extract_names_what_it_cannot_take(batch, message):
    with pytest.raises(ValueError, match=message):
        LogMel.preset("ast").extract(batch)


@pytest.mark.parametrize(
    "options",
    [{}, {"gain": 0.8, "bias": 10, "power": 0.25, "time_constant": 0.06, "eps": 1e-3}],
)
@pytest.mark.parametrize("input_gain", [1, 2**31])
def test_pcen_equals_librosa_whatever_the_padding(options, input_gain):
    librosa = pytest.importorskip("librosa")
    bands, lengths = noise(3, 8, 700).abs() * torch.logspace(2, -4, 700), [700, 257, 1]
    bands[..., 100:200] = 0
    result = PCEN(62.5, input_gain=input_gain, **options)(padded(bands, "amplitude", lengths))
    for clip, ours, length in zip(bands.double().numpy(), result.features, lengths, strict=True):
        expected = librosa.pcen(clip[:, :length] * input_gain, sr=16000, hop_length=256, **options)
        assert_allclose(ours[:, :length], expected, rtol=1e-4, atol=1e-7)
        assert not ours[:, length:].any()


def test_a_warm_start_leaves_a_steady_sound_steady():
    batch = Batch(features=torch.full((1, 2, 50), 1e6), scale="power")
    expected = (1e6**0.02 + 2) ** 0.5 - 2**0.5
    assert_allclose(PCEN(100, warm_start=True)(batch).features, expected, rtol=1e-4)


def test_pcen_refuses_gains():
    made = PIPELINES["pcen"]().extract(Batch(waveform=noise(1, 2000)))
    assert made.scale == "pcen"
    with pytest.raises(ValueError, match="pcen"):
        FilterAugment()(made)


@pytest.mark.parametrize("shape", [(2, 6, 30), (2, 3, 6, 30)])
def test_clips_are_normalised_by_their_valid_values(shape):
    features, lengths = 100 * noise(*shape) - 90, [30, 11]
    batch = padded(features, "db", lengths)
    standard, minmax = ClipNorm()(batch).features, ClipNorm("minmax")(batch).features
    wide = ClipNorm("minmax", (-1, 1))(batch).features
    for index, length in enumerate(lengths):
        own = features[index, ..., :length]
        assert_allclose(standard[index, ..., :length], (own - own.mean()) / own.std(), atol=1e-5)
        spanned = (own - own.min()) / (own.max() - own.min())
        assert_allclose(minmax[index, ..., :length], spanned, atol=1e-5)
        assert_allclose(wide[index, ..., :length], 2 * spanned - 1, atol=1e-5)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("scale", ["db", "whisper", Scale([0.1, 2], [3, -1])])
def test_decibels_survive_normalisation(norm, scale):
    batch = Batch(features=10 * noise(2, 12, 20), scale=scale)
    db, made = batch.scale.to_db(batch.features), norm.eval()(batch)
    assert not torch.allclose(made.features, batch.features)
    assert_allclose(made.scale.to_db(made.features), db, atol=1e-3)
    louder = FilterAugment((6, 6))(made)
    assert_allclose(louder.scale.to_db(louder.features), db + 6, atol=1e-3)


@pytest.mark.parametrize(("method", "value"), [("standard", 0), ("minmax", -1)])
def test_a_constant_clip_is_only_moved(method, value):
    made = ClipNorm(method, (-1, 1))(
        Batch(features=torch.full((1, 7, 33), -50.3).half(), scale="db")
    )
    assert made.features.dtype == torch.float16
    assert made.features.unique().tolist() == [value]
    assert made.scale.slope.tolist() == [1]


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipelines_batch_equals_one_by_one_and_has_finite_gradients(name):
    front, lengths = PIPELINES[name](), [4000, 2500, 700, 100, 0]
    waveforms = noise(5, 4000)
    waveforms[2] = 0
    waveforms[torch.arange(4000) >= torch.tensor(lengths)[:, None]] = torch.nan
    features, frames = front(waveforms, lengths)
    for index, length in enumerate(lengths):
        alone, valid = front(waveforms[index : index + 1, :length])
        assert frames[index] == valid == front.frame_count(length)
        torch.testing.assert_close(features[index, :, :valid], alone[0, :, :valid])
        assert not features[index, :, valid:].any()
    front(waveforms.requires_grad_(), lengths)[0].square().sum().backward()
    assert waveforms.grad.isfinite().all()
    assert waveforms.grad[0].any()


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_is_its_step_after_its_mel(name):
    front, batch = PIPELINES[name](), Batch(waveform=noise(2, 4000), lengths=[4000, 900])
    made, expected = front.extract(batch), front.step.extract(front.mel.extract(batch))
    assert torch.equal(made.features, expected.features)
    assert made.scale == expected.scale
    assert front.scale == (None if made.scale.per_clip else made.scale)


def test_measured_statistics_travel_in_the_state_dict():
    front, twin = (Pipeline(LogMel.preset("step_audio"), DatasetNorm()) for _ in range(2))
    clips = [noise(4000), 0.01 * noise(1000)]
    with pytest.raises(ValueError, match="needs a mean and std"):
        front(clips[0][None])
    raw = torch.cat([front.mel(clip[None])[0][0, :, :-2] for clip in clips], dim=1)
    expected = {"mean": raw.mean().item(), "std": raw.std().item()}
    assert front.measure(clips) == pytest.approx(expected, rel=1e-5)
    assert front.measure(clips[:1]) == {}
    twin.load_state_dict(front.state_dict())
    assert twin.scale == front.scale != "whisper"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Pipeline(LogMel(), PCEN()), "'amplitude' or 'power'.*'db'"),
        (lambda: Pipeline(LogMel(compression=None), PCEN(50)), "frame_rate is 50.*100"),
        (lambda: Pipeline(LogMel(compression=None), ClipNorm()), "logarithmic.*'power'"),
        (lambda: PCEN()(Batch(features=torch.ones(1, 2, 3), scale="power")), "frame_rate"),
        (lambda: PCEN(time_constant=0), "time_constant.*0"),
        (lambda: ClipNorm()(Batch(features=torch.ones(1, 2, 3))), "needs the features' scale"),
        (lambda: ClipNorm("max"), "method.*'max'"),
        (lambda: ClipNorm("minmax", (1, 1)), r"span.*\(1, 1\)"),
        (lambda: DatasetNorm(mean=3), "together.*3 and None"),
        (lambda: DatasetNorm(3, 0), "std.*0"),
        (lambda: DatasetNorm().measure([torch.full((9, 99), -50.3)]), "do not vary"),
    ],
)
def test_wrong_use_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.gpu
@pytest.mark.parametrize("name", PIPELINES)
def test_the_gpu_agrees(name):
    front, batch = PIPELINES[name](), Batch(waveform=noise(2, 4000), lengths=[4000, 900])
    expected = front.extract(batch).to("cuda")
    made = front.cuda().extract(batch.to("cuda"))
    torch.testing.assert_close(made.tensors(), expected.tensors(), atol=2e-3, rtol=1e-3)
