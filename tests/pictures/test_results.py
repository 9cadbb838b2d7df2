import io

import numpy as np
import pytest

pytest.importorskip("matplotlib")

from sed_aug import metrics
from sed_aug.events import Event
from sed_aug.pictures import detections_figure, psd_roc_figure
from tests.metrics.cases import clip, random_case
from tests.pictures.drawn import rows, texts


def bars(axes, kind):
    """(row, onset, offset) of each bar."""
    boxes = [
        path.get_extents()
        for collection in axes.collections
        if collection.get_gid() == kind
        for path in collection.get_paths()
    ]
    return [(int(box.y0), box.x0, box.x1) for box in boxes]


def test_the_area_under_each_drawn_curve_is_its_psds():
    scores, truth, classes, durations = random_case(1)
    durations = {name: 100 * seconds for name, seconds in durations.items()}
    expected = metrics.evaluate(scores, truth, classes, durations=durations)
    figure = psd_roc_figure(scores, truth, classes, durations=durations)
    assert expected["psds2"] > 0
    for axes, name in zip(figure.axes, ["psds1", "psds2"], strict=True):
        x, y = axes.lines[0].get_path().vertices.T
        assert np.sum(np.diff(x) * y[1:]) / 100 == pytest.approx(expected[name])
        assert f"{name.upper()} = {expected[name]:.3f}" in texts(axes)


def test_truth_and_detections_are_drawn_at_their_times_and_names_stay_text():
    classes = ["quiet", r"$\dog$", "cat"]
    scores = {"$a^^b$": clip([0, 0, 0, 0], [0.1, 0.9, 0.7, 0.2], [0, 0, 0, 0.65], hop=0.5)}
    truth = {"$a^^b$": [Event(0.25, 1.25, classes[1])]}
    figure = detections_figure(scores, truth, classes, 0.6)
    figure.savefig(io.BytesIO())  # as mathtext, neither name would parse
    [axes] = figure.axes
    assert rows(axes) == classes[1:]
    assert bars(axes, "truth") == [(0, 0.25, 1.25)]
    assert bars(axes, "detected") == [(0, 0.5, 1.5), (1, 1.5, 2.0)]


def test_of_a_long_clip_with_many_classes_the_true_ones_are_drawn_near_the_first_event():
    classes = [f"class {k}" for k in range(450)]
    values = np.full((450, 3600), 0.8, np.float32)
    values[400] = 0
    scores = {"night": metrics.ClipScores(values, np.arange(3601.0))}
    [axes] = detections_figure(scores, {"night": [Event(1803, 1805, "class 400")]}, classes).axes
    assert axes.get_xlim() == (1800, 1830)
    assert len(rows(axes)) == 8
    assert "class 400" in rows(axes)
    assert "442 more classes not drawn; part of 3,600 s" in texts(axes)


def test_a_class_is_not_left_out_for_having_been_missed():
    classes = list("abcdefghi")
    scores = {"x": clip([0.0], *[[0.9]] * 8)}
    [axes] = detections_figure(scores, {"x": [Event(0, 1, k) for k in classes]}, classes).axes
    assert rows(axes) == classes[:8]
    assert "1 more class not drawn" in texts(axes)


def test_one_class_and_no_events():
    scores, truth = {"a": clip([0.1]), "b": clip([0.2, 0.1])}, {"a": [], "b": []}
    assert [rows(axes) for axes in detections_figure(scores, truth, ["dog"]).axes] == [["dog"]] * 2
    assert "PSDS1 = 0.000" in texts(psd_roc_figure(scores, truth, ["dog"]).axes[0])


def test_clips_with_events_are_picked_at_even_steps():
    scores = {i: clip([0.1]) for i in range(12)}
    truth = {i: [Event(0, 1, "dog")] * (i % 2) for i in scores}
    figure = detections_figure(scores, truth, ["dog"], clips=3)
    assert [texts(axes)[0] for axes in figure.axes] == ["1", "5", "9"]


def test_wrong_input_is_refused_as_the_metrics_refuse_it():
    with pytest.raises(ValueError, match="clip 'a' is in scores but not in truth"):
        detections_figure({"a": clip([0.1])}, {}, ["dog"])
    with pytest.raises(ValueError, match="at least one clip"):
        detections_figure({}, {}, ["dog"])
