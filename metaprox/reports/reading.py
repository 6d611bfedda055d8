"""Run folders, read through their JSON files alone. They may be in use, so nothing is locked."""

import dataclasses
import functools
import json
import os
from pathlib import Path
from typing import Any, Literal

from metaprox.errors import InputError

FilePath = str | os.PathLike[str]
Json = dict[str, Any]
Status = Literal["finished", "diverged", "missing"]
_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """A run's folder, which need not exist yet, and its `values` in a sweep's grid."""

    path: Path
    values: Json = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def config(self) -> Json:
        """The run's config; empty before it has started."""
        return _read(self.path / "config.json")

    @functools.cached_property
    def results(self) -> Json:
        """What `results.json` holds; empty unless the run has finished."""
        results = _read(self.path / "results.json")
        # A run that is being extended still has the results of its former end.
        finished = results and self.config and results["step"] == self.config["train"]["steps"]
        return results if finished and not self.diverged else {}

    @functools.cached_property
    def diverged(self) -> Json:
        """Where it diverged; empty if it has not."""
        return _read(self.path / "diverged.json")

    @property
    def status(self) -> Status:
        """`missing` covers a run that has not started, is under way, or was stopped."""
        return "diverged" if self.diverged else "finished" if self.results else "missing"

    @functools.cached_property
    def details(self) -> Json:
        """A finished run's per-episode `scores` and `tasks`, and the curves of its test."""
        if details := _read(self.path / self.results["details"]):
            return details
        raise InputError(
            f"{self.path} lacks {self.results['details']}, the scores of its episodes. "
            f"Run: metaprox evaluate --workdir={self.path}"
        )

    @functools.cached_property
    def rows(self) -> list[Json]:
        """The rows of `metrics.jsonl`, without a last line that is still being written."""
        file = self.path / "metrics.jsonl"
        lines = file.read_bytes().split(b"\n")[:-1] if file.is_file() else []
        return [_parse(line, file) for line in lines]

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
    if sweep := _read(path / "sweep.json"):
        return [Run(path=path / name, values=values) for name, values in sweep["members"].items()]
    if not _read(path / "run.json"):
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


def _read(file: Path) -> Json:
    stored = _parse(file.read_bytes(), file) if file.is_file() else {}
    if (version := stored.get("format_version", _VERSION)) != _VERSION:
        raise InputError(
            f"{file} has format version {version}, and this metaprox reads version {_VERSION}. "
            "Upgrade metaprox."
        )
    return stored


def _parse(text: bytes, file: Path) -> Json:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is damaged: {error}.") from None
