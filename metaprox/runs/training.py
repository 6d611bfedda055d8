"""Training from a config: a whole run in its folder, or a rehearsal of its first steps."""

import contextlib
import dataclasses
import inspect
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.checks import check, with_queries
from metaprox.configs.edits import flatten
from metaprox.configs.idle import check_idle
from metaprox.configs.own_sources import holding_sources
from metaprox.configs.user_code import blaming, find_function, own_code
from metaprox.core import Meta
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation
from metaprox.kinds.loading import Data, load_data
from metaprox.runs import fitting
from metaprox.runs.building import check_running_statistics
from metaprox.runs.checkpoints import Checkpoint, Checkpoints, Progress
from metaprox.runs.hosts import gather, on_each_host, on_first_host
from metaprox.runs.interrupts import DeferredSignals, Interrupted
from metaprox.runs.loading import data_of
from metaprox.runs.loop import ActiveRun, Callback, train_runs
from metaprox.runs.results import finished_results
from metaprox.runs.scoring import DivergedError, Scorer
from metaprox.runs.stepping import Stepper, trace_step
from metaprox.runs.warm_start import announce, remeasured, warm_start
from metaprox.store.folder import FilePath, Json
from metaprox.store.run_folder import RunFolder
from metaprox.training import TrainState

Outcome = Json | DivergedError


@holding_sources()
def train(
    config: ConfigDict, workdir: FilePath, *, dataset: Any = None, callback: Callback | None = None
) -> Json:
    """Trains or resumes the run in `workdir`, tests it, and returns what `results.json` gets.

    A finished run is left as it is. After `jax.distributed.initialize`, call it in every process.

    Args:
        config: From `preset` or `load_config`.
        workdir: The run's folder.
        dataset: Data already in memory, in place of `data.path`.
        callback: Called as `callback(workdir, row)` with each row of `metrics.jsonl`, validations
            included. If it returns `True`, training ends there and the run is tested. What it
            raises is passed on, after a checkpoint.

    Raises:
        InputError: The config, the data or the folder is wrong. Nothing has been overwritten.
        RunError: The run diverged or had no gradient, or the disk is full. Its last good checkpoint
            is kept.
    """
    on_each_host(check, config)
    folder = RunFolder(workdir)
    is_new = not (folder.path / "config.json").exists()  # A stored run goes on as it began.
    if is_new:
        check_idle(config)
    if is_new or not folder.read("run.json") or folder.config().train.queries:
        config = with_queries(config)
    data = on_each_host(data_of, folder, config, dataset)
    (outcome,) = train_together([config], [folder], data, callback)
    if isinstance(outcome, DivergedError):
        raise outcome
    return outcome


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rehearsal:
    """The start of a run. Its times leave out compilation.

    Attributes:
        metrics: What training logs, each `[steps]`.
        validation: The predictions after those steps.
        step_seconds: The time of one outer step.
        episode_seconds: The time to adapt to one episode and predict its queries.
    """

    metrics: dict[str, np.ndarray]
    validation: Evaluation
    step_seconds: float
    episode_seconds: float


def rehearse(config: ConfigDict, *, steps: int = 10, dataset: Any = None) -> Rehearsal:
    """Takes the first steps that `train` would, and validates. It writes nothing and tests nothing.

    Args:
        config: From `preset` or `load_config`.
        steps: How many, up to `train.log_every`.
        dataset: Data already in memory, in place of `data.path`.
    """
    if steps < 1:
        raise InputError(f"A rehearsal takes at least one step, not {steps}.")
    check(config)
    check_idle(config)
    config = with_queries(config)
    data, steps = load_data(config, dataset), min(steps, config.train.log_every)
    scorer, stepper = Scorer(config, data), Stepper([config], data)
    state, metrics = stepper.advance({0: stepper.starts[0]}, steps)[0]
    scorer.evaluate(state.meta, "validation")  # Compiles.
    started = time.perf_counter()
    validation = scorer.evaluate(state.meta, "validation")
    return Rehearsal(
        metrics={name: np.asarray(values) for name, values in metrics.items()},
        validation=validation,
        step_seconds=stepper.seconds / steps,
        episode_seconds=(time.perf_counter() - started) / len(validation.scores),
    )


def train_together(
    configs: Sequence[ConfigDict],
    folders: Sequence[RunFolder],
    data: Data,
    callback: Callback | None,
) -> list[Outcome]:
    """Trains and tests runs that share a program. One that diverges leaves the others alone."""
    _check_hosts_agree(configs, data)
    finished = on_first_host(
        lambda: [_finished(*run, data) for run in zip(configs, folders, strict=True)]
    )
    missing = [index for index, results in enumerate(finished) if results is None]
    configs, folders = [configs[i] for i in missing], [folders[i] for i in missing]
    trained = iter(_train(configs, folders, data, callback) if configs else ())
    return [results or next(trained) for results in finished]


def check_runnable(config: ConfigDict, data: Data) -> Meta:
    """Traces a step and a test, which finds the faults that a config alone does not show.

    It compiles nothing, and returns the shapes of what would be learned.
    """
    with blaming(*own_code(config)):
        scorer, meta = Scorer(config, data), trace_step(config, data).meta
        scorer.trace(meta)
    return meta


def checked_callback(config: ConfigDict, given: Callback | None) -> Callback | None:
    """The callback that was `given`, or else that of `train.callback`."""
    callback = given or (config.train.callback and find_function(config.train.callback)) or None
    try:
        if callback:
            inspect.signature(callback).bind("workdir", "row")
    except TypeError as error:
        raise InputError(f"A callback is called as callback(workdir, row): {error}.") from None
    return callback


def warms_up(config: ConfigDict, folder: RunFolder) -> bool:
    """Whether a run has yet to take its parameters from another. Later it needs that no more."""
    return bool(config.train.init_from) and not Checkpoints(folder.path).steps()


def _start(
    config: ConfigDict, folder: RunFolder, fresh: TrainState, data: Data
) -> tuple[Checkpoint, Json | None]:
    """Where a run begins unless it has a checkpoint, and the record of any warm start."""
    meta, record, seconds = fresh.meta, None, 0.0
    if warms_up(config, folder):
        meta, record = warm_start(config, fresh.meta)
        announce(record, data)
        if meta.state is fresh.meta.state:
            meta = remeasured(config, meta, data)
    elif fitting.is_fitted(config, data) and not Checkpoints(folder.path).steps():
        started = time.perf_counter()
        meta, _ = fitting.fit(config, data, ("train",))
        seconds = time.perf_counter() - started
    state = dataclasses.replace(fresh, meta=meta)
    return Checkpoint(last=state, best=meta, progress=Progress(train_seconds=seconds)), record


def _check_hosts_agree(configs: Sequence[ConfigDict], data: Data) -> None:
    def shared(config: ConfigDict) -> dict[str, Any]:
        return flatten(config) | {"data.path": data.card.fingerprint}

    first, *others = gather([shared(config) for config in configs])
    if any(other != first for other in others):
        raise InputError("The processes differ in their config or data. Give them all the same.")


def _finished(config: ConfigDict, folder: RunFolder, data: Data) -> Json | None:
    """Refuses a folder that is busy or not this run's, before anything is compiled."""
    folder.check_fits(config, data.card)
    if not (folder.path / "config.json").exists():
        check_running_statistics(config)
        return None
    with folder.locked():
        return finished_results(config, folder)


def _train(
    configs: Sequence[ConfigDict],
    folders: Sequence[RunFolder],
    data: Data,
    callback: Callback | None,
) -> list[Outcome]:
    # These find a config's remaining faults, so they come before any folder is made.
    if own_code(configs[0]):
        check_runnable(configs[0], data)
    callback = checked_callback(configs[0], callback)
    scorers = [Scorer(config, data) for config in configs]
    stepper = Stepper(configs, data)
    runs: list[ActiveRun] = []

    def open_runs() -> None:
        starts = [_start(*run, data) for run in zip(configs, folders, stepper.starts, strict=True)]
        for scorer, folder, (start, warmed) in zip(scorers, folders, starts, strict=True):
            locks.enter_context(folder.locked())
            runs.append(ActiveRun(scorer, folder, start, callback))
            if warmed:
                folder.write("warm_start.json", warmed)

    def conclude(index: int) -> Outcome:
        with signals.saved_at(runs[index].step):
            return runs[index].conclude()

    with DeferredSignals() as signals, contextlib.ExitStack() as locks:
        on_first_host(open_runs)
        train_runs(runs, stepper, signals)
        outcomes = []
        for index, config in enumerate(configs):
            outcomes.append(on_first_host(conclude, index))
            if number := max(gather(signals.number)):
                raise Interrupted(number, config.train.steps)
        return outcomes
