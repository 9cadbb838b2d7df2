import pytest

from sed_aug.data import labelled_recordings
from sed_aug.events import Event
from tests.data.files import write_table, write_tone


@pytest.fixture
def root(tmp_path):
    write_tone(tmp_path / "audio/a.wav", 1.0)
    write_tone(tmp_path / "audio/site/b.flac", 2.0, rate=44100)
    write_table(
        tmp_path / "train.tsv",
        ("a.wav", 0.1, 0.4, "dog"),
        ("site/b.flac",),
        ("a.wav", 0.5, 1.2, "cat"),
    )
    for split in "val", "test":
        write_table(tmp_path / f"{split}.tsv", ("site/b.flac", 0, 1, "dog"))
    return tmp_path


def test_rows_become_clips(root):
    corpus = labelled_recordings(root)
    first, second = corpus.splits["train"]
    assert corpus.classes == ["cat", "dog"]
    assert (first.id, first.events) == ("a.wav", (Event(0.1, 0.4, "dog"), Event(0.5, 1.0, "cat")))
    assert (second.events, second.audio.duration, len(second.audio.load(8000))) == ((), 2, 16000)


def test_splits_can_have_their_own_folders_and_be_left_out(root):
    write_table(root / "val.tsv", ("b.flac", 0, 1, "owl"))
    folders, classes = {"train": "audio", "val": "audio/site"}, ["owl", "dog", "cat"]
    corpus = labelled_recordings(root, test=None, audio=folders, classes=classes)
    assert (list(corpus.splits), corpus.classes) == (["train", "val"], classes)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("gone.wav", 0, 1, "dog"), r"no audio file .*gone\.wav"),
        (("text.wav",), r"cannot read .*text\.wav"),
        (("cut.flac",), r"cannot read .*cut\.flac"),
        (("empty.wav",), r"empty\.wav holds no samples"),
        (("a.wav", 0, 1, "Dog"), r"a\.wav has the unknown class 'Dog'; the nearest is 'dog'"),
        (("a.wav", 0, 1, "siren"), "unknown class 'siren'; the classes are cat, dog"),
        (("a.wav", 0.6, 0.5, "dog"), "before its onset"),
        (("a.wav", 200, 500, "dog"), r"past a\.wav's 1\.000 s"),
    ],
)
def test_faults_name_the_table_and_the_line(root, row, message):
    (root / "audio/text.wav").write_text("not audio")
    (root / "audio/cut.flac").write_bytes((root / "audio/site/b.flac").read_bytes()[:9000])
    write_tone(root / "audio/empty.wav", 0)
    write_table(root / "test.tsv", ("a.wav",), row)
    with pytest.raises(ValueError, match=rf"test\.tsv, line 3: .*{message}"):
        labelled_recordings(root)


def test_classes_that_differ_only_in_case_must_be_listed(root):
    write_table(root / "train.tsv", ("a.wav", 0, 1, "dog"), ("a.wav", 0, 1, "Dog"))
    with pytest.raises(ValueError, match="line 3: 'Dog' and 'dog' differ only in case"):
        labelled_recordings(root)
    assert labelled_recordings(root, classes=["dog", "Dog"]).classes == ["dog", "Dog"]


def test_an_event_with_no_length_is_left_out_with_a_warning(root):
    write_table(root / "test.tsv", ("a.wav", 0.5, 0.5, "dog"))
    with pytest.warns(UserWarning, match=r"test\.tsv, line 2: the event has no length"):
        assert labelled_recordings(root).splits["test"][0].events == ()


def test_a_file_that_was_cut_short_is_as_long_as_what_is_left(root):
    write_tone(root / "whole.mp3", 10)
    whole = (root / "whole.mp3").read_bytes()
    (root / "audio/cut.mp3").write_bytes(whole[: len(whole) // 3])
    write_table(root / "test.tsv", ("cut.mp3", 8, 9, "dog"))
    with pytest.raises(ValueError, match=r"past cut\.mp3's [23]\."):
        labelled_recordings(root)


def test_two_spellings_of_a_path_are_one_clip_and_milliseconds_get_a_warning(root):
    write_table(root / "test.tsv", ("a.wav", 0, 1, "dog"), ("./a.wav", 0, 500, "cat"))
    with pytest.warns(UserWarning, match="line 3: .* are the times in seconds"):
        [clip] = labelled_recordings(root).splits["test"]
    assert len(clip.events) == 2
    with pytest.raises(TypeError, match="decode must be true or false, got 'no'"):
        labelled_recordings(root, decode="no")


def test_the_finch_recordings(real_data):
    corpus = labelled_recordings(real_data / "finch")
    clips = [clip for split in corpus.splits.values() for clip in split]
    assert (len(corpus.classes), len(clips), sum(len(c.events) for c in clips)) == (9, 70, 3586)
