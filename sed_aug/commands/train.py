"""Train and score a sound event detector."""

from pathlib import Path

from sed_aug.commands.hydra_app import refuse_dated_folder, run_app
from sed_aug.training import train
from sed_aug.training.config import AUTO, RunConfig


def main(argv: list[str] | None = None) -> None:
    run_app(_train, "train", argv)


def _train(config: RunConfig, folder: Path) -> float:
    """Return the best validation score, which a sweeper maximises."""
    if config.resume:
        refuse_dated_folder(config)
    scores = train(config, output=folder).metrics["validation"]
    return next(iter(scores.values())) if config.monitor == AUTO else scores[config.monitor]


if __name__ == "__main__":  # how Lightning starts the other ranks of `sed-aug train`
    main()
