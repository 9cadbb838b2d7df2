import math
import shutil
from pathlib import Path

import pytest

from tests.review.detections import pd

# isort: split
from sed_aug.commands.review import main
from sed_aug.data import Verdict, read_events, read_verdicts
from sed_aug.data.reviews import is_review

pytestmark = pytest.mark.usefixtures("audio")
TABLE, EVENTS = Path("found/raven/a.Table.1.selections.txt"), Path("found/events.tsv")
ADDED = {"Begin Time (s)": 2.7, "End Time (s)": 2.9, "Annotation": "fox"}
ADDED |= {"Low Freq (Hz)": 500, "High Freq (Hz)": 900}


def edit(path, added=(), drop=(), saving=None, **columns):
    table = pd.read_csv(path, sep="\t").assign(**columns).drop(index=[*drop])
    table = pd.concat([table, pd.DataFrame([*added])])
    table.to_csv(path, index=False, **saving or {"sep": "\t"})


def said(path):
    return [verdict[1:6] for verdict in read_verdicts(path)]


@pytest.mark.parametrize("saving", [None, {"sep": ";", "decimal": ","}])
@pytest.mark.parametrize("path", ["found", "found/raven", TABLE])
def test_marked_and_added_rows_give_verdicts_and_others_do_not(audio, path, saving):
    assert not is_review(path)
    with pytest.raises(ValueError, match=r"has no verdicts\. To review"):
        read_verdicts(path)
    changes = {"Begin Time (s)": [0.1, 0.9, 2], "High Freq (Hz)": [3000, 2000, 3000]}
    edit(TABLE, [ADDED], saving=saving, Valid=["No", "y", ""], **changes)
    assert is_review(path)
    assert read_verdicts(path) == [
        Verdict(audio / "a.wav", 0.1, 0.3, "dog", False, 0.55, math.nan, math.nan),
        Verdict(audio / "a.wav", 0.9, 1.2, "dog", True, 0.7, 100, 2000, is_drawn=True),
        Verdict(audio / "a.wav", 2.7, 2.9, "fox", True, None, 500, 900, is_drawn=True),
    ]


def test_corrected_times_are_the_listeners():
    edit(TABLE, Valid=["y", "y", ""], **{"Begin Time (s)": [0.1, 0.9, 2]})
    assert [verdict.is_drawn for verdict in read_verdicts("found")] == [False, True]


@pytest.mark.parametrize("mark", ["", "yes", "no"])
def test_a_changed_label_rejects_the_old_class_and_confirms_the_new(mark):
    edit(TABLE, Annotation=["dog", "cat", "cat"], Valid=["?", mark, ""])
    assert is_review("found")
    assert said("found") == [(1.0, 1.2, "dog", False, 0.7), (1.0, 1.2, "cat", True, None)]


def test_both_formats_can_be_marked_but_must_agree(audio):
    edit(EVENTS, verdict=["0", "", "1", "", ""])
    edit(TABLE, Valid=["no", "", ""])
    assert said("found") == [(0.1, 0.3, "dog", False, 0.55), (1.0, 1.5, "dog", True, 0.9)]
    assert read_verdicts(EVENTS)[1].recording == audio / "site/b.wav"
    edit(TABLE, Valid=["yes", "", ""])
    with pytest.raises(ValueError, match=r"events.tsv, line 2 and .*line 2 give opposite"):
        read_verdicts("found")
    edit(TABLE, Valid=["yse", "", ""])
    with pytest.raises(ValueError, match="line 2: the review must say yes or no, got 'yse'"):
        read_verdicts("found")


def test_deleted_rows_are_unknown_and_do_not_raise_the_precision():
    edit(TABLE, drop=[0], Valid="yes")
    assert [verdict[3] for verdict in said("found")] == [True, True]
    with pytest.raises(SystemExit, match="rows were deleted"):
        main(["found", "--precision", "0.3"])


@pytest.mark.parametrize(
    "changes",
    [
        {"Valid": ["yes", "no", ""]},
        {"Valid": ["yes", "no", "unsure"]},
        {"Checked": ["x", "", ""]},
        {"Mine": ["1", "", ""]},
        {"Mine": ["y", "n", "y"]},
        {"added": [ADDED | {"Begin File": "a.wav", "File Offset (s)": 2.7}]},
    ],
)
def test_a_partly_marked_table_is_not_read_as_labels(changes):
    edit(TABLE, **changes)
    with pytest.raises(ValueError, match=r"data\.reviews="):
        read_events(TABLE)
    assert len(read_events(TABLE, columns={"valid": None})) >= 3


def test_a_verified_table_has_certain_events_unless_its_neighbour_is_unreviewed(audio, tmp_path):
    edit(TABLE, Valid=["yes", "no", "yes"])
    assert read_events(TABLE).values.tolist() == [
        *(["a.wav", 0.1, 0.3, "dog"], ["a.wav", 2, 2.5, "cat"])
    ]
    with pytest.raises(ValueError, match=r"b.Table.1.selections.txt has no verdicts.*reviews="):
        read_events("found/raven")
    shutil.copytree(audio, "mine")
    copy = Path(shutil.copy(TABLE, "mine"))
    assert not is_review(copy)
    edit(copy, Valid=["yes", "", ""])
    assert is_review(copy)
    assert [verdict.recording for verdict in read_verdicts("mine")] == [tmp_path / "mine/a.wav"]


def test_an_edited_table_of_events_is_not_taken_for_what_the_model_found():
    edit(EVENTS, event_label="fox")
    edit(TABLE, Valid=["yes", "", ""])
    assert said("found") == [(0.1, 0.3, "dog", True, 0.55)]


def test_a_table_that_raven_saved_under_another_name_finds_its_recording(audio):
    copy = shutil.copy("found/raven/site/b.Table.1.selections.txt", "found/raven/site/mine.txt")
    edit(copy, Valid=["no", ""], **{"Begin File": "b.wav"})
    assert [verdict.recording for verdict in read_verdicts("found")] == [audio / "site/b.wav"]
