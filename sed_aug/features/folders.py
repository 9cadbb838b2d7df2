"""Finding the audio files in a folder."""

from pathlib import Path

from sed_aug.features.audio import AUDIO_SUFFIXES

# Formats that people record in and that cannot be read: an error, not a file to pass over.
_OTHER_AUDIO_SUFFIXES = {".aac", ".m4a", ".mp4", ".webm", ".wma"}


def visible(folder: Path, pattern: str) -> list[Path]:
    """Sorted. `**` also enters linked folders, except those that overlap one already entered."""
    roots, entered = [folder], [folder.resolve()]
    for root in roots if pattern.startswith("**/") else ():
        for link in sorted(filter(Path.is_symlink, _unhidden(root, "**/*"))):
            if not link.is_dir():
                continue
            target = link.resolve()
            if not any(target.is_relative_to(at) or at.is_relative_to(target) for at in entered):
                roots.append(link)
                entered.append(target)
    return sorted({path for root in roots for path in _unhidden(root, pattern)})


def _unhidden(folder: Path, pattern: str) -> list[Path]:
    return [
        path
        for path in folder.glob(pattern)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def audio_files(folder: Path, pattern: str = "**/*") -> list[Path]:
    """Sorted, by default at any depth. Not hidden ones, nor an original beside its conversion."""
    suffixes = {*AUDIO_SUFFIXES, *_OTHER_AUDIO_SUFFIXES}
    found = visible(folder, pattern)
    paths = [path for path in found if path.suffix.lower() in suffixes and not path.is_dir()]
    if others := {path for path in paths if path.suffix.lower() in _OTHER_AUDIO_SUFFIXES}:
        converted = {path.with_suffix("") for path in paths if path not in others}
        return [p for p in paths if p not in others or p.with_suffix("") not in converted]
    return paths
