"""The host loop, and each run's side of it: advance, log, validate, save and test."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from metaprox.core.paths import unfrozen
from metaprox.core.types import Metrics
from metaprox.evaluation import Evaluation
from metaprox.reports.plots import TRAINING_METRICS
from metaprox.runs.building import base_weights
from metaprox.runs.checkpoints import Checkpoint, Checkpoints
from metaprox.runs.hosts import gather, on_first_host
from metaprox.runs.interrupts import DeferredSignals, Interrupted
from metaprox.runs.results import write_results
from metaprox.runs.scoring import DivergedError, Scorer
from metaprox.runs.stepping import Stepper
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
        folder.check_same_base(base := base_weights(self.config, scorer.data.card))
        self.checkpoint = self._checkpoints.restore(start.last, set_aside=True) or start
        folder.claim(self.config, scorer.data.card, base)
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
        """Takes over and records some steps. If they diverged, it saves and retires."""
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
        if not self.diverged:
            periods = _periods(self.config.train)
            validate, save = (not self.steps_left or self.step % every == 0 for every in periods)
            self.record(validate=validate, save=save)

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


class _Leg(NamedTuple):
    """One call of the stepper: the runs that it advances, by index, and by how many steps.

    `then` is the steps of the call after it, if that needs only what the device will have.
    """

    runs: list[int]
    steps: int
    then: int


def train_runs(runs: Sequence[ActiveRun], stepper: Stepper, signals: DeferredSignals) -> None:
    """Trains runs that share `stepper` until each has finished, diverged or been stopped.

    Only the first host has `runs`; the others take the steps that it asks for.
    """
    states = on_first_host(lambda: [run.checkpoint.last for run in runs])
    leg = on_first_host(_first_leg, runs, stepper.width)
    bar = tqdm(
        total=sum(run.config.train.steps for run in runs),
        initial=sum(run.step for run in runs),
        unit="step",
        mininterval=1,
        disable=not (runs and leg),
    )

    def record(advanced: Mapping[int, tuple[TrainState, Metrics]], seconds: float) -> _Leg | None:
        if bar.n == bar.initial:
            _estimate(runs, advanced, seconds)
        for index, (state, metrics) in advanced.items():
            run, before = runs[index], runs[index].step
            run.accept(state, metrics, seconds / len(advanced))
            bar.total -= 0 if run.steps_left else run.config.train.steps - run.step
            bar.set_postfix(_summary(runs), refresh=False)
            bar.update(run.step - before)
        return _next_leg(runs, stepper.width)

    with bar:
        while leg:
            chosen = {index: states[index] for index in leg.runs}
            advanced = stepper.advance(chosen, leg.steps, then=leg.then)
            for index, (state, _) in advanced.items():
                states[index] = state
            leg = on_first_host(record, advanced, stepper.seconds)
            if number := max(gather(signals.number)):
                raise Interrupted(number, on_first_host(_save, runs))


def _estimate(
    runs: Sequence[ActiveRun], first: Mapping[int, tuple[TrainState, Metrics]], seconds: float
) -> None:
    taken = sum(int(state.step) - runs[index].step for index, (state, _) in first.items())
    if (minutes := seconds / taken * sum(run.steps_left for run in runs) / 60) >= 1:
        logging.getLogger(__name__).info(
            f"At this machine's speed, training will take about {minutes:,.0f} min, plus its "
            "validation and testing."
        )


def _periods(train: ConfigDict) -> tuple[int, int]:
    """The steps between validations, and between checkpoints."""
    validate_every = train.validate_every or math.ceil(train.steps / 5)
    return validate_every, train.checkpoint_every or validate_every


def _next_leg(runs: Sequence[ActiveRun], width: int) -> _Leg | None:
    """Takes the runs that are furthest behind to the next step where something is due."""
    train = runs[0].config.train
    steps = {index: run.step for index, run in enumerate(runs) if run.steps_left}
    if not steps:
        return None
    step = min(steps.values())
    behind = [index for index in steps if steps[index] == step]

    def next_due(step: int) -> int:
        periods = (train.log_every, *_periods(train))
        return min(train.steps, *((step // period + 1) * period for period in periods))

    end = next_due(step)
    # A validation needs the device, and so would only wait behind the next steps.
    goes_on = len(steps) == len(behind) <= width and end % _periods(train)[0]
    return _Leg(behind[:width], end - step, next_due(end) - end if goes_on else 0)


def _first_leg(runs: Sequence[ActiveRun], width: int) -> _Leg | None:
    for run in runs:
        if not run.config.train.steps and run.checkpoint.progress.best_step is None:
            run.record(validate=True, save=True)
    return _next_leg(runs, width)


def _save(runs: Sequence[ActiveRun]) -> int:
    started = [run for run in runs if run.step]
    for run in started:
        run.save()
    return max((run.step for run in started), default=0)


def _summary(runs: Sequence[ActiveRun]) -> dict[str, float | None]:
    if len(runs) > 1:
        return {"members": len(runs), "diverged": sum(bool(run.diverged) for run in runs)}
    row, best = runs[0].row, runs[0].checkpoint.progress.best_mean
    shown = {name.partition("_")[2]: row[name] for name in TRAINING_METRICS[::-1] if name in row}
    shown["best_validation"] = best
    return {name: value for name, value in shown.items() if value is not None}
