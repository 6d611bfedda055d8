"""From a preset's name to its config."""

import functools
import re

from ml_collections import ConfigDict

from metaprox.configs import environments, omniglot, photographs, sinusoid, table, text
from metaprox.configs.base import base_config
from metaprox.configs.family import Family
from metaprox.configs.methods import METHODS, method_of
from metaprox.configs.overrides import flatten
from metaprox.configs.user_code import is_own
from metaprox.errors import InputError, did_you_mean

FAMILIES = {
    "sinusoid": sinusoid.SINUSOID,
    "omniglot": omniglot.OMNIGLOT,
    "cifar_fs": photographs.CIFAR,
    "fc100": photographs.CIFAR,
    "mini_imagenet": photographs.MINI,
    "tiered_imagenet": photographs.TIERED,
    "images": photographs.IMAGES,
    "table": table.TABLE,
    "text": text.TEXT,
    "navigation": environments.NAVIGATION,
    "cart_pole": environments.CART_POLE,
}
# Your own tasks have no presets: they replace the data of any other.
_OWN = Family(kind="own", add_keys=lambda _: None, best="", common={}, laptop=lambda *_: None)
_SCHEDULES = ("paper", "record")
_SHAPE = re.compile(r"(?:(\d+)w)?(\d+)s")


def preset(
    name: str,
    *,
    method: str | None = None,
    ways: int | None = None,
    shots: int | None = None,
    encoder: str | None = None,
) -> ConfigDict:
    """The locked config of `DATASET[:OPTION,...]`, such as `omniglot:minibatch_prox,5w1s`.

    Args:
        name: The options, in any order, are a method, an episode shape (`20w1s`, or `5s` without
            classes), and `paper` for the published settings or `record` for the method's best with
            any network. With neither, all methods share one network. Without a method it is the
            dataset's best model. `tfds/NAME` is a dataset too.
        method: Replaces the method that `name` has.
        ways: Replaces its ways.
        shots: Replaces its shots.
        encoder: A pretrained model, on whose vectors an adapter replaces the preset's network.
    """
    dataset, _, options = name.partition(":")
    family = family_of(dataset)
    chosen = _parse_options(options)
    schedule = chosen.get("schedule")
    if is_record(name) and not (method or encoder):
        schedule = "record"
    method = method or chosen.get("method", family.best)

    config = default_config(dataset, method).lock()
    config.data.name = dataset
    config.update_from_flattened_dict(family.common)
    if shape := _SHAPE.fullmatch(chosen.get("episode shape", "")):
        if 0 in map(int, filter(None, shape.groups())):
            raise InputError(f"In {shape[0]}, ways and shots must be more than 0.")
        config.data.shots = int(shape[2])
        if shape[1] and "ways" not in config.data:
            raise InputError(f"{dataset} has no ways. Give the shots alone, as in {shape[2]}s.")
        if shape[1]:
            config.data.ways = int(shape[1])
    config.data.update({key: size for key, size in (("ways", ways), ("shots", shots)) if size})

    recipe = family.paper if schedule == "paper" else family.laptop
    if encoder:
        if schedule:
            raise InputError(f"No `{schedule}` settings use model.encoder: drop `{schedule}`.")
        config.model.encoder, recipe = encoder, family.encoded or recipe
    settings = recipe(method, config.data.get("ways", 0), config.data.shots)
    if settings is None and schedule == "paper":
        raise InputError(
            f"There are no published settings for {method} on {dataset}: drop `paper`."
        )
    if settings is None:
        raise InputError(f"{method} {family.refusal} on {dataset}.")
    if schedule == "record":
        if method not in family.records:
            raise InputError(
                f"There is no record for {method} on {dataset}: drop `record`."
                + f" These have one: {', '.join(family.records)}." * bool(family.records)
            )
        settings = {**settings, **family.records[method](config.data.get("ways", 0))}
    config.update_from_flattened_dict(settings)
    return config


def is_record(name: str) -> bool:
    """Whether it names no method and gets a record, which takes an hour or two on a core."""
    dataset, _, options = name.partition(":")
    family, chosen = family_of(dataset), _parse_options(options)
    unnamed = "method" not in chosen and chosen.get("schedule") != "paper"
    return unnamed and family.best in family.records


def default_config(dataset: str, method: str) -> ConfigDict:
    """Every key of this dataset and method, at the value that it has before any preset."""
    config = base_config()
    family_of(dataset).add_keys(config)
    config.learner = method_of(method).section()
    config.learner.name = method
    return config


@functools.cache
def shipped_keys() -> frozenset[str]:
    """The keys of all shipped datasets and methods. Any other key is a user's own."""
    of_data = (key for dataset in FAMILIES for key in flatten(default_config(dataset, "")))
    return frozenset([*of_data, *(f"learner.{key}" for m in METHODS.values() for key in m.keys)])


def family_of(dataset: str) -> Family:
    """The presets of a dataset."""
    if dataset.startswith("tfds/"):
        return FAMILIES["images"]
    family = _OWN if is_own(dataset) else FAMILIES.get(dataset)
    if family is None:
        raise InputError(
            f"Unknown preset {dataset!r}.{did_you_mean(dataset, FAMILIES)} "
            f"The datasets are {', '.join(FAMILIES)} and tfds/NAME; a config file ends in .py."
        )
    return family


def kind_name(config: ConfigDict) -> str:
    """The file in `metaprox/kinds` that loads the config's data."""
    hosts = (family for family in FAMILIES.values() if (family.takes_own or "") in config)
    return (next(hosts, _OWN) if is_own(config.data.name) else family_of(config.data.name)).kind


def _parse_options(options: str) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for option in filter(None, map(str.strip, options.split(","))):
        if option in METHODS:
            kind = "method"
        elif _SHAPE.fullmatch(option):
            kind = "episode shape"
        elif option in _SCHEDULES:
            kind = "schedule"
        else:
            raise InputError(
                f"Unknown preset option {option!r}.{did_you_mean(option, (*METHODS, *_SCHEDULES))} "
                f"The options are `paper` or `record`, a shape such as 5w1s, and a method: "
                f"{', '.join(METHODS)}."
            )
        if chosen.setdefault(kind, option) != option:
            raise InputError(f"A preset has one {kind}, not both {chosen[kind]} and {option}.")
    return chosen
