"""A finished run, ready to adapt to new examples."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from metaprox.errors import InputError
from metaprox.kinds.codec import Answers, Codec, Columns, Queries, Support
from metaprox.kinds.loading import kind_of
from metaprox.prediction.adaptation import AdaptedTask
from metaprox.prediction.export import export_task
from metaprox.prediction.fallback import Fallback
from metaprox.runs import Run, load_run
from metaprox.store.folder import FilePath, Json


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
    run = load_run(workdir)
    if run.results and run.results["step"] != run.step:
        logging.getLogger(__name__).warning(
            "%s has trained on since it was calibrated. Finish training, or evaluate it again.",
            workdir,
        )
    return Predictor(run)


class Predictor:
    """The checkpoint that a run tested, with its preprocessing and its calibration.

    Get one from `load_predictor`.

    Attributes:
        config: The run's config.
    """

    def __init__(self, run: Run) -> None:
        self._codec = kind_of(run.config, run.card).codec(run.card)
        self.config, self._run, self._calibration = run.config, run, run.calibration

    def adapt(
        self, support: Any, *, unlabelled: Any = None, decimal: str | None = None
    ) -> AdaptedPredictor:
        """Adapts on `support` once, to predict many times. The arguments are as for `predict`."""
        known = self._codec.support(support, decimal=decimal)
        fallback, further = Fallback(self._run, known), {}
        if unlabelled is not None:
            if not self._run.learner_for(self._run.card.outputs).refine:
                raise InputError(f"This run's {self.config.learner.name} uses no unlabelled rows.")
            further = self._codec.queries(unlabelled, decimal=decimal).paired_with(known)

        @functools.cache
        def adapted_to(task: str | None) -> AdaptedTask:
            batch, seed = fallback.batch(task), self.config.eval.seed
            learner = self._run.learner_for(batch.targets.shape[1])
            rows = further[task][1] if task in further else ()
            return AdaptedTask(learner, self._run.final_meta, batch, rows, seed=seed, task=task)

        # Of several tasks, each waits for its first query: most may never have one.
        if len(known.tasks) == 1:
            adapted_to(*known.tasks)
        about = kind_of(self.config, self._run.card).preprocessing(self._run.card)
        return AdaptedPredictor(
            adapted_to, known, self._codec, self._calibration, fallback=fallback, about=about
        )

    def predict(
        self,
        support: Any,
        query: Any,
        *,
        level: float = 0.9,
        decimal: str | None = None,
        unlabelled: Any = None,
    ) -> pd.DataFrame:
        """Adapts on `support`, and predicts each query as if it were the only one.

        Args:
            support: For images, a folder or zip with a subfolder per class, or `(images, labels)`.
                For a table or sinusoids, a file, a DataFrame, or `(inputs, targets)` with shapes
                `[n, features]` and `[n, targets]`, in the original units. With `None`, a task
                uses the rows that it had in training, if any.
            query: For images, a file, a folder or zip, or a sequence of paths or of uint8 arrays
                `[height, width]` or `[height, width, channels]`. Otherwise a file, a DataFrame
                or `[m, features]`.
            level: The fraction of targets that a regression's intervals should hold.
            decimal: The decimal mark, for a table whose numbers leave it open.
            unlabelled: Further examples, given like `query`, for a semi-supervised learner.

        Returns:
            A row for each query, in order. For images: `file`, `prediction`, `probability`,
            `entropy`, `disagreement` and `p_CLASS`. For a table: the query's columns, then
            `TARGET_mean`, `TARGET_lower` and `TARGET_upper`, or the columns of classes with the
            prefix `TARGET_`.

        Raises:
            InputError: The examples cannot be read, or do not fit the run.
            RunError: Adaptation diverged.
        """
        check_level(level)
        asked = self._codec.queries(query, decimal=decimal)  # Its faults need not wait.
        return self.adapt(support, unlabelled=unlabelled, decimal=decimal)._answer(asked, level)


class AdaptedPredictor:
    """A run that is adapted to a support set. Get one from `Predictor.adapt`.

    Attributes:
        classes: The names of the classes, if it classifies.
    """

    def __init__(
        self,
        adapted_to: Callable[[str | None], AdaptedTask],
        support: Support,
        codec: Codec,
        calibration: Any,
        *,
        fallback: Fallback | None = None,
        about: Json | None = None,
    ) -> None:
        self._fallback, self._about = fallback, about or {}
        self.classes = list(support.classes)
        self._adapted_to, self._support = adapted_to, support
        self._codec, self._calibration = codec, calibration

    def predict(
        self, query: Any, *, level: float = 0.9, decimal: str | None = None
    ) -> pd.DataFrame:
        """What `Predictor.predict` gives, without adapting again."""
        check_level(level)
        return self._answer(self._codec.queries(query, decimal=decimal), level)

    def export(self, path: FilePath, *, task: str | None = None, level: float = 0.9) -> None:
        """Writes a `jax.export` file, and beside it `PATH.json`, which describes its inputs.

        The function takes any number of preprocessed rows, and gives their calibrated
        `probabilities`, or their `mean`, `lower` and `upper` in the targets' units.

        Args:
            path: Ends in `.jax`.
            task: Which task of a table, unless the support set has only one.
            level: The fraction of targets that the intervals should hold.
        """
        check_level(level)
        tasks = self._support.tasks
        if task is None and len(tasks) > 1:
            raise InputError(f"The support set has {len(tasks):,} tasks. Name the one to export.")
        task = next(iter(tasks), None) if task is None or None in tasks else str(task)
        if self._fallback:
            self._fallback.announce([task])
        about = self._about | {"classes": self.classes, "task": task}
        export_task(self._adapted_to(task), self._calibration, about, path, level=level)

    def _answer(self, asked: Queries, level: float) -> pd.DataFrame:
        tasks = asked.paired_with(self._support)
        if self._fallback:
            self._fallback.announce(tasks)
        answers = Answers.joined(
            self._adapted_to(task).answer(inputs) for task, (_, inputs) in tasks.items()
        )
        blind = [np.full(len(rows), self._adapted_to(t).blind) for t, (rows, _) in tasks.items()]
        answers = dataclasses.replace(answers, blind=np.concatenate(blind))
        order = np.concatenate([rows for rows, _ in tasks.values()]).argsort()
        columns = self._codec.columns(answers, self._support, self._calibration, level=level)
        return beside(asked.frame, {name: values[order] for name, values in columns.items()})


def check_level(level: float) -> None:
    """Refuses a coverage that is not a fraction."""
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, as 0.9 does, not {level:g}.")


def beside(frame: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """`frame`, then `columns`. One of its own with the name of a new one gains `_query`."""

    def free(name: str) -> str:
        return free(f"{name}_query") if name in columns or name in frame else name

    kept = frame.rename(columns={name: free(name) for name in frame if name in columns})
    return pd.concat([kept, pd.DataFrame(columns, index=frame.index)], axis=1)
