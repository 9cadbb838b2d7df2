"""Whether a run detects events or tags clips, and what follows from that."""

from sed_aug import arguments
from sed_aug.data import Corpus
from sed_aug.data.transforms import keep_only_tags
from sed_aug.training.config import AUTO, RunConfig
from sed_aug.training.scoring import SCORERS


def choose_task(config: RunConfig, corpus: Corpus) -> tuple[RunConfig, Corpus]:
    """Replace `auto` in `task` and `monitor`, and give the corpus the labels of that task."""
    task = arguments.choice("task", config.task, (AUTO, *SCORERS))
    weak = [
        (split, clip.id)
        for split, clips in corpus.splits.items()
        for clip in clips
        if split != "train" and clip.supervision == "weak"
    ]
    if task == AUTO:
        clips = (clip for each in corpus.splits.values() for clip in each if clip.known is None)
        task = "tagging" if weak and not any(clip.events for clip in clips) else "detection"
    if weak and task == "detection":
        split, name = weak[0]
        raise ValueError(
            f"{split} needs events with times, but {name} has only tags: move such recordings to "
            "train, or use task=tagging to train and score on tags alone"
        )
    for split in {"val", "test"} & {*corpus.splits} if task == "tagging" else ():
        if len({clip.true_tags for clip in corpus.splits[split]}) == 1:
            raise ValueError(
                f"all clips of {split} have the same tags, so any model would score perfectly: add "
                "clips of other classes or of background, from at least three recordings or sites"
            )
    titles = SCORERS[task].titles
    monitor = next(iter(titles)) if config.monitor == AUTO else config.monitor
    arguments.choice("monitor", monitor, titles)
    settings = config.to_hydra()  # in which ${monitor} follows the change
    settings.task, settings.monitor = task, monitor
    config = RunConfig.from_hydra(settings, config.invocation)
    return config, keep_only_tags(corpus) if task == "tagging" else corpus
