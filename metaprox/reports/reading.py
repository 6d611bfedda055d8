"""Run folders, read through their JSON files alone. They may be in use, so nothing is locked."""

import contextlib
import dataclasses
import functools
import json
from pathlib import Path
from typing import Literal

from metaprox.configs.edits import flatten
from metaprox.configs.key import Role
from metaprox.configs.presets import keys_with
from metaprox.errors import InputError
from metaprox.store.folder import FilePath, Json
from metaprox.store.metrics import read_rows
from metaprox.store.run_folder import RunFolder
from metaprox.store.sweep_folder import SweepFolder

Status = Literal["finished", "diverged", "missing"]

INCIDENTAL_KEYS, EPISODE_KEYS = set(keys_with(Role.INCIDENTAL)), set(keys_with(Role.EPISODES))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """What a run's folder holds, and the run's `values` in a sweep's grid.

    `config` is empty before it has started, and `diverged` unless it has. `results` is empty until
    it has finished, and includes each episode's `scores` and `tasks`. All three are empty if
    there is `damage`, which says why the folder cannot be read.
    """

    path: Path
    values: Json = dataclasses.field(default_factory=dict)
    config: Json = dataclasses.field(default_factory=dict)
    diverged: Json = dataclasses.field(default_factory=dict)
    results: Json = dataclasses.field(default_factory=dict)
    damage: str = ""

    @property
    def status(self) -> Status:
        """`missing` covers a run that has not started, is under way, was stopped or is damaged."""
        return "diverged" if self.diverged else "finished" if self.results else "missing"

    @functools.cached_property
    def rows(self) -> list[Json]:
        """The rows of `metrics.jsonl`, without a last line that is still being written."""
        return [] if self.damage else read_rows(RunFolder(self.path))

    @functools.cached_property
    def tests(self) -> list[Json]:
        """Every stored test of a finished run's final checkpoint, like `results`."""
        folder = RunFolder(self.path)
        files = sorted(folder.path.glob("evaluations/[!.]*.json")) if self.results else []
        tests = (folder.read(f"evaluations/{file.name}") for file in files)
        return [test for test in tests if test.get("step") == self.results["step"]]

    @functools.cached_property
    def keys(self) -> Json:
        """Its config by dotted key, with the `eval` keys of the test in `results`."""
        return (
            self.values | stored_keys(self.path) | flatten({"eval": self.results.get("eval", {})})
        )

    @property
    def failure(self) -> str:
        """What became of a run that `diverged`, as the end of a sentence."""
        if self.diverged.get("no_gradient"):
            return "never had a meta-gradient"
        return f"diverged at step {self.diverged['step']:,}"

    @property
    def seed(self) -> int:
        """The seed of its training."""
        return int((self.config | self.values)["seed"])

    @property
    def options(self) -> Json:
        """What else sets its episodes apart."""
        return dict(self.results["episode_options"])

    @property
    def conditions(self) -> Json:
        """All that two finished runs must share for their scores to be comparable."""
        results = self.results
        return {
            "dataset": results["dataset"],
            "data fingerprint": results["data_fingerprint"],
            "data.ordered": bool(self.options.get("ordered")),
            "episode options": self.options,
            **{size: results.get(size) for size in ("ways", "shots", "queries")},
            "eval.seed": results["eval_seed"],
            "eval.episodes": results["episodes"],
            "eval.protocol": results["protocol"],
        }


def read_run(path: Path, values: Json) -> Run:
    """The run in `path`, which need not exist yet."""
    folder = RunFolder(path)
    results = folder.final_results() or {}
    if results and not (results := folder.read(results["details"])):
        raise InputError(
            f"{path} lacks the scores of its episodes. Run: metaprox evaluate --workdir={path}"
        )
    config, diverged = folder.read("config.json") or {}, folder.divergence() or {}
    return Run(path=path, values=values, config=config, diverged=diverged, results=results)


def read_runs(folder: FilePath) -> list[Run]:
    """The members that a sweep lists, or else the one run in `folder`."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise InputError(f"{path} is not a folder." if path.exists() else f"{path} does not exist.")
    if not (members := SweepFolder(path).members()) and not RunFolder(path).read("run.json"):
        raise InputError(f"{path} is neither a run nor a sweep: it has no run.json or sweep.json.")
    return [read_run(path / name, values) for name, values in (members or {".": {}}).items()]


def stored_keys(path: Path) -> Json:
    """A run's config by dotted key, with fingerprints of its data and of the user's code."""
    folder, keys = RunFolder(path), {}
    # Defaults fill in the keys that are newer than the run, if this version knows its dataset.
    with contextlib.suppress(InputError, KeyError):
        keys = json.loads(json.dumps(flatten(folder.config()), default=repr))
        keys["data fingerprint"] = folder.card().fingerprint
    with contextlib.suppress(InputError):
        keys |= flatten(folder.read("config.json") or {})
        keys |= {f"code/{part}.py": x[:8] for part, x in folder.code_fingerprints().items()}
        # An extended run's rate followed another schedule than that of a run of its length.
        if keys.get("train.schedule") != "constant" and (ends := folder.former_ends()):
            keys["extended from"] = ends
    return keys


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
