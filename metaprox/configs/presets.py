"""From a preset's name to its config."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from metaprox.configs import environments, omniglot, photographs, sinusoid, table, text
from metaprox.configs.edits import Config, flatten, mark_start, put
from metaprox.configs.family import Family
from metaprox.configs.key import Key, Role
from metaprox.configs.keys import EVERY_RUN
from metaprox.configs.methods import METHODS, method_of
from metaprox.configs.settings import section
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
_OWN = Family(kind="own", keys={}, best="", common={}, laptop=lambda *_: None)
_GROUP_SHOTS = 10
_SCHEDULES = ("paper", "record", *(name for x in FAMILIES.values() for name in x.variants))
_SHAPE = re.compile(r"(?:(\d+)w)?(\d+)s")


def preset(
    name: str,
    *,
    method: str | None = None,
    ways: int | None = None,
    shots: int | None = None,
    encoder: str | None = None,
    task_column: str | None = None,
) -> ConfigDict:
    """The locked config of `DATASET[:OPTION,...]`, such as `omniglot:minibatch_prox,5w1s`.

    Args:
        name: The options, in any order, are a method, an episode shape (`20w1s`, or `5s` without
            classes), and `paper` for the published settings or `record` for the method's best with
            any network. With neither, all methods share one network. Without a method it is the
            dataset's best model. Some datasets have other options in place of those two, which
            `metaprox presets` lists. `tfds/NAME` is a dataset too.
        method: Replaces the method that `name` has.
        ways: Replaces its ways.
        shots: Replaces its shots.
        encoder: A pretrained model, on whose vectors an adapter replaces the preset's network.
        task_column: The column that names each row's task. Texts and photos then have tasks that
            share their labels, in place of tasks of new classes.
    """
    arguments = {"name": name, "method": method, "ways": ways, "shots": shots, "encoder": encoder}
    arguments["task_column"] = task_column
    dataset, _, options = name.partition(":")
    family = family_of(dataset)
    chosen = _parse_options(options)
    schedule = chosen.get("schedule")
    if is_record(name) and not (method or encoder):
        schedule = "record"
    method = method or chosen.get("method", family.best)

    config = default_config(dataset, method)
    config.update_from_flattened_dict(family.common)
    if task_column and "task_column" not in config.data:
        others = ", ".join(name for name, x in FAMILIES.items() if "data.task_column" in x.keys)
        raise InputError(f"{dataset} has no task column. These do: {others}.")
    if task_column:
        config.data.task_column = task_column
        config.data.shots = _GROUP_SHOTS if family.grouped else config.data.shots
    if shape := _SHAPE.fullmatch(chosen.get("episode shape", "")):
        if 0 in map(int, filter(None, shape.groups())):
            raise InputError(f"In {shape[0]}, ways and shots must be more than 0.")
        config.data.shots = int(shape[2])
        if shape[1] and "ways" not in config.data:
            raise InputError(f"{dataset} has no ways. Give the shots alone, as in {shape[2]}s.")
        if shape[1]:
            config.data.ways = int(shape[1])
    config.data.update({key: size for key, size in (("ways", ways), ("shots", shots)) if size})

    recipes = {"record": family.laptop, "paper": family.paper, **family.variants}
    recipe = recipes.get(schedule, lambda *_: None) if schedule else family.laptop
    if encoder:
        if schedule:
            raise InputError(f"No `{schedule}` settings use model.encoder: drop `{schedule}`.")
        config.model.encoder, recipe = encoder, family.encoded or recipe
    settings = recipe(method, config.data.get("ways", 0), config.data.shots)
    if settings is None and schedule not in (None, "record"):
        sort = "published" if schedule == "paper" else f"`{schedule}`"
        raise InputError(
            f"There are no {sort} settings for {method} on {dataset}: drop `{schedule}`."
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
    if task_column and family.grouped:
        settings = {**settings, **family.grouped(method, bool(config.model.encoder))}
    config.update_from_flattened_dict(settings)
    return mark_start(config, arguments)


def is_record(name: str) -> bool:
    """Whether it names no method and gets a record, which takes up to two hours on a core."""
    dataset, _, options = name.partition(":")
    family, chosen = family_of(dataset), _parse_options(options)
    unnamed = "method" not in chosen and chosen.get("schedule", "record") == "record"
    return unnamed and family.best in family.records


def declared_keys(dataset: str, method: str) -> dict[str, Key]:
    """The keys of this dataset and method, by dotted name, less `learner.name`."""
    return {**EVERY_RUN, **family_of(dataset).keys, **section("learner", method_of(method).keys)}


def default_config(dataset: str, method: str) -> ConfigDict:
    """Every key of this dataset and method, at the value that it has before any preset."""
    sections: dict[str, Any] = {"data": {}, "learner": {"name": method}}
    for name, key in declared_keys(dataset, method).items():
        owner, _, option = name.rpartition(".")
        fields = sections.setdefault(owner, {}) if owner else sections
        fields[option] = placeholder(key.default) if key.value is None else key.value
    sections["data"]["name"] = dataset
    return mark_start(Config(sections))


def restored_config(stored: Mapping[str, Any]) -> ConfigDict:
    """From JSON. The defaults give the types of unset keys, and the keys that it lacks."""
    config = default_config(stored["data"]["name"], stored["learner"]["name"])
    defaults = flatten(config)
    for name, value in flatten(stored).items():
        if name not in defaults or defaults[name] != value:
            put(config, name, _with_tuples(value))
    return mark_start(config)


@functools.cache
def shipped_keys() -> dict[str, Key]:
    """The keys of all shipped datasets and methods. Any other key is a user's own."""
    pairs = [*((name, "") for name in FAMILIES), *(("sinusoid", name) for name in METHODS)]
    return {name: key for pair in pairs for name, key in declared_keys(*pair).items()}


def keys_with(role: Role) -> list[str]:
    """The shipped keys that have this role."""
    return [name for name, key in shipped_keys().items() if role in key.role]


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


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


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
                f"The options are one of {', '.join(_SCHEDULES)}; a shape such as 5w1s; and a "
                f"method: {', '.join(METHODS)}."
            )
        if chosen.setdefault(kind, option) != option:
            raise InputError(f"A preset has one {kind}, not both {chosen[kind]} and {option}.")
    return chosen
