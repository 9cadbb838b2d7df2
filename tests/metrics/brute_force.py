"""The definitions, written the slow and obvious way: one threshold at a time."""

import math
from itertools import groupby, pairwise
from statistics import fmean, pstdev

import numpy as np

from sed_aug.metrics import merge_overlaps


def detections(clip, k, threshold):
    spans, start = [], 0
    for active, run in groupby(float(score) > threshold for score in clip.scores[k]):
        stop = start + len(list(run))
        if active:
            spans.append((clip.edges[start], clip.edges[stop]))
        start = stop
    return spans


def spans_of(events, label):
    return [event[:2] for event in merge_overlaps(events) if event.label == label]


def shared(span, others):
    return sum(max(0, min(span[1], end) - max(span[0], start)) for start, end in others)


def covered(span, others, share):
    return np.rint(shared(span, others) * 1e6) >= np.rint(share * (span[1] - span[0]) * 1e6)


def psds(scores, truth, classes, durations, dtc, gtc, cttc, alpha_ct, alpha_st, max_efpr):
    events = {c: {name: spans_of(truth[name], c) for name in truth} for c in classes}
    everywhere = {c: [span for spans in events[c].values() for span in spans] for c in classes}
    hours = {c: sum(end - start for start, end in everywhere[c]) / 3600 for c in classes}

    def operating_point(k, label, threshold):
        hits, false_alarms = 0, 0
        crossed = {other: 0 for other in classes if other != label}
        for name, clip in scores.items():
            found = detections(clip, k, threshold)
            accepted = [span for span in found if covered(span, events[label][name], dtc)]
            hits += sum(covered(span, accepted, gtc) for span in events[label][name])
            for span in set(found) - set(accepted):
                false_alarms += 1
                for other in crossed if alpha_ct else []:
                    crossed[other] += int(covered(span, events[other][name], cttc))
        efpr = false_alarms / sum(durations.values()) * 3600
        efpr += alpha_ct * fmean(count / hours[other] for other, count in crossed.items())
        return efpr, hits / len(everywhere[label])

    curves = []
    for k, label in enumerate(classes):
        thresholds = {float(score) for clip in scores.values() for score in clip.scores[k]}
        curves.append([operating_point(k, label, t) for t in thresholds | {-math.inf}])
    corners = {min(efpr, max_efpr) for curve in curves for efpr, _ in curve} | {max_efpr}
    area = 0
    for left, right in pairwise(sorted(corners)):
        best = [float(max(tpr for efpr, tpr in curve if efpr <= left)) for curve in curves]
        area += (right - left) * max(0, fmean(best) - alpha_st * pstdev(best))
    return area / max_efpr


def event_counts(scores, truth, k, label, collar):
    def fits(found, event):
        offset_collar = max(collar, 0.2 * (event[1] - event[0]))
        excess = abs(found[0] - event[0]) - collar, abs(found[1] - event[1]) - offset_collar
        return max(excess) < 5e-7

    def most_matches(found, events):
        if not events:
            return 0
        takes = [1 + most_matches(found - {f}, events[1:]) for f in found if fits(f, events[0])]
        return max([most_matches(found, events[1:]), *takes])

    totals = np.zeros(3, dtype=int)
    for name, clip in scores.items():
        found, events = set(detections(clip, k, 0.5)), spans_of(truth[name], label)
        hits = most_matches(found, events)
        totals += hits, len(found) - hits, len(events) - hits
    return tuple(totals)


def segment_counts(scores, truth, k, label):
    totals = np.zeros(3, dtype=int)
    for name, clip in scores.items():
        found, events = detections(clip, k, 0.5), spans_of(truth[name], label)
        for second in range(math.ceil(clip.edges[-1])):
            heard = shared((second, second + 1), found) > 5e-7
            real = shared((second, second + 1), events) > 0
            totals += heard and real, heard and not real, real and not heard
    return tuple(totals)


def overlap_counts(scores, truth, k, label):
    totals = np.zeros(6)
    for name, clip in scores.items():
        found, events = detections(clip, k, 0.5), spans_of(truth[name], label)
        right = sum(shared(span, events) > 5e-7 for span in found)
        heard = sum(shared(span, found) > 5e-7 for span in events)
        seconds = (sum(end - start for start, end in spans) for spans in (found, events))
        totals += right, len(found), heard, len(events), *seconds
    return totals
