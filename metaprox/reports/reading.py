"""Run folders, read through their JSON files alone. They may be in use, so nothing is locked."""

import dataclasses
import functools
from pathlib import Path
from typing import Literal

from metaprox.errors import InputError
from metaprox.store.folder import FilePath, Json
from metaprox.store.metrics import read_rows
from metaprox.store.run_folder import RunFolder
from metaprox.store.sweep_folder import SweepFolder

Status = Literal["finished", "diverged", "missing"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """A run's folder, which need not exist yet, and its `values` in a sweep's grid."""

    path: Path
    values: Json = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def config(self) -> Json:
        """The run's config; empty before it has started."""
        return RunFolder(self.path).read("config.json") or {}

    @functools.cached_property
    def results(self) -> Json:
        """What `results.json` holds; empty unless the run has finished."""
        return RunFolder(self.path).final_results() or {}

    @functools.cached_property
    def diverged(self) -> Json:
        """Where it diverged; empty if it has not."""
        return RunFolder(self.path).divergence() or {}

    @property
    def status(self) -> Status:
        """`missing` covers a run that has not started, is under way, or was stopped."""
        return "diverged" if self.diverged else "finished" if self.results else "missing"

    @functools.cached_property
    def details(self) -> Json:
        """A finished run's per-episode `scores` and `tasks`, and the curves of its test."""
        if details := RunFolder(self.path).read(self.results["details"]):
            return details
        raise InputError(
            f"{self.path} lacks {self.results['details']}, the scores of its episodes. "
            f"Run: metaprox evaluate --workdir={self.path}"
        )

    @functools.cached_property
    def rows(self) -> list[Json]:
        """The rows of `metrics.jsonl`, without a last line that is still being written."""
        return read_rows(RunFolder(self.path))

    @property
    def conditions(self) -> Json:
        """All that two finished runs must share for their scores to be comparable."""
        results, data = self.results, self.config["data"]
        return {
            "dataset": results["dataset"],
            "data fingerprint": results["data_fingerprint"],
            "data.ordered": bool(data.get("ordered") or data.get("order_column")),
            **{size: results.get(size) for size in ("ways", "shots", "queries")},
            "eval.seed": results["eval_seed"],
            "eval.episodes": results["episodes"],
            "eval.protocol": results["protocol"],
        }


def read_runs(folder: FilePath) -> list[Run]:
    """The members that a sweep lists, or else the one run in `folder`."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise InputError(f"{path} is not a folder." if path.exists() else f"{path} does not exist.")
    if members := SweepFolder(path).members():
        return [Run(path=path / name, values=values) for name, values in members.items()]
    if not RunFolder(path).read("run.json"):
        raise InputError(f"{path} is neither a run nor a sweep: it has no run.json or sweep.json.")
    return [Run(path=path)]


def require_same_conditions(first: Run, other: Run) -> None:
    """Refuses two finished runs that were tested on other episodes or by another protocol."""
    differences = [
        f"{name} {value} against {other.conditions[name]}"
        for name, value in first.conditions.items()
        if value != other.conditions[name]
    ]
    if differences:
        raise InputError(
            f"{first.path} and {other.path} were not tested alike: {'; '.join(differences)}. "
            "On the same data, `metaprox evaluate` can test them with the same eval keys."
        )
