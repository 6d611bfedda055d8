"""Checkpoints, through Orbax. Each holds the last state and the best parameters so far."""

import dataclasses
import hashlib
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from metaprox.core import Meta
from metaprox.core.paths import by_path, with_leaves
from metaprox.core.types import PyTree
from metaprox.errors import InputError
from metaprox.store.buckets import publish
from metaprox.store.folder import Folder, writing
from metaprox.store.migrations import migrate
from metaprox.training import TrainState

_VERSION = 1
_KEPT = 2
# Room for Orbax's small files, each of which takes a whole block.
_RECORD_BYTES, _BYTES_PER_ARRAY = 2**17, 2**13
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """How far a run has come, and its best validation score so far.

    `best_loss` is what chose the best: see `Scorer.loss`.
    `stopped_short_of` is the `train.steps` of a run that its callback has stopped.
    """

    step: int = 0
    train_seconds: float = 0.0
    best_step: int | None = None
    best_mean: float | None = None
    best_ci95: float | None = None
    best_loss: float | None = None
    stopped_short_of: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """`last` resumes training, and `best` is what scored best on validation."""

    last: TrainState
    best: Meta
    progress: Progress

    def chosen(self, rule: str) -> Meta:
        """The parameters that `eval.checkpoint` names; the last ones if none was validated."""
        validated = self.progress.best_step is not None
        return self.best if rule == "best" and validated else self.last.meta


class Checkpoints:
    """The newest two checkpoints of a run, as `checkpoints/STEP/{last,best,progress}`."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"

    def steps(self) -> list[int]:
        """The steps of the finished checkpoints, newest first."""
        names = (entry.name for entry in self._folder.glob("*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def save(self, checkpoint: Checkpoint) -> None:
        """Adds a checkpoint, atomically, and only then drops the oldest."""
        if checkpoint.progress.step in self.steps():
            return
        orbax, checkpointer = _orbax()
        arrays = {"last": _by_path(checkpoint.last), "best": _by_path(checkpoint.best)}
        progress = dataclasses.asdict(checkpoint.progress)
        record = {"format_version": _VERSION, "sha256": _digest(arrays), "progress": progress}
        items = {name: orbax.args.PyTreeSave(tree) for name, tree in arrays.items()}
        whole = orbax.args.Composite(progress=orbax.args.JsonSave(record), **items)
        path = self._folder / str(checkpoint.progress.step)
        self._remove_leftovers()
        with writing(path, Exception):  # Orbax reports a full disk with many kinds of exception.
            self._check_room(jax.tree.leaves(arrays))
            checkpointer.save(path, whole)
        for step in self.steps()[_KEPT:]:
            # Renamed first, so that a half-deleted checkpoint is never taken for a damaged one.
            (self._folder / str(step)).rename(self._folder / f"{step}.old")
        self._remove_leftovers()
        publish(self._folder.parent)

    def is_whole(self, step: int) -> bool:
        """Whether there is an undamaged checkpoint of this step."""
        return self._read(step) is not None

    def restore(self, like: TrainState, *, set_aside: bool = False) -> Checkpoint | None:
        """The newest checkpoint that is whole, shaped `like` this; `None` if none was saved.

        With `set_aside`, damaged ones are renamed, so that training can save those steps again.
        Without, they are refused: the run's results and calibration are not those of an older one.
        """
        damaged = []
        for step in self.steps():
            if (stored := self._read(step)) is None:
                damaged.append(self._folder / str(step))
                continue
            arrays, progress = stored
            for path in damaged:
                if not set_aside:
                    raise InputError(
                        f"The checkpoint {path} is damaged. To redo its steps: metaprox train "
                        f"--workdir={self._folder.parent}"
                    )
                _logger.warning("The checkpoint %s is damaged. Using that of step %d.", path, step)
                path.rename(path.with_name(f"{path.name}.damaged-{path.stat().st_mtime_ns}"))
            arrays = migrate("checkpoint", arrays, read=Folder(self._folder.parent).read)
            last, best = _from_paths(like, arrays["last"]), _from_paths(like.meta, arrays["best"])
            return Checkpoint(last=last, best=best, progress=progress)
        if damaged:
            raise InputError(f"Every checkpoint in {self._folder} is damaged. Use a new folder.")
        return None

    def _read(self, step: int) -> tuple[dict[str, Any], Progress] | None:
        """A checkpoint's arrays and progress, or `None` if it is damaged."""
        orbax, checkpointer = _orbax()
        # Left to find the items itself, Orbax logs two false warnings for each.
        items = {name: orbax.args.PyTreeRestore() for name in ("last", "best")}
        layout = orbax.args.Composite(progress=orbax.args.JsonRestore(), **items)
        try:
            stored = checkpointer.restore(self._folder / str(step), layout)
            record, arrays = stored["progress"], {name: stored[name] for name in items}
            if record["format_version"] == _VERSION:
                progress = Progress(**record["progress"])
                whole = _digest(arrays) == record["sha256"] and progress.step == step
                return (arrays, progress) if whole else None
        except Exception as error:  # Orbax reports damage with many kinds of exception.
            _logger.debug("Cannot read checkpoint %d.", step, exc_info=error)
            return None
        raise InputError(f"{self._folder} was written by a newer metaprox. Upgrade this one.")

    def _check_room(self, arrays: list[np.ndarray]) -> None:
        """Meets a full disk before Orbax does, whose threads would each print a traceback."""
        self._folder.mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.write(bytes(_RECORD_BYTES + sum(x.nbytes + _BYTES_PER_ARRAY for x in arrays)))

    def _remove_leftovers(self) -> None:
        for pattern in ("*.old", "*.orbax-checkpoint-tmp*"):
            for leftover in self._folder.glob(pattern):
                shutil.rmtree(leftover, ignore_errors=True)


def _orbax() -> tuple[Any, Any]:
    import orbax.checkpoint as orbax  # Slow to import: a new run takes its first step without it.

    if jax.process_count() == 1:
        return orbax, orbax.Checkpointer(orbax.CompositeCheckpointHandler())
    # Each process holds the whole state, so one writes. Neither layer may wait for the others.
    alone = orbax.options.MultiprocessingOptions(
        primary_host=jax.process_index(), active_processes={jax.process_index()}
    )
    options = orbax.CompositeOptions(multiprocessing_options=alone)
    handler = orbax.CompositeCheckpointHandler(composite_options=options)
    return orbax, orbax.Checkpointer(handler, multiprocessing_options=alone)


def _by_path(tree: PyTree) -> dict[str, np.ndarray]:
    """Arrays by name, which outlasts the classes that hold them. Orbax takes no empty ones."""
    arrays = {name: np.asarray(x) for name, x in by_path(tree, separator=":").items() if x.size}
    return arrays or {"nothing": np.zeros(1)}


def _from_paths(like: PyTree, arrays: dict[str, np.ndarray]) -> PyTree:
    def stored(name: str, wanted: Any) -> np.ndarray:
        array = arrays.get(name) if wanted.size else np.zeros(wanted.shape, wanted.dtype)
        if array is None or array.shape != wanted.shape:
            raise InputError(f"The checkpoint has no {name} of shape {wanted.shape}.")
        return array

    return with_leaves(like, [stored(*leaf) for leaf in by_path(like, separator=":").items()])


def _digest(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(arrays):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()
