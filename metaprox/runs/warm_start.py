"""Starting a run from the parameters of another, which may be of another method."""

import itertools
import logging
import re
from collections.abc import Iterable, Mapping

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.methods import METHODS, method_of
from metaprox.configs.user_code import short_name
from metaprox.core import Meta
from metaprox.core.paths import by_path, with_leaves
from metaprox.core.sources import traceable
from metaprox.errors import InputError, list_some
from metaprox.kinds.loading import Data, check_unseen_classes
from metaprox.learners.running_statistics import measured_between
from metaprox.runs.building import build_trainer
from metaprox.runs.loading import load_run
from metaprox.store.folder import Json
from metaprox.store.run_folder import RunFolder

# Particles that start equal would stay equal, so they keep this much of their random differences.
_PARTICLE_SPREAD = 0.1


def warm_start(config: ConfigDict, fresh: Meta) -> tuple[Meta, Json]:
    """`fresh` with each array that the run `train.init_from` has too, and a record of which.

    Arrays match by their path in the network and their shape. A Gaussian's mean matches a point
    weight, as does each particle. `Meta.state` is taken only if all the parameters are. An array
    is not taken if the key that says where it starts differs from the other run's.
    """
    origin = config.train.init_from
    try:
        source = load_run(origin)
    except InputError as error:
        raise InputError(f"Cannot start from train.init_from: {error}") from None
    stored = jax.device_get(source.meta)
    offered = {_in_network(path): array for path, array in by_path(stored.params).items()}
    for key, pattern in method_of(config.learner.name).starting_values.items():
        if config.learner[key] != source.config.learner.get(key):
            offered = {path: x for path, x in offered.items() if not re.search(pattern, path)}
    if config.model.initial_std != source.config.model.initial_std:
        offered = {path: x for path, x in offered.items() if not path.endswith("/rho")}
    own = by_path(fresh.params)
    fitted = {path: _fitted(offered.get(_in_network(path)), array) for path, array in own.items()}
    taken = {path: array for path, array in fitted.items() if array is not None}
    if not taken:
        raise InputError(
            f"No parameter of {origin} fits this network. It has {list_some(_shapes(offered))}; "
            f"this one has {list_some(_shapes(own))}. They must agree in path and shape."
        )
    left, state = [path for path in own if path not in taken], fresh.state
    if not left and _shapes(by_path(stored.state)) == _shapes(by_path(state)):
        state = with_leaves(state, jax.tree.leaves(stored.state))
    elif not config.train.steps and any(map(np.any, jax.tree.leaves(state))):
        raise InputError(
            f"{origin} lacks the statistics that this method keeps from training, and "
            "train.steps=0 would leave those of a random network. Train for some steps."
        )
    method = short_name(source.config.learner.name)
    record: Json = {"from": str(origin), "method": method, "step": source.step}
    record["seen_classes"] = sorted(RunFolder(origin).seen_classes())
    params = with_leaves(fresh.params, list((own | taken).values()))
    return Meta(params=params, state=state), record | {"taken": list(taken), "fresh": left}


def remeasured(config: ConfigDict, meta: Meta, data: Data) -> Meta:
    """`meta`, whose state is new, with any running statistics measured on its own parameters.

    Those of the random network would take hundreds of steps to fade from the average.
    """
    if not (config.learner.name in METHODS and config.learner.get("running_statistics")):
        return meta
    one_step = jax.jit(build_trainer(config, data.card).gradient)
    after, _ = one_step(meta, jax.random.key(config.seed), traceable(data.tasks("train")))
    return Meta(params=meta.params, state=measured_between(meta.state, jax.device_get(after.state)))


def announce(record: Json, data: Data) -> None:
    """Says which parameters a warm start took, and whether they have seen the test classes."""
    taken, fresh, origin = record["taken"], record["fresh"], record["from"]
    logging.getLogger(__name__).info(
        f"Took {len(taken)} of {len(taken + fresh)} parameter arrays from {origin} "
        f"({record['method']}): {_layers(taken)}. Starting afresh: {_layers(fresh) or 'none'}."
    )
    check_unseen_classes(origin, set(record["seen_classes"]), data)


def _in_network(path: str) -> str:
    return re.sub(r"^model/|/mean$", "", path)


def _fitted(stored: np.ndarray | None, fresh: np.ndarray) -> np.ndarray | None:
    if stored is None:
        return None
    if stored.shape == fresh.shape:
        return stored.astype(fresh.dtype)
    if stored.shape[1:] == fresh.shape:
        return stored[0].astype(fresh.dtype)
    if stored.shape == fresh.shape[1:]:
        return (stored + _PARTICLE_SPREAD * (fresh - fresh[0])).astype(fresh.dtype)
    return None


def _layers(paths: Iterable[str]) -> str:
    """Each layer once, with the names of its arrays."""
    layers = itertools.groupby((path.rpartition("/") for path in paths), lambda parts: parts[0])
    return ", ".join(f"{layer}/{{{','.join(p[2] for p in parts)}}}" for layer, parts in layers)


def _shapes(arrays: Mapping[str, np.ndarray]) -> list[str]:
    return [f"{path} {list(array.shape)}" for path, array in arrays.items()]
