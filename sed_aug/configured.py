"""The chains of `configs/aug/`, for programs that do not use Hydra's command line."""

import difflib
from importlib.resources import files

from sed_aug.augment import Compose

CONFIGS = "sed_aug.configs"


def load_chain(names: str, *overrides: str) -> Compose:
    """What `aug=names` builds, as in `load_chain("shift+mixup", "mixup.alpha=0.4")`."""
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    folder, known = files(CONFIGS) / "aug", config_names("aug")
    config = OmegaConf.create()
    for name in chain_names(names):
        if name not in known:
            raise ValueError(unknown_name("aug", name, known))
        config.merge_with(OmegaConf.create((folder / f"{name}.yaml").read_text()))
    OmegaConf.set_struct(config, True)
    try:
        for override in overrides:
            key, _, value = override.partition("=")
            OmegaConf.update(config, key, OmegaConf.create(f"value: {value}").value, merge=False)
        return Compose(instantiate(config, _convert_="all"))
    except (InstantiationException, OmegaConfBaseException) as error:
        raise ValueError(str(error.__cause__ or error)) from error


def config_names(group: str) -> list[str]:
    folder = files(CONFIGS) / group
    names = (file.name for file in folder.iterdir()) if folder.is_dir() else ()
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def chain_names(chain: str) -> list[str]:
    names = [name.strip() for name in chain.split("+")]
    if "" in names:
        raise ValueError(f"aug={chain} has a + with no name beside it")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"aug={chain} names {repeated[0]} twice. A name is one step: for a second, "
            "copy its file under another name and key"
        )
    return names


def unknown_name(group: str, name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.4)
    suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"{group} has no {name!r}.{suggestion}\nThe choices are {', '.join(known)}."
