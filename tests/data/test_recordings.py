import pytest

from sed_aug.data import Clip, folder_recordings, labelled_recordings, read_events, write_events
from sed_aug.data.splitting import split_by_recording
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
        write_tone(tmp_path / f"audio/site/{split}.wav", 1.0)
        write_table(tmp_path / f"{split}.tsv", (f"site/{split}.wav", 0, 1, "dog"))
    return tmp_path


def test_rows_become_clips(root):
    corpus = labelled_recordings(root)
    first, second = corpus.splits["train"]
    assert corpus.classes == ["cat", "dog"]
    assert (first.id, first.events) == ("a.wav", (Event(0.1, 0.4, "dog"), Event(0.5, 1.0, "cat")))
    assert (second.events, second.audio.duration, len(second.audio.load(8000))) == ((), 2, 16000)


@pytest.mark.parametrize("classes", [["cat", "dog", "cat"], "dog", []])
def test_classes_must_be_a_list_of_different_names(root, classes):
    with pytest.raises(ValueError, match="classes must be a list of different names"):
        labelled_recordings(root, classes=classes)


def test_splits_can_have_their_own_folders_and_be_left_out(root):
    write_table(root / "val.tsv", ("val.wav", 0, 1, "owl"))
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
        (("a.wav", 0, 500, "dog"), "give the times in seconds"),
        (("a.wav", 200, 500, "dog"), r"past a\.wav's 1\.000 s"),
    ],
)
def test_errors_name_the_table_and_the_line(root, row, message):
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


def test_a_label_has_one_spelling_in_all_tables(root):
    write_table(root / "train.tsv", ("a.wav", 0, 1, "cafe\u0301"), ("a.wav", 0, 1, "dog."))
    write_table(root / "val.tsv", ("site/b.flac", 0, 1, "caf\xe9"), ("site/b.flac", 0, 1, "dog"))
    assert labelled_recordings(root, test=None).classes == ["caf\xe9", "dog"]
    [clip] = labelled_recordings(root, test=None, classes=["cafe\u0301", "dog."]).splits["val"]
    assert [event.label for event in clip.events] == ["cafe\u0301", "dog."]


def test_each_table_can_have_its_own_columns_and_label(root):
    (root / "own.csv").write_text("where,at,length\na.wav,0.25,0.5\n")
    columns = {"filename": "where", "onset": "at", "duration": "length"}
    entry = {"labels": "own.csv", "columns": columns, "label": "dog"}
    corpus = labelled_recordings(root, entry, test=None)
    assert [clips[0].events for clips in corpus.splits.values()] == [
        *(((0.25, 0.75, "dog"),), ((0, 1, "dog"),))
    ]


def test_events_with_no_length_are_refused_unless_they_are_rare(root):
    point = "site/test.wav", 0.5, 0.5, "dog"
    others = [("site/test.wav", at / 200, at / 200 + 0.002, "dog") for at in range(100)]
    write_table(root / "test.tsv", point, *others[:99])
    with pytest.raises(ValueError, match=r"test\.tsv, line 2: the event has no length: give it"):
        labelled_recordings(root)
    write_table(root / "test.tsv", point, *others)
    with pytest.warns(UserWarning, match=r"test\.tsv, line 2: the event has no length"):
        assert len(labelled_recordings(root).splits["test"][0].events) == 100


def test_a_file_that_was_cut_short_is_as_long_as_what_is_left(root):
    write_tone(root / "whole.mp3", 10)
    whole = (root / "whole.mp3").read_bytes()
    (root / "audio/cut.mp3").write_bytes(whole[: len(whole) // 3])
    write_table(root / "test.tsv", ("cut.mp3", 8, 9, "dog"))
    with pytest.raises(ValueError, match=r"past cut\.mp3's [23]\."):
        labelled_recordings(root)


def test_two_spellings_of_a_path_are_one_clip(root):
    write_table(root / "test.tsv", ("a.wav", 0, 1, "dog"), ("./a.wav", 0, 10, "cat"))
    [clip] = labelled_recordings(root, None, None).splits["test"]
    assert len(clip.events) == 2
    with pytest.raises(TypeError, match="decode must be true or false, got 'no'"):
        labelled_recordings(root, decode="no")


def test_the_finch_recordings(real_data):
    corpus = labelled_recordings(real_data / "finch")
    clips = [clip for split in corpus.splits.values() for clip in split]
    assert (len(corpus.classes), len(clips), sum(len(c.events) for c in clips)) == (9, 70, 3586)


def write_labelled(folder, name, labels="0.1\t0.2\tdog\n"):
    write_tone(folder / name, 0.3, rate=2000)
    (folder / name).with_suffix(".txt").write_text(labels)


def test_a_split_can_mix_strong_weak_soft_and_unlabelled_entries(root):
    for name in "weak/a.wav", "more/c.wav", "more/d.flac":
        write_tone(root / name, 0.3)
    (root / "weak.tsv").write_text("filename\tevent_labels\na.wav\towl,dog\n")
    for split in "val", "test":
        (root / f"audio/site/{split}.wav").unlink()
    write_labelled(root / "soft", "e.flac", "0\t0.1\tcat\t0.25\n")
    entries = ["train.tsv", {"labels": "weak.tsv", "audio": "weak"}, "more", "soft"]
    corpus = labelled_recordings(root, [*entries, {"audio": "audio"}], None, None)
    assert corpus.classes == ["cat", "dog", "owl"]
    assert [(c.id, c.supervision, c.tags, c.confidences) for c in corpus.splits["train"]] == [
        ("a.wav", "strong", (), None),
        ("site/b.flac", "strong", (), None),
        ("weak/a.wav", "weak", ("owl", "dog"), None),
        ("c.wav", "unlabelled", (), None),
        ("d.flac", "unlabelled", (), None),
        ("e.flac", "strong", (), (0.25,)),
    ]
    with pytest.raises(ValueError, match=r"val needs labels.* the unlabelled c\.wav"):
        labelled_recordings(root, ["train.tsv"], "more", None)
    write_table(root / "val.tsv", ("site/b.flac", 0, 1, "dog"))
    with pytest.raises(ValueError, match=r"val\.tsv, line 2: .* other labels in an earlier entry"):
        labelled_recordings(root, ["train.tsv", "val.tsv"], None, None)
    with pytest.raises(ValueError, match="an entry is a path or"):
        labelled_recordings(root, {"label": "train.tsv"})


def test_a_recording_with_no_label_file_is_never_silently_empty(tmp_path):
    write_labelled(tmp_path / "all", "a.wav")
    write_tone(tmp_path / "all/site/b.wav", 0.3)

    def kinds(**options):
        clips = labelled_recordings(tmp_path, "all", None, None, **options).splits["train"]
        return [(clip.supervision, len(clip.events)) for clip in clips]

    with pytest.raises(ValueError, match=r"b\.wav has no label file: .*no_labels"):
        kinds()
    assert kinds(no_labels="empty") == [("strong", 1), ("strong", 0)]
    assert kinds(no_labels="unlabelled") == [("strong", 1), ("unlabelled", 0)]
    with pytest.warns(UserWarning, match=r"for lack of labels \(1\)"):
        assert kinds(no_labels="skip") == [("strong", 1)]
    (tmp_path / "all/site/b.txt").write_text("two dogs, I think")
    (tmp_path / "all/notes.txt").write_text("It rained.")
    with (
        pytest.raises(ValueError, match=r"^[^\n]*b\.txt, line 1[^\n]*$"),
        pytest.warns(UserWarning, match=r"(?s)were skipped.*notes\.txt"),
    ):
        kinds()


def test_labels_can_lie_in_a_folder_of_their_own(root):
    (root / "labels/site").mkdir(parents=True)
    (root / "labels/site/b.txt").write_text("0\t1\tSIL\n1\t2\tx\n")
    (root / "names.tsv").write_text("x\towl\n")
    corpus = labelled_recordings(root, "labels", None, None, names="names.tsv", ignore=["SIL"])
    [clip] = corpus.splits["train"]
    assert (corpus.classes, clip.id, clip.events) == (["owl"], "site/b.flac", ((1, 2, "owl"),))


@pytest.mark.parametrize(
    "name",
    ["-9O1cb8z7Mk_30000.flac", "Y-9O1cb8z7Mk_30.000_40.000.wav", "Y-9O1cb8z7Mk.wav"],
)
def test_audioset_segments_find_their_audio_and_missing_ones_can_be_skipped(tmp_path, name):
    write_tone(tmp_path / "audio" / name, 1)
    rows = "".join(f"{clip}\t0\t1\t/m/1\n" for clip in ("-9O1cb8z7Mk_30000", "gone_0", "gone_1"))
    header = "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\n"
    (tmp_path / "train.tsv").write_text(header + rows)
    (tmp_path / "mid_to_display_name.tsv").write_text("/m/1\tGull, seagull\n")
    with pytest.warns(UserWarning, match=r"for lack of audio \(2\)"):
        corpus = labelled_recordings(tmp_path, val=None, test=None, missing="skip")
    assert (corpus.classes, [c.id for c in corpus.splits["train"]]) == (["Gull, seagull"], [name])
    with pytest.raises(ValueError, match=r"(?s)line 3: .*gone_0.*line 4: .*gone_1"):
        labelled_recordings(tmp_path, val=None, test=None)


def test_one_folder_or_table_is_split_by_recording(tmp_path):
    for name in "ab":
        write_labelled(tmp_path, f"{name}.wav")
    with pytest.raises(
        ValueError, match="at least 3 different recordings with events, and there are 2"
    ):
        folder_recordings(tmp_path)
    assert list(folder_recordings(tmp_path, test_share=0).splits) == ["train", "val"]
    write_labelled(tmp_path, "c.wav", "0\t0.1\towl\n")
    corpus = folder_recordings(tmp_path)
    assert corpus.classes == ["dog", "owl"]
    assert sorted([clip.id for clip in each] for each in corpus.splits.values()) == [
        *(["a.wav"], ["b.wav"], ["c.wav"])
    ]
    write_events(read_events(tmp_path), tmp_path / "all.tsv")
    assert folder_recordings(tmp_path / "all.tsv") == corpus


@pytest.mark.parametrize("seed", range(3))
def test_an_added_recording_hardly_moves_the_others(seed):
    clips = [Clip(f"{n}.wav", None, (Event(0, 1, "x"),)) for n in range(1030)]
    clips.insert(0, Clip("weak.wav", None, (), "weak"))
    before, moves = {}, []
    for count in [*range(4, 60), *range(1000, 1030)]:
        splits = split_by_recording(clips[:count], {"val": 0.2, "test": 0.1}, seed)
        now = {clip.id: split for split, each in splits.items() for clip in each}
        assert (len(now), now["weak.wav"]) == (count, "train")
        assert 0.1 * (count - 1) <= len(splits["val"]) <= 0.3 * count + 1
        assert splits["test"]
        moves.append(sum(now[name] != split for name, split in before.items()))
        before = now
    assert max(moves[:56]) <= 2
    assert not any(moves[57:])


def ids_in(folder):
    corpus = labelled_recordings(folder, ".", None, None)
    return {clip.id: len(clip.events) for clip in corpus.splits["train"]}


@pytest.mark.parametrize("written", ["site/a.wav", "a.wav", "old/site/a.mp3"])
@pytest.mark.parametrize("now", ["a.wav", "2025/site/a.wav", "site/a.flac"])
def test_a_raven_table_follows_the_recording_next_to_it(tmp_path, written, now):
    write_table(tmp_path / "events.tsv", (written, 0.1, 0.2, "dog"))
    write_tone(path := tmp_path / "moved" / now, 0.3)
    table = path.with_suffix(".Table.1.selections.txt")
    write_events(read_events(tmp_path / "events.tsv"), table, "raven")
    assert ids_in(tmp_path / "moved") == {now: 1}


def test_a_tables_paths_may_start_beside_it_or_at_the_top(tmp_path):
    for name in "north/audio/a.wav", "south/b.wav":
        write_tone(tmp_path / name, 0.3)
    write_table(tmp_path / "north/all.tsv", ("audio/a.wav", 0, 0.1, "dog"), ("south/b.wav",))
    assert ids_in(tmp_path) == {"north/audio/a.wav": 1, "south/b.wav": 0}


@pytest.mark.parametrize(("on_disk", "typed"), [("e\u0301", "\xe9"), ("\xe9", "e\u0301")])
def test_accents_find_their_file_in_any_unicode_form(tmp_path, on_disk, typed):
    for number in 1, 2:
        write_tone(tmp_path / f"{on_disk}{number}.flac", 0.3)
    write_table(tmp_path / "all.tsv", (f"{typed}1.flac", 0, 0.1, "dog"))
    (tmp_path / f"{typed}2.txt").write_text("0\t0.1\tdog\n")
    assert list(ids_in(tmp_path).values()) == [1, 1]


def test_an_original_may_stay_beside_its_conversion(tmp_path):
    write_labelled(tmp_path, "a.flac")
    (tmp_path / "a.m4a").write_bytes(bytes(99))
    assert ids_in(tmp_path) == {"a.flac": 1}
    (tmp_path / "a.flac").unlink()
    with pytest.raises(ValueError, match="ffmpeg"):
        ids_in(tmp_path)
