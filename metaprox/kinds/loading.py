"""From a config to its kind of data, and to the data."""

import importlib
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.presets import family_of
from metaprox.errors import InputError
from metaprox.kinds.kind import Data, Kind


def kind_of(config: ConfigDict) -> Kind:
    """The kind of `data.name`. Only its file is imported: a table's needs pandas, which is slow."""
    return importlib.import_module(f"metaprox.kinds.{family_of(config.data.name).kind}").KIND


def load_data(config: ConfigDict, dataset: Any = None) -> Data:
    """Opens the config's dataset, or uses `dataset`, and checks that every episode fits."""
    name = config.data.name
    if dataset is not None and dataset.kind != family_of(name).kind:
        raise InputError(f"This dataset needs the `{dataset.kind}` preset, not `{name}`.")
    return kind_of(config).load(config, dataset)
