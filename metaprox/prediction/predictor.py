"""A finished run, ready to adapt to new examples."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from metaprox.encoders.encoder import checked
from metaprox.errors import InputError, RunError
from metaprox.kinds.codec import Codec, Columns, Queries, Support
from metaprox.kinds.loading import kind_of
from metaprox.kinds.row_codec import RowCodec
from metaprox.prediction.adaptation import AdaptedTask
from metaprox.prediction.export import export_task
from metaprox.prediction.task_rows import TaskRows
from metaprox.runs import Run, load_run
from metaprox.store.folder import FilePath

_DIVERGED = (
    "The prediction is not finite: adaptation diverged. Look for values far outside the range of "
    "the training data."
)


def load_predictor(workdir: FilePath) -> Predictor:
    """Opens a run folder for prediction. It needs none of the data that the run was trained on.

    Args:
        workdir: The folder of a finished run.

    Raises:
        InputError: The folder is not a run, is damaged, or has not been tested as it is now.

    Example:
        >>> predictor = metaprox.load_predictor("runs/omniglot")
        >>> predictor.predict("labelled", "unlabelled")[["file", "prediction", "probability"]]
    """
    return Predictor(load_run(workdir))


class Predictor:
    """The checkpoint that a run tested, with its preprocessing and its calibration.

    Get one from `load_predictor`.

    Attributes:
        config: The run's config.
    """

    def __init__(self, run: Run) -> None:
        self._codec = kind_of(run.config, run.card).codec(run.card)
        self.config, self._run = run.config, run
        _ = run.calibration  # A damaged run is refused before any examples are read.

    def adapt(
        self, support: Any, *, unlabelled: Any = None, decimal: str | None = None
    ) -> AdaptedPredictor:
        """Adapts on `support` once, to predict many times. The arguments are as for `predict`."""
        known, further = self._codec.support(support, decimal=decimal), None
        if unlabelled is not None:
            if not self._run.learner_for(self._run.card.outputs).refine:
                raise InputError(f"This run's {self.config.learner.name} uses no unlabelled rows.")
            further = self._codec.queries(unlabelled, decimal=decimal)
        return AdaptedPredictor(self._run, self._codec, known, further)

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
                `[n, features]` and `[n, targets]`, in the original units. A table's task
                also uses the rows that it had in training, so this may be `None`.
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
            prefix `TARGET_`. Last comes `error`, which is all that a query has if it cannot be
            read or answered.

        Raises:
            InputError: The support set cannot be read, or no query can be answered.
            RunError: Adaptation diverged for every query.
        """
        check_level(level)
        asked = self._codec.queries(query, decimal=decimal)  # Its faults need not wait.
        return self.adapt(support, unlabelled=unlabelled, decimal=decimal)._answer(asked, level)


class AdaptedPredictor:
    """A run that is adapted to a support set. Get one from `Predictor.adapt`.

    Attributes:
        classes: The names of the classes, if it classifies.
    """

    def __init__(self, run: Run, codec: Codec, support: Support, further: Queries | None) -> None:
        self._run, self._codec, self._support = run, codec, support
        self.classes, self._rows = list(support.classes), TaskRows(run, support)
        self._unlabelled: dict[str | None, list[np.ndarray]] = {}
        if further:
            for error in further.errors.values():
                raise InputError(error)
            pairs = zip(self._rows.paired(further), further.tasks.values(), strict=True)
            for task, (_, inputs) in pairs:
                self._unlabelled.setdefault(task, []).extend(map(checked, inputs))
        self._adapted_to = functools.cache(self._adapt)
        # Of several tasks, each waits for its first query: most may never have one.
        if len(support.tasks) == 1:
            self._adapted_to(self._rows.only_task())

    def predict(
        self, query: Any, *, level: float = 0.9, decimal: str | None = None
    ) -> pd.DataFrame:
        """What `Predictor.predict` gives, without adapting again."""
        check_level(level)
        return self._answer(self._codec.queries(query, decimal=decimal), level)

    def export(
        self,
        path: FilePath,
        *,
        task: str | None = None,
        level: float = 0.9,
        training_rows: bool = False,
    ) -> None:
        """Writes a `jax.export` file, and beside it `PATH.json`, which describes its inputs.

        The function takes any number of rows, a table's in their own units, and gives their
        calibrated `probabilities`, or their `mean`, `lower` and `upper` in the targets' units.

        Args:
            path: Ends in `.jax`.
            task: Which task of a table, unless the support set has only one.
            level: The fraction of targets that the intervals should hold.
            training_rows: Also adapt on the rows that the task had in training, as `predict` does.
                The file then holds them.
        """
        check_level(level)
        task = self._rows.only_task() if task is None else self._rows.named([str(task)])[0]
        if not training_rows and self._rows.has_only_stored(task):
            raise InputError(
                f"An export holds the rows that it is adapted on, and those of {task!r} are "
                "training rows. Give it support rows, or allow these with training_rows=True."
            )
        self._rows.announce([task], with_stored=training_rows)
        adapted, run = self._adapt(task, with_stored=training_rows), self._run
        if misfit := self._misfit(adapted):
            raise InputError(misfit)
        about = kind_of(run.config, run.card).preprocessing(run.card)
        about = about | {"classes": self.classes, "task": task}
        table = self._codec if isinstance(self._codec, RowCodec) else None
        options = {"level": level, "new_categories": self._rows.new_categories(task)}
        export_task(adapted, run.calibration, table, about, path, **options)

    def _adapt(self, task: str | None, *, with_stored: bool = True) -> AdaptedTask:
        run, batch = self._run, self._rows.batch(task, with_stored=with_stored)
        learner, seed = run.learner_for(batch.targets.shape[1]), run.config.eval.seed
        rows = self._unlabelled.get(task) or self._unlabelled.get(None, ())
        return AdaptedTask(learner, run.final_meta, batch, rows, seed=seed, task=task)

    def _misfit(self, task: AdaptedTask) -> str | None:
        """Why a network's answers cannot hold, if it misses even the rows that it adapted on.

        Its intervals come from validation, so they do not widen for a task that it cannot follow.
        """
        support, codec = task.support, self._codec
        if task.knows_noise or support.categorical or not isinstance(codec, RowCodec):
            return None
        if not support.mask.any():
            return None
        own, scale = task.answer(support.inputs[support.mask]), np.array(codec.schema.target_scale)
        calibration: Any = self._run.calibration
        reach = calibration.half_width(own.spread * scale**2, level=0.999)
        missed = np.abs(own.outputs - support.targets[support.mask]) * scale > reach
        if missed.mean(0).max() <= 0.5:
            return None
        return (
            f"{task.name} is unlike the tasks of training: {self._run.config.learner.name} misses "
            "most of its rows even after adapting. Check their units, or train on tasks like it."
        )

    def _answer(self, asked: Queries, level: float) -> pd.DataFrame:
        tasks, errors = self._rows.paired(asked), dict(asked.errors)
        self._rows.announce(dict.fromkeys(tasks))
        answered, parts = [], []
        for name, (rows, inputs) in zip(tasks, asked.tasks.values(), strict=True):
            task = self._adapted_to(name)
            if misfit := self._misfit(task):
                errors |= dict.fromkeys(rows.tolist(), misfit)
                continue
            answers = task.answer(_readable(rows, inputs, errors))
            if not len(read := np.array([row for row in rows.tolist() if row not in errors])):
                continue
            if asked.unfamiliar is not None:
                vague = (asked.unfamiliar[read] & ~self._rows.new_categories(name)).any(1)
                answers = dataclasses.replace(answers, blind=answers.blind | vague)
            finite = np.isfinite(answers.outputs).all(1) & np.isfinite(answers.spread).all(1)
            errors |= dict.fromkeys(read[~finite].tolist(), _DIVERGED)
            with np.errstate(invalid="ignore"):
                own = self._codec.columns(
                    answers, self._support, self._run.calibration, level=level
                )
            parts.append({column: values[finite] for column, values in own.items()})
            answered.append(read[finite])
        _report(errors, len(asked.frame))
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        table = pd.DataFrame(columns, np.concatenate(answered)).reindex(range(len(asked.frame)))
        table["error"] = pd.Series(errors, dtype=object)
        return beside(asked.frame, {name: column.to_numpy() for name, column in table.items()})


def _readable(
    rows: np.ndarray, inputs: Iterable[np.ndarray | InputError], errors: dict[int, str]
) -> Iterator[np.ndarray]:
    """The `inputs`, less those that cannot be read, which are added to `errors`."""
    for row, one in zip(rows.tolist(), inputs, strict=True):
        if isinstance(one, InputError):
            errors[row] = str(one)
        else:
            yield one


def _report(errors: dict[int, str], queries: int) -> None:
    if not errors:
        return
    first = errors[min(errors)]
    if len(errors) == queries:
        raise (RunError if first == _DIVERGED else InputError)(f"No query has an answer. {first}")
    logging.getLogger(__name__).warning(
        f"{len(errors):,} of {queries:,} queries have only an `error`. The first: {first}"
    )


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
