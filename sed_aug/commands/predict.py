"""Find sound events in audio files of any length, with a trained model.

With several runs, their scores are averaged. What `sed-aug tune` has stored is used.
OUT always gets a manifest and durations.tsv. --format adds events.tsv, audacity/ or raven/, and
--scores adds scores/. A file that cannot be read is reported and skipped, and the exit status is 1.

With the same model and settings, a second call into OUT does only the new and changed recordings,
and keeps your edits. A call that was killed goes on where it stopped.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sed_aug.commands.main import exit_on_user_error, make_parser

if TYPE_CHECKING:
    from tqdm import tqdm

    from sed_aug.inference import Predictor
    from sed_aug.inference.prediction_folder import PredictionFolder
    from sed_aug.metrics import ClipScores

_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


def main(argv: list[str] | None = None) -> None:
    options = _build_parser().parse_intermixed_args(argv)
    with exit_on_user_error():
        from sed_aug import arguments
        from sed_aug.data.annotations.naming import WRITE_FORMATS
        from sed_aug.inference import Predictor
        from sed_aug.inference.prediction_folder import open_prediction_folder
        from sed_aug.inference.recording_names import find_recordings

        names = ",".join(options.format or ["desed"]).split(",")
        formats = [arguments.choice("--format", name, WRITE_FORMATS) for name in names]
        runs, inputs = _separate_runs(options.checkpoint, options.inputs)
        recordings, problems = find_recordings(inputs)
        if not recordings:
            raise ValueError("\n".join(problems))
        model = Predictor(
            runs,
            device=options.device,
            threshold=options.threshold,
            median_seconds=options.median_seconds,
            tuning=options.tuning,
            window_seconds=options.window_seconds,
            embeddings=options.embeddings,
            channel=options.channel,
            trust=options.trust,
        )
        _describe_model(model, options.tuning)
        with open_prediction_folder(
            options.output, model, recordings, formats, options.scores, options.overwrite
        ) as output:
            for problem in *problems, *output.problems:
                print(f"Error: {problem}", file=sys.stderr)
            if skipped := len(recordings) - len(output.pending) - len(output.problems):
                print(f"{skipped} of {len(recordings)} files are already done.")
            events = _predict_all(output, options.progress)
            failed = len(problems) + len(recordings) - skipped - len(events)
            if failed and output.would_be_worse():
                raise ValueError(
                    f"{failed} of the inputs got no predictions, so {options.output} is left as it "
                    "was: repair them, or leave them out"
                )
            if edited := output.finish():
                print(f"The files that you may have edited were moved to {edited}")
        if others := len(output.recordings.keys() - output.audio.keys()):
            print(f"The earlier predictions for {others} other files are kept.")
        new = f"{sum(events)} events in {len(events)} of {len(recordings) - skipped} files"
        print(
            f"{new if events or failed else 'Nothing is new'}. The results are in {options.output}"
        )
        if failed:
            raise ValueError(f"{failed} of the inputs got no predictions")


def _separate_runs(first: Path, paths: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the runs to average, and the audio. The last path is always audio."""
    from sed_aug.audio.folders import find_audio_files

    runs, inputs = [first], list[Path]()
    for path in paths[:-1]:
        checkpoint = path / "best.ckpt"
        is_run_folder = checkpoint.is_file()
        if is_run_folder and find_audio_files(path):
            if first.resolve() not in (path.resolve(), checkpoint.resolve()):
                raise ValueError(
                    f"{path} holds both a run and audio: name {checkpoint} to average that run, "
                    "or name the folder last to predict on its audio"
                )
            is_run_folder = False
        is_checkpoint = path.suffix == ".ckpt" and not path.is_dir()
        (runs if is_run_folder or is_checkpoint else inputs).append(path)
    if (paths[-1] / "best.ckpt").is_file() and not find_audio_files(paths[-1]):
        raise ValueError(f"{paths[-1]} is a run: name the runs first, and the audio last")
    return runs, [*inputs, paths[-1]]


def _describe_model(model: Predictor, wants_tuning: bool) -> None:
    if model.others:
        print(f"Averaging the scores of {len(model.others) + 1} runs.")
    if model.tuning_path:
        print(f"Using the tuned post-processing in {model.tuning_path}")
    elif model.others and wants_tuning:
        print(
            "This average has not been tuned, so it has the first run's untuned post-processing. "
            "To tune it, give the same runs to `sed-aug tune`, with the same one first."
        )


def _predict_all(output: PredictionFolder, progress: bool) -> list[int]:
    """Return the number of events in each pending recording that could be read."""
    from tqdm import tqdm

    events, recordings = [], {name: output.audio[name] for name in output.pending}
    sizes = [path.stat().st_size if path.exists() else 0 for path in recordings.values()]
    done = 0
    with tqdm(total=sum(sizes), bar_format=_BAR, disable=not (progress and sizes)) as bar:
        for number, ((name, path), size) in enumerate(zip(recordings.items(), sizes, strict=True)):
            bar.set_description(f"file {number + 1}/{len(recordings)}", refresh=False)
            try:
                events.append(output.add(name, partial(_show_progress, path, bar, size)))
            except (OSError, ValueError) as error:
                place = "" if str(path) in str(error) else f"{path}: "
                bar.write(f"Error: {place}{error}", file=sys.stderr)
            except KeyboardInterrupt:
                bar.write("Stopped.", file=sys.stderr)
                break
            done += size
            bar.update(done - bar.n)
    return events


def _show_progress(
    path: Path, bar: tqdm, size: int, pieces: Iterator[ClipScores]
) -> Iterator[ClipScores]:
    """The bar counts bytes, which are known without opening every file first."""
    from sed_aug.audio.files import audio_info

    duration = audio_info(path).duration
    for piece in pieces:
        bar.update(int(size * (piece.edges[-1] - piece.edges[0]) / duration))
        yield piece


def _build_parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add(
        "checkpoint", type=Path, metavar="RUN", help="a run's folder or checkpoint; more may follow"
    )
    add("inputs", nargs="+", type=Path, metavar="AUDIO", help="files, or folders to search")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("outputs/predictions"),
        metavar="OUT",
        help="a folder; default: %(default)s",
    )
    add(
        "-f",
        "--format",
        nargs="+",
        action="extend",
        help="one or more of desed, audacity and raven, after the paths; default: desed",
    )
    add("--scores", action="store_true", help="also write frame scores, as sed_scores_eval does")
    add("--threshold", type=float, help="from 0 to 1; default: tuned, or the training run's")
    add("--median-seconds", type=float, help="0 turns it off; default: tuned, or the run's")
    add("--no-tuning", dest="tuning", action="store_false", help="ignore what `tune` has stored")
    add("--window-seconds", type=float, help="default: the longest training clip")
    add("--channel", type=int, help="from 0; default: the training run's, or the average of all")
    add("--embeddings", type=Path, metavar="FOLDER", help="for a model that was trained with them")
    add("--device", default="auto", help="such as cpu or cuda:1; default: CUDA if there is any")
    add("--overwrite", action="store_true", help="start OUT again; your edited files are kept")
    add("--trust", action="store_true", help="allow any class, which can run any code")
    add("--no-progress", dest="progress", action="store_false", help="hide the progress bar")
    return parser
