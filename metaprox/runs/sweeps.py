"""A grid of runs, of which those that differ only in floats and seed share one program."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.configs import load_config
from metaprox.configs.edits import flatten
from metaprox.configs.own_sources import holding_sources
from metaprox.errors import InputError
from metaprox.kinds.loading import Data, load_data
from metaprox.runs.hosts import on_each_host, on_first_host
from metaprox.runs.layout import usable_devices
from metaprox.runs.loop import NO_GRADIENT, Callback
from metaprox.runs.scoring import DivergedError
from metaprox.runs.tracing import group_key
from metaprox.runs.training import (
    Outcome,
    check_runnable,
    checked_callback,
    train_together,
    warms_up,
)
from metaprox.runs.warm_start import warm_start
from metaprox.store.folder import FilePath
from metaprox.store.run_folder import trust_as_run
from metaprox.store.sweep_folder import SweepFolder

MAX_MEMBERS = 10_000
# Each open member holds a lock, and systems limit open files.
_MEMBERS_AT_ONCE = 128

Grid = Mapping[str, Sequence[Any]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepMember:
    """One point of a grid: its folder's `name`, its `values` by key, and its whole `config`."""

    name: str
    values: dict[str, Any]
    config: ConfigDict


Group = Sequence[SweepMember]


@holding_sources()
def sweep(
    source: str | ConfigDict,
    workdir: FilePath,
    grid: Grid,
    overrides: Mapping[str, Any] | None = None,
    *,
    dataset: Any = None,
    callback: Callback | None = None,
) -> dict[str, Outcome]:
    """Trains and tests what is still missing of a grid, one run folder per member.

    Args:
        source: A config, or a preset or config file as for `load_config`.
        workdir: The sweep's folder.
        grid: The values to try, by dotted key.
        overrides: Values for all members.
        dataset: Data already in memory, in place of `data.path`.
        callback: As for `train`. It gets each member's folder, and stops that member alone.

    Returns:
        By member name, its results, or the `RunError` that says where it diverged.
    """
    groups, folder = plan_sweep(source, grid, overrides), SweepFolder(workdir)
    outcomes: dict[str, Outcome] = {}
    checked_callback(groups[0][0].config, callback)
    check_devices(groups)
    with contextlib.ExitStack() as lock:
        on_first_host(lock.enter_context, open_sweep(folder, groups, dataset))
        for group in groups:
            outcomes |= run_group(folder, group, dataset, callback)
    return outcomes


def plan_sweep(
    source: str | ConfigDict, grid: Grid, overrides: Mapping[str, Any] | None = None
) -> list[Group]:
    """The members of a grid, checked, in groups that share a compiled program."""
    if both := set(grid) & set(overrides or {}):
        raise InputError(f"{min(both)} is both in the grid and set to one value.")
    size = math.prod(map(len, grid.values()))
    if not grid or not 0 < size <= MAX_MEMBERS:
        raise InputError(f"A grid needs a key and from 1 to {MAX_MEMBERS:,} members, not {size:,}.")
    members: dict[str, SweepMember] = {}
    for point in itertools.product(*grid.values()):
        settings = {**(overrides or {}), **dict(zip(grid, point, strict=True))}
        config = load_config(source, settings, swept=grid)
        values = {key: flatten(config)[key] for key in grid}
        name = folder_name(",".join(f"{key}={values[key]}" for key in sorted(values)))
        if name in members:
            raise InputError(f"The grid has {name} twice.")
        members[name] = SweepMember(name=name, values=values, config=config)
    groups = collections.defaultdict(list)
    for member in members.values():
        groups[group_key(member.config)].append(member)
    return list(groups.values())


def check_devices(groups: Sequence[Group]) -> None:
    """Refuses members that ask for more devices than this machine has."""
    for group in groups:
        usable_devices(group[0].config.train.devices)


def check_sweep(folder: SweepFolder | None, groups: Sequence[Group], dataset: Any = None) -> None:
    """Refuses members that would not run on their data, or in `folder`. It writes nothing."""
    if folder and (folder.path / "config.json").exists():
        raise InputError(f"{folder.path} holds a single run. Give the sweep a folder of its own.")
    earlier = folder and next(iter(folder.members().values()), None)
    if folder and earlier and earlier.keys() != groups[0][0].values.keys():
        keys = ", ".join(earlier)
        raise InputError(f"{folder.path} holds a sweep over {keys}. Use a new folder.")
    for group in groups:
        _check_group(folder, group, load_data(group[0].config, dataset))


@contextlib.contextmanager
def open_sweep(folder: SweepFolder, groups: Sequence[Group], dataset: Any = None) -> Iterator[None]:
    """Checks the sweep, then locks its folder and adds to `sweep.json`."""
    check_sweep(folder, groups, dataset)
    members = {member.name: member.values for group in groups for member in group}
    with folder.locked():
        folder.add_members(members)
        for group in groups:  # The jobs of a cluster may not share this home folder.
            trust_as_run(group[0].config)
        yield


@holding_sources()
def run_group(
    folder: SweepFolder, group: Group, dataset: Any = None, callback: Callback | None = None
) -> dict[str, Outcome]:
    """Trains the members of one group that have neither finished nor diverged."""
    outcomes: dict[str, Outcome] = {**on_first_host(diverged_members, folder, group)}
    alive = [member for member in group if member.name not in outcomes]
    data = on_each_host(load_data, group[0].config, dataset)
    for start in range(0, len(alive), _MEMBERS_AT_ONCE):
        members = alive[start : start + _MEMBERS_AT_ONCE]
        folders = [folder.run(member.name) for member in members]
        trained = train_together([member.config for member in members], folders, data, callback)
        outcomes |= {member.name: outcome for member, outcome in zip(members, trained, strict=True)}
    return {member.name: outcomes[member.name] for member in group}


def diverged_members(folder: SweepFolder, group: Group) -> dict[str, DivergedError]:
    """Those that diverged earlier, and would only do so again."""
    marks = {member.name: folder.run(member.name).divergence() for member in group}
    return {
        name: DivergedError(
            NO_GRADIENT if mark.get("no_gradient") else f"Diverged at step {mark['step']}."
        )
        for name, mark in marks.items()
        if mark
    }


def _check_group(folder: SweepFolder | None, group: Group, data: Data) -> None:
    config = group[0].config
    shapes = check_runnable(config, data)
    checked_callback(config, None)
    runs = [folder.run(member.name) for member in group] if folder else []
    for member, run in zip(group, runs, strict=False):
        run.check_fits(member.config, data.card)
    if config.train.init_from and (not runs or any(warms_up(config, run) for run in runs)):
        warm_start(config, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


def folder_name(name: str) -> str:
    """`name`, with a hash in place of whatever a file system might not take."""
    safe = re.sub(r"^\.|[^\w.,=+-]+", "_", name, flags=re.ASCII)[:120]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
