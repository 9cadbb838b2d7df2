"""A folder of predictions with known detections, made without a model."""

from pathlib import Path

import numpy as np
import pytest

from tests.inference.models import soundfile, untrained

# isort: split
from sed_aug.commands import predict
from sed_aug.data import write_events
from sed_aug.data.manifest import checksum, read_manifest, write_manifest

pd = pytest.importorskip("pandas")

RATE = 8000
DETECTIONS = [
    ("a.wav", 0.1, 0.3, "dog", 0.55),
    ("a.wav", 1.0, 1.2, "dog", 0.7),
    ("site/b.wav", 1.0, 1.5, "dog", 0.9),
    ("a.wav", 2.0, 2.5, "cat", 0.6),
    ("site/b.wav", 2.8, 3.0, "cat", 0.8),
]


def write_predictions(root: Path) -> None:
    """Write root/audio, and root/found with a real manifest and the tables of `DETECTIONS`."""
    (root / "audio/site").mkdir(parents=True)
    for seed, name in enumerate(["a.wav", "site/b.wav"]):
        noise = np.random.default_rng(seed).uniform(-0.2, 0.2, 3 * RATE)
        soundfile.write(root / "audio" / name, noise, RATE)
    untrained(root / "model.ckpt")
    paths = root / "model.ckpt", root / "audio", "-o", root / "found"
    predict.main([*map(str, paths), "-f", "desed,raven", "--no-progress"])
    columns = "filename", "onset", "offset", "event_label", "confidence"
    events = pd.DataFrame(DETECTIONS, columns=columns)
    write_events(events, root / "found/events.tsv", overwrite=True)
    for name, rows in events.assign(low_freq=100, high_freq=3000).groupby("filename"):
        table = root / "found/raven" / name.replace(".wav", ".Table.1.selections.txt")
        write_events(rows, table, "raven", overwrite=True)
    manifest = read_manifest(root / "found")
    for name, entry in manifest.files.items():
        manifest.files[name] = entry._replace(sha256=checksum(root / "found" / name))
    write_manifest(manifest, root / "found")
