"""A finished run, ready to adapt to new examples."""

from __future__ import annotations

import functools
import logging
import os
from typing import TYPE_CHECKING, Any

import jax

from metaprox.datasets import Preprocessing
from metaprox.errors import InputError
from metaprox.evaluation import Intervals, Temperature
from metaprox.runs.assembly import build_learner
from metaprox.runs.folder import RunFolder
from metaprox.runs.launch import load_checkpoint
from metaprox.runs.prediction.adaptation import Adapter

if TYPE_CHECKING:
    import pandas as pd


def load_predictor(workdir: str | os.PathLike[str]) -> Predictor:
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
        self.config, self._card = folder.config(), folder.card()
        checkpoint = load_checkpoint(folder)
        if (fitted := folder.read("calibration.json")) is None:
            raise InputError(
                f"{folder.path} has no calibration.json, which a run writes when it is tested. "
                f"Finish training, or run: metaprox evaluate --workdir={folder.path}"
            )
        tested = folder.read("results.json")
        if tested and tested["step"] != checkpoint.progress.step:
            logging.getLogger(__name__).warning(
                "%s has trained on since it was calibrated. Finish training, or evaluate it again.",
                folder.path,
            )
        self._calibration = Temperature(**fitted) if self._card.categorical else Intervals(**fitted)
        best = self.config.eval.checkpoint == "best" and checkpoint.progress.best_step is not None
        self._meta = jax.device_put(checkpoint.best if best else checkpoint.last.meta)
        # One learner for each number of classes, so that a later call compiles nothing.
        self._adapter_for = functools.cache(self._adapter)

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
        # These import pandas, which is slow, and training on images does without it.
        from metaprox.datasets.tables import Schema
        from metaprox.runs.prediction.images import predict_images
        from metaprox.runs.prediction.tables import SINUSOID_SCHEMA, predict_rows

        if not 0 < level < 1:
            raise InputError(f"The level must lie between 0 and 1, as 0.9 does, not {level:g}.")
        card, calibration = self._card, self._calibration
        if card.kind == "images":
            assert card.encoding and isinstance(calibration, Temperature)
            preprocessing = Preprocessing(**card.encoding)
            return predict_images(self._adapter_for, preprocessing, calibration, support, query)
        schema = Schema.from_json(card.encoding) if card.encoding else SINUSOID_SCHEMA
        return predict_rows(
            self._adapter_for, schema, calibration, support, query, level=level, decimal=decimal
        )

    def _adapter(self, outputs: int) -> Adapter:
        learner = build_learner(self.config, self._card, outputs=outputs)
        return Adapter(learner=learner, meta=self._meta, seed=self.config.eval.seed)
