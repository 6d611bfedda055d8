"""Methods that are fitted to whole tasks: where their runs start, and their refit on every task."""

import hashlib
import io
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from metaprox.core import Meta
from metaprox.core.groups import Groups
from metaprox.core.paths import by_path, with_leaves
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, Intervals, Temperature, calibrate
from metaprox.kinds.kind import SPLITS, Data
from metaprox.kinds.loading import kind_of
from metaprox.runs.building import build_learner
from metaprox.store.card import DataCard
from metaprox.store.folder import FORMAT_VERSION, Folder

REFIT, KNOWN_TASKS = "refit.npz", "known_tasks.npz"
Arrays = Mapping[str, np.ndarray]


def is_fitted(config: ConfigDict, data: Data) -> bool:
    """Whether a run starts from its learner's `fit`."""
    whole = bool(data.whole) and not config.train.init_from
    return whole and build_learner(config, data.card).fit is not None


def fit(
    config: ConfigDict, data: Data, splits: tuple[str, ...] = SPLITS
) -> tuple[Meta, Temperature | Intervals]:
    """The learner's `fit` to the tasks of `splits`, calibrated by its cross-validation."""
    learner = build_learner(config, data.card)
    assert learner.fit
    meta, held_out = learner.fit(config.seed, Groups.joined([data.whole[s] for s in splits]))
    evaluation = Evaluation(**vars(held_out))
    if scale := kind_of(config, data.card).units(data.card):
        evaluation = evaluation.rescaled(np.array(scale))
    return meta, calibrate(evaluation, with_noise=learner.distribution is not None)


def known_tasks(data: Data) -> Arrays:
    """The `names`, `counts`, `inputs` and `targets` of all tasks, for prediction."""
    groups = Groups.joined([data.whole[split] for split in SPLITS])
    names = {"names": np.array(groups.names, str), "counts": groups.counts}
    return names | {"inputs": groups.inputs, "targets": groups.targets}


def write_arrays(folder: Folder, name: str, arrays: Arrays) -> None:
    """Writes an `.npz` file, with the folder's format version."""
    np.savez(file := io.BytesIO(), format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]
    folder.replace(name, file.getvalue())


def read_arrays(folder: Folder, name: str) -> Arrays | None:
    """What `write_arrays` wrote, or `None` if there is no such file."""
    if not (path := folder.path / name).is_file():
        return None
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
    except Exception as error:  # NumPy and zipfile report damage with many kinds of exception.
        raise needs_mending(folder, name, f"is damaged: {error}") from None
    if arrays.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer metaprox. Upgrade this one.")
    return arrays


def read_known_tasks(folder: Folder, card: DataCard) -> Arrays | None:
    """What `known_tasks` gave, unless the run has none or its owner has deleted them."""
    if (arrays := read_arrays(folder, KNOWN_TASKS)) is None:
        return None
    is_whole = {"names", "counts", "inputs", "targets"} <= arrays.keys()
    if not is_whole or arrays.get("fingerprint", card.fingerprint) != card.fingerprint:
        raise needs_mending(folder, KNOWN_TASKS, "does not hold this run's rows")
    return arrays


def read_refit(folder: Folder, like: Meta) -> Meta:
    """The parameters that were refitted on every task."""
    if (arrays := read_arrays(folder, REFIT)) is None:
        raise needs_mending(folder, REFIT, "is missing")
    wanted = by_path(like)
    if any(np.shape(arrays.get(path, ())) != np.shape(x) for path, x in wanted.items()):
        raise needs_mending(folder, REFIT, "does not hold this run's parameters")
    return with_leaves(like, [arrays[path] for path in wanted])


def digest(meta: Meta) -> str:
    """Identifies the parameters that a calibration is for, on any machine."""
    hashed = hashlib.sha256()
    for _, values in sorted(by_path(meta).items()):
        hashed.update(np.asarray(values, np.float32).tobytes())
    return hashed.hexdigest()[:16]


def needs_mending(folder: Folder, name: str, fault: str) -> InputError:
    """The error about a file that testing the run writes."""
    return InputError(
        f"{folder.path / name} {fault}. To write it again, finish the run with `metaprox train "
        f"--workdir={folder.path}`, or test it as it is with `metaprox evaluate`."
    )
