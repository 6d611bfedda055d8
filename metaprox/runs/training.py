"""Training from a config, with a run folder."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.checks import check
from metaprox.configs.overrides import flatten
from metaprox.errors import InputError
from metaprox.kinds.loading import Data, load_data
from metaprox.runs.active_run import ActiveRun
from metaprox.runs.hosts import gather, on_each_host, on_first_host
from metaprox.runs.interrupts import DeferredSignals, Interrupted
from metaprox.runs.loop import train_runs
from metaprox.runs.results import finished_results
from metaprox.runs.scoring import DivergedError, Scorer
from metaprox.runs.stepping import Stepper
from metaprox.store.folder import FilePath, Json
from metaprox.store.run_folder import RunFolder

Outcome = Json | DivergedError


def train(config: ConfigDict, workdir: FilePath, *, dataset: Any = None) -> Json:
    """Trains or resumes the run in `workdir`, tests it, and returns what `results.json` gets.

    A finished run is left as it is. After `jax.distributed.initialize`, call it in every process.

    Args:
        config: From `preset` or `load_config`.
        workdir: The run's folder.
        dataset: Data already in memory, in place of `data.path`.

    Raises:
        InputError: The config, the data or the folder is wrong. Nothing has been overwritten.
        RunError: The run diverged, or the disk is full. Its last good checkpoint is kept.
    """
    on_each_host(check, config)
    data = on_each_host(load_data, config, dataset)
    (outcome,) = train_together([config], [RunFolder(workdir)], data)
    if isinstance(outcome, DivergedError):
        raise outcome
    return outcome


def train_together(
    configs: Sequence[ConfigDict], folders: Sequence[RunFolder], data: Data
) -> list[Outcome]:
    """Trains and tests runs that share a program. One that diverges leaves the others alone."""
    _check_hosts_agree(configs, data)
    finished = on_first_host(
        lambda: [_finished(*run, data) for run in zip(configs, folders, strict=True)]
    )
    missing = [index for index, results in enumerate(finished) if results is None]
    trained = iter(
        _train([configs[i] for i in missing], [folders[i] for i in missing], data)
        if missing
        else ()
    )
    return [results or next(trained) for results in finished]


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
        return None
    with folder.locked():
        return finished_results(config, folder)


def _train(
    configs: Sequence[ConfigDict], folders: Sequence[RunFolder], data: Data
) -> list[Outcome]:
    # These find a config's remaining faults, so they come before any folder is made.
    scorers = [Scorer(config, data) for config in configs]
    stepper = Stepper(configs, data)
    runs: list[ActiveRun] = []

    def open_runs() -> None:
        for scorer, folder, start in zip(scorers, folders, stepper.starts, strict=True):
            locks.enter_context(folder.locked())
            runs.append(ActiveRun(scorer, folder, start))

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
