"""Methods on equal terms: each is tuned on validation alike, and then run on fresh seeds."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.configs import load_config
from metaprox.configs.edits import flatten
from metaprox.configs.key import Role
from metaprox.configs.methods import method_of
from metaprox.configs.own_sources import holding_sources
from metaprox.configs.presets import keys_with
from metaprox.configs.user_code import is_own
from metaprox.errors import InputError, RunError
from metaprox.reports import Contest, Setting
from metaprox.reports.paired import write_paired
from metaprox.runs import sweeps
from metaprox.runs.hosts import on_first_host
from metaprox.runs.sweeps import Grid, Group
from metaprox.store.folder import FilePath, Json
from metaprox.store.sweep_folder import SweepFolder

Plans = dict[str, tuple[ConfigDict, Grid]]

_TRIALS = 9
_OWN_RATES = ("inner_learning_rate", "prox_strength", "scale")
_BUDGET = ("steps", "tasks", "ways", "validate_every", "validation_episodes", "validation_ways")
_NO_TEST = {"eval.episodes": 2, "eval.curve_episodes": 0}


@dataclasses.dataclass(frozen=True)
class Entry:
    """One row of a comparison.

    Attributes:
        method: A shipped method's name, or `FILE.py:FUNCTION`.
        settings: What else sets it apart, by dotted key.
        grid: The values to tune. By default nine: a third of and three times its preset's outer
            rate, by the same for its inner rate or else its λ.
        config: In place of a method, a preset or config that keeps its own network and budget,
            such as a paper's. It shares only the overrides, the data's path and the test episodes.
    """

    method: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    grid: Grid | None = None
    config: str | ConfigDict | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """Methods that share the network, the episodes and the budget of one config.

    Attributes:
        config: A preset or a config file as for `load_config`, or a config.
        entries: By the name of its row, an `Entry` or just a method. The first is the reference.
        overrides: Values for all of them.
        seeds: How many fresh seeds the chosen settings get, or the seeds themselves.
    """

    config: str | ConfigDict
    entries: Mapping[str, Entry | str]
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    seeds: int | Sequence[int] = 3

    def plan(self) -> Plans:
        """Each row's config and grid."""
        if len(self.entries) < 2 or not (seeds := self._seeds(after=0)):
            raise InputError("A comparison needs two or more methods, and at least one seed.")
        if len(set(seeds)) < len(seeds):
            raise InputError(f"The seeds {seeds} must all differ.")
        plans = {}
        for name, entry in self.entries.items():
            entry = entry if isinstance(entry, Entry) else Entry(entry)
            if (entry.method is None) == (entry.config is None):
                raise InputError(f"Give {name} either a method or a config.")
            if unpaired := set(entry.settings) & set(keys_with(Role.EPISODES)):
                raise InputError(f"All are tested alike, so {name} cannot set {min(unpaired)}.")
            config = self._config(entry)
            plans[name] = config, _usual_grid(config) if entry.grid is None else entry.grid
            if fixed := {"seed", *_shared(config), *self.overrides} & set(plans[name][1]):
                raise InputError(f"{min(fixed)} is held equal, so {name} cannot tune it.")
            if plans[name][1] and config.seed in self._seeds(after=config.seed):
                raise InputError(f"Seed {config.seed} tunes {name}, so it cannot also be tested.")
        configs = [config for config, _ in plans.values()]
        for key in set(self.overrides).difference(*map(flatten, configs)):
            load_config(configs[0], {key: self.overrides[key]})  # It says what was meant.
        tests = {name: _test_title(config) for name, (config, _) in plans.items()}
        if len(set(tests.values())) > 1:
            found = ", ".join(f"{name} has {test}" for name, test in tests.items())
            raise InputError(f"All are tested alike, but {found}.")
        sizes = {name: math.prod(map(len, grid.values())) for name, (_, grid) in plans.items()}
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
            raise InputError(f"Every method needs as many settings to choose from, but {found}.")
        return plans

    @holding_sources()
    def checked(self, dataset: Any = None) -> Plans:
        """The `plan`, unless a row would not run on the data. It compiles nothing."""
        for config, grid in (plans := self.plan()).values():
            sweeps.plan_sweep(config, {"seed": self._seeds(after=config.seed)})
            sweeps.check_sweep(None, _trials(config, grid), dataset)
        return plans

    @holding_sources()
    def run(self, workdir: FilePath, *, dataset: Any = None) -> str:
        """Does what is missing in `workdir`, writes the paired table, and returns its text."""
        plans, root, contests = self.checked(dataset), SweepFolder(workdir).path, {}
        if any((root / name).exists() for name in ("run.json", "sweep.json")):
            raise InputError(f"{root} holds a run or a sweep. Give the comparison its own folder.")
        for name, (config, grid) in plans.items():
            place, chosen = sweeps.folder_name(name), {}
            if grid:
                # Hidden, so that `report` does not take a trial for a result.
                outcomes = sweeps.sweep(
                    config, root / ".tuning" / place, grid, _NO_TEST, dataset=dataset
                )
                members = [member for group in _trials(config, grid) for member in group]
                contests[name] = Contest([_trial(outcomes[x.name], x.values) for x in members])
                if not (winner := contests[name].winner):
                    raise RunError(
                        f"Every setting of {name} diverged. Give it a grid of lower rates."
                    )
                chosen = winner.values
            seeds = {"seed": self._seeds(after=config.seed)}
            sweeps.sweep(config, root / place, seeds, chosen, dataset=dataset)
        return on_first_host(write_paired, root, self.folders(workdir), contests)

    def folders(self, workdir: FilePath) -> dict[str, list[Path]]:
        """By row, the run folder of each seed, for `results` or `load_run`."""
        root = SweepFolder(workdir).path
        return {
            name: [
                root / sweeps.folder_name(name) / f"seed={x}"
                for x in self._seeds(after=config.seed)
            ]
            for name, (config, _) in self.plan().items()
        }

    def _seeds(self, *, after: int) -> list[int]:
        if isinstance(self.seeds, int):
            return list(range(after + 1, after + 1 + self.seeds))
        return np.asarray(self.seeds).tolist()

    def _config(self, entry: Entry) -> ConfigDict:
        """The method's own preset, with whatever is held equal taken from the shared config."""
        # A key of only some methods goes to those.
        common = {k: v for k, v in self.overrides.items() if not k.startswith("learner.")}
        base = load_config(self.config, common)
        if entry.config:
            named = load_config(entry.config, common)
        else:
            named = load_config(base, {"learner.name": entry.method})
        own = {k: v for k, v in self.overrides.items() if k in flatten(named) and k not in common}
        equal = {k: v for k, v in _shared(base).items() if flatten(named).get(k, v) != v}
        if not entry.method:
            test = {k: v for k, v in equal.items() if k in (*keys_with(Role.EPISODES), "data.path")}
            return load_config(named, {**test, **own, **entry.settings})
        rows = (shots := base.train.shots or base.data.shots) + base.train.queries
        if not (method_of(entry.method).needs_queries or is_own(entry.method)):
            shots = rows
        elif not base.train.queries:
            shots = max(min(base.data.shots, rows - 1), 1)
        equal |= {"train.shots": shots, "train.queries": rows - shots}
        if not method_of(entry.method).has_network:
            equal = {key: value for key, value in equal.items() if not key.startswith("model.")}
        return load_config(
            named, {**equal, **own, **entry.settings}, swept=equal.keys() | {"model.name"}
        )


def _shared(config: ConfigDict) -> dict[str, Any]:
    """The network's layers, the episodes and the budget. Stochastic units belong to a method."""
    keys = {"model.name", *keys_with(Role.NETWORK), *keys_with(Role.EPISODES)} - {
        "model.activation"
    }
    keys |= {f"train.{name}" for name in _BUDGET}
    flat = flatten(config).items()
    return {key: x for key, x in flat if key in keys or key.startswith(("data.", "augment."))}


def _test_title(config: ConfigDict) -> str:
    sizes = ((name, config.eval.get(name) or config.data.get(name)) for name in ("ways", "shots"))
    return " ".join([config.data.name, *(f"{name}={size}" for name, size in sizes if size)])


def _usual_grid(config: ConfigDict) -> Grid:
    keys = ["train.learning_rate"] * bool(config.train.steps)
    keys += [f"learner.{name}" for name in _OWN_RATES if config.learner.get(name)][:1]
    factors = [1 / 3, 1, 3] if len(keys) == 2 else np.geomspace(1 / 9, 9, _TRIALS)
    return {key: [float(f"{factor * config[key]:.3g}") for factor in factors] for key in keys}


def _trials(config: ConfigDict, grid: Grid) -> Sequence[Group]:
    return sweeps.plan_sweep(config, grid or {"seed": [config.seed]}, _NO_TEST)


def _trial(outcome: Json | Exception, values: Json) -> Setting:
    if isinstance(outcome, Exception):
        return Setting([{"status": "diverged"}], values)
    row = {f"validation_{name}": score for name, score in outcome["validation"].items()}
    row |= {name: outcome[name] for name in ("metric", "higher_is_better")}
    return Setting([row | {"status": "finished"}], values)
