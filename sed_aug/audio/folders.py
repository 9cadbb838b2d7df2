"""Finding the audio files in a folder."""

from pathlib import Path

from sed_aug.audio.files import AUDIO_SUFFIXES

REVIEW_RECORD = "sed_aug_review.json"
# These formats cannot be read. They are still listed, so that they cause an error and are not lost.
_UNSUPPORTED_SUFFIXES = {".aac", ".m4a", ".mp4", ".webm", ".wma"}


def find_paths(folder: Path, pattern: str) -> list[Path]:
    """Return the sorted paths in `folder` that match a glob pattern and are not hidden.

    A pattern that starts with `**/` also searches linked folders, but searches no folder twice.
    """
    roots, entered = [folder], [folder.resolve()]
    for root in roots if pattern.startswith("**/") else ():
        for link in sorted(filter(Path.is_symlink, _glob_visible(root, "**/*"))):
            if not link.is_dir():
                continue
            target = link.resolve()
            if not any(target.is_relative_to(at) or at.is_relative_to(target) for at in entered):
                roots.append(link)
                entered.append(target)
    return sorted({path for root in roots for path in _glob_visible(root, pattern)})


def _glob_visible(folder: Path, pattern: str) -> list[Path]:
    return [
        path
        for path in folder.glob(pattern)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def find_audio_files(folder: Path, pattern: str = "**/*") -> list[Path]:
    """Return the sorted audio files in `folder` and, by default, in its subfolders.

    Hidden files are left out, and so are the clips of a review in a subfolder. So is a file in an
    unsupported format, if a converted file of the same name is next to it.
    """
    suffixes = {*AUDIO_SUFFIXES, *_UNSUPPORTED_SUFFIXES}
    found = find_paths(folder, pattern)
    if reviews := {p.parent for p in found if p.name == REVIEW_RECORD} - {folder}:
        found = [path for path in found if reviews.isdisjoint(path.parents)]
    paths = [path for path in found if path.suffix.lower() in suffixes and not path.is_dir()]
    if others := {path for path in paths if path.suffix.lower() in _UNSUPPORTED_SUFFIXES}:
        converted = {path.with_suffix("") for path in paths if path not in others}
        return [p for p in paths if p not in others or p.with_suffix("") not in converted]
    return paths
