"""Training and evaluating from a config, with a run folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
from ml_collections import ConfigDict

from metaprox.configs.checks import check
from metaprox.configs.overrides import override
from metaprox.errors import InputError, RunError
from metaprox.runs.assembly import build_learner, build_optimizer, example_support
from metaprox.runs.checkpoints import Checkpoint, Checkpoints
from metaprox.runs.data import Data, load_data
from metaprox.runs.folder import RunFolder
from metaprox.runs.loop import train_members
from metaprox.runs.member import Member
from metaprox.runs.program import Program
from metaprox.runs.results import Results, test_checkpoint
from metaprox.training import TrainState

if TYPE_CHECKING:
    from metaprox.datasets import ImageDataset
    from metaprox.datasets.tables import TableDataset

Path = str | os.PathLike[str]


def train(
    config: ConfigDict, workdir: Path, *, dataset: ImageDataset | TableDataset | None = None
) -> Results:
    """Trains or resumes the run in `workdir`, tests it, and returns what `results.json` holds.

    Args:
        config: From `preset` or `load_config`.
        workdir: The run's folder.
        dataset: Data already in memory, in place of `data.path`.

    Raises:
        InputError: The config, the data or the folder is wrong. Nothing has been overwritten.
        RunError: The run diverged. Its last finite checkpoint is kept.
    """
    check(config)
    (outcome,) = train_together([config], [RunFolder(workdir)], load_data(config, dataset))
    if isinstance(outcome, RunError):
        raise outcome
    return outcome


def train_together(
    configs: Sequence[ConfigDict], folders: Sequence[RunFolder], data: Data
) -> list[Results | RunError]:
    """Trains and tests runs that share a program. One that fails leaves the others alone."""
    program = Program(configs, data)
    # Building the learners first finds a config's remaining faults before a folder is touched.
    program.learner(configs[0])()
    starts = program.init()
    with contextlib.ExitStack() as locks:
        for config, folder in zip(configs, folders, strict=True):
            locks.enter_context(folder.locked())
            folder.claim(config, data.card)
        members = [Member(*run) for run in zip(configs, folders, starts, strict=True)]
        train_members(members, program, data)
        return [_conclude(member, program, data) for member in members]


def evaluate_run(
    workdir: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    dataset: ImageDataset | TableDataset | None = None,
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
    config.train.devices = 1
    check(config)
    data = load_data(config, dataset)
    folder.check_same_data(data.card)
    learner = Program([config], data).learner(config)
    with folder.locked():
        return test_checkpoint(config, folder, data, learner, load_checkpoint(folder))


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    """A run's newest whole checkpoint, without its data."""
    config, card = folder.config(), folder.card()

    def blank() -> TrainState:
        meta = build_learner(config, card).init(jax.random.key(0), example_support(card))
        optimizer_state = build_optimizer(config.train).init(meta.params)
        return TrainState(meta=meta, optimizer_state=optimizer_state, step=jax.numpy.int32(0))

    if checkpoint := Checkpoints(folder.path).restore(jax.eval_shape(blank)):
        return checkpoint
    raise InputError(f"{folder.path} has no checkpoint yet.")


def _conclude(member: Member, program: Program, data: Data) -> Results | RunError:
    if member.diverged_at is not None:
        return RunError(
            f"Training diverged at step {member.diverged_at}: a loss or a gradient is not finite. "
            f"The checkpoint of step {member.step} is kept in {member.folder.path}. "
            "Lower the learning rates, or set train.clip_norm."
        )
    learner = program.learner(member.config)
    try:
        return test_checkpoint(member.config, member.folder, data, learner, member.checkpoint)
    except RunError as error:
        member.diverge(member.step)
        return error
