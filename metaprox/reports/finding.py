"""The runs in a folder, at any depth. One that cannot be read is marked, and spoils no other."""

import dataclasses
import os
from pathlib import Path

from metaprox.errors import InputError
from metaprox.reports.reading import Run, read_run, read_runs
from metaprox.store.folder import Json
from metaprox.store.sweep_folder import SweepFolder


def find_runs(folder: Path) -> list[Run]:
    """The run in `folder`, or a sweep's members, or else every run and member below it."""
    if members := SweepFolder(folder).members():
        return [_read(folder / name, values) for name, values in members.items()]
    if not folder.is_dir() or (folder / "run.json").exists():
        return read_runs(folder)
    runs: dict[Path, Run] = {}
    visited = set()
    # Links are followed, since linking to runs is how one picks those of a table.
    for parent, children, files in os.walk(folder, followlinks=True):
        path = Path(parent)
        is_run, again = "run.json" in files, path.resolve() in visited
        visited.add(path.resolve())
        children[:] = [] if is_run or again else sorted(c for c in children if c[0] != ".")
        try:
            members = {".": {}} if is_run else SweepFolder(path).members()
        except InputError as error:
            runs[path.resolve()] = Run(path=path, damage=str(error))
            continue
        for name, values in members.items():
            if (member := (path / name).resolve()) not in runs:
                runs[member] = _read(path / name, values)
    if not runs:
        raise InputError(f"{folder} is neither a run nor a sweep, and holds none at any depth.")
    return list(runs.values())


def _read(path: Path, values: Json) -> Run:
    try:
        run = read_run(path, values)
        _ = run.rows, [dataclasses.replace(run, results=test).conditions for test in run.tests]
    except (InputError, OSError) as error:
        return Run(path=path, values=values, damage=str(error))
    except KeyError as error:
        return Run(path=path, values=values, damage=f"{path} is damaged: a file lacks {error}.")
    return run
