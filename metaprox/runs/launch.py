"""Training and evaluating from a config, with a run folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.checks import check
from metaprox.configs.overrides import flatten, override
from metaprox.errors import InputError
from metaprox.runs.assembly import state_shapes
from metaprox.runs.checkpoints import Checkpoint, Checkpoints
from metaprox.runs.data import Data, Dataset, load_data
from metaprox.runs.folder import RunFolder
from metaprox.runs.hosts import gather, on_each_host, on_first_host
from metaprox.runs.interrupts import DeferredSignals, Interrupted
from metaprox.runs.loop import train_members
from metaprox.runs.member import Member
from metaprox.runs.program import Program
from metaprox.runs.results import Results, finished_results, write_results
from metaprox.runs.scoring import DivergedError, Scorer

FilePath = str | os.PathLike[str]
Outcome = Results | DivergedError


def train(config: ConfigDict, workdir: FilePath, *, dataset: Dataset | None = None) -> Results:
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


def evaluate_run(
    workdir: FilePath, overrides: Mapping[str, Any] | None = None, *, dataset: Dataset | None = None
) -> Results:
    """Tests a run's checkpoint. `results.json` gets the result; `evaluations/` keeps every one.

    Args:
        workdir: The run's folder.
        overrides: New values for `eval` keys, or for `data.path` if the data has moved.
        dataset: The data, if the run was given it in memory.
    """
    folder = RunFolder(workdir)
    config = folder.config()
    for key, value in (overrides or {}).items():
        override(config, key, value)
        if not key.startswith("eval.") and key != "data.path":
            raise InputError(f"Evaluation can change data.path and the eval keys, but not {key}.")
    check(config)
    data = load_data(config, dataset)
    folder.check_same_data(data.card)
    scorer = Scorer(config, data)
    with folder.locked():
        return write_results(scorer, folder, load_checkpoint(folder))


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    """A run's newest whole checkpoint, without its data."""
    if checkpoint := Checkpoints(folder.path).restore(state_shapes(folder.config(), folder.card())):
        return checkpoint
    raise InputError(f"{folder.path} has no checkpoint yet.")


def _check_hosts_agree(configs: Sequence[ConfigDict], data: Data) -> None:
    def shared(config: ConfigDict) -> dict[str, Any]:
        return flatten(config) | {"data.path": data.card.fingerprint}

    first, *others = gather([shared(config) for config in configs])
    if any(other != first for other in others):
        raise InputError("The processes differ in their config or data. Give them all the same.")


def _finished(config: ConfigDict, folder: RunFolder, data: Data) -> Results | None:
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
    program = Program(configs, data)
    members: list[Member] = []

    def open_members() -> None:
        for scorer, folder, start in zip(scorers, folders, program.starts, strict=True):
            locks.enter_context(folder.locked())
            members.append(Member(scorer, folder, start))

    def conclude(index: int) -> Outcome:
        with signals.saved_at(members[index].step):
            return members[index].conclude()

    with DeferredSignals() as signals, contextlib.ExitStack() as locks:
        on_first_host(open_members)
        train_members(members, program, signals)
        outcomes = []
        for index, config in enumerate(configs):
            outcomes.append(on_first_host(conclude, index))
            if number := max(gather(signals.number)):
                raise Interrupted(number, config.train.steps)
        return outcomes
