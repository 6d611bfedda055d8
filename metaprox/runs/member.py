"""One run's side of the host loop: its rows, its validation and its checkpoints."""

import dataclasses
import math

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.core.types import Metrics
from metaprox.evaluation import Evaluation
from metaprox.runs import logs
from metaprox.runs.checkpoints import Checkpoint, Checkpoints, Progress
from metaprox.runs.folder import RunFolder
from metaprox.training import TrainState

DIVERGED = "diverged.json"


class Member:
    """A run in progress, alone or in a sweep. Making one resumes it, or begins it at `start`."""

    def __init__(self, config: ConfigDict, folder: RunFolder, start: TrainState) -> None:
        self.config, self.folder = config, folder
        self._checkpoints = Checkpoints(folder.path)
        fresh = Checkpoint(last=start, best=start.meta, progress=Progress())
        self.checkpoint = self._checkpoints.restore(start, set_aside=True) or fresh
        self.diverged_at: int | None = None
        self.row: logs.Row = {}
        (folder.path / DIVERGED).unlink(missing_ok=True)
        logs.rewind(folder, self.step)

    @property
    def step(self) -> int:
        """The steps taken."""
        return self.checkpoint.progress.step

    def accept(self, state: TrainState, metrics: Metrics, seconds: float) -> None:
        """Takes over the result of some steps, unless they diverged; then it saves and retires."""
        finite = np.isfinite(list(metrics.values())).all(0)
        finite[-1] &= all(np.isfinite(x).all() for x in jax.tree.leaves(state))
        if not finite.all():
            self.diverge(self.step + 1 + int(finite.argmin()))
            return
        spent = self.checkpoint.progress.train_seconds + seconds
        self._update(last=state, step=int(state.step), train_seconds=spent)
        means = {name: float(values.mean(dtype=float)) for name, values in metrics.items()}
        self.row = {"step": self.step, **means}

    def validated(self, validation: Evaluation) -> None:
        """Keeps the parameters if they score at least as well as the best so far."""
        score, best = validation.score, self.checkpoint.progress.best_mean
        if not math.isfinite(score.mean):
            return
        self.row |= {f"validation_{validation.metric}": score.mean, "validation_ci95": score.ci95}
        if best is None or (score.mean >= best if validation.categorical else score.mean <= best):
            self.checkpoint = dataclasses.replace(self.checkpoint, best=self.checkpoint.last.meta)
            self._update(best_step=self.step, best_mean=score.mean, best_ci95=score.ci95)

    def log(self) -> None:
        """Writes the row of the steps just accepted."""
        logs.append(self.folder, self.row)

    def save(self) -> None:
        """Writes a checkpoint."""
        self._checkpoints.save(self.checkpoint)

    def diverge(self, step: int) -> None:
        """Saves the last finite state, and marks the run as diverged at `step`."""
        self.diverged_at = step
        self.save()
        self.folder.write(DIVERGED, {"step": step, "last_good_step": self.step})

    def _update(self, last: TrainState | None = None, **progress: float) -> None:
        self.checkpoint = dataclasses.replace(
            self.checkpoint,
            last=last or self.checkpoint.last,
            progress=dataclasses.replace(self.checkpoint.progress, **progress),  # type: ignore[arg-type]
        )
