"""The host loop: advance, log, validate, save."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ml_collections import ConfigDict
from tqdm.auto import tqdm

from metaprox.core.types import Metrics
from metaprox.reports.plots import TRAINING_METRICS
from metaprox.runs.active_run import ActiveRun
from metaprox.runs.hosts import gather, on_first_host
from metaprox.runs.interrupts import DeferredSignals, Interrupted
from metaprox.runs.stepping import Stepper
from metaprox.training import TrainState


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
            _record(run, state, metrics, seconds / len(advanced))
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


def _record(run: ActiveRun, state: TrainState, metrics: Metrics, seconds: float) -> None:
    run.accept(state, metrics, seconds)
    if not run.diverged:
        periods = _periods(run.config.train)
        validate, save = (not run.steps_left or run.step % every == 0 for every in periods)
        run.record(validate=validate, save=save)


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
