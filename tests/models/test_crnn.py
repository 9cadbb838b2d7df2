import copy
import functools
import math
from unittest import mock

import pytest
import torch
from torch.nn.functional import binary_cross_entropy, pad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from sed_aug import Batch
from sed_aug.models import CRNN
from sed_aug.models.norm_pool import normalise_and_pool
from sed_aug.training.detector import detection_loss

LENGTHS = torch.tensor([37, 18, 1])


@pytest.fixture(
    params=[
        {},
        {"gated": True, "recurrent": "gru", "layers": 2},
        {"gated": True, "ceil_mode": False, "attention": "classes", "conv_bias": True},
    ]
)
def network(request):
    torch.manual_seed(0)
    return CRNN(20, 3, (4, 4), (2, 2), (2, 4), hidden=5, dropout=0, **request.param)


def padded_features(filler):
    features = torch.randn(3, 20, 40, generator=torch.Generator().manual_seed(1))
    return features.masked_fill(torch.arange(40) >= LENGTHS[:, None, None], filler)


def test_a_clip_probabilities_the_same_alone_as_in_a_batch(network):
    features = padded_features(math.nan)
    logits, clip_probabilities = network.eval()(features, LENGTHS)
    assert logits.shape == (3, 3, 10)
    for clip, length in enumerate(LENGTHS):
        alone, alone_scores = network(features[clip, None, :, :length], length[None])
        torch.testing.assert_close(logits[clip, :, : alone.shape[-1]], alone[0])
        torch.testing.assert_close(clip_probabilities[clip], alone_scores[0])


def test_padding_reaches_neither_the_loss_nor_the_gradients(network):
    def gradients(filler, extra):
        features = pad(padded_features(filler), (0, 4 * extra), value=filler)
        batch = Batch(features, lengths=LENGTHS, weak=torch.ones(3, 3))
        strong = torch.where(batch.valid_mask(10 + extra), 1, filler)[:, None].expand(-1, 3, -1)
        loss = detection_loss(*network(features, LENGTHS), batch.replace(strong=strong), 0.5)
        return loss, torch.autograd.grad(loss, list(network.parameters()))

    torch.testing.assert_close(gradients(math.nan, extra=5), gradients(0.0, extra=0))


def test_batch_statistics_count_valid_frames_only(network):
    features = padded_features(math.nan)
    network.input_norm.momentum = 1
    network(features, LENGTHS)
    torch.testing.assert_close(network.input_norm.running_mean[0], features.nanmean())


def test_the_recurrent_layer_equals_torchs_packed_one(network):
    layer = network.recurrent[0]
    packed = type(layer.forwards)(
        layer.forwards.input_size, 5, bidirectional=True, batch_first=True
    )
    backwards = {f"{name}_reverse": value for name, value in layer.backwards.state_dict().items()}
    packed.load_state_dict(layer.forwards.state_dict() | backwards)
    x = torch.randn(3, 37, layer.forwards.input_size)
    expected, _ = pad_packed_sequence(packed(pack_padded_sequence(x, LENGTHS, True))[0], True)
    valid = torch.arange(37) < LENGTHS[:, None]
    torch.testing.assert_close(layer(x, LENGTHS)[valid], expected[valid])


def test_the_loss_is_the_mean_over_valid_frames_plus_the_weighted_clip_loss():
    logits, strong, clip_probabilities, weak = (
        torch.randn(2, 3, 4),
        torch.rand(2, 3, 4),
        *torch.rand(2, 2, 3),
    )
    batch = Batch(torch.zeros(2, 2, 8), lengths=[8, 3], strong=strong, weak=weak)
    frames = [torch.cat([each[0], each[1, :, :2]], -1) for each in (logits.sigmoid(), strong)]
    expected = binary_cross_entropy(*frames) + 0.3 * binary_cross_entropy(clip_probabilities, weak)
    torch.testing.assert_close(detection_loss(logits, clip_probabilities, batch, 0.3), expected)


def test_embeddings_reach_the_outputs_and_their_padding_does_not():
    network = CRNN(20, 3, (4,), (4,), (4,), hidden=5, embedding_size=6).eval()
    features, embeddings = padded_features(0.0), torch.randn(3, 6, 10)
    embeddings[1, :, 5:] = math.nan
    logits, _ = network(features, LENGTHS, embeddings)
    alone, _ = network(features[1:2, :, :18], LENGTHS[1:2], embeddings[1:2, :, :5])
    torch.testing.assert_close(logits[1, :, :5], alone[0])
    assert not torch.allclose(network(features, LENGTHS, embeddings + 1)[0], logits)
    with pytest.raises(ValueError, match="embedding_size"):
        network(features, LENGTHS)


def test_every_audio_channel_counts_and_padding_does_not():
    torch.manual_seed(0)
    network, features = CRNN(16, 3, audio_channels=2).eval(), torch.randn(2, 2, 16, 40)
    features[1, ..., 24:] = torch.nan
    logits, _ = network(features.requires_grad_(), torch.tensor([40, 24]))
    alone, _ = network(features[1:, ..., :24], torch.tensor([24]))
    torch.testing.assert_close(logits[1:, :, :6], alone)
    assert torch.autograd.grad(logits[0].sum(), features)[0][0].flatten(1).any(1).all()
    with pytest.raises(ValueError, match=r"\(B, 2, F, T\), got \(2, 16, 40\)"):
        network(features[:, 0], torch.tensor([40, 24]))


@pytest.mark.parametrize("seed", range(12))
def test_the_fused_training_step_equals_torchs_layers(seed):
    torch.manual_seed(seed)
    bands, frames = torch.randint(5, 40, (2,)).tolist()
    time_pools, band_pools = torch.randint(1, 4, (2, 2)).tolist()
    fused = CRNN(
        bands, 3, (16, 5), time_pools, band_pools, hidden=4, dropout=0, input_norm=seed < 6
    )
    for block in fused.blocks:
        for parameter in block.per_frame.parameters():
            torch.nn.init.normal_(parameter)  # a negative weight turns the maximum into a minimum
    layers = copy.deepcopy(fused)
    for block in layers.blocks:
        block.is_fusable = False
    features, lengths = torch.randn(4, bands, frames) - 3, torch.randint(1, frames + 1, (4,))
    features[0, :, 2:] = -3  # in silence, all values of a window tie

    def run(network, features):
        logits, probabilities = network(features.requires_grad_(), lengths)
        loss = logits.sin().sum() + probabilities.sum()
        gradients = torch.autograd.grad(loss, [features, *network.parameters()])
        return logits, gradients, list(network.buffers())

    expected = run(layers, features)
    with mock.patch("sed_aug.models.crnn.normalise_and_pool", wraps=normalise_and_pool) as step:
        got = run(fused, features)
    assert step.call_count == 2
    torch.testing.assert_close(got, expected, atol=2e-4, rtol=1e-3)


def test_a_nan_in_a_valid_frame_reaches_the_outputs_in_training():
    network, features = CRNN(20, 3, input_norm=False), padded_features(0.0)
    features[1, 3, 3] = math.nan
    assert network(features, LENGTHS)[1].isnan().all()


def test_lengths_past_the_end_count_as_the_whole_clip(network):
    features = torch.randn(2, 20, 16)
    outputs = [network(features, torch.tensor([length, 16])) for length in (16, 160000)]
    torch.testing.assert_close(*outputs)


def test_weight_averaging_can_recompute_the_statistics_and_hooks_see_them():
    network, features, seen = CRNN(20, 3, input_norm=False), torch.randn(2, 20, 16), []
    block, lengths = network.blocks[0], torch.tensor([16, 16])
    network.forward = functools.partial(network.forward, lengths=lengths)
    torch.optim.swa_utils.update_bn([features], network)
    expected = block.conv(features[:, None].mT).mean((0, 2, 3))
    torch.testing.assert_close(block.per_frame[0].running_mean, expected)
    block.per_frame[0].register_forward_hook(lambda *call: seen.append(call))
    network(features)
    assert len(seen) == 1
