"""From a config to its kind of data, and to the data."""

import copy
import dataclasses
import importlib
import logging
import re
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.presets import kind_name
from metaprox.configs.user_code import blaming, find_function, is_own, own_files
from metaprox.core import TaskSource
from metaprox.errors import InputError, list_some
from metaprox.kinds.kind import SPLITS, Data, DataCard, Kind, episode_shape
from metaprox.store.folder import FilePath, Folder
from metaprox.tasks import SemiSupervised, Varied, WithOutliers


def kind_of(config: ConfigDict, card: DataCard | None = None) -> Kind:
    """The kind that `data.name` has or is. A run's `card` spares opening a file of own tasks."""
    name, shipped = config.data.name, kind_name(config)
    named = find_function(name) if is_own(name) and not (card and card.kind == shipped) else None
    if isinstance(named, Kind):
        return named
    # Only this kind's file is imported: a table's needs pandas, which is slow.
    return importlib.import_module(f"metaprox.kinds.{shipped}").KIND


def load_data(config: ConfigDict, dataset: Any = None, *, like: DataCard | None = None) -> Data:
    """Opens the config's dataset, or uses `dataset`, and checks that every episode fits.

    If `like` is the card of a run on the same kind of data, the data is encoded as for that run.
    """
    name, kind = config.data.name, kind_name(config)
    if dataset is not None and dataset.kind != kind:
        raise InputError(f"This dataset needs the `{dataset.kind}` preset, not `{name}`.")
    options = {key: config.data[key] for key in ("min_ways", "min_shots", "unlabelled")}
    # Unlabelled rows are loaded as further queries.
    unlabelled, asked = options["unlabelled"], copy.deepcopy(config)
    asked.train.queries += unlabelled
    asked.eval.queries += unlabelled
    with blaming(*filter(None, [own_files(config).get("data")])):
        data = kind_of(config).load(asked, dataset, like if like and like.kind == kind else None)
    if share := config.data.get("outlier_tasks"):
        data = dataclasses.replace(data, train=WithOutliers(source=data.train, share=share))
    loaded = data.shapes or {split: episode_shape(asked, split) for split in SPLITS}
    shapes = {split: {**s, "queries": s["queries"] - unlabelled} for split, s in loaded.items()}
    has_ways = "ways" in shapes["test"]
    if options["min_ways"] and not has_ways:
        raise InputError(f"{name} has no ways for data.min_ways to vary.")
    if shapes["test"]["queries"] < 1:
        raise InputError(f"data.unlabelled takes all of the queries that {name} gives.")

    def reshape(source: TaskSource) -> TaskSource:
        if (options["min_ways"] or options["min_shots"]) and not data.options.get("meta_dataset"):
            fewest = {key: options[key] for key in ("min_ways", "min_shots")}
            source = Varied(source=source, **fewest)
        if unlabelled:
            source = SemiSupervised(source=source, rows=unlabelled, per_class=has_ways)
        return source

    chosen = {key: value for key, value in {**options, **data.options}.items() if value}
    source = None if dataset else _source(config.data)
    return dataclasses.replace(data, shapes=shapes, options=chosen, reshape=reshape, source=source)


def _source(data: Any) -> tuple[str, Path | None]:
    return data["name"], Path(data["path"]).expanduser().resolve() if data.get("path") else None


def _sources_of(run: FilePath) -> list[tuple[str, Path | None]]:
    """Of a run, and of those that it started from, as far as their folders still exist."""
    found = {}
    while run and run not in found and (config := Folder(run).read("config.json")):
        found[run], run = _source(config["data"]), config["train"].get("init_from")
    return list(found.values())


def check_unseen_classes(run: FilePath, trained_on: set[str], data: Data) -> None:
    """Refuses to test a `run` on classes that it was trained on, as far as their names tell."""
    if not (seen := sorted(trained_on & set(data.held_out.get("test", ())))):
        return
    overlap = f"{run} was trained on {len(seen)} of the test classes, by name: {list_some(seen)}."
    # Unrelated datasets share names that are only numbered, such as 007 and class_3.
    are_numbered = all(re.fullmatch(r"[^\d/]*\d{1,5}", name) for name in seen)
    if not are_numbered or data.source in _sources_of(run):
        raise InputError(
            f"{overlap} The score would flatter it. Keep its data.split_seed, or take those "
            "classes out of one dataset. If only the names are the same, rename them."
        )
    logging.getLogger(__name__).warning(f"{overlap} If they are the same, the score flatters it.")
