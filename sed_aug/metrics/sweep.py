"""One class's hits, false alarms and cross-triggers at every threshold.

As the threshold falls, detections only appear, grow and join, so T frames give at most T distinct
detections over all thresholds. Each is judged once. Its outcome is added at the slot whose score
creates it and taken away at the slot whose score replaces it, and a running sum over the slots
from the highest score down gives the totals.
"""

from typing import NamedTuple

import numba
import numpy as np

from sed_aug.metrics.corpus import TICKS_PER_SECOND, Scorable
from sed_aug.metrics.truth import Tracks


class Outcomes(NamedTuple):
    hits: np.ndarray
    false_alarms: np.ndarray
    cross_triggers: np.ndarray  # weighted by the class that each falls on


class Detections(NamedTuple):
    """Each is the slots from `starts` to `stops`.

    It exists at thresholds from the score of slot `births` down to just above that of `deaths`.
    """

    starts: np.ndarray
    stops: np.ndarray
    births: np.ndarray
    deaths: np.ndarray


def sweep(
    corpus: Scorable,
    k: int,
    dtc: float,
    gtc: float,
    cttc: float,
    cross_weights: np.ndarray,
    max_false_alarms: float,
) -> Outcomes:
    """The totals of class `k` at each threshold that gives at most `max_false_alarms`."""
    (scores, edges, clips), tracks = corpus.slots(k), corpus.truth.tracks
    found = _all_detections(scores)
    changes = Outcomes(*np.zeros((3, len(scores))))
    # Each accepted detection covers at most two events in part: one at either end.
    part_events, part_owners = np.empty((2, 2 * len(found.starts)), dtype=np.int64)
    n_parts = _judge(
        found,
        edges,
        clips,
        tracks,
        k,
        dtc,
        cttc,
        cross_weights,
        changes,
        part_events,
        part_owners,
    )
    parts = Detections(*(column[part_owners[:n_parts]] for column in found))
    _add_partial_hits(parts, part_events[:n_parts], scores, edges, tracks, gtc, changes.hits)

    changed = (changes.hits != 0) | (changes.false_alarms != 0) | (changes.cross_triggers != 0)
    slots = np.flatnonzero(changed & (scores > -np.inf))
    return _totals(changes, scores, slots[np.argsort(-scores[slots])], max_false_alarms)


def _add_partial_hits(
    parts: Detections,
    events: np.ndarray,
    scores: np.ndarray,
    edges: np.ndarray,
    tracks: Tracks,
    gtc: float,
    hit_changes: np.ndarray,
) -> None:
    """Follows how much of each event the `parts` cover together as the threshold falls."""
    onsets, offsets = tracks.onsets[events], tracks.offsets[events]
    ends = np.minimum(edges[parts.stops], offsets)
    seconds = ends - np.maximum(edges[parts.starts], onsets)
    slots = np.concatenate([parts.deaths, parts.births])
    events = np.tile(events, 2)
    order = np.lexsort((-scores[slots], events))
    covered = _running_sums(np.concatenate([-seconds, seconds])[order], events[order])
    needed = np.tile(gtc * (offsets - onsets), 2)[order]
    is_hit = np.rint(covered * TICKS_PER_SECOND) >= np.rint(needed * TICKS_PER_SECOND).clip(min=1)
    # Every part is taken away again, so each event ends as a miss and the next starts from 0.
    np.add.at(hit_changes, slots[order], np.diff(is_hit.astype(np.float64), prepend=0))


@numba.njit(cache=True, nogil=True)
def _totals(
    changes: Outcomes, scores: np.ndarray, slots: np.ndarray, max_false_alarms: float
) -> Outcomes:
    """Running sums over `slots`, read after each group of equal scores."""
    table = np.empty((3, len(slots)))
    hits = false_alarms = crossed = 0.0
    count = 0
    for i, slot in enumerate(slots):
        hits += changes.hits[slot]
        false_alarms += changes.false_alarms[slot]
        crossed += changes.cross_triggers[slot]
        # No early exit: false alarms join as the threshold falls, so their number can come back.
        if false_alarms > max_false_alarms:
            continue
        if i + 1 == len(slots) or scores[slots[i + 1]] != scores[slot]:
            table[0, count], table[1, count] = hits, false_alarms
            # Summed weights leave a float residue where they should return to 0.
            table[2, count] = max(crossed, 0.0) if false_alarms else 0.0
            count += 1
    return Outcomes(table[0, :count], table[1, :count], table[2, :count])


@numba.njit(cache=True, nogil=True)
def _running_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sums in place, afresh in each group so that none inherits another's rounding error."""
    for i in range(1, len(values)):
        if groups[i] == groups[i - 1]:
            values[i] += values[i - 1]
    return values


@numba.njit(cache=True, nogil=True)
def _all_detections(scores: np.ndarray) -> Detections:
    """Every run of slots that some threshold detects. The last score must be -inf."""
    table = np.empty((6, len(scores)), dtype=np.int64)
    starts, stops, births, deaths = table[0], table[1], table[2], table[3]
    # The runs that reach the current slot, each higher than the one before.
    open_starts, open_births = table[4], table[5]
    count = depth = 0
    for slot in range(len(scores)):
        score, start = scores[slot], slot
        while depth and scores[open_births[depth - 1]] > score:
            depth -= 1
            start = open_starts[depth]
            starts[count], stops[count], births[count] = start, slot, open_births[depth]
            joins_left = depth > 0 and scores[open_births[depth - 1]] > score
            deaths[count] = open_births[depth - 1] if joins_left else slot
            count += 1
        if score > (scores[open_births[depth - 1]] if depth else -np.inf):
            open_starts[depth], open_births[depth] = start, slot
            depth += 1
    return Detections(starts[:count], stops[:count], births[:count], deaths[:count])


@numba.njit(cache=True, nogil=True)
def _judge(
    found: Detections,
    edges: np.ndarray,
    slot_clips: np.ndarray,
    tracks: Tracks,
    k: int,
    dtc: float,
    cttc: float,
    cross_weights: np.ndarray,
    changes: Outcomes,
    part_events: np.ndarray,
    part_owners: np.ndarray,
) -> int:
    """Books each detection's outcome in `changes`.

    An event that an accepted detection covers only in part depends on other detections too, so it
    is listed in `part_events` instead. Returns the length of that list.
    """
    onsets, offsets, before, event_bounds, track_bounds, track_classes = tracks
    n_parts = 0
    for d in range(len(found.starts)):
        onset, offset = edges[found.starts[d]], edges[found.stops[d]]
        clip = slot_clips[found.starts[d]]
        accepted, hits, crossed = False, 0, 0.0
        for track in range(track_bounds[clip], track_bounds[clip + 1]):
            label = track_classes[track]
            if label != k and cross_weights[label] == 0:
                continue
            first = _first_above(offsets, onset, event_bounds[track], event_bounds[track + 1])
            last = _first_above(onsets, offset, first, event_bounds[track + 1]) - 1
            if last < first:
                continue
            shared = min(offset, offsets[first]) - max(onset, onsets[first])
            if last > first:
                shared += before[last] - before[first + 1]
                shared += min(offset, offsets[last]) - onsets[last]
            needed = (dtc if label == k else cttc) * (offset - onset)
            if np.rint(shared * TICKS_PER_SECOND) < np.rint(needed * TICKS_PER_SECOND):
                continue
            if label != k:
                crossed += cross_weights[label]
                continue
            accepted, hits = True, last - first + 1
            for event in range(first, last + 1, max(last - first, 1)):
                if onsets[event] < onset or offsets[event] > offset:
                    part_events[n_parts], part_owners[n_parts] = event, d
                    n_parts += 1
                    hits -= 1
            break
        birth, death = found.births[d], found.deaths[d]
        if accepted:
            changes.hits[birth] += hits
            changes.hits[death] -= hits
        else:
            changes.false_alarms[birth] += 1
            changes.false_alarms[death] -= 1
            changes.cross_triggers[birth] += crossed
            changes.cross_triggers[death] -= crossed
    return n_parts


@numba.njit(cache=True, nogil=True)
def _first_above(values: np.ndarray, limit: float, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if values[middle] > limit:
            high = middle
        else:
            low = middle + 1
    return low
