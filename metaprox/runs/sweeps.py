"""A grid of runs, of which those that differ only in floats and seed share one program."""

import collections
import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs import load_config
from metaprox.configs.overrides import flatten
from metaprox.errors import InputError, RunError
from metaprox.runs.data import load_data
from metaprox.runs.folder import FORMAT_VERSION, RunFolder
from metaprox.runs.launch import Path, train_together
from metaprox.runs.member import DIVERGED
from metaprox.runs.program import program_key
from metaprox.runs.results import Results

MAX_MEMBERS = 10_000
# Each open member holds a lock, and systems limit open files.
_MEMBERS_AT_ONCE = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepMember:
    """One point of a grid: its folder's `name`, its `values` by key, and its whole `config`."""

    name: str
    values: dict[str, Any]
    config: ConfigDict


def plan_sweep(
    source: str, grid: Mapping[str, Sequence[Any]], overrides: Mapping[str, Any] | None = None
) -> list[list[SweepMember]]:
    """The members of a grid, checked, in groups that share a compiled program."""
    if both := set(grid) & set(overrides or {}):
        raise InputError(f"{min(both)} is both in the grid and set to one value.")
    size = math.prod(map(len, grid.values()))
    if not grid or not 0 < size <= MAX_MEMBERS:
        raise InputError(f"A grid needs a key and from 1 to {MAX_MEMBERS:,} members, not {size:,}.")
    members: dict[str, SweepMember] = {}
    for point in itertools.product(*grid.values()):
        config = load_config(source, {**(overrides or {}), **dict(zip(grid, point, strict=True))})
        values = {key: flatten(config)[key] for key in grid}
        name = _folder_name(values)
        if name in members:
            raise InputError(f"The grid has {name} twice.")
        members[name] = SweepMember(name=name, values=values, config=config)
    groups = collections.defaultdict(list)
    for member in members.values():
        groups[program_key(member.config)].append(member)
    return list(groups.values())


def sweep(
    source: str,
    workdir: Path,
    grid: Mapping[str, Sequence[Any]],
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Results | RunError]:
    """Trains and tests what is still missing of a grid, one run folder per member.

    Args:
        source: A preset or a config file, as for `load_config`.
        workdir: The sweep's folder.
        grid: The values to try, by dotted key.
        overrides: Values for all members.

    Returns:
        By member name, its results, or the error that says where it diverged.
    """
    groups = plan_sweep(source, grid, overrides)
    folder = RunFolder(workdir)
    with folder.locked():
        record_sweep(folder, groups)
        return {
            name: outcome for group in groups for name, outcome in run_group(folder, group).items()
        }


def record_sweep(folder: RunFolder, groups: Sequence[Sequence[SweepMember]]) -> None:
    """Checks that the members' folders are theirs, and adds the members to `sweep.json`."""
    if (folder.path / "config.json").exists():
        raise InputError(f"{folder.path} holds a single run. Give the sweep a folder of its own.")
    members = {member.name: member for group in groups for member in group}
    known = (folder.read("sweep.json") or {}).get("members", {})
    keys = next(iter(members.values())).values.keys()
    if known and (earlier := next(iter(known.values())).keys()) != keys:
        raise InputError(
            f"{folder.path} holds a sweep over {', '.join(earlier)}. Use a new folder."
        )
    for name, member in members.items():
        if (folder.path / name / "config.json").exists():
            RunFolder(folder.path / name).check_same_config(member.config)
    listed = known | {name: member.values for name, member in members.items()}
    folder.write("sweep.json", {"format_version": FORMAT_VERSION, "members": listed})


def run_group(folder: RunFolder, group: Sequence[SweepMember]) -> dict[str, Results | RunError]:
    """Trains the members of one group that have neither finished nor diverged."""
    outcomes = {
        member.name: _outcome(RunFolder(folder.path / member.name), member) for member in group
    }
    missing = [member for member in group if outcomes[member.name] is None]
    data = load_data(missing[0].config) if missing else None
    for start in range(0, len(missing), _MEMBERS_AT_ONCE):
        assert data is not None
        members = missing[start : start + _MEMBERS_AT_ONCE]
        folders = [RunFolder(folder.path / member.name) for member in members]
        trained = train_together([member.config for member in members], folders, data)
        outcomes |= {member.name: outcome for member, outcome in zip(members, trained, strict=True)}
    return {name: outcome for name, outcome in outcomes.items() if outcome is not None}


def _outcome(run: RunFolder, member: SweepMember) -> Results | RunError | None:
    if diverged := run.read(DIVERGED):
        return RunError(f"Diverged at step {diverged['step']}.")
    results, config = run.read("results.json"), member.config
    wanted = (config.train.steps, config.eval.episodes, config.eval.protocol)
    return (
        results
        if results and (results["step"], results["episodes"], results["protocol"]) == wanted
        else None
    )


def _folder_name(values: Mapping[str, Any]) -> str:
    """`key=value,...`, with a hash in place of whatever a file system might not take."""
    name = ",".join(f"{key}={values[key]}" for key in sorted(values))
    safe = re.sub(r"[^\w.,=+-]+", "_", name)[:120]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
