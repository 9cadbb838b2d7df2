"""Cutting a sample of detections into a folder of clips and pictures."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from tqdm import tqdm

from sed_aug.audio.files import audio_info, load_part
from sed_aug.data import review_folder as names
from sed_aug.data.manifest import Manifest
from sed_aug.data.review_folder import Record, ReviewClip, make_safe_name
from sed_aug.data.review_tables import DetectionTables, TableRow
from sed_aug.data.reviews import Verdict
from sed_aug.pictures import style
from sed_aug.pictures.detection import DetectionPicture
from sed_aug.review.precision import choose_sample

_LOUDEST = 0.7  # of full scale
_MAX_GAIN = 30.0
_MAX_SECONDS = 20.0
_MIN_CONTEXT, _MAX_CONTEXT = 0.25, 1.5  # seconds on each side


def plan_review(
    predictions: Path, count: int, seed: int, reviewed: Iterable[Verdict], moved_to: Path | None
) -> tuple[Record, Manifest]:
    """Choose `count` detections of each class, apart from those that already have a verdict."""
    tables = DetectionTables(predictions)
    if not (manifest := tables.manifest):
        raise ValueError(f"{predictions} is not a folder that `sed-aug predict` wrote")
    if not (rows := tables.read_detections()):
        raise ValueError(
            f"{predictions} has no detections with a confidence. They are in events.tsv or in "
            "Raven tables: predict again with -f desed or -f raven, or with a lower --threshold"
        )
    paths = {Path(each.path) for each in manifest.recordings.values()} | {r.recording for r in rows}
    root = Path(os.path.commonpath([path.parent for path in paths]))
    if moved_to:
        rows = [row._replace(recording=moved_to / row.recording.relative_to(root)) for row in rows]
        root = moved_to
    known, confidences, new = defaultdict(list), defaultdict(list), defaultdict(list)
    for verdict in reviewed:
        known[verdict.recording, verdict.label].append(verdict)
    for row in rows:
        confidences[row.label].append(row.confidence or 0.0)
        if not _overlaps(row, known.get((row.recording, row.label), [])):
            new[row.label].append(row)
    if not new:
        raise ValueError(f"all detections in {predictions} have been reviewed")
    chosen = []
    for label, each in sorted(new.items()):
        rng = np.random.default_rng([seed, zlib.crc32(label.encode())])
        sample = choose_sample(np.array([row.confidence for row in each]), count, rng)
        chosen += [each[index] for index in sample]
    folders = names.name_class_folders(dict.fromkeys([*manifest.classes, *confidences]))
    clips = [_make_clip(row, root, number) for number, row in enumerate(chosen, start=1)]
    ranked = {label: sorted(values) for label, values in confidences.items()}
    return Record(root, folders, clips, ranked), manifest


def _overlaps(row: TableRow, verdicts: Sequence[Verdict]) -> bool:
    return any(each.onset < row.offset and row.onset < each.offset for each in verdicts)


def _make_clip(row: TableRow, root: Path, number: int) -> ReviewClip:
    recording, confidence = row.recording.relative_to(root), row.confidence or 0.0
    place = make_safe_name("-".join(recording.with_suffix("").parts))
    # Of a long detection, only the middle is heard, so only that part gets the verdict.
    excess = max(row.offset - row.onset - _MAX_SECONDS, 0) / 2
    onset, offset = round(row.onset + excess, 9), round(row.offset - excess, 9)
    name = f"{confidence:.6f}_{place}_{onset:.2f}s_n{number}"
    return ReviewClip(name, recording.as_posix(), onset, offset, row.label, confidence)


def require_recordings(record: Record) -> None:
    for name in sorted({clip.recording for clip in record.clips}):
        if not (path := record.recordings / name).is_file():
            raise FileNotFoundError(
                f"{path} is missing. If the recordings have moved, name the folder that holds "
                f"{name} with --recordings"
            )


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(
            f"{folder} already exists, and a review never replaces anything: choose a new folder"
        )


def cut_clips(
    record: Record, channel: int | None, folder: Path, max_hertz: float, progress: bool
) -> None:
    """Write the whole folder or nothing, since a missing clip would count as rejected."""
    require_recordings(record)
    folder, picture = folder.resolve(), DetectionPicture(max_hertz)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unfinished_review_", dir=folder.parent) as temporary:
        new = Path(temporary, "review")
        for name in names.CORRECT, names.WRONG, names.UNSURE:
            (new / name).mkdir(parents=True)
        for clip in tqdm(record.clips, unit="clip", disable=not progress):
            (home := new / record.folders[clip.label]).mkdir(exist_ok=True)
            _cut(clip, record.recordings / clip.recording, channel, home, picture)
        names.write_record(record, new)
        if folder.exists():
            folder.rmdir()  # which fails unless it is still empty
        new.rename(folder)


def _cut(
    clip: ReviewClip, recording: Path, channel: int | None, home: Path, picture: DetectionPicture
) -> None:
    info = audio_info(recording)
    if clip.onset >= info.duration:
        raise ValueError(f"{recording} ends before its detection at {clip.onset} s: predict again")
    # A short call needs a short clip, or it would be too thin to see.
    context = float(np.clip(3 * (clip.offset - clip.onset), _MIN_CONTEXT, _MAX_CONTEXT))
    rate = info.sample_rate
    first, last = (
        max(round((clip.onset - context) * rate), 0),
        round((clip.offset + context) * rate),
    )
    samples = load_part(recording, first, last - first, rate, channel).numpy()
    # Distant calls are hard to hear at the level of the recording.
    gain = _LOUDEST / max(float(np.abs(samples).max()), _LOUDEST / _MAX_GAIN)
    with (home / f"{clip.name}{names.SOUND}").open("wb") as file:
        soundfile.write(file, samples * gain, rate, "PCM_16", format="WAV")
    captions = (
        f"{style.shorten(clip.label, 30)}, {clip.confidence:.3f}",
        style.shorten(clip.recording, 45),
    )
    path = home / f"{clip.name}{names.PICTURE}"
    picture.save(path, samples, rate, first / rate, (clip.onset, clip.offset), captions)
