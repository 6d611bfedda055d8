"""A finished run, ready to adapt to new examples."""

from __future__ import annotations

import functools
import logging
from typing import Any

import jax
import numpy as np
import pandas as pd

from metaprox.errors import InputError
from metaprox.kinds.codec import Answers, Columns
from metaprox.kinds.loading import kind_of
from metaprox.prediction.adaptation import AdaptedTask
from metaprox.runs.building import build_learner
from metaprox.runs.loading import load_calibration, load_checkpoint
from metaprox.store.folder import FilePath
from metaprox.store.run_folder import RunFolder


def load_predictor(workdir: FilePath) -> Predictor:
    """Opens a run folder for prediction. It needs none of the data that the run was trained on.

    Args:
        workdir: The folder of a finished run.

    Raises:
        InputError: The folder is not a run, or the run has not been tested yet.

    Example:
        >>> predictor = metaprox.load_predictor("runs/omniglot")
        >>> predictor.predict("labelled", "unlabelled")[["file", "prediction", "probability"]]
    """
    return Predictor(RunFolder(workdir))


class Predictor:
    """The checkpoint that a run tested, with its preprocessing and its calibration.

    Get one from `load_predictor`.

    Attributes:
        config: The run's config.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.config, card = folder.config(), folder.card()
        checkpoint, self._calibration = load_checkpoint(folder), load_calibration(folder)
        tested = folder.read("results.json")
        if tested and tested["step"] != checkpoint.progress.step:
            logging.getLogger(__name__).warning(
                "%s has trained on since it was calibrated. Finish training, or evaluate it again.",
                folder.path,
            )
        self._codec = kind_of(self.config).codec(card)
        self._meta = jax.device_put(checkpoint.chosen(self.config.eval.checkpoint))
        # One learner for each number of classes, so that a later call compiles nothing.
        self._learner = functools.cache(functools.partial(build_learner, self.config, card))

    def predict(
        self, support: Any, query: Any, *, level: float = 0.9, decimal: str | None = None
    ) -> pd.DataFrame:
        """Adapts on `support`, and predicts each query as if it were the only one.

        Args:
            support: For images, a folder or zip with a subfolder per class, or `(images, labels)`.
                For a table or sinusoids, a file, a DataFrame, or `(inputs, targets)` with shapes
                `[n, features]` and `[n, targets]`, in the original units.
            query: For images, a file, a folder or zip, or a sequence of paths or of uint8 arrays
                `[height, width]` or `[height, width, channels]`. Otherwise a file, a DataFrame
                or `[m, features]`.
            level: The fraction of targets that a regression's intervals should hold.
            decimal: The decimal mark, for a table whose numbers leave it open.

        Returns:
            A row for each query, in order. For images: `file`, `prediction`, `probability`,
            `entropy`, `disagreement` and `p_CLASS`. For a table: the query's columns, then
            `TARGET_mean`, `TARGET_lower` and `TARGET_upper`, or the columns of classes with the
            prefix `TARGET_`.

        Raises:
            InputError: The examples cannot be read, or do not fit the run.
            RunError: Adaptation diverged.
        """
        if not 0 < level < 1:
            raise InputError(f"The level must lie between 0 and 1, as 0.9 does, not {level:g}.")
        known = self._codec.support(support, decimal=decimal)
        asked, parts = self._codec.queries(query, known, decimal=decimal), []
        for task, (_, inputs) in asked.tasks.items():
            batch = known.tasks[task]
            learner = self._learner(outputs=batch.targets.shape[1])
            adapted = AdaptedTask(learner, self._meta, batch, seed=self.config.eval.seed, task=task)
            parts.append(adapted.answer(inputs))
        order = np.concatenate([rows for rows, _ in asked.tasks.values()]).argsort()
        columns = self._codec.columns(Answers.joined(parts), known, self._calibration, level=level)
        return _beside(asked.frame, {name: values[order] for name, values in columns.items()})


def _beside(frame: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """`frame`, then `columns`. One of its own with the name of a new one gains `_query`."""

    def free(name: str) -> str:
        return free(f"{name}_query") if name in columns or name in frame else name

    kept = frame.rename(columns={name: free(name) for name in frame if name in columns})
    return pd.concat([kept, pd.DataFrame(columns, index=frame.index)], axis=1)
