"""The batches and steps of published trainers, left as they are."""

import copy
import pickle
import re
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from torch.utils.checkpoint import checkpoint

import sed_aug
from sed_aug import Batch, Compose, FrameShift, Gain, LogMel, Mixup, TimeMask
from sed_aug.callbacks import AugmentCallback, FrameShiftCallback, GainCallback, MixupCallback
from tests.callbacks.fitting import Recorder, loader, received, trainer
from tests.callbacks.recipes import Mel, assert_aligned, dcase_batch, events, module_class

AFTER = {"after": "model.mel", "keys": {"strong": 1}, "scale": "amplitude"}


@pytest.fixture(params=[lightning.pytorch, pytorch_lightning], ids=lambda each: each.__name__)
def fit(request):
    def run(callbacks, batch, mel=None, calls=1, count=3, **options):
        torch.manual_seed(0)
        module = module_class(request.param)(mel or Mel(626), calls)
        validation = loader(batch, 1) if isinstance(batch, list) else None
        trainer(callbacks, request.param.Trainer, **options).fit(
            module, loader(batch, count), validation
        )
        return module

    return run


def test_labels_that_the_step_has_unpacked_follow_the_submodules_output(fit):
    batch = list(events(6, 3, 156))
    batch[1] = batch[1].bool()
    original = copy.deepcopy(batch)
    module = fit(
        [AugmentCallback(Compose([FrameShift(), Mixup(2, 2), TimeMask()]), **AFTER)], batch
    )
    for (mel,), strong in module.steps:
        assert_aligned(mel, strong)
        assert ((strong > 0) & (strong < 1)).any()
    torch.testing.assert_close(batch, original)
    assert torch.equal(module.validated[0], Mel(626)(batch[0]))
    assert not module.model.mel._forward_hooks


def test_a_lone_callback_needs_no_list(fit):
    for (mel,), strong in fit(MixupCallback(2, 2, **AFTER), list(events(6, 3, 156))).steps:
        assert_aligned(mel, strong)
        assert ((strong > 0) & (strong < 1)).any()


def test_a_second_call_shares_time_and_mixing_but_not_the_filter(fit):
    chain = Compose([FrameShift(), Mixup(2, 2), TimeMask(), sed_aug.FilterAugment()])
    for (student, teacher), strong in fit(
        [AugmentCallback(chain, **AFTER)], list(events(6, 3, 156)), calls=2
    ).steps:
        assert_aligned(teacher, strong)
        assert not torch.allclose(student, teacher)
        shapes = [mel / mel.amax(-1, True) for mel in (student, teacher)]
        torch.testing.assert_close(*shapes)


def test_several_callbacks_share_a_submodule(fit):
    callbacks = [
        FrameShiftCallback(**AFTER),
        MixupCallback(2, 2, **AFTER),
        FrameShiftCallback(**AFTER),
    ]
    for (mel,), strong in fit(callbacks, list(events(6, 3, 156)), precision="bf16-mixed").steps:
        assert_aligned(mel, strong)


@pytest.mark.parametrize(
    ("after", "calls", "message"),
    [("model.mel", 0, "never called 'model.mel'"), ("model.mels", 1, r"nearest are \['model.mel'")],
)
def test_a_submodule_that_is_absent_or_never_called_is_an_error(fit, after, calls, message):
    mel = Mel(626)
    with pytest.raises(ValueError, match=message):
        fit([FrameShiftCallback(**AFTER | {"after": after})], list(events(2, 1, 156)), mel, calls)
    assert not mel._forward_hooks


def test_lengths_in_samples_hold_for_the_features_and_grow_with_a_mix(fit):
    audio, lengths = torch.ones(2, 800), torch.tensor([800, 400])
    audio[1, 400:] = torch.nan
    callback = MixupCallback(2, 2, after="model.mel", keys={"lengths": 1}, scale="amplitude")
    (mel,), seen_lengths = fit([callback], [audio, lengths], Mel(100)).steps[0]
    assert mel.isfinite().all()
    assert (seen_lengths.tolist(), lengths.tolist()) == ([800, 800], [800, 400])


def test_our_own_front_end_as_the_submodule_gives_its_scale(fit):
    audio = torch.rand(2, 3200)
    (((features, lengths),),) = fit(
        [GainCallback((6, 6), after="model.mel")], [audio], LogMel()
    ).steps[0]
    torch.testing.assert_close((features - 6, lengths), LogMel()(audio))


@pytest.mark.parametrize(("sizes", "classes"), [((4, 4, 8), 10), ((3, 3, 2, 4, 4), 27)])
def test_dcase_groups_keep_to_themselves_and_weak_labels_stay_in_frame_0(fit, sizes, classes):
    batch, groups = (
        dcase_batch(sizes, classes),
        torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)),
    )
    known = torch.rand(sum(sizes), classes) < 0.7
    keys = {"strong": 1, "embeddings": 3, "class_mask": 4, "extra_weak.owner": 5}
    chain = Compose([FrameShift(), Mixup(labels="hard"), TimeMask((0.3, 0.5)), FrameShift()])
    callback = AugmentCallback(
        chain, keys, "amplitude", after="model.mel", groups=sizes, weak_group=1
    )
    for (mel,), strong, _, embeddings, mask, owners in fit(
        [callback], [*batch, known, torch.eye(sum(sizes))]
    ).steps:
        assert (owners.sum(1) == 2).all()
        assert not owners[groups[:, None] != groups].any()
        assert_aligned(mel[groups == 0], strong[groups == 0])
        assert_aligned(mel, embeddings, frames_off=3)
        expected = (owners @ batch[1][..., 0]).clamp(max=1)
        assert torch.equal(strong[groups == 1, :, 0], expected[groups == 1])
        assert not strong[groups == 1, :, 1:].any()
        assert torch.equal(mask, owners @ known.float() == 2)


def test_the_callback_can_run_the_front_end_between_both_kinds_of_step(fit):
    chain = Compose(
        [sed_aug.WaveformShift(), sed_aug.WaveformGain((6, 6)), TimeMask(), Gain((-6, -6))]
    )
    callback = AugmentCallback(chain, {"waveform": 0, "strong": 1}, "amplitude", frontend=Mel(626))
    batch = list(events(6, 3, 156))
    module = fit([callback], batch, torch.nn.Identity())
    for (mel,), strong in module.steps:
        assert_aligned(mel, strong)
        assert mel.max() == pytest.approx(1)
    assert module.validated[0] is batch[0]


@pytest.mark.parametrize("container", [dict, Batch])
def test_a_waveform_by_that_name_becomes_features_in_every_stage_on_request(container):
    batch = container(waveform=torch.rand(2, 3200), lengths=torch.tensor([3200, 1600]))
    first = GainCallback((3, 3), frontend=LogMel(), frontend_in_eval=True)
    module, fitter = Recorder(), trainer([first, GainCallback((1, 1))], num_sanity_val_steps=1)
    fitter.fit(module, loader(batch), loader(batch))
    fitter.test(module, loader(batch))
    features, lengths = LogMel()(
        *((batch.waveform, batch.lengths) if container is Batch else batch.values())
    )
    for stage, db in ("train", 4), ("val", 0), ("test", 0):
        for seen in module.seen[stage]:
            seen = seen if container is Batch else Batch(**seen)
            torch.testing.assert_close(seen.features[..., :11], features[..., :11] + db)
            assert torch.equal(seen.lengths, lengths)
    assert "batch_to_device" not in vars(fitter.strategy)


class Stepper(Recorder):
    """Runs `step(self, batch)` as its training step, and records the result."""

    def __init__(self, mel, step):
        super().__init__()
        self.mel, self.step = mel, step

    def training_step(self, batch, batch_idx):
        result = self.step(self, batch)
        self.seen["train"].append(result)
        return result if isinstance(result, torch.Tensor) else self.weight.square()


def stepped(callback, mel, step, batch, count=2):
    torch.manual_seed(0)
    module = Stepper(mel, step)
    trainer([callback]).fit(module, loader(batch, count))
    return module.seen["train"]


def test_a_copy_made_during_a_step_is_not_augmented():
    audio = events(4, 1, 156)[0]

    def step(module, batch):
        copies = copy.deepcopy(module.mel), pickle.loads(pickle.dumps(module.mel))
        return [module.mel(batch[0]), *(each(batch[0]) for each in copies)]

    for student, *copies in stepped(
        GainCallback((6, 6), after="mel", scale="db"), Mel(626), step, [audio]
    ):
        torch.testing.assert_close(copies, [Mel(626)(audio)] * 2)
        torch.testing.assert_close(student, copies[0] + 6)


def test_a_second_call_reads_no_padding_after_a_mix_has_lengthened_the_clips():
    batch = Batch(waveform=torch.rand(2, 3200), lengths=[3200, 800], extra_weak={"a": torch.eye(2)})
    batch.waveform[1, 800:] = torch.nan

    def step(module, batch):
        return (
            module.mel(batch.waveform, batch.lengths),
            module.mel(batch.waveform, lengths=batch.lengths),
            batch,
        )

    for student, teacher, seen in stepped(
        MixupCallback(2, 2, after="mel"), LogMel.preset("whisper"), step, batch
    ):
        torch.testing.assert_close(student, teacher)
        assert seen.extra_weak["a"].all()


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpointed_submodule_has_the_gradients_of_a_plain_one(reentrant):
    def weights(call):
        torch.manual_seed(0)
        mel, audio = torch.nn.Conv1d(1, 4, 3), torch.rand(4, 1, 50)

        def step(module, batch):
            return (call(module.mel, batch[0].requires_grad_()) * torch.arange(48)).mean()

        stepped(FrameShiftCallback(after="mel", keys={"strong": None}), mel, step, [audio])
        return mel.weight

    checkpointed = weights(lambda mel, audio: checkpoint(mel, audio, use_reentrant=reentrant))
    torch.testing.assert_close(checkpointed, weights(lambda mel, audio: mel(audio)))


def test_weak_rows_lose_neither_their_weak_labels_nor_their_other_frames():
    batch = {
        "features": torch.ones(2, 2, 8),
        "strong": torch.tensor([[[1, 0, 0, 1]]] * 2),
        "weak": torch.ones(2, 1),
    }
    options = {"scale": "power", "groups": (1, 1), "weak_group": 1}
    unchosen = sed_aug.OnRows(TimeMask((1, 1)), rows=[0])
    assert received([AugmentCallback(unchosen, **options)], batch)[0]["strong"][1].tolist() == [
        [1, 0, 0, 1]
    ]
    batch["strong"][1, 0, 3] = 0
    seen = received([AugmentCallback(TimeMask((1, 1)), **options)], batch)[0]
    assert seen["strong"][:, 0].tolist() == [[0, 0, 0, 0], [1, 0, 0, 0]]
    assert seen["weak"].tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="weak_group must be at most 1, got 2"):
        FrameShiftCallback(groups=(1, 1), weak_group=2)


def test_a_front_ends_statistics_see_only_training_batches():
    norm = torch.nn.BatchNorm1d(16)
    callback = GainCallback(
        frontend=torch.nn.Sequential(Mel(10), norm), scale="db", frontend_in_eval=True
    )
    audio = torch.rand(2, 100)
    trainer([callback]).fit(Recorder(), loader(audio), loader(audio))
    assert norm.num_batches_tracked == 3


def test_a_schedule_follows_the_trainers_epoch():
    callback = GainCallback((1, 1), p={0: 0, 1: 0, 2: 1}, scale="db")
    seen = received([callback], torch.zeros(2, 2, 2), count=1, max_epochs=3)
    assert [batch.mean().item() for batch in seen] == [0, 0, 1]


def documented_callback(heading):
    """Runs the lines that the docs tell a user to add."""
    pytest.importorskip("hydra")
    page = (Path(__file__).parents[2] / "docs/adopting.md").read_text()
    diff = re.search(rf"## {heading}\n.*?```diff\n(.*?)```", page, re.DOTALL)[1]
    names = {}
    exec("\n".join(line[2:] for line in diff.splitlines() if line.startswith("+")), names)
    return names["augment"]


def test_the_documented_dcase_lines(fit):
    batch = dcase_batch((12, 12, 24), 10)
    steps = fit([documented_callback("DCASE task 4 baseline")], batch, count=12).steps
    mixed = [not torch.equal(embeddings, batch[3]) for *_, embeddings in steps]
    assert 2 < sum(mixed) < 10
    for (mel,), strong, _, embeddings in steps:
        assert_aligned(mel[:12], strong[:12])
        assert_aligned(mel, embeddings)
        assert set(strong[12:].unique().tolist()) == {0, 1}
        assert not strong[12:, :, 1:].any()


def test_the_documented_pretrainedsed_lines(fit):
    audio, strong = events(8, 447, 250)
    batch = {"audio": audio, "strong": strong, "pseudo_strong": strong * 0.5}
    callback = documented_callback("PretrainedSED")
    callback.augmentation.get_submodule(
        "augmentations.0.augmentations.3"
    ).p = 0  # would lift the zeros
    for (mel,), labels, pseudo in fit([callback], batch, Mel(1000, channels=True), count=6).steps:
        assert_aligned(mel, labels)
        torch.testing.assert_close(pseudo, labels * 0.5)
        assert ((labels > 0) & (labels < 1)).any()


def test_the_documented_filteraugsed_lines(fit):
    steps = fit(
        [documented_callback("FilterAugSED")], dcase_batch((12, 12, 24), 10)[:2], calls=2
    ).steps
    for (student, teacher), strong in steps:
        assert_aligned(student[:12], strong[:12])
        assert torch.equal(student > 0, teacher > 0)
        assert not torch.allclose(student, teacher)
        assert strong[12:24, :, 0].any(-1).all()
