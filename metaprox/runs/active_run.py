"""One run's side of the host loop: its rows, its validation, its checkpoints and its test."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from metaprox.core.paths import unfrozen
from metaprox.core.types import Metrics
from metaprox.evaluation import Evaluation
from metaprox.runs.checkpoints import Checkpoint, Checkpoints
from metaprox.runs.results import write_results
from metaprox.runs.scoring import DivergedError, Scorer
from metaprox.store import metrics as logs
from metaprox.store.folder import Json
from metaprox.store.run_folder import RunFolder
from metaprox.training import TrainState

Callback = Callable[[Path, Json], Any]

NO_GRADIENT = "The meta-gradient was zero at every step, so nothing was learned."
# Rewards may be rare, so a long run is given this many steps to find a gradient.
_STEPS_WITHOUT_GRADIENT = 1000


class ActiveRun:
    """A run in progress, alone or in a sweep. Making one resumes it, or begins it at `start`.

    Attributes:
        checkpoint: Where it is now, saved or not.
        diverged: Why it has stopped for good, if it has.
        row: The metrics of its latest steps.
    """

    def __init__(
        self, scorer: Scorer, folder: RunFolder, start: Checkpoint, callback: Callback | None
    ) -> None:
        self._callback = callback
        self.config, self._scorer, self._folder = scorer.config, scorer, folder
        self._checkpoints = Checkpoints(folder.path)
        self._best_validation: Evaluation | None = None
        self.diverged: DivergedError | None = None
        self.row: Json = {"step": 0}
        folder.check_fits(self.config, scorer.data.card)
        self.checkpoint = self._checkpoints.restore(start.last, set_aside=True) or start
        folder.claim(self.config, scorer.data.card)
        folder.mark_divergence()
        logs.rewind(folder, self.step)
        rows = [row for row in logs.read_rows(folder) if row["step"]]
        self._had_gradient = {row.get("gradient_norm") != 0 for row in rows}

    @property
    def step(self) -> int:
        """The steps taken."""
        return self.checkpoint.progress.step

    @property
    def steps_left(self) -> int:
        """The steps that it has yet to take."""
        steps = self.config.train.steps
        stopped = self.checkpoint.progress.stopped_short_of == steps
        return 0 if self.diverged or stopped else steps - self.step

    def accept(self, state: TrainState, metrics: Metrics, seconds: float) -> None:
        """Takes over the result of some steps, unless they diverged; then it saves and retires."""
        finite = np.logical_and.reduce([np.isfinite(values) for values in metrics.values()])
        finite[-1] &= all(np.isfinite(x).all() for x in jax.tree.leaves(state))
        if not finite.all():
            step = self.step + 1 + int(finite.argmin())
            message = (
                f"Training diverged at step {step}: a loss or a gradient is not finite. "
                f"The checkpoint of step {self.step} is kept in {self._folder.path}. "
                f"{self._scorer.kind.remedy}"
            )
            self._retire(DivergedError(message), step)
            return
        spent = self.checkpoint.progress.train_seconds + seconds
        self._update(
            {"last": state}, step=int(state.step), train_seconds=spent, stopped_short_of=None
        )
        means = {name: float(values.mean(dtype=float)) for name, values in metrics.items()}
        self.row = {"step": self.step, **means}
        self._had_gradient.add(means["gradient_norm"] != 0)
        if self.step >= _STEPS_WITHOUT_GRADIENT:
            self._require_gradient()

    def record(self, *, validate: bool, save: bool) -> None:
        """Logs the row of the steps just accepted, and shows it to the callback."""
        if validate:
            self._validate()
        # The row comes first: resuming drops a row without a checkpoint, but cannot redo one.
        logs.append(self._folder, self.row)
        try:
            answer = self._callback and self._callback(self._folder.path, dict(self.row))
        except Exception:
            self.save()
            raise
        # Only a boolean counts, so that a lambda may return whatever its logger does.
        if stop := isinstance(answer, bool | np.bool_) and answer and self.steps_left > 0:
            self._update({}, stopped_short_of=self.config.train.steps)
            if not validate:
                self._validate()
        if save or stop:
            self.save()

    def save(self) -> None:
        """Writes a checkpoint."""
        self._checkpoints.save(self.checkpoint)

    def conclude(self) -> Json | DivergedError:
        """Tests the finished run and writes its results."""
        self._require_gradient()
        if self.diverged:
            return self.diverged
        try:
            return write_results(self._scorer, self._folder, self.checkpoint, self._best_validation)
        except DivergedError as error:
            self._retire(error, self.step)
            return error

    def _validate(self) -> None:
        """Keeps the parameters if they score at least as well as the best so far."""
        meta = self.checkpoint.last.meta
        validation = self._scorer.evaluate(meta, "validation")
        score, loss = validation.score, self._scorer.loss(validation)
        if not math.isfinite(score.mean):
            return
        self.row |= {f"validation_{validation.metric}": score.mean, "validation_ci95": score.ci95}
        if loss <= self._best_loss():
            self._best_validation = validation
            best = {"best_mean": score.mean, "best_ci95": score.ci95, "best_loss": loss}
            self._update({"best": meta}, best_step=self.step, **best)

    def _best_loss(self) -> float:
        progress = self.checkpoint.progress
        if progress.best_step is None:
            return math.inf
        if progress.best_loss is None:  # Older checkpoints have only the score.
            return self._scorer.loss(self._scorer.evaluate(self.checkpoint.best, "validation"))
        return progress.best_loss

    def _require_gradient(self) -> None:
        """Retires a run that has parameters to train, and has never had a gradient for them."""
        if self.diverged or self._had_gradient != {False}:
            return
        if optax.tree.size(unfrozen(self.checkpoint.last.meta.params, self.config.train.frozen)):
            advice = (
                "Check that meta_loss depends on meta.params, and that the tasks have queries. To "
                "test the starting parameters, set train.steps=0."
            )
            self._retire(DivergedError(f"{NO_GRADIENT} {advice}"), self.step, no_gradient=True)

    def _retire(self, error: DivergedError, step: int, **cause: bool) -> None:
        self.diverged = error
        self.save()
        self._folder.mark_divergence(step=step, last_good_step=self.step, **cause)

    def _update(self, fields: dict[str, Any], **progress: Any) -> None:
        updated = dataclasses.replace(self.checkpoint.progress, **progress)
        self.checkpoint = dataclasses.replace(self.checkpoint, progress=updated, **fields)
