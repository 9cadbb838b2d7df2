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
_MIN_CONTEXT, _MAX_CONTEXT = 0.25, 1.5  # seconds on each side


def plan_review(
    predictions: Path, count: int, seed: int, reviewed: Iterable[Verdict] = ()
) -> tuple[Record, Manifest]:
    """Choose `count` detections of each class, apart from those that already have a verdict."""
    tables = DetectionTables(predictions)
    if not (manifest := tables.manifest):
        raise ValueError(f"{predictions} is not a folder that `sed-aug predict` wrote")
    by_class, known = defaultdict(list), defaultdict(list)
    for row in tables.read_detections():
        by_class[row.label].append(row)
    if not by_class:
        raise ValueError(
            f"{predictions} has no detections with a confidence. They are in events.tsv or in "
            "Raven tables: predict again with -f desed or -f raven, or with a lower --threshold"
        )
    for verdict in reviewed:
        known[verdict.recording, verdict.label].append(verdict)
    chosen = []
    for label, rows in sorted(by_class.items()):
        rows = sorted(
            row for row in rows if not _overlaps(row, known.get((row.recording, label), []))
        )
        rng = np.random.default_rng([seed, zlib.crc32(label.encode())])
        chosen += [
            rows[at] for at in choose_sample(np.array([r.confidence for r in rows]), count, rng)
        ]
    if not chosen:
        raise ValueError(f"all detections in {predictions} have been reviewed")
    root = Path(
        os.path.commonpath([Path(each.path).parent for each in manifest.recordings.values()])
    )
    return Record(
        root,
        names.name_class_folders(dict.fromkeys([*manifest.classes, *by_class])),
        [_name_clip(row, root, number) for number, row in enumerate(chosen, start=1)],
        {label: sorted(row.confidence or 0.0 for row in rows) for label, rows in by_class.items()},
    ), manifest


def _overlaps(row: TableRow, verdicts: Sequence[Verdict]) -> bool:
    return any(each.onset < row.offset and row.onset < each.offset for each in verdicts)


def _name_clip(row: TableRow, root: Path, number: int) -> ReviewClip:
    recording, confidence = row.recording.relative_to(root), row.confidence or 0.0
    place = make_safe_name("-".join(recording.with_suffix("").parts))
    name = f"{confidence:.4f}_{place}_{row.onset:.2f}s_n{number}"
    return ReviewClip(name, recording.as_posix(), row.onset, row.offset, row.label, confidence)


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


def cut_clips(record: Record, manifest: Manifest, folder: Path, progress: bool) -> None:
    """Write the whole folder or nothing, since a missing clip would count as rejected."""
    require_recordings(record)
    folder, picture = folder.resolve(), DetectionPicture()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unfinished_review_", dir=folder.parent) as temporary:
        new = Path(temporary, "review")
        for name in names.CORRECT, names.WRONG, names.UNSURE:
            (new / name).mkdir(parents=True)
        for clip in tqdm(record.clips, unit="clip", disable=not progress):
            (home := new / record.folders[clip.label]).mkdir(exist_ok=True)
            _cut(clip, record.recordings / clip.recording, manifest.channel, home, picture)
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
    picture.save(path, samples, rate, first / rate, (clip.onset, clip.offset), rate / 2, captions)
