"""The table of results, read from JSON files alone. Runs may be in use, so nothing is locked."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from metaprox.configs.edits import flatten
from metaprox.configs.key import Role
from metaprox.configs.presets import keys_with
from metaprox.errors import InputError
from metaprox.store.buckets import local
from metaprox.store.folder import FilePath, Json
from metaprox.store.metrics import read_rows
from metaprox.store.run_folder import RunFolder
from metaprox.store.sweep_folder import SweepFolder

Row: TypeAlias = pd.Series

INCIDENTAL_KEYS, EPISODE_KEYS = set(keys_with(Role.INCIDENTAL)), set(keys_with(Role.EPISODES))
TEST_SCORES = (
    *("test_mean", "test_ci95", "test_ci95_over_tasks", "test_ci95_over_classes"),
    *("test_nll", "test_brier", "test_ece", "test_coverage", "test_width"),
)
_VALIDATION_SCORES = ("validation_mean", "validation_ci95", "validation_standardised")
# These columns are a stored test's entries, under their own names.
_IN_EVERY_TEST = (
    *("method", "dataset", "data_fingerprint", "metric", "higher_is_better", "shots", "queries"),
    *(
        "episodes",
        "eval_seed",
        "protocol",
        "episode_options",
        "adaptation_steps",
        "views",
        "parameters",
    ),
    *("step", "checkpoint", "train_seconds", "device", "baselines", "beaten_by"),
)
_IN_SOME_TESTS = (
    *("ways", "trained_on", "warm_start", "mixed_with", "checkpoint_step"),
    *("tasks", "classes", "adaptation_curve", "reliability"),
)
_COLUMNS = (
    *("run", "path", "status", "problem", "diverged_at", "latest", "seed", "training"),
    *(*_VALIDATION_SCORES, *TEST_SCORES, "scores", *_IN_EVERY_TEST, *_IN_SOME_TESTS),
    *("learning_curve", "grid", "config"),
)


def results(workdir: FilePath, *others: FilePath) -> pd.DataFrame:
    """The table of results, of which every report is a view. The manual lists its columns.

    Args:
        workdir: A run, a sweep, or a folder that holds them at any depth; at any stage.
        *others: More of those, whose rows follow.

    Returns:
        A row for each run and each stored test of its final step. A run without a score has one
        row, whose `status` says why.

    Raises:
        InputError: A folder holds no run.
    """
    return read_results(workdir, *others).infer_objects().copy()


def read_results(*workdirs: FilePath) -> pd.DataFrame:
    """`results` as Python's own values, so that a gap is `None` and whole numbers stay whole."""
    rows: list[Json] = []
    for workdir in map(local, workdirs):
        for path, grid in _find_runs(workdir):
            name = workdir.resolve().name if path == workdir else os.path.relpath(path, workdir)
            run = dict.fromkeys(_COLUMNS) | {"run": name, "path": str(path), "latest": True}
            run |= {"seed": grid.get("seed"), "grid": grid, "config": grid, "learning_curve": []}
            try:
                rows += [run | found for found in _read_run(path, grid)]
            except (InputError, OSError, KeyError) as error:
                lack = f"{path} is damaged: a file lacks {error}."
                problem = lack if isinstance(error, KeyError) else str(error)
                rows.append(run | {"status": "damaged", "problem": problem})
    keys = ({k: v for k, v in row["config"].items() if k not in row} for row in rows)
    return pd.DataFrame([row | own for row, own in zip(rows, keys, strict=True)], dtype=object)


def completed(rows: pd.DataFrame | Sequence[Json]) -> pd.DataFrame:
    """`rows` with every column of the table, and with `None` for a gap as in `read_results`."""
    table = pd.DataFrame(rows, dtype=object)
    table = table.reindex(columns=list(dict.fromkeys((*_COLUMNS, *table)))).astype(object)
    return table.where(table.notna(), None)


def conditions(test: Row) -> Json:
    """All that two tests must share for their scores to be comparable."""
    return {
        "dataset": test.dataset,
        "metric": test.metric,
        "data fingerprint": test.data_fingerprint,
        "data.ordered": bool((test.episode_options or {}).get("ordered")),
        "episode options": test.episode_options,
        **{size: test[size] for size in ("ways", "shots", "queries")},
        "eval.seed": test.eval_seed,
        "eval.episodes": test.episodes,
        "eval.protocol": test.protocol,
    }


def require_same_conditions(tests: Sequence[Row]) -> None:
    """Refuses tests on different episodes or by different protocols."""
    for other in tests[1:]:
        own, others = conditions(tests[0]), conditions(other)
        if found := [f"{k} {own[k]} against {others[k]}" for k in own if own[k] != others[k]]:
            raise InputError(
                f"{tests[0].path} and {other.path} were not tested alike: {'; '.join(found)}. "
                "On the same data, `metaprox evaluate` can test them with the same eval keys."
            )


def training_keys(config: Json) -> Json:
    """What the seeds of one setting share, of a row's `config`."""
    keys = {key: value for key, value in config.items() if not key.startswith("eval.")}
    # Seeds may each start from their own seed of one pre-training.
    if (origin := keys.get("train.init_from")) and (source := _stored_keys(RunFolder(origin))):
        keys["train.init_from"] = without(source, INCIDENTAL_KEYS | {"train.init_from"})
    return without(keys, INCIDENTAL_KEYS)


def without(keys: Json, unwanted: set[str]) -> Json:
    """`keys`, less the unwanted ones."""
    return {key: value for key, value in keys.items() if key not in unwanted}


def _find_runs(folder: Path) -> list[tuple[Path, Json]]:
    """A sweep's members, or else every run and member in `folder`, with its values in a grid."""
    if members := SweepFolder(folder).members():
        return [(folder / name, grid) for name, grid in members.items()]
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    runs: dict[Path, tuple[Path, Json]] = {}
    visited = set()
    # Links are followed, since linking to runs is how one picks those of a table.
    for parent, children, files in os.walk(folder, followlinks=True):
        path = Path(parent)
        is_run, again = "run.json" in files, path.resolve() in visited
        visited.add(path.resolve())
        children[:] = [] if is_run or again else sorted(c for c in children if c[0] != ".")
        members = {".": {}}  # A damaged sweep gets one row, as a damaged run does.
        with contextlib.suppress(InputError):
            members = members if is_run else SweepFolder(path).members()
        for name, grid in members.items():
            runs.setdefault((path / name).resolve(), (path / name, grid))
    if not runs:
        raise InputError(f"{folder} is neither a run nor a sweep, and holds none at any depth.")
    return list(runs.values())


def _read_run(path: Path, grid: Json) -> list[Json]:
    """What is known of the rows of the run in `path`, which need not exist yet."""
    folder = RunFolder(path)
    folder.read("run.json")  # Either of these refuses a damaged file, or one of a newer format.
    SweepFolder(path).members()
    latest, config = folder.final_results(), grid | _stored_keys(folder)
    training = json.dumps(training_keys(config), sort_keys=True).encode()
    run = {"config": config, "seed": (config | grid).get("seed")}
    run |= {"training": hashlib.sha256(training).hexdigest()[:12]}
    run |= {"learning_curve": read_rows(folder)}
    if diverged := folder.divergence():
        step = diverged["step"]
        stuck = diverged.get("no_gradient")
        problem = "never had a meta-gradient" if stuck else f"diverged at step {step:,}"
        return [run | {"status": "diverged", "problem": problem, "diverged_at": step}]
    if not latest:
        return [run | {"status": "missing", "problem": "has not finished"}]
    files = sorted(f"evaluations/{file.name}" for file in path.glob("evaluations/[!.]*.json"))
    tests = {file: folder.read(file) for file in files}
    if not tests.get(latest["details"]):
        raise InputError(
            f"{path} lacks the scores of its episodes. Run: metaprox evaluate --workdir={path}"
        )
    return [
        run | _test_columns(test, config) | {"latest": file == latest["details"]}
        for file, test in tests.items()
        if file == latest["details"] or test.get("step") == latest["step"]
    ]


def _test_columns(test: Json, config: Json) -> Json:
    validation = test["validation"]
    return {
        "status": "finished",
        "config": config | flatten({"eval": test.get("eval", {})}),
        "scores": np.array(test["scores"], float),
        **{name: test[name] for name in _IN_EVERY_TEST},
        **{name: test.get(name) for name in _IN_SOME_TESTS},
        **{name: test.get(name.removeprefix("test_")) for name in TEST_SCORES},
        **{name: validation.get(name.removeprefix("validation_")) for name in _VALIDATION_SCORES},
    }


def _stored_keys(folder: RunFolder) -> Json:
    """A run's config by dotted key, with fingerprints of its data and of the user's code."""
    keys = {}
    # The whole config has every key's default, if this version knows the run's dataset.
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
